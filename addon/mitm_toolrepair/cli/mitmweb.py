"""mitmweb for one session. It shows keys, so nobody gets in without the token."""

import hmac
import logging
from typing import Any
from urllib.parse import parse_qs, urlsplit

from mitmproxy.options import Options
from mitmproxy.tools.web.master import WebMaster
from tornado.httputil import HTTPServerRequest
from tornado.web import RequestHandler


def web_master(options: Options, url: str) -> WebMaster:
    address = urlsplit(url)
    (token,) = parse_qs(address.query)["token"]
    master = WebMaster(options)
    options.update(web_host="127.0.0.1", web_port=address.port, web_open_browser=False)
    logging.getLogger("tornado.access").setLevel(logging.ERROR)
    if "web_password" in options:
        logging.getLogger("mitmproxy.tools.web").setLevel(logging.ERROR)  # It would warn of a password in plain text.
        options.update(web_password=token)
    else:
        _demand_token(master.app, token, f"toolrepair-{address.port}")
    return master


def _demand_token(app: Any, token: str, cookie: str) -> None:
    """mitmweb 11.0 has no login of its own."""
    find_handler = app.find_handler

    def is_token(given: str) -> bool:
        return hmac.compare_digest(given.encode(), token.encode())

    class Door(RequestHandler):
        def prepare(self) -> None:
            if is_token(self.get_query_argument("token", "") or ""):
                self.set_cookie(cookie, token, httponly=True, samesite="Strict")
                self.redirect("/")
            else:
                self.set_status(403)
                self.finish("Open the address that toolrepair printed, with its token.")

    def guarded(request: HTTPServerRequest, **others: Any) -> Any:
        is_known = cookie in request.cookies and is_token(request.cookies[cookie].value)
        if is_known:
            return find_handler(request, **others)
        return app.get_handler_delegate(request, Door)

    app.find_handler = guarded
