"""The hooks that only a run needs: they count, and keep the proxy from changing the agent's world."""

from urllib.parse import urlsplit

from mitmproxy import http, tls

from ...common.jsonio import as_dict, peek
from ...proxy.addon import ToolRepair
from ...proxy.hosts import is_loopback
from ...proxy.live import unusual_port
from ...report.text import server_name
from ...wire.formats import api_for, plain_path
from .tally import Tally


class Watch:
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
        if self._addon.is_for_provider(flow):
            self._tally.provider_requests += 1
        else:
            Tally.note(self._tally.strangers, request.host)
        if settings.models and (api := api_for(request.path)):
            model = api.read_request(
                as_dict(peek(request.get_content(strict=False) or b"")), plain_path(request.path)
            ).model
            if not settings.covers(model):
                Tally.note(self._tally.filtered, model)

    def error(self, flow: http.HTTPFlow) -> None:
        if flow.response is not None or not flow.client_conn.connected:
            return
        if self._addon.is_for_provider(flow):
            Tally.note(self._tally.unreachable, server_name(flow.request.host, unusual_port(flow.request)))
        elif flow.killable:
            flow.kill()  # mitmproxy would answer with a page of its own, and the client would take the server to be up.
