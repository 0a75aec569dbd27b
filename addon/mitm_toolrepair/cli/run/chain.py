"""Sends traffic on through the proxy that the user had set, except where NO_PROXY said not to."""

import base64
import re
from urllib.parse import unquote, urlsplit

from mitmproxy import http
from mitmproxy.net.server_spec import ServerSpec
from mitmproxy.proxy import layer, layers
from mitmproxy.proxy.layers.http import HTTPMode
from mitmproxy.proxy.mode_specs import ProxyMode

from ...proxy.hosts import is_loopback, port_of
from .environment import hides

_TARGET = re.compile(rb"(?:CONNECT |[A-Z]+ (?P<plain>http)://)(?P<authority>[^ /]+)")


class Chain:
    """mitmproxy's own upstream mode has no exceptions, so the mode is chosen for each connection."""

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
