"""The variables that make clients trust a CA, beside all that they trusted before."""

import os
import ssl
from collections.abc import Mapping
from pathlib import Path

import certifi

ROOTS_FILE = "roots.pem"
_BUNDLE_FILE = "bundle.pem"

# Each of these replaces a client's roots, apart from Node's, which adds to them.
_VARIABLES = (
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CODEX_CA_CERTIFICATE",
)
_ONLY_IF_SET = ("PIP_CERT", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "DENO_CERT", "npm_config_cafile")
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")


def write_roots(folder: Path, environment: Mapping[str, str]) -> Path:
    """Gives one file of the system's roots and any extra CA that is already set."""
    system = (ssl.get_default_verify_paths().openssl_cafile, *_SYSTEM_BUNDLES, certifi.where())
    extras = [environment.get(name, "") for name in _VARIABLES + _ONLY_IF_SET]
    paths = dict.fromkeys([next(filter(os.path.isfile, system)), *filter(os.path.isfile, extras)])
    ours = str(folder / _BUNDLE_FILE)  # It may hold a CA that has been replaced since.
    roots = folder / ROOTS_FILE
    roots.write_bytes(b"\n".join(Path(path).read_bytes() for path in paths if path != ours) + b"\n")
    return roots


def trusting(certificate: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Needs `write_roots` to have run in the certificate's folder."""
    bundle = certificate.with_name(_BUNDLE_FILE)
    bundle.write_bytes(certificate.with_name(ROOTS_FILE).read_bytes() + certificate.read_bytes())
    return dict.fromkeys([*_VARIABLES, *(name for name in _ONLY_IF_SET if name in environment)], str(bundle))
