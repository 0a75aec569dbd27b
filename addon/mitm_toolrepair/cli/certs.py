"""The variables that make clients trust a CA, and `toolrepair certs`, which makes a lasting one."""

import os
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path

import certifi
from cryptography.hazmat.primitives.serialization import Encoding

from ..proxy import authority
from ..proxy.hosts import PROVIDERS
from ..report.text import counted
from ..system import native, user_folder
from .common import SCRIPT, Given, Problem

ROOTS_FILE = "roots.pem"
_BUNDLE_FILE = "bundle.pem"

# Each of these replaces a client's roots, apart from Node's, which adds to them.
_OF_LIBRARIES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
_VARIABLES = (*_OF_LIBRARIES, "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CODEX_CA_CERTIFICATE")
_ONLY_IF_SET = ("PIP_CERT", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "DENO_CERT", "npm_config_cafile")
_DAYS = 825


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


def ensure(hosts: Sequence[str], *, force: bool = False) -> Path:
    """Gives the folder of the lasting CA, which is made if there is none."""
    folder = certs_folder()
    flags = [f'--host "{host}"' if "*" in host else f"--host {host}" for host in hosts]
    renew = " ".join(["toolrepair certs --force", *flags])
    has_key, has_certificate = ((folder / name).exists() for name in (authority.KEY_FILE, authority.CERTIFICATE_FILE))
    if has_certificate and not (has_key or force):  # Clients trust it, and would refuse a new one without a word.
        raise Problem(f"the CA in {folder} has lost its key, {authority.KEY_FILE}. Replace it with: {renew}")
    if force or not has_key:
        authority.create(folder, hosts, _DAYS)
    try:
        existing = authority.Authority(folder)
    except authority.Unusable as error:
        raise Problem(f"{error}. Replace it with: {renew}") from None
    if existing.time_left < timedelta():
        raise Problem(f"the CA in {folder} has expired. Replace it with: {renew}")
    if existing.expiry_warning:
        print(f"toolrepair: {existing.expiry_warning}: {renew}", file=sys.stderr)
    if uncovered := [host for host in hosts if not existing.covers(host)]:
        raise Problem(f"the CA in {folder} does not cover {', '.join(uncovered)}; that needs a new CA: {renew}")
    if newer := [host for host in PROVIDERS if not existing.covers(host)]:
        some = f"{counted(len(newer), 'built-in host')}, such as {newer[0]}"
        advice = f"the CA works, but is older than {some}. For those, make a new one: {renew}"
        print(f"toolrepair: {advice}", file=sys.stderr)
    (folder / authority.CERTIFICATE_FILE).write_bytes(existing.certificate.public_bytes(Encoding.PEM))
    return folder


def print_variables(folder: Path, port: int) -> None:
    write_roots(folder, os.environ)
    url = f"http://127.0.0.1:{port}"
    variables = {"HTTPS_PROXY": url, "HTTP_PROXY": url, "NODE_USE_ENV_PROXY": "1"}
    variables |= trusting(folder / authority.CERTIFICATE_FILE, os.environ)
    print(native.shell_comment("Set these for the agent:"), *native.shell_lines(variables), sep="\n", flush=True)


def main(arguments: Namespace) -> int:
    was_there = (certs_folder() / authority.KEY_FILE).exists() and not arguments.force
    folder = ensure(Given.of(arguments).settings().hosts, force=arguments.force)
    if not arguments.quiet:
        done = "Kept the" if was_there else "Made a"
        print(native.shell_comment(f"{done} CA in {folder}. Start the proxy with: toolrepair serve"))
        print_variables(folder, 8080)
    return 0


def certs_folder() -> Path:
    """A checkout keeps the CA in its own folder, if the key is private there or exists."""
    in_checkout = SCRIPT.parents[1] / "certs"
    if (in_checkout / authority.KEY_FILE).exists():
        return in_checkout
    if (in_checkout / "README.md").exists() and native.can_be_private(in_checkout):
        return in_checkout
    return user_folder("XDG_DATA_HOME", ".local/share") / "certs"
