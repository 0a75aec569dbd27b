"""`toolrepair serve`: the proxy in the foreground. `start` runs this same command in the background."""

import asyncio
import io
import os
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from mitmproxy import ctx

from ..proxy.option_table import PREFIX, parse_settings
from ..report.logfile import default_log
from . import certs, trust
from .background import NO_UPSTREAMS, background_proxy, console_log, flags_of, lasting_port
from .common import Problem
from .given import Given
from .master import run_master
from .run.sidecar import LAUNCHER, holding, new_folder
from .running import Answer, Control, Running, free_port, new_web_url
from .upstreams import Upstreams

_USUAL_PORT = 8080


def main(arguments: Namespace) -> int:
    if arguments.background and background_proxy():
        print("{}")
        return 0
    given, starter = Given.of(arguments), sys.stdout
    settings = given.settings()
    typed = parse_settings({f"{PREFIX}upstreams": arguments.upstream}).upstreams
    only = typed[0] if len(typed) == 1 and not arguments.background else ""
    if arguments.background and not settings.upstreams:
        raise Problem(NO_UPSTREAMS, 2)
    # A mode that the user has set asks for another kind of proxy than the upstreams in the settings would.
    is_reverse = bool(typed or arguments.background or (settings.upstreams and "mode" not in given.values))
    port = arguments.port
    if port is None:
        port = lasting_port() if is_reverse and not only else _USUAL_PORT
    free_port(port, ". End that, or choose another with --port")
    given.set_defaults(listen_port=port, toolrepair_log=default_log())
    upstreams = Upstreams(only, keeps_host_header=given.values.get("keep_host_header") == ["true"])
    if is_reverse:
        given.add("mode", upstreams.mode)
        given.values["keep_host_header"] = ["true"]
    own = Running("start" if arguments.background else "serve", flags_of(arguments))
    own.web_url = new_web_url(given) if arguments.web else ""

    async def answer(command: str) -> Answer:
        if command == "stop":
            asyncio.get_running_loop().call_soon(ctx.master.shutdown)
        return {"upstreams": await upstreams.status(own.port) if is_reverse and command == "status" else []}

    def announce() -> None:
        if own.web_url:
            print(f"Watch the traffic at {own.web_url}")
        if arguments.background:
            with suppress(OSError):
                print("{}", file=starter, flush=True)
        elif is_reverse:
            for url in upstreams.urls:
                opening = "Give" if only else f"For {url}, give"
                print(f"{opening} the agent this base URL: {upstreams.base_url(url, own.port)}")
        elif ctx.options.mode[0].startswith(("regular", "upstream")):
            certs.print_variables(confdir, own.port)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    with holding(new_folder(), LAUNCHER) as scratch:
        confdir: Path = scratch if is_reverse else certs.ensure(settings.hosts)
        given.set_defaults(ssl_verify_upstream_trusted_ca=trust.write_roots(scratch, os.environ))
        addons = [upstreams, upstreams.addon] if is_reverse else [upstreams.addon]
        console = console_log() if arguments.background else None
        run_master(confdir, given, addons, Control(own, answer, announce), console)
    return 0
