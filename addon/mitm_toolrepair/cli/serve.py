"""`toolrepair serve`, which `start` runs in the background, and its local base URLs."""

import asyncio
import io
import os
import ssl
import sys
from argparse import Namespace
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from mitmproxy import ctx, http
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from ..common.findings import FIXED, UNFIXED
from ..common.jsonio import dumps
from ..leaks import markers
from ..proxy.addon import ToolRepair
from ..proxy.hosts import is_loopback, local_path, port_of, split_url
from ..proxy.option_table import PREFIX, parse_settings
from ..report.report import Report, default_log
from ..wire.api import openai_error
from . import certs
from .background import background_proxy, console_log, flags_of, lasting_port
from .certs import write_roots
from .common import Given, Problem
from .master import run_master
from .run.sidecar import LAUNCHER, holding, new_folder
from .running import Answer, Control, Running, free_port, new_web_url

_PROBE_SECONDS = 3
_USUAL_PORT = 8080
_NO_UPSTREAMS = "name a provider with --upstream URL, or list them under toolrepair_upstreams in the settings"


@dataclass
class Counts:
    requests: int = 0
    repaired: int = 0
    unrepairable: int = 0
    last_request: str | None = None


def _origin_of(url: str) -> str:
    return urlsplit(url)._replace(path="", fragment="").geturl()


class Upstreams:
    """`only` is an upstream that has the whole port, so that its paths need no prefix."""

    def __init__(self, only: str = "", *, keeps_host_header: bool = False) -> None:
        self.addon = ToolRepair(self._count)
        self.mode = f"reverse:{_origin_of(only or 'http://toolrepair.invalid')}"
        self._only = only
        self._keeps_host_header = keeps_host_header
        self._counts: defaultdict[tuple[str | None, int], Counts] = defaultdict(Counts)

    @property
    def urls(self) -> tuple[str, ...]:
        return (self._only,) if self._only else self.addon.settings.upstreams

    def base_url(self, url: str, port: int) -> str:
        return f"http://127.0.0.1:{port}{urlsplit(url).path if self._only else local_path(url)}"

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.client_conn.proxy_mode.full_spec != self.mode:
            return
        request, named = flow.request, split_url(flow.request.host_header or "localhost")
        name = named.hostname or "" if named else ""
        # A web page can make its own name lead to loopback, and then read the answers.
        if is_loopback(ctx.options.listen_host) and not (is_loopback(name) or name == "host.docker.internal"):
            flow.response = _refusal(403, "this address serves only requests for localhost")
            return
        prefixes = {each: local_path(_origin_of(each)) for each in self.urls}
        url = self._only or next((each for each in prefixes if f"{request.path}/".startswith(prefixes[each] + "/")), "")
        if not url:
            flow.response = _refusal(404, "no upstream has this base URL; `toolrepair status` lists those that do")
            return
        upstream, host_header = urlsplit(url), request.host_header
        if not self._only:
            request.path = request.path.removeprefix(prefixes[url]) or "/"
            request.scheme, request.host, request.port = upstream.scheme, upstream.hostname or "", port_of(upstream)
        request.host_header = host_header if self._keeps_host_header else upstream.netloc
        counts = self._counts_of(upstream)
        counts.requests += 1
        counts.last_request = datetime.now(UTC).isoformat(timespec="seconds")

    def server_connect(self, data: ServerConnectionHookData) -> None:
        """mitmproxy keeps the agent's name for the host, so that `requestheaders` can check it."""
        if data.server.address and not self._keeps_host_header:
            data.server.sni = data.server.address[0]

    def _counts_of(self, upstream: SplitResult) -> Counts:
        return self._counts[upstream.hostname, port_of(upstream)]

    def _count(self, report: Report) -> None:
        outcomes = {finding.outcome for finding in report.findings}
        for (host, port), counts in self._counts.items():
            if host == report.host and port in ((report.port,) if report.port else (80, 443)):
                counts.repaired += 1 if outcomes & FIXED else 0
                counts.unrepairable += 1 if outcomes & UNFIXED else 0

    async def status(self, port: int) -> list[Answer]:
        problems = await asyncio.gather(*(_problem_of(urlsplit(url)) for url in self.urls))
        return [
            {"url": url, "base_url": self.base_url(url, port), "answers": not problem, "problem": problem}
            | asdict(self._counts_of(urlsplit(url)))
            for url, problem in zip(self.urls, problems, strict=True)
        ]


def _refusal(status: int, message: str) -> http.Response:
    body = dumps(openai_error(f"toolrepair: {message}", status))
    return http.Response.make(status, body, {"content-type": "application/json"})


async def _problem_of(upstream: SplitResult) -> str:
    """Connects, and sends no request. Gives nothing if that works."""
    try:
        roots = ctx.options.ssl_verify_upstream_trusted_ca
        context = ssl.create_default_context(cafile=roots) if upstream.scheme == "https" else None
        async with asyncio.timeout(_PROBE_SECONDS):
            _, writer = await asyncio.open_connection(upstream.hostname, port_of(upstream), ssl=context)
    except ssl.SSLCertVerificationError as error:
        return f"its certificate is not trusted ({error.verify_message}); name its CA in SSL_CERT_FILE"
    except ConnectionRefusedError:
        return "nothing listens there; is the server running?"
    except (OSError, ValueError) as error:
        return str(error) or "it does not answer"
    writer.close()
    return ""


def main(arguments: Namespace) -> int:
    if arguments.background and background_proxy():
        print("{}")
        return 0
    given, starter = Given.of(arguments), sys.stdout
    settings = given.settings()
    typed = parse_settings({f"{PREFIX}upstreams": arguments.upstream}).upstreams
    only = typed[0] if len(typed) == 1 and not arguments.background else ""
    if arguments.background and not settings.upstreams:
        raise Problem(_NO_UPSTREAMS, 2)
    # A mode that the user has set counts for more than the upstreams in the settings.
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
        markers.compile_all()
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
        given.set_defaults(ssl_verify_upstream_trusted_ca=write_roots(scratch, os.environ))
        addons = [upstreams, upstreams.addon] if is_reverse else [upstreams.addon]
        console = console_log() if arguments.background else None
        run_master(confdir, given, addons, Control(own, answer, announce), console)
    return 0
