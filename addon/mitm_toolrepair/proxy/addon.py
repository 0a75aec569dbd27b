"""The hooks: which traffic is a provider's, what is decrypted, and who drives each exchange."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from mitmproxy import connection, ctx, http, tls
from mitmproxy.addonmanager import Loader
from mitmproxy.proxy import layer
from mitmproxy.proxy.mode_specs import ReverseMode

from .. import __version__
from ..common.limits import LimitExceeded
from ..common.settings import BadOption, Settings
from ..exchange.attempt import Broke
from ..exchange.job import Access, Client, Job, Memory
from ..exchange.reply import End
from ..report import recent
from ..report.report import CLIENT_LEFT, Report, new_session
from ..report.text import printable
from ..request.original import Original
from ..wire.api import Api
from ..wire.formats import api_for, plain_path
from ..wire.http import Corrupt
from . import options, scrubbing
from .authority import Authority, Unusable
from .hosts import is_local_base_url, is_loopback, is_provider, local_servers
from .live import WAITING, Live, Streamed, host_of, is_worth_streaming, read_original, repair_whole
from .option_table import PREFIX, parse_settings
from .publisher import Publisher, escape_what_the_console_lacks, register_view, say

_IDLE_SECONDS = 3600  # A local model can take more than mitmproxy's ten minutes to begin.
_SIGNED = re.compile(r"AWS4-|TC3-|[\w-]*HMAC|Signature ")
# These outlive a reload of the script.
_SESSION = new_session()
_MEMORY = Memory()


def _stream_module() -> ModuleType | None:
    try:
        from . import stream
    except (ImportError, AttributeError):
        return None
    return stream if stream.fits() else None


class ToolRepair:
    name = "toolrepair-hooks"

    def __init__(self, on_report: Callable[[Report], None] = lambda _: None, session: str = _SESSION) -> None:
        self.settings = parse_settings({})
        self._publisher = Publisher(session, on_report)
        self.addons = [Decryption(self._publisher.warn_once, lambda: self.settings)]
        self._stream = _stream_module()
        self._named_ports = {url.port for url in local_servers(os.environ).values()}

    def load(self, loader: Loader) -> None:
        options.declare(loader)
        register_view()
        options.choose_loopback()
        scrubbing.guard_the_console()
        escape_what_the_console_lacks()

    def configure(self, updated: set[str]) -> None:
        if any(name.startswith(PREFIX) for name in updated):
            self.settings = options.read()

    def running(self) -> None:
        warn = self._publisher.warn_once
        debug = " (debug)" if self.settings.debug else ""
        say(logging.INFO, f"toolrepair {__version__}: {printable(options.summary())}{debug}")
        for warning in options.warnings():
            warn(warning)
        if self._stream is None:
            warn("this mitmproxy is not one that toolrepair knows: replies are repaired, but no request is sent twice")
        if not is_loopback(ctx.options.listen_host) and options.could_be_used_by_others(ctx.options.mode):
            warn("the proxy listens beyond loopback, so others can use it")
        if "tcp_timeout" in ctx.options and not ctx.options.has_changed("tcp_timeout"):
            ctx.options.tcp_timeout = _IDLE_SECONDS
        is_plain_reverse = all(mode.startswith("reverse:http://") for mode in ctx.options.mode)
        if is_plain_reverse and not ctx.options.has_changed("connection_strategy"):
            # Else a server that is down closes the agent's connection unasked.
            ctx.options.connection_strategy = "lazy"
        recent.forget_old()

    def next_layer(self, choice: layer.NextLayer) -> None:
        if self._stream:
            ctx.master.addons.get("nextlayer").next_layer(choice)  # A script's hook runs before the built-in one.
            self._stream.adopt(choice)

    def is_for_provider(self, flow: http.HTTPFlow) -> bool:
        """Says whether the server is a built-in provider, or one that the user has named."""
        request, own = flow.request, self.settings.hosts
        return (
            isinstance(flow.client_conn.proxy_mode, ReverseMode)
            or not flow.live
            or (is_loopback(request.host) and request.port in self._named_ports)
            or any(is_provider(name, own) for name in (request.host, flow.client_conn.sni, host_of(flow)))
        )

    def _access(self, flow: http.HTTPFlow) -> Access:
        is_signed = _SIGNED.match(flow.request.headers.get("authorization", "")) or "signature" in flow.request.headers
        if is_signed or not flow.live or ctx.options.server_replay:
            return Access.READ
        may_resend = self._stream and self._stream.serves(flow) and not self.settings.observe
        return Access.RESEND if may_resend else Access.EDIT

    def request(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        api = api_for(request.path)
        is_named = self.is_for_provider(flow)
        is_local = request.scheme == "http" and is_loopback(request.host)
        if api is None or not self.settings.enabled or not (is_named or is_local):
            return
        if is_local and is_local_base_url(request.path):  # Another toolrepair will see to it.
            return
        if flow.live and flow.response and flow.response.status_code != 200:  # An earlier addon has refused it.
            return
        client = Client.of(request.headers)
        if request.headers.get("upgrade", "").lower() == "websocket":
            if client in (Client.CODEX, Client.PI) and flow.live and not self.settings.observe:
                flow.response = http.Response.make(426, "toolrepair reads HTTP streams only; use SSE")
            return
        original = self._read(request, api)
        # The user's own app may listen on loopback, and have a history in its requests too.
        if original is None or not (is_named or original.request.tools):
            return
        if self.settings.covers(original.request.model):
            path = re.sub(r":\w+\Z", "", plain_path(request.path))  # Google's method says only whether it streams.
            endpoint = f"{host_of(flow)}:{request.port}{path}"
            access, keeps_bodies = self._access(flow), _flows_are_kept()
            job = Job(original, self.settings, endpoint, access, keeps_bodies=keeps_bodies, client=client)
            WAITING[flow.id] = live = Live(flow, job, _MEMORY, self._publisher.publish)
            live.prepare_request()

    def _read(self, request: http.Request, api: Api) -> Original | None:
        """Gives None unless the request is for a model, in the format of its path."""
        if request.method != "POST" or not request.raw_content:
            return None
        host = printable(request.host, 100)
        try:
            original = read_original(api, request, self.settings)
        except (Corrupt, LimitExceeded) as error:
            say(logging.WARNING, f"toolrepair: {host}: the request passes unread: {error}")
            return None
        if original.body_api is api:
            return original
        if original.body_api:
            self._publisher.warn_once(
                f"{host}: a request has a body in the {original.body_api.name} format on the path of the {api.name} "
                "format, so it passes unrepaired; set the agent to the API that this path serves"
            )
        return None

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        response, live = flow.response, WAITING.get(flow.id)
        if response is None or response.raw_content is not None:
            return  # It is whole already.
        if live is None:
            response.stream = response.stream or True
        elif is_worth_streaming(live, response) or ctx.options.stream_large_bodies:
            response.stream = Streamed(live, response)

    def response(self, flow: http.HTTPFlow) -> None:
        response, live = flow.response, WAITING.pop(flow.id, None)
        if live is None or response is None:
            return
        streamed = response.stream
        if not isinstance(streamed, Streamed):
            if live.exchange.job.access is Access.RESEND:
                live.without_provider()
            repair_whole(live, response)
        live.close()
        if isinstance(streamed, Streamed):
            response.stream = True  # The flow may live on in a UI, and must not keep the exchange.
            if live.exchange.outbox.end is End.BROKEN and flow.killable:
                flow.kill()

    def error(self, flow: http.HTTPFlow) -> None:
        live = WAITING.pop(flow.id, None)
        if live is None or not live.exchange.attempts:  # It was never sent.
            return
        has_client_left = not flow.client_conn.connected or (flow.error and flow.error.msg.startswith(CLIENT_LEFT))
        if flow.response and not has_client_left:
            live.exchange.resume(Broke(), 0)
        live.close()


def _flows_are_kept() -> bool:
    """Says whether someone can look at a flow afterwards, in a UI or in a file."""
    names = ("save_stream_file", "hardump", "store_streamed_bodies")
    is_saving = any(name in ctx.options and getattr(ctx.options, name) for name in names)
    return is_saving or ctx.master.addons.get("view") is not None


class Decryption:
    def __init__(self, warn: Callable[[str], None], settings: Callable[[], Settings]) -> None:
        self._settings = settings
        self._warn = warn
        self._authority: Authority | None = None

    def running(self) -> None:
        try:
            self._authority = Authority(Path(ctx.options.confdir).expanduser())
        except OSError:
            return  # mitmproxy makes its own.
        except Unusable as error:
            if not ctx.options.cert_passphrase:
                self._warn(f"{error}; replace it: toolrepair certs --force")
            return
        if self._authority.is_constrained:
            ctx.options.upstream_cert = False  # Its other names would break the constraint.
            if warning := self._authority.expiry_warning:
                self._warn(f"{warning}: toolrepair certs --force")

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        settings = self._settings()
        if isinstance(data.context.client.proxy_mode, ReverseMode) or settings.decrypt_all:
            return
        address = data.context.server.address
        if address is None:
            return  # The client speaks TLS to the proxy itself.
        names = [name for name in (data.client_hello.sni, address[0]) if name]
        providers = [name for name in names if is_provider(name, settings.hosts)]
        data.ignore_connection |= not (settings.enabled and providers and self._is_covered(providers[0]))

    def _is_covered(self, host: str) -> bool:
        try:
            if self._authority is None or self._authority.covers(host):
                return True
        except BadOption:
            pass
        host = printable(host, 100)
        cure = f"start `run` anew, or renew a lasting CA: toolrepair certs --force --host {host}"
        self._warn(f"the CA does not cover {host}, so it is not repaired; {cure}")
        return False

    def tls_start_client(self, data: tls.TlsData) -> None:
        """mitmproxy also names the server's address, which a constrained CA may not vouch for."""
        name, server = data.context.client.sni, data.context.server
        if self._authority and self._authority.is_constrained and name and server.address and server.address[0] != name:
            context = data.context.fork()
            context.server = connection.Server(address=(name, server.address[1]), alpn=server.alpn)
            named = tls.TlsData(data.conn, context, is_dtls=data.is_dtls)
            ctx.master.addons.get("tlsconfig").tls_start_client(named)
            data.ssl_conn = named.ssl_conn
