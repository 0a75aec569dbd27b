"""Runs a saved response through an exchange of its own."""

from dataclasses import replace

from ..arguments.tools import Toolbox
from ..common.jsonio import dumps
from ..common.settings import Settings
from ..exchange.attempt import Head
from ..exchange.exchange import Exchange
from ..exchange.memory import Memory
from ..exchange.offline import play
from ..exchange.setup import Access, Setup, read_request
from ..report.report import Report
from ..turn.model import Request
from ..wire.formats import APIS
from .saved_flows import Saved


def request_of(saved: Saved, settings: Settings) -> Request:
    return read_request(saved.api, saved.request, saved.path, settings) if saved.api and saved.request else Request()


def replay(saved: Saved, settings: Settings, tools: Toolbox | None = None) -> Report:
    """`tools` take the place of the request's own."""
    body = saved.body
    if saved.api is None:
        message = {"role": "assistant", "content": body.decode(errors="surrogatepass")}
        body = dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
    is_lines = b'"done"' in body.lstrip().partition(b"\n")[0]
    request = replace(request_of(saved, settings), is_stream=is_lines or body.lstrip()[:1] == b"[")
    request.tools = tools.with_names(settings.aliases) if tools else request.tools
    # Observing a refusal tells what would be tried.
    settings = replace(settings, observe=saved.status != 200)
    setup = Setup(saved.api or APIS["chat"], "", settings, Memory(), Access.EDIT if settings.observe else Access.READ)
    exchange = Exchange(setup, request, saved.request or b"{}")
    play(exchange, Head(saved.status), body)
    return Report.of(exchange, saved.host, saved.request_id)
