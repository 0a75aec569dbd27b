"""`toolrepair serve`: the long-running proxy."""

import io
import os
import socket
import sys
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from ..proxy.addon import ToolRepair
from . import certs, trust
from .common import Given, Problem
from .master import run_master


def _check_port(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "there is no such port"
        raise Problem(f"cannot listen on port {port}: {cause}. Choose another with --port") from None


def _split_upstream(url: str) -> tuple[str, str]:
    """mitmproxy takes only an origin, so the path goes into the URL that the agent gets."""
    try:
        parts = urlsplit(url)
        is_plain = parts.hostname and parts.port != 0 and not (parts.username or parts.query)
    except ValueError:
        is_plain = False
    if not is_plain or parts.scheme not in ("http", "https"):
        raise Problem("--upstream takes a base URL such as https://api.example.com/v1, with no user or query", 2)
    return f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")


def main(arguments: Namespace) -> int:
    given = Given.of(arguments)
    hosts = given.settings().hosts
    origin, path = _split_upstream(arguments.upstream) if arguments.upstream else ("", "")
    _check_port(arguments.port)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    with TemporaryDirectory(prefix="toolrepair-") as scratch:
        confdir = Path(scratch) if origin else certs.ensure(hosts)
        roots = trust.write_roots(Path(scratch), os.environ)
        given.values.setdefault("ssl_verify_upstream_trusted_ca", [str(roots)])
        given.values.setdefault("listen_port", [str(arguments.port)])
        given.add("mode", *[f"reverse:{origin}"] * bool(origin))

        def announce(port: int) -> None:
            if origin:
                print(f"Give the agent this base URL: http://127.0.0.1:{port}{path}")
            else:
                certs.print_variables(confdir, port)

        run_master(confdir, given.specs(), [ToolRepair()], announce)
    return 0
