"""The other end of `sidecar.py`: the proxy, with the hooks that only a run needs."""

import asyncio
import base64
import json
import re
import sys
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from urllib.parse import unquote, urlsplit

import psutil
from mitmproxy import ctx, http, tls
from mitmproxy.net.server_spec import ServerSpec
from mitmproxy.proxy import layer, layers
from mitmproxy.proxy.layers.http import HTTPMode
from mitmproxy.proxy.mode_specs import ProxyMode

from ...common.jsonio import as_dict, peek
from ...leaks import markers
from ...proxy.addon import ToolRepair
from ...proxy.hosts import hides, is_loopback, port_of
from ...proxy.live import unusual_port
from ...report.text import server_name
from ...system import is_held
from ...wire.formats import api_for, api_of_body, plain_path
from ..common import Given
from ..master import run_master
from ..running import Answer, Control, Running
from .sidecar import LAUNCHER, PROXY, Order, holding
from .tally import Tally

_TARGET = re.compile(rb"(?:CONNECT |[A-Z]+ (?P<plain>http)://)(?P<authority>[^ /]+)")
_POLL_SECONDS = 1


class Chain:
    """Uses the user's own proxy. mitmproxy's upstream mode would ignore NO_PROXY."""

    def __init__(self, proxies: dict[str, str], no_proxy: list[str]) -> None:
        self._proxies = {scheme: urlsplit(url) for scheme, url in proxies.items()}
        self._no_proxy = no_proxy

    def _via(self, scheme: str, host: str) -> ServerSpec | None:
        proxy = self._proxies.get(scheme)
        if proxy is None or is_loopback(host) or any(hides(entry, host) for entry in self._no_proxy):
            return None
        address = (proxy.hostname or "", port_of(proxy))
        return ("https" if proxy.scheme == "https" else "http", address)

    def _authorise(self, request: http.Request, scheme: str) -> None:
        proxy = self._proxies[scheme]
        if proxy.username:
            secret = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}".encode()
            request.headers["proxy-authorization"] = "Basic " + base64.b64encode(secret).decode()

    def next_layer(self, choice: layer.NextLayer) -> None:
        target = _TARGET.match(choice.data_client())
        if target is None or any(isinstance(each, layers.HttpLayer) for each in choice.context.layers[:-1]):
            return
        host = urlsplit("//" + target["authority"].decode(errors="replace")).hostname or ""
        if via := self._via("http" if target["plain"] else "https", host):
            scheme, (address, port) = via
            address = f"[{address}]" if ":" in address else address
            choice.context.client.proxy_mode = ProxyMode.parse(f"upstream:{scheme}://{address}:{port}")
            if isinstance(choice.layer, layers.HttpLayer):
                choice.layer.mode = HTTPMode.upstream
            else:
                choice.layer = layers.HttpLayer(choice.context, HTTPMode.upstream)

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        self._authorise(flow.request, "https" if "https" in self._proxies else "http")

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        """One connection can carry plain requests for many hosts."""
        if flow.request.scheme != "http" or not flow.request.authority:
            return
        via = self._via("http", flow.request.host)
        if via != flow.server_conn.via:
            flow.server_conn = type(flow.server_conn)(address=flow.server_conn.address, via=via)
        if via:
            self._authorise(flow.request, "http")
        else:
            flow.request.authority = ""


class Watch:
    """It counts what passes, and keeps the proxy from changing the agent's world."""

    def __init__(self, addon: ToolRepair, tally: Tally, local_servers: dict[int, str]) -> None:
        self._addon = addon
        self._tally = tally
        self._local_servers = local_servers
        self._trusts: dict[str | None, bool] = {}  # For each host, the first client decides.

    def tls_established_client(self, data: tls.TlsData) -> None:
        self._trusts.setdefault(data.conn.sni, True)

    def tls_failed_client(self, data: tls.TlsData) -> None:
        """Go ignores the CA's variables on macOS and Windows. Such an agent should at least work."""
        if data.conn.sni not in self._trusts and "does not trust" in (data.conn.error or ""):
            self._trusts[data.conn.sni] = False
            Tally.note(self._tally.untrusted, str(data.conn.sni))

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        if self._trusts.get(data.client_hello.sni) is False:
            data.ignore_connection = True
        elif data.ignore_connection and data.context.server.address:
            Tally.note(self._tally.tunnelled, data.context.server.address[0])

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        """An agent that does proxy loopback would reach a redirected port through here."""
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
            flow.kill()  # Else mitmproxy answers with a page, and the server seems to be up.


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

    addon = ToolRepair(tally.add, order.session)
    # The chain may replace a connection's layer, so it comes before the addon that adapts it.
    chain = [Chain(order.proxies, order.no_proxy)] if order.proxies else []
    addons = [*chain, addon, Watch(addon, tally, dict(order.local_servers))]
    with holding(folder, PROXY):
        control, options = Control(own, answer, announce), Given(order.values, order.fixed)
        tally.warnings = control.warnings
        run_master(folder, options, addons, control, Path(order.console))
    return 0
