"""One flow to a provider, and its exchange."""

from collections.abc import Callable
from dataclasses import replace

from mitmproxy import http

from ..common.limits import Limit
from ..exchange.attempt import Head
from ..exchange.exchange import Exchange
from ..exchange.setup import Access, Setup, read_request
from ..report.report import Report
from ..wire.formats import plain_path
from ..wire.inflate import inflate
from .stored import ATTEMPTS_KEY, CHANGED_HEADER, ORIGINAL_KEY, request_id_in

# The flows whose response has not begun, or that the public hooks serve. A reloaded script finds them here.
WAITING: dict[str, "Live"] = {}


def coding_of(message: http.Message) -> str:
    return str(message.headers.get("content-encoding", "")).strip().lower()


def head_of(response: http.Response) -> Head:
    is_whole_json = "content-length" in response.headers and "json" in response.headers.get("content-type", "")
    return Head(response.status_code, coding_of(response), is_whole_json)


def for_new_body(response: http.Response, status: int | None = None) -> None:
    response.headers.pop("content-encoding", None)
    response.headers.pop("content-length", None)
    if status:
        response.status_code, response.reason = status, http.status_codes.RESPONSES[status]  # type: ignore[attr-defined]
        response.headers["content-type"] = "application/json"


def use_chunks(request: http.Request, response: http.Response) -> bool:
    """Says whether it could. Else the end of the connection ends the body, and an abort looks like success."""
    can_chunk = request.is_http11 and "content-length" not in response.headers
    if can_chunk:
        response.headers["transfer-encoding"] = "chunked"
    return can_chunk


class Live:
    """Raises Corrupt or LimitExceeded if the request cannot be read."""

    def __init__(self, flow: http.HTTPFlow, setup: Setup, publish: Callable[["Live", Report], None]) -> None:
        self.flow = flow
        self.heads: list[http.Response] = []  # Of each attempt.
        self._publish = publish
        self._body = inflate(flow.request.raw_content or b"", coding_of(flow.request), Limit.REQUEST_SIZE)
        request = read_request(setup.api, self._body, plain_path(flow.request.path), setup.settings)
        self.exchange = Exchange(setup, request, self._body)
        self._output = bytearray()

    def prepare_request(self) -> None:
        exchange, request = self.exchange, self.flow.request
        if exchange.setup.access is Access.READ or exchange.setup.settings.observe:
            return
        if exchange.request.tools:
            request.headers["accept-encoding"] = "identity"
        if exchange.attempts[0].request != self._body:
            request.content = exchange.attempts[0].request

    def without_provider(self) -> None:
        """For a response that a file or another addon has supplied."""
        setup = replace(self.exchange.setup, access=Access.READ)
        self.exchange = Exchange(setup, self.exchange.request, self._body)

    def keep(self, data: bytes) -> None:
        """Of a streamed response, which mitmproxy would not keep."""
        if self.exchange.setup.keeps_bodies and len(self._output) < Limit.HELD_BYTES.most:
            self._output += data

    def close(self) -> None:
        """Leaves the flow holding what the agent sent and got, and what the provider sent."""
        flow, exchange = self.flow, self.exchange
        if exchange.attempts[0].request != self._body:
            flow.request.content = self._body
        if exchange.setup.keeps_bodies:
            self._store_bodies()
        request_id = self._request_id(0) if self.heads else ""
        self._publish(self, Report.of(exchange, flow.request.host, request_id))

    def _request_id(self, attempt: int) -> str:
        return request_id_in({name.lower(): value for name, value in self.heads[attempt].headers.items()})

    def _store_bodies(self) -> None:
        flow, attempts = self.flow, self.exchange.attempts
        if flow.response is None:
            return
        if flow.response.raw_content is None:
            flow.response.raw_content = bytes(self._output)
        replies = [bytes(attempt.body) for attempt in attempts if attempt.head.status == 200]
        if replies and replies[0] != flow.response.get_content(strict=False):
            flow.metadata[ORIGINAL_KEY] = replies[0]
            flow.response.headers[CHANGED_HEADER] = "true"
        if len(attempts) > 1 or attempts[0].request != self._body:
            flow.metadata[ATTEMPTS_KEY] = [
                {
                    "request": attempt.request,
                    "status": attempt.head.status,
                    "request_id": self._request_id(attempt.number) if attempt.number < len(self.heads) else "",
                    "body": bytes(attempt.body),
                }
                for attempt in attempts
            ]
