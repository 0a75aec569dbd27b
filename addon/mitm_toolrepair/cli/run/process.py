"""The other end of `sidecar.py`: the proxy, with the hooks that only a run needs."""

import asyncio
import json
import sys
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from mitmproxy import ctx, http, tls

from ...common.jsonio import as_dict, peek
from ...leaks import markers
from ...proxy.addon import ToolRepair
from ...proxy.hosts import is_loopback
from ...proxy.live import unusual_port
from ...report.text import server_name
from ...system import is_held
from ...wire.formats import api_for, api_of_body, plain_path
from ..given import Given
from ..master import run_master
from ..running import Answer, Control, Running
from .chain import Chain
from .sidecar import LAUNCHER, PROXY, Order, holding
from .tally import Tally

_POLL_SECONDS = 1


class Watch:
    """It counts what passes, and keeps the proxy from changing the agent's world."""

    def __init__(self, addon: ToolRepair, tally: Tally, local_servers: dict[int, str]) -> None:
        self._addon = addon
        self._tally = tally
        self._local_servers = local_servers

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        if data.ignore_connection and data.context.server.address:
            Tally.note(self._tally.tunnelled, data.context.server.address[0])

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        """An agent that does proxy loopback would reach the port that stands for its server through this proxy."""
        request = flow.request
        if request.port in self._local_servers and is_loopback(request.host):
            origin = urlsplit(self._local_servers[request.port])
            request.scheme, request.host, request.port = origin.scheme, origin.hostname or "", origin.port or 0

    def request(self, flow: http.HTTPFlow) -> None:
        request, settings = flow.request, self._addon.settings
        is_for_provider = self._addon.is_for_provider(flow)
        if is_for_provider:
            self._tally.provider_requests += 1
        api = api_for(request.path)
        if api is None or (is_for_provider and not settings.models):
            return
        body = as_dict(peek(request.get_content(strict=False) or b""))
        if not settings.covers(model := api.read_request(body, plain_path(request.path)).model):
            Tally.note(self._tally.filtered, model)
        elif api_of_body(body, api) and not (is_for_provider or is_loopback(request.host)):
            Tally.note(self._tally.unnamed_providers, request.host)

    def error(self, flow: http.HTTPFlow) -> None:
        if flow.response is not None or not flow.client_conn.connected:
            return
        if self._addon.is_for_provider(flow):
            Tally.note(self._tally.unreachable, server_name(flow.request.host, unusual_port(flow.request)))
        elif flow.killable:
            flow.kill()  # mitmproxy would answer with a page of its own, and the client would take the server to be up.


def _users_of(port: int) -> list[int]:
    """Gives the processes that were given the proxy on this port."""
    users = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if f"http://127.0.0.1:{port}" in process.environ().values():
                users.append(process.pid)
    return users


def sidecar(_: Namespace) -> int:
    if not (given := sys.stdin.buffer.read()):
        return 0
    order, launcher = Order(**json.loads(given)), sys.stdout
    folder, tally, own = Path(order.confdir), Tally(), Running("run", web_url=order.web_url)
    has_ended, tasks = asyncio.Event(), list[asyncio.Task[None]]()

    async def answer(command: str) -> Answer:
        if command == "stop":
            tally.users = _users_of(own.port)
            has_ended.set()
            return asdict(tally)
        return {"session": order.session, "is_left_over": has_ended.is_set(), "users": _users_of(own.port)}

    async def stop_when_unused() -> None:
        while not has_ended.is_set() and is_held(folder / LAUNCHER):
            with suppress(TimeoutError):
                await asyncio.wait_for(has_ended.wait(), _POLL_SECONDS)
        if tally.users or not has_ended.is_set():
            has_ended.set()
            while await asyncio.to_thread(_users_of, own.port):
                await asyncio.sleep(_POLL_SECONDS)
        ctx.master.shutdown()

    def announce() -> None:
        tasks.append(asyncio.create_task(stop_when_unused()))
        with suppress(OSError):
            print(json.dumps(asdict(own)), file=launcher, flush=True)
        markers.compile_all()  # Meanwhile the agent starts.

    addon = ToolRepair(tally.add, session=order.session, warms_up=False)
    # The chain may replace a connection's layer, so it comes before the addon that adapts that layer.
    chain = [Chain(order.proxies, order.no_proxy)] if order.proxies else []
    addons = [*chain, addon, Watch(addon, tally, dict(order.local_servers))]
    with holding(folder, PROXY):
        control, options = Control(own, answer, announce), Given(order.values, order.fixed)
        tally.warnings = control.warnings
        run_master(folder, options, addons, control, Path(order.console))
    return 0
