"""Which TLS connections are decrypted, and with what certificate."""

from collections.abc import Callable
from pathlib import Path

from mitmproxy import connection, ctx, tls
from mitmproxy.proxy.mode_specs import ReverseMode

from ..common.settings import BadOption, Settings
from ..report.text import printable
from .authority import Authority, Unusable
from .hosts import is_provider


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
