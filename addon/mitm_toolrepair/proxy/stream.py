"""Drives an exchange through mitmproxy's private API. Public hooks cannot ask again."""

import time
from collections.abc import Callable
from functools import partial
from itertools import count
from math import inf
from typing import Any
from weakref import WeakSet

from mitmproxy import http
from mitmproxy.connection import Connection
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.layers import http as layers
from mitmproxy.proxy.layers.http import _http1 as http1

from ..common.limits import LimitExceeded
from ..exchange.attempt import Ask, Broke, Unreachable
from ..exchange.exchange import Event, Signal
from ..exchange.job import Access
from ..exchange.reply import End, Opening
from ..wire.http import Corrupt
from .live import WAITING, Live, for_new_body, head_of, use_chunks

Commands = layer.CommandGenerator[None]

_codes: Any = getattr(layers, "ErrorCode", None)  # mitmproxy 11 has numbers in their place.
_CANCEL: Any = _codes.CANCEL if _codes else 499
_BROKEN: Any = _codes.GENERIC_SERVER_ERROR if _codes else 502
_STREAM_PARTS = ("make_server_connection", "start_response_stream", "state_stream_response_body", "check_killed")
_FROM_PROVIDER = (layers.ResponseHeaders, layers.ResponseEndOfMessage, layers.ResponseProtocolError)

_BETWEEN_CHUNKS = vars(http1.make_body_reader(None))  # h11's reader is then as it was when new.
_DRAIN_SECONDS, _DRAIN_POLL_SECONDS = 30, 0.02

_spare_ids = count(-1, -1)  # No client uses a negative id, and HTTP/2 never forgets one.
_flows: "WeakSet[http.HTTPFlow]" = WeakSet()


def fits() -> bool:
    has_layer_parts = all(hasattr(layers.HttpLayer, name) for name in ("make_stream", "event_to_child"))
    return has_layer_parts and all(hasattr(layers.HttpStream, name) for name in _STREAM_PARTS)


def adopt(choice: layer.NextLayer) -> None:
    for each in choice.context.layers:
        if type(each) is layers.HttpLayer:
            each.__class__ = RepairLayer
            vars(each)["unread"] = []


def serves(flow: http.HTTPFlow) -> bool:
    return flow in _flows


class _EndOfRead(events.Event):
    """All that one read brought has been handed over."""


class RepairLayer(layers.HttpLayer):
    """What arrived in one read is repaired and sent together, which is much cheaper."""

    unread: list["RepairStream"]  # Those that have data waiting.
    # A connection's chunks go straight to this stream, until mitmproxy handles any other event.
    _direct: tuple[Connection | None, "RepairStream | None"] = None, None

    def make_stream(self, stream_id: int) -> Commands:
        self.streams[stream_id] = stream = RepairStream(self.context.fork(), stream_id, self)
        yield from self.event_to_child(stream, events.Start())

    def event_to_child(self, child: layer.Layer, event: events.Event) -> Any:
        self._direct = None, None
        # mitmproxy queues a stream's events while a hook runs, and data must not overtake those.
        if type(event) is layers.ResponseData and type(child) is RepairStream and child.live and not child._paused:
            child.collect(event.stream_id, event.data)
            return ()
        return super().event_to_child(child, event)

    def _handle_event(self, event: events.Event) -> Commands:
        yield from super()._handle_event(event)
        while self.unread:
            yield from self.unread.pop().repair()

    def handle_event(self, event: events.Event) -> Commands:
        """A local server sends an HTTP/1 chunk for each token, and h11 costs more than the repair."""
        if type(event) is events.DataReceived and not self._paused:
            if self._direct[0] is not event.connection:
                self._direct = event.connection, self._stream_between_chunks(event.connection)
            if stream := self._direct[1]:
                size, _, rest = event.data.partition(b"\r\n")
                if len(rest) > 2 and size.lower() == b"%x" % (len(rest) - 2) and rest.endswith(b"\r\n"):
                    return stream.repair(rest[:-2])
        return super().handle_event(event)

    def _stream_between_chunks(self, server: Connection) -> "RepairStream | None":
        child = self.connections.get(server)
        client: Any = vars(child).get("child_layer") if type(child) is layers.HttpClient else child
        if type(client) is not layers.Http1Client or client.buf or client._paused:
            return None
        if client.state != client.read_body or vars(client.body_reader) != _BETWEEN_CHUNKS:
            return None
        stream = self.streams.get(client.stream_id or 0)
        if type(stream) is not RepairStream or not stream.live or stream._paused:
            return None
        return stream if stream._upstream_id == client.stream_id else None


class RepairStream(layers.HttpStream):
    """From the moment that a provider's request is to be sent, it does what the exchange says."""

    def __init__(self, context: Any, stream_id: int, parent: RepairLayer) -> None:
        super().__init__(context, stream_id)
        self._client = parent.connections[context.client]
        self._parent = parent
        self.live: Live | None = None
        self._upstream_id: int | None = None  # None while no response is awaited.
        self._unread = b""
        self._timers: dict[commands.Command, Callable[[], Commands]] = {}
        self._wakes_at = inf
        self._is_taken_over = False
        self._has_sent_head = False
        self._is_chunked = False
        self._is_plain = False  # The response has begun, and no addon and no file wants its bytes.
        self._why_broken = "toolrepair ended the response, so that the agent tries again"

    def collect(self, stream_id: int | None, data: bytes) -> None:
        if stream_id == self._upstream_id:
            if not self._unread:
                self._parent.unread.append(self)
            self._unread += data

    def repair(self, more: bytes = b"") -> Commands:
        """Where the repair only gives bytes to send, they go round mitmproxy's layers."""
        self._unread += more
        if self.live and self._unread and self._is_plain and not self._paused:
            exchange, data, self._unread = self.live.exchange, self._unread, b""
            exchange.resume(data, time.monotonic())
            if data := exchange.outbox.take():
                if self._is_chunked:  # The HTTP/1 layer would look that up in the headers each time.
                    yield commands.SendData(self.context.client, b"%x\r\n%s\r\n" % (len(data), data))
                else:
                    yield from self._client._handle_event(layers.ResponseData(self.stream_id, data))
            if not (exchange.outbox.end or exchange.ask or exchange.wake_at < self._wakes_at):
                return
        yield from self._parent.event_to_child(self, _EndOfRead())

    def make_server_connection(self) -> layer.CommandGenerator[bool]:
        live = WAITING.pop(self.flow.id, None)
        if live and live.exchange.job.access is Access.RESEND:
            try:
                live.follow_request()
            except (Corrupt, LimitExceeded):  # Another addon has made it unreadable.
                live = None
            else:
                self.live, self._is_taken_over = live, True
                live.exchange.start()
                yield from self._flush(live)
                return False
        is_connected = yield from super().make_server_connection()
        if live and is_connected:
            self.live, self._is_taken_over, self._upstream_id = live, True, self.stream_id
        return bool(is_connected)

    def start_response_stream(self) -> Commands:
        if self.live and self.flow.response:
            use_chunks(self.flow.request, self.flow.response)
            codings = self.flow.response.headers.get("transfer-encoding", "").lower()
            self._is_chunked = self.flow.request.is_http11 and "chunked" in codings
            self._is_plain = not (callable(self.flow.response.stream) or self.live.exchange.job.keeps_bodies)
        yield from super().start_response_stream()

    def _handle_event(self, event: events.Event) -> Commands:
        live = self.live
        if not self._is_taken_over:
            if isinstance(event, layers.RequestEndOfMessage):
                _flows.add(self.flow)
            yield from super()._handle_event(event)
        elif isinstance(event, layers.RequestProtocolError):
            yield from self._client_left(event)
        elif isinstance(event, events.Wakeup):
            if then := self._timers.pop(event.command, None):
                yield from then()
        elif live is None:
            return
        elif isinstance(event, layers.ResponseData):
            self.collect(event.stream_id, event.data)
        elif isinstance(event, _EndOfRead):
            self._feed(live)
            yield from self._flush(live)
        elif isinstance(event, _FROM_PROVIDER) and event.stream_id == self._upstream_id:
            self._feed(live)
            if not live.exchange.ask:
                self._hear(live, event)
            yield from self._flush(live)

    def _feed(self, live: Live) -> None:
        data, self._unread = self._unread, b""
        if data:
            live.exchange.resume(data, time.monotonic())

    def _hear(self, live: Live, event: events.Event) -> None:
        heard: Event
        if isinstance(event, layers.ResponseHeaders):
            live.add_head(event.response.copy())  # The connection still needs its own as it came.
            heard = head_of(event.response)
        elif isinstance(event, layers.ResponseProtocolError):
            self._forget_upstream()
            heard, self._why_broken = Broke(), event.message
        else:
            self._forget_upstream()
            heard = Signal.END
        live.exchange.resume(heard, time.monotonic())

    def _after(self, seconds: float, then: Callable[[], Commands]) -> Commands:
        timer = commands.RequestWakeup(max(seconds, 0))
        self._timers[timer] = then
        yield timer

    def _wake(self) -> Commands:
        self._wakes_at = inf
        if live := self.live:
            self._feed(live)
            live.exchange.resume(Signal.WAKEUP, time.monotonic())
            yield from self._flush(live)

    @property
    def _is_killed(self) -> bool:
        """Any hook that a step runs may kill the flow."""
        return bool(self.server_state == self.state_errored)

    def _flush(self, live: Live) -> Commands:
        """Carries out what the exchange has decided since the last time."""
        exchange, outbox = live.exchange, live.exchange.outbox
        if outbox.opening and not self._has_sent_head:
            self._has_sent_head = True
            if outbox.end is End.FINISHED:
                yield from self._send_whole(live, outbox.opening, outbox.take())
                return
            head = self._head(live, outbox.opening)
            head.stream = True
            yield from super()._handle_event(layers.ResponseHeaders(self.stream_id, head, False))
        if not self._is_killed and (data := outbox.take()):
            live.keep(data)
            yield from self.server_state(layers.ResponseData(self.stream_id, data))
        if self._is_killed:
            self.live = None
            exchange.close()
            yield from self._cancel_upstream()
        elif outbox.end:
            yield from self._end(live, outbox.end)
        elif ask := exchange.take_ask():
            yield from self._ask(live, ask)
        if self.live and (wake_at := exchange.wake_at) < self._wakes_at:
            self._timers = {timer: then for timer, then in self._timers.items() if then != self._wake}
            self._wakes_at = wake_at
            yield from self._after(wake_at - time.monotonic(), self._wake)

    def _ask(self, live: Live, ask: Ask) -> Commands:
        if len(live.exchange.attempts) == 1:
            yield from self._send_request(live, ask)
            return
        yield from self._leave_connection()
        # It waits even with no delay: a response ends before its connection is ready again.
        yield from self._after(ask.delay, partial(self._send_request, live, ask))

    def _end(self, live: Live, end: End) -> Commands:
        yield from self._cancel_upstream()
        self._close(live)
        if end is End.BROKEN:
            yield from self._break(time.monotonic() + _DRAIN_SECONDS)
        else:
            yield from super()._handle_event(layers.ResponseEndOfMessage(self.stream_id))

    def _break(self, deadline: float) -> Commands:
        """An HTTP/2 reset discards what waits for the client's window, so that goes first."""
        h2 = getattr(self._client, "h2_conn", None)
        if h2 and h2.stream_buffers.get(self.stream_id) and time.monotonic() < deadline:
            yield from self._after(_DRAIN_POLL_SECONDS, partial(self._break, deadline))
        else:
            yield from super()._handle_event(layers.ResponseProtocolError(self.stream_id, self._why_broken, _BROKEN))

    def _head(self, live: Live, opening: Opening) -> http.Response:
        head = live.heads.get(opening.attempt) or http.Response.make()
        if not opening.is_verbatim:
            for_new_body(head, opening.status)
        return head

    def _send_whole(self, live: Live, opening: Opening, body: bytes) -> Commands:
        """Sends an unstreamed response, which other addons can read and a UI can intercept."""
        yield from self._cancel_upstream()
        self.flow.response = head = self._head(live, opening)
        head.raw_content = body
        if "transfer-encoding" not in head.headers and head.status_code not in (204, 304):
            head.headers["content-length"] = str(len(body))
        self._close(live)
        yield from self._to_client(layers.ResponseHeaders(self.stream_id, head, not body))
        if body:
            yield from self._to_client(layers.ResponseData(self.stream_id, body))
        yield from self._to_client(layers.ResponseEndOfMessage(self.stream_id))

    def _to_client(self, event: events.Event) -> Commands:
        if not self._is_killed:
            yield from super()._handle_event(event)

    def _close(self, live: Live) -> None:
        self.live, self._timers = None, {}
        live.close()

    def _send_request(self, live: Live, ask: Ask) -> Commands:
        request, server = live.request_for(ask), self.flow.server_conn
        address, is_tls = (request.host, request.port), request.scheme == "https"
        connection, error = yield layers.GetHttpConnection(address, is_tls, server.via, server.transport_protocol)
        if error:
            self._why_broken = error
            live.exchange.resume(Unreachable(error), time.monotonic())
            yield from self._flush(live)
            return
        self.context.server = self.flow.server_conn = connection
        self._upstream_id = upstream_id = next(_spare_ids)
        self._parent.streams[upstream_id] = self
        yield layers.SendHttp(layers.RequestHeaders(upstream_id, request, False), connection)
        yield layers.SendHttp(layers.RequestData(upstream_id, request.raw_content or b""), connection)
        yield layers.SendHttp(layers.RequestEndOfMessage(upstream_id), connection)

    def _forget_upstream(self) -> None:
        if self._upstream_id is not None and self._upstream_id != self.stream_id:
            self._parent.streams.pop(self._upstream_id, None)
        self._upstream_id, self._unread = None, b""

    def _cancel(self, upstream_id: int) -> Commands:
        cancel = layers.RequestProtocolError(upstream_id, "the response is no longer wanted", _CANCEL)
        yield layers.SendHttp(cancel, self.context.server)

    def _cancel_upstream(self) -> Commands:
        upstream_id = self._upstream_id
        self._forget_upstream()
        if upstream_id is not None:
            yield from self._cancel(upstream_id)

    def _leave_connection(self) -> Commands:
        """An HTTP/1 server may close in silence after an error, and lose the next request."""
        server = self.context.server
        if self._upstream_id is None and server.connected and server.alpn not in (b"h2", b"h3"):
            yield from self._cancel(self.stream_id)
        yield from self._cancel_upstream()

    def _client_left(self, event: layers.RequestProtocolError) -> Commands:
        live, self._timers = self.live, {}
        if live:
            yield from self._cancel_upstream()
            self._close(live)
        self.client_state = self.state_consume_request_body  # Else the cancel is sent again, under the client's id.
        yield from super()._handle_event(event)
