"""The variables that make clients trust a CA, beside all that they trusted before."""

import os
from collections.abc import Mapping
from pathlib import Path

import certifi

from ..system import native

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


def own_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Gives those that name a CA's file, each with a path that holds in any working folder."""
    paths = {name: os.path.abspath(environment.get(name, "")) for name in _VARIABLES + _ONLY_IF_SET}
    return {name: path for name, path in paths.items() if os.path.isfile(path)}


def write_roots(folder: Path, environment: Mapping[str, str]) -> Path:
    """Writes one file of the system's roots and any extra CA that is already set."""
    ours = str(folder / _BUNDLE_FILE)  # It may hold a CA that has been replaced since.
    extras = [Path(path).read_bytes() for path in dict.fromkeys(own_variables(environment).values()) if path != ours]
    roots = folder / ROOTS_FILE
    usual = native.system_roots().strip() or Path(certifi.where()).read_bytes()
    roots.write_bytes(b"\n".join([usual, *extras, b""]))
    return roots


def trusting(certificate: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Needs `write_roots` to have run in the certificate's folder."""
    bundle = certificate.with_name(_BUNDLE_FILE)
    bundle.write_bytes(certificate.with_name(ROOTS_FILE).read_bytes() + certificate.read_bytes())
    return dict.fromkeys([*_VARIABLES, *(name for name in _ONLY_IF_SET if name in environment)], str(bundle))
