"""`toolrepair serve`: the long-running proxy."""

import io
import os
import sys
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from ..proxy.addon import ToolRepair
from . import certs, trust
from .common import Problem, split_base_url
from .given import Given
from .master import run_master
from .ports import free_port, new_web_url


def _split_upstream(url: str) -> tuple[str, str]:
    """mitmproxy takes only an origin, so the path goes into the URL that the agent gets."""
    try:
        parts = split_base_url(url)
    except ValueError:
        raise Problem(
            "--upstream takes a base URL such as https://api.example.com/v1, with no user or query", 2
        ) from None
    return f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")


def main(arguments: Namespace) -> int:
    given = Given.of(arguments)
    hosts = given.settings().hosts
    origin, path = _split_upstream(arguments.upstream) if arguments.upstream else ("", "")
    free_port(arguments.port, ". Choose another with --port")
    web_url = new_web_url(given) if arguments.web else ""
    given.prepare_files()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    with TemporaryDirectory(prefix="toolrepair-") as scratch:
        confdir = Path(scratch) if origin else certs.ensure(hosts)
        roots = trust.write_roots(Path(scratch), os.environ)
        given.values.setdefault("ssl_verify_upstream_trusted_ca", [str(roots)])
        given.values.setdefault("listen_port", [str(arguments.port)])
        if origin:
            given.add("mode", f"reverse:{origin}")

        def announce(port: int) -> None:
            if web_url:
                print(f"Watch the traffic at {web_url}")
            if origin:
                print(f"Give the agent this base URL: http://127.0.0.1:{port}{path}")
            else:
                certs.print_variables(confdir, port)

        run_master(confdir, given, [ToolRepair()], announce, web_url)
    return 0
