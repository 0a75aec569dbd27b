"""Drives an exchange through mitmproxy's public hooks: for replayed flows, and where `stream.py` does not fit."""

import time

from mitmproxy import http

from ..exchange.exchange import Signal
from ..exchange.outbox import End, Opening
from .live import Live, for_new_body, head_of, use_chunks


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

    @property
    def must_break(self) -> bool:
        return self._live.exchange.outbox.end is End.BROKEN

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
