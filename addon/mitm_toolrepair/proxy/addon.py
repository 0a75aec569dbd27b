"""The hooks: which traffic is a provider's, and what is said about each reply."""

import logging
from collections.abc import Callable
from pathlib import Path

from mitmproxy import ctx, http, tls
from mitmproxy.addonmanager import Loader
from mitmproxy.proxy.mode_specs import ReverseMode

from .. import __version__
from ..authority import Authority
from ..findings import FIXED, UNFIXED, Outcome
from ..hosts import is_loopback, is_provider
from ..leaks import markers
from ..limits import LimitExceeded
from ..reports import Report, printable
from ..settings import PREFIX, BadOption, Settings
from ..wire.requests import api_for
from . import options, view
from .exchange import REPORT_KEY, Exchange
from .inflate import Corrupt
from .logfile import LogFile

logger = logging.getLogger("toolrepair")

_IDLE_SECONDS = 3600  # A local model can take longer than mitmproxy's ten minutes over its first token.
_CLIENT_LEFT = ("Client disconnected", "stream reset by client")


class ToolRepair:
    name = "toolrepair-hooks"

    def __init__(self, on_report: Callable[[Report], None] = lambda _: None, *, warms_up: bool = True) -> None:
        if warms_up:
            markers.compile_all()
        self.settings = Settings()
        self._on_report = on_report
        self._exchanges: dict[str, Exchange] = {}
        self._log: LogFile | None = None
        self._authority: Authority | None = None
        self._warned: set[str] = set()

    def load(self, loader: Loader) -> None:
        options.declare(loader)
        view.register()

    def configure(self, updated: set[str]) -> None:
        if any(name.startswith(PREFIX) for name in updated):
            self.settings = options.read()
            self._log = LogFile(self.settings.log) if self.settings.log else None

    def running(self) -> None:
        logger.info("toolrepair %s: %s%s", __version__, printable(options.summary()), " (debug)" * self.settings.debug)
        for warning in options.warnings():
            self._warn_once(warning)
        server = ctx.master.addons.get("proxyserver")
        if server and not all(is_loopback(address[0]) for address in server.listen_addrs()):
            self._warn_once("the proxy listens beyond loopback, so others can use it; add --listen-host 127.0.0.1")
        if "tcp_timeout" in ctx.options and not ctx.options.has_changed("tcp_timeout"):
            ctx.options.tcp_timeout = _IDLE_SECONDS
        try:
            self._authority = Authority(Path(ctx.options.confdir).expanduser())
        except (OSError, ValueError):
            return
        if self._authority.is_constrained:
            ctx.options.upstream_cert = False  # The real certificate's other names would break the constraint.

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        if isinstance(data.context.client.proxy_mode, ReverseMode) or self.settings.decrypt_all:
            return
        address = data.context.server.address
        if address is None:
            return  # The client speaks TLS to the proxy itself.
        names = [name for name in (data.client_hello.sni, address[0]) if name]
        providers = [name for name in names if is_provider(name, self.settings.hosts)]
        data.ignore_connection |= not (self.settings.enabled and providers and self._is_covered(providers[0]))

    def _is_covered(self, host: str) -> bool:
        try:
            if self._authority is None or self._authority.covers(host):
                return True
        except BadOption:
            pass
        host = printable(host, 100)
        self._warn_once(f"the CA does not cover {host}, so it is not repaired: toolrepair certs --force --host {host}")
        return False

    def _is_for_provider(self, flow: http.HTTPFlow) -> bool:
        request, own = flow.request, self.settings.hosts
        return (
            isinstance(flow.client_conn.proxy_mode, ReverseMode)
            or not flow.live
            or (request.scheme == "http" and is_loopback(request.host))
            or is_provider(request.host, own)
            or is_provider(flow.client_conn.sni, own)
        )

    def request(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        api = api_for(request.path)
        if api is None or not self.settings.enabled or not self._is_for_provider(flow):
            return
        if request.headers.get("upgrade", "").lower() == "websocket":
            if api.name == "responses" and flow.live and not self.settings.observe:
                flow.response = http.Response.make(426, "toolrepair reads HTTP streams only; use SSE")
            return
        if request.method != "POST" or not request.raw_content:
            return
        try:
            exchange = Exchange(flow, api, self.settings)
            if not self.settings.covers(exchange.request.model):
                return
            if flow.live and not ctx.options.server_replay:
                exchange.rewrite_request()
        except (Corrupt, LimitExceeded) as error:
            logger.warning("toolrepair: %s: the request passes unread: %s", printable(request.host, 100), error)
            return
        if exchange.request.tools:
            self._exchanges[flow.id] = exchange

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        response = flow.response
        if response is None or response.raw_content is not None:
            return  # A replayed response is whole already.
        exchange = self._exchanges.get(flow.id)
        if exchange is None or response.status_code != 200:
            response.stream = response.stream or True
            return
        # A JSON body is buffered, since only then can it still become a 502.
        is_json = "content-length" in response.headers and "json" in response.headers.get("content-type", "")
        if (exchange.request.is_stream and not is_json) or ctx.options.stream_large_bodies:
            exchange.stream(response, keeps_bodies=_flows_are_kept())

    def response(self, flow: http.HTTPFlow) -> None:
        exchange = self._exchanges.pop(flow.id, None)
        if exchange is None:
            return
        exchange.restore_request()
        if flow.response is None or flow.response.status_code != 200:
            return
        if not exchange.is_streamed:
            exchange.repair_body(flow.response, keeps_bodies=_flows_are_kept())
        self._report(flow, exchange)
        if exchange.is_streamed and exchange.must_break and flow.killable:
            flow.kill()

    def error(self, flow: http.HTTPFlow) -> None:
        exchange = self._exchanges.pop(flow.id, None)
        if exchange is None or not exchange.is_streamed:
            return
        exchange.restore_request()
        has_client_left = not flow.client_conn.connected or (flow.error and flow.error.msg.startswith(_CLIENT_LEFT))
        if exchange.engine.is_done or not has_client_left:
            exchange.note_abort()
            self._report(flow, exchange)

    def _report(self, flow: http.HTTPFlow, exchange: Exchange) -> None:
        report = exchange.finish()
        outcomes = {finding.outcome for finding in report.findings}
        if report.findings:
            flow.metadata[REPORT_KEY] = report.to_plain()
            flow.comment = flow.comment or report.comment
        elif _flows_are_kept() and REPORT_KEY not in flow.metadata:  # A flow that was saved repaired keeps its story.
            flow.metadata[REPORT_KEY] = report.to_plain()
        if outcomes & (FIXED | UNFIXED):
            flow.marked = flow.marked or (":warning:" if outcomes & UNFIXED else ":wrench:")
        for is_warning, line in report.console_lines(debug=self.settings.debug):
            logger.log(logging.WARNING if is_warning else logging.INFO, "%s", line)
        if Outcome.RECOVERED in outcomes and exchange.request.server_keeps_history:
            self._warn_once(
                "with previous_response_id the server keeps the history, and will not know a recovered call"
            )
        if self._log:
            self._log.append(report.log_record(debug=self.settings.debug))
        self._on_report(report)

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            logger.warning("toolrepair: %s", warning)


def _flows_are_kept() -> bool:
    """Whether someone can look at a flow afterwards, in a UI or in a file."""
    is_saving = any(name in ctx.options and getattr(ctx.options, name) for name in ("save_stream_file", "hardump"))
    return is_saving or ctx.master.addons.get("view") is not None
