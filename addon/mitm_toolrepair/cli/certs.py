"""`toolrepair certs`: a lasting CA, for agents that are not started from a shell."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding

from ..proxy import authority
from ..proxy.hosts import PROVIDERS
from ..report.text import counted
from ..system import native, user_folder
from . import trust
from .common import SCRIPT, Problem
from .given import Given

_DAYS = 825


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
    trust.write_roots(folder, os.environ)
    url = f"http://127.0.0.1:{port}"
    variables = {"HTTPS_PROXY": url, "HTTP_PROXY": url, "NODE_USE_ENV_PROXY": "1"}
    variables |= trust.trusting(folder / authority.CERTIFICATE_FILE, os.environ)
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
    """A checkout keeps the CA in its own folder, if the key is private there or is there already."""
    in_checkout = SCRIPT.parents[1] / "certs"
    if (in_checkout / authority.KEY_FILE).exists():
        return in_checkout
    if (in_checkout / "README.md").exists() and native.can_be_private(in_checkout):
        return in_checkout
    return user_folder("XDG_DATA_HOME", ".local/share") / "certs"
