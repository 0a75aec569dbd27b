"""`toolrepair certs`: a lasting CA, for agents that are not started from a shell."""

import os
import shlex
from argparse import Namespace
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding

from .. import authority
from ..hosts import PROVIDERS
from . import trust
from .common import Given, Problem, certs_folder

_DAYS = 825


def ensure(hosts: Sequence[str], *, force: bool = False) -> Path:
    """The folder of the lasting CA, which is made if there is none."""
    folder = certs_folder()
    if force or not (folder / authority.KEY_FILE).exists():
        authority.create(folder, hosts, _DAYS)
    renew = "toolrepair certs --force" + "".join(f" --host {shlex.quote(host)}" for host in hosts)
    try:
        existing = authority.Authority(folder)
    except ValueError:
        raise Problem(f"{folder / authority.KEY_FILE} holds no certificate. Replace it with: {renew}") from None
    if existing.certificate.not_valid_after_utc < datetime.now(UTC):
        raise Problem(f"the CA in {folder} has expired. Replace it with: {renew}")
    if uncovered := [host for host in hosts if not existing.covers(host)]:
        raise Problem(f"the CA in {folder} does not cover {', '.join(uncovered)}; that needs a new CA: {renew}")
    if newer := [host for host in PROVIDERS if not existing.covers(host)]:
        print(f"The CA does not cover {', '.join(newer)}; that needs a new CA: {renew}")
    (folder / authority.CERTIFICATE_FILE).write_bytes(existing.certificate.public_bytes(Encoding.PEM))
    return folder


def print_variables(folder: Path, port: int) -> None:
    trust.write_roots(folder, os.environ)
    variables = {"HTTPS_PROXY": f"http://127.0.0.1:{port}"} | trust.trusting(
        folder / authority.CERTIFICATE_FILE, os.environ
    )
    print("# Set these for the agent:")
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(value)}", flush=True)


def main(arguments: Namespace) -> int:
    was_there = (certs_folder() / authority.KEY_FILE).exists() and not arguments.force
    folder = ensure(Given.of(arguments).settings().hosts, force=arguments.force)
    if not arguments.quiet:
        print(f"# {'Kept the' if was_there else 'Made a'} CA in {folder}. Start the proxy with: toolrepair serve")
        print_variables(folder, 8080)
    return 0
