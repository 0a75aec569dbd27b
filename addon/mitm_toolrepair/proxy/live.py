"""One flow and its exchange, and how the public hooks drive it where `stream.py` does not."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

from mitmproxy import http
from mitmproxy.proxy.mode_specs import ReverseMode

from ..common.limits import Limit
from ..common.settings import Settings
from ..exchange.attempt import Ask
from ..exchange.exchange import Exchange, Observed, Signal
from ..exchange.job import Access, Job, Memory
from ..exchange.reply import Opening
from ..report.account import report_on
from ..report.credentials import Credentials
from ..report.report import ATTEMPTS_KEY, CHANGED_HEADER, ORIGINAL_KEY, Report
from ..request.original import Original
from ..wire.api import Api
from ..wire.formats import plain_path
from ..wire.http import Head, Inflater
from .hosts import is_address

# These flows are unsent, or the public hooks serve them. A reloaded script finds them here.
WAITING: dict[str, "Live"] = {}
_FLAGS = "anthropic-beta"


def host_of(flow: http.HTTPFlow) -> str:
    """A capture mode may see only an address, and the client's name for it then counts."""
    request = flow.request
    if not is_address(request.host) or isinstance(flow.client_conn.proxy_mode, ReverseMode):
        return request.host
    return flow.client_conn.sni or request.pretty_host


def unusual_port(request: http.Request) -> int:
    return 0 if (request.scheme, request.port) in (("http", 80), ("https", 443)) else request.port


def head_of(response: http.Response) -> Head:
    return Head.of(response.status_code, response.headers.items())


def read_original(api: Api, request: http.Request, settings: Settings) -> Original:
    """Raises Corrupt or LimitExceeded."""
    inflater = Inflater(request.headers.get("content-encoding", ""), Limit.REQUEST_SIZE)
    body = inflater.feed(request.raw_content or b"")
    inflater.close()
    Limit.REQUEST_SIZE.check(len(body))
    return Original.read(api, body, plain_path(request.path), settings, request.headers.get(_FLAGS, ""))


def for_new_body(response: http.Response, status: int | None = None) -> None:
    response.headers.pop("content-encoding", None)
    response.headers.pop("content-length", None)
    if status:
        response.status_code, response.reason = status, http.status_codes.RESPONSES.get(status, "")  # type: ignore[attr-defined]
        response.headers["content-type"] = "text/event-stream" if status == 200 else "application/json"


def use_chunks(request: http.Request, response: http.Response) -> None:
    """Else the end of the connection ends the body, and an abort looks like success."""
    if request.is_http11 and "content-length" not in response.headers:
        response.headers["transfer-encoding"] = "chunked"


class Live:
    def __init__(self, flow: http.HTTPFlow, job: Job, memory: Memory, publish: Callable[["Live"], None]) -> None:
        self.flow = flow
        self.heads: dict[int, http.Response] = {}  # By attempt.
        self._memory = memory
        self._publish = publish
        self._raw_request = flow.request.raw_content
        self._output = bytearray()
        self.exchange = self._new_exchange(job)

    def _new_exchange(self, job: Job) -> Exchange:
        job = replace(job, began=time.monotonic())
        return Observed(job) if job.settings.observe else Exchange(job, self._memory)

    def prepare_request(self) -> None:
        """A request that can go out only once goes as mitmproxy's own."""
        job, request = self.exchange.job, self.flow.request
        if job.request.tools and job.access is not Access.READ and not job.settings.observe:
            request.headers["accept-encoding"] = "identity"
        if job.access is not Access.RESEND:
            self.exchange.start()
            ask = self.exchange.take_ask()
            if ask and ask.built.digest and not job.settings.observe:
                request.content = ask.built.body

    def follow_request(self) -> None:
        """A later addon, or a user in a UI, may have edited it. Raises Corrupt or LimitExceeded."""
        job, request = self.exchange.job, self.flow.request
        if request.raw_content is not self._raw_request:
            self._raw_request = request.raw_content
            original = read_original(job.original.api, request, job.settings)
            self.exchange = self._new_exchange(replace(job, original=original))

    def request_for(self, ask: Ask) -> http.Request:
        request = self.flow.request.copy()
        headers = request.headers
        if ask.built.digest:
            request.content = ask.built.body
            headers.pop("content-digest", None)
        if ask.built.flags is not None:
            headers.set_all(_FLAGS, [",".join(ask.built.flags)] if ask.built.flags else [])
        # Under the same key the provider repeats its answer, which is right only for a plain retry.
        asks = pairwise(each.ask for each in self.exchange.attempts)
        changes = sum(1 for before, each in asks if each.stall or each.built.digest != before.built.digest)
        if changes and "idempotency-key" in headers:
            headers["idempotency-key"] += f"-{changes}"
        if state := self.exchange.attempts[0].head.headers.get("x-codex-turn-state"):
            headers.setdefault("x-codex-turn-state", state)
        return request

    def add_head(self, response: http.Response) -> None:
        self.heads[len(self.exchange.attempts) - 1] = response

    def without_provider(self) -> None:
        """Prepares for a response that a file or another addon has supplied."""
        self.exchange = self._new_exchange(replace(self.exchange.job, access=Access.READ))
        self.exchange.start()
        self.exchange.take_ask()

    def keep(self, data: bytes) -> None:
        """Keeps the bytes of a streamed response, which mitmproxy would not."""
        if self.exchange.job.keeps_bodies and len(self._output) < Limit.HELD_BYTES.most:
            self._output += data

    def close(self) -> None:
        self.exchange.close()
        self._publish(self)

    def report(self) -> Report:
        """Makes the report, and leaves on the flow what each side sent and got."""
        flow, exchange = self.flow, self.exchange
        if exchange.job.access is Access.EDIT and exchange.attempts[0].ask.built.digest:
            flow.request.content = exchange.job.original.body
        if exchange.job.keeps_bodies:
            self._store_bodies()
        report = report_on(exchange, host_of(flow), unusual_port(flow.request))
        for finding in report.findings:
            if finding.status:
                credentials = Credentials(flow.request.headers.items(multi=True), flow.request.url)
                finding.before = credentials.out_of_error(finding.before)
        return report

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
        if len(attempts) > 1 or (attempts[0].ask.built.digest and not self.exchange.job.settings.observe):
            flow.metadata[ATTEMPTS_KEY] = stored = []
            for each in attempts:
                head = {"status": each.head.status, "request_id": each.head.request_id}
                stored.append({"request": each.ask.built.body, **head, "body": bytes(each.body)})


class Streamed:
    """mitmproxy calls this as `response.stream`. It can send only when the provider does."""

    def __init__(self, live: Live, response: http.Response) -> None:
        self._live = live
        live.add_head(response)
        live.exchange.resume(head_of(response), time.monotonic())
        outbox = live.exchange.outbox
        outbox.open(Opening(0))  # mitmproxy sends this head at once, whatever follows.
        if outbox.opening and not outbox.opening.is_verbatim:
            for_new_body(response)
            use_chunks(live.flow.request, response)

    def __call__(self, chunk: bytes) -> list[bytes]:
        exchange, now = self._live.exchange, time.monotonic()
        exchange.resume(chunk or Signal.END, now)
        exchange.resume(Signal.WAKEUP, now)
        data = exchange.outbox.take()
        self._live.keep(data)
        return [data] if data else []  # Empty bytes would end an HTTP/1 body.


def is_worth_streaming(live: Live, response: http.Response) -> bool:
    """Any other is buffered, since only then can its status still change."""
    return response.status_code == 200 and live.exchange.job.request.is_stream and not head_of(response).is_whole_json


def repair_whole(live: Live, response: http.Response) -> None:
    live.add_head(response)
    for event in (head_of(response), response.raw_content or b"", Signal.END):
        live.exchange.resume(event, 0)
    outbox = live.exchange.outbox
    if outbox.opening and not outbox.opening.is_verbatim:
        for_new_body(response, outbox.opening.status)
        response.content = outbox.take()
