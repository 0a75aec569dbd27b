"""Drives an exchange through mitmproxy's public hooks: for replayed flows, and where `stream.py` does not fit."""

import time

from mitmproxy import http

from ..exchange.driver import Output, answer
from .live import Live, for_new_body, head_of, use_chunks


class Streamed:
    """The callable for `response.stream`. It can send only when the provider does."""

    def __init__(self, live: Live, response: http.Response) -> None:
        self.must_break = False
        self._live = live
        live.add_head(response)
        opened = Output.of(live.exchange.begin(head_of(response), time.monotonic(), is_sent=True)).opened
        if not (opened and opened.is_verbatim):
            for_new_body(response)
            use_chunks(live.flow.request, response)

    def __call__(self, chunk: bytes) -> list[bytes]:
        exchange, now = self._live.exchange, time.monotonic()
        output = Output.of(exchange.feed(chunk, now) + exchange.tick(now) if chunk else exchange.end(now))
        self.must_break |= output.is_broken
        self._live.keep(output.body)
        return [output.body] if output.body else []  # Empty bytes would end an HTTP/1 body.


def is_worth_streaming(live: Live, response: http.Response) -> bool:
    """Any other is buffered, since only then can its status still change."""
    return response.status_code == 200 and live.exchange.job.request.is_stream and not head_of(response).is_whole_json


def repair_whole(live: Live, response: http.Response) -> None:
    live.add_head(response)
    output = Output.of(answer(live.exchange, head_of(response), response.raw_content or b""))
    if output.opened and not output.opened.is_verbatim:
        for_new_body(response, output.opened.status)
        response.content = output.body
