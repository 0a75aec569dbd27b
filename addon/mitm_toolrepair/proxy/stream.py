"""The one module that uses mitmproxy's private API. The public hooks cannot send on a timer, or ask again."""

import time
from collections.abc import Iterator
from itertools import count
from typing import Any
from weakref import WeakSet

from mitmproxy import http
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.layers import http as layers

from ..exchange.actions import Action, Ask, Break, Finish, Open, Send
from ..exchange.offline import Output
from .live import WAITING, Live, for_new_body, head_of, use_chunks

Commands = layer.CommandGenerator[None]

_codes: Any = getattr(layers, "ErrorCode", None)  # mitmproxy 11 has numbers in their place.
_CANCEL: Any = _codes.CANCEL if _codes else 499
_BROKEN: Any = _codes.GENERIC_SERVER_ERROR if _codes else 502
_STREAM_PARTS = ("make_server_connection", "start_response_stream", "state_stream_response_body", "check_killed")
_FROM_PROVIDER = (
    layers.ResponseHeaders,
    layers.ResponseTrailers,
    layers.ResponseEndOfMessage,
    layers.ResponseProtocolError,
)

_spare_ids = count(-1, -1)  # No client uses a negative id, and an HTTP/2 connection never forgets one.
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
    """What arrived in one read is repaired and sent together, which saves more than the repair costs."""

    unread: list["RepairStream"]  # Those that have data waiting.

    def make_stream(self, stream_id: int) -> Commands:
        self.streams[stream_id] = stream = RepairStream(self.context.fork(), stream_id, self)
        yield from self.event_to_child(stream, events.Start())

    def event_to_child(self, child: layer.Layer, event: events.Event) -> Any:
        if type(event) is layers.ResponseData and type(child) is RepairStream and child.is_ready:
            child.collect(event)
            return ()
        return super().event_to_child(child, event)

    def _handle_event(self, event: events.Event) -> Commands:
        if type(event) is events.DataReceived and (child := self.connections.get(event.connection)):
            yield from super().event_to_child(child, event)  # As mitmproxy would, after a row of slow checks.
        else:
            yield from super()._handle_event(event)
        while self.unread:
            stream = self.unread.pop()
            data = stream.plain_output()
            if data and stream.is_chunked:  # Framing it here saves a third of what the repair costs.
                yield commands.SendData(self.context.client, b"%x\r\n%b\r\n" % (len(data), data))
            elif data:
                client = self.connections[self.context.client]
                yield from super().event_to_child(client, layers.ResponseData(stream.stream_id, data))
            if stream.has_more_to_do:
                yield from super().event_to_child(stream, _EndOfRead())


class RepairStream(layers.HttpStream):
    def __init__(self, context: Any, stream_id: int, parent: RepairLayer) -> None:
        super().__init__(context, stream_id)
        self.is_chunked = False  # The response has begun, in the chunks of HTTP/1.1.
        self._parent = parent
        self._live: Live | None = None
        self._upstream_id: int | None = stream_id  # None while no response is awaited.
        self._unread: list[bytes] = []
        self._actions: list[Action] = []  # From data that has been read.
        self._timer: commands.RequestWakeup | None = None
        self._resend: tuple[commands.RequestWakeup, bytes] | None = None
        self._is_taken_over = False
        self._why_broken = "toolrepair ended the response, so that the agent tries again"

    @property
    def is_ready(self) -> bool:
        """Whether data can go round mitmproxy's queue, which holds events while a hook runs."""
        return self._live is not None and not (self._paused or self._paused_event_queue)

    def collect(self, event: layers.ResponseData) -> None:
        if event.stream_id == self._upstream_id:
            if not self._unread:
                self._parent.unread.append(self)
            self._unread.append(event.data)

    def plain_output(self) -> bytes:
        """Repairs what has been collected. Nearly always that gives only bytes to send, which need no layer's help."""
        live = self._live
        if live is None or self._paused:
            return b""
        actions = self._read(live)
        if len(actions) == 1 and type(actions[0]) is Send and not live.exchange.setup.keeps_bodies:
            return actions[0].data
        self._actions = actions
        return b""

    @property
    def has_more_to_do(self) -> bool:
        needs_timer = self._timer is None and self._live is not None and self._live.exchange.wake_at is not None
        return bool(self._actions or self._unread or needs_timer)

    def make_server_connection(self) -> layer.CommandGenerator[bool]:
        is_connected = yield from super().make_server_connection()
        if is_connected and self.flow.id in WAITING:
            self._live, self._is_taken_over = WAITING.pop(self.flow.id), True
        return bool(is_connected)

    def start_response_stream(self) -> Commands:
        if self._live and self.flow.response:
            self.is_chunked = use_chunks(self.flow.request, self.flow.response)
        yield from super().start_response_stream()

    def _handle_event(self, event: events.Event) -> Commands:
        live = self._live
        if not self._is_taken_over:
            if isinstance(event, layers.RequestEndOfMessage):
                _flows.add(self.flow)
            yield from super()._handle_event(event)
        elif isinstance(event, layers.RequestProtocolError):
            yield from self._client_left(event)
        elif live is None:
            return
        elif isinstance(event, layers.ResponseData):
            self.collect(event)
        elif isinstance(event, _EndOfRead):
            yield from self._do(live, self._read(live))
        elif isinstance(event, events.Wakeup):
            yield from self._wake(live, event.command)
        elif isinstance(event, _FROM_PROVIDER) and event.stream_id == self._upstream_id:
            yield from self._do(live, self._read(live) + self._hear(live, event))

    def _read(self, live: Live) -> list[Action]:
        data, actions = b"".join(self._unread), self._actions
        self._unread, self._actions = [], []
        return actions + live.exchange.feed(data, time.monotonic()) if data else actions

    def _hear(self, live: Live, event: events.Event) -> list[Action]:
        if isinstance(event, layers.ResponseHeaders):
            live.heads.append(event.response.copy())  # The connection still needs its own as it came.
            return live.exchange.begin(head_of(event.response), time.monotonic())
        if isinstance(event, layers.ResponseTrailers):
            return []
        self._forget_upstream()
        if isinstance(event, layers.ResponseProtocolError):
            self._why_broken = event.message
            return live.exchange.abort(time.monotonic())
        return live.exchange.end(time.monotonic())

    def _wake(self, live: Live, command: commands.Command) -> Commands:
        if self._resend and command is self._resend[0]:
            (_, body), self._resend = self._resend, None
            yield from self._send_request(live, body)
        elif command is self._timer:
            self._timer = None
            yield from self._do(live, live.exchange.tick(time.monotonic()))

    def _do(self, live: Live, actions: list[Action]) -> Commands:
        if actions and isinstance(actions[0], Open) and isinstance(actions[-1], Finish):
            yield from self._send_whole(live, actions[0], Output.of(actions).body)
            return
        for action in actions:
            if self.server_state == self.state_errored:  # A hook has killed the flow.
                break
            if isinstance(action, Send):
                live.keep(action.data)
                yield from self.server_state(layers.ResponseData(self.stream_id, action.data))
            else:
                yield from self._carry_out(live, action)
        if self.server_state == self.state_errored:
            self._live = None
            yield from self._cancel_upstream()
        elif self._live and self._timer is None and (wake_at := live.exchange.wake_at) is not None:
            self._timer = commands.RequestWakeup(max(wake_at - time.monotonic(), 0))
            yield self._timer

    def _carry_out(self, live: Live, action: Action) -> Commands:
        if isinstance(action, Open):
            head = self._head(live, action)
            head.stream = True
            yield from super()._handle_event(layers.ResponseHeaders(self.stream_id, head, False))
            return
        yield from self._cancel_upstream()
        if isinstance(action, Ask):
            # An HTTP/1 connection reports the end before it is ready for another request.
            self._resend = commands.RequestWakeup(0), action.body
            yield self._resend[0]
            return
        self._close(live)
        if isinstance(action, Break):
            yield from super()._handle_event(layers.ResponseProtocolError(self.stream_id, self._why_broken, _BROKEN))
        else:
            yield from super()._handle_event(layers.ResponseEndOfMessage(self.stream_id))

    def _head(self, live: Live, action: Open) -> http.Response:
        head = live.heads[action.attempt]
        if not action.is_verbatim:
            for_new_body(head, action.status)
        return head

    def _send_whole(self, live: Live, action: Open, body: bytes) -> Commands:
        """As an unstreamed response, which other addons can read and a UI can intercept."""
        yield from self._cancel_upstream()
        self.flow.response = head = self._head(live, action)
        head.raw_content = body
        if "transfer-encoding" not in head.headers and head.status_code not in (204, 304):
            head.headers["content-length"] = str(len(body))
        self._close(live)
        for event in self._as_events(head, body):
            if self.server_state != self.state_errored:
                yield from super()._handle_event(event)

    def _as_events(self, head: http.Response, body: bytes) -> Iterator[events.Event]:
        yield layers.ResponseHeaders(self.stream_id, head, not body)
        if body:
            yield layers.ResponseData(self.stream_id, body)
        yield layers.ResponseEndOfMessage(self.stream_id)

    def _close(self, live: Live) -> None:
        self._live = self._timer = self._resend = None
        live.close()

    def _send_request(self, live: Live, body: bytes) -> Commands:
        request, server = self.flow.request.copy(), self.flow.server_conn
        request.content = body
        connection, error = yield layers.GetHttpConnection(
            (request.host, request.port), request.scheme == "https", server.via, server.transport_protocol
        )
        if error:
            yield from self._do(live, live.exchange.abort(time.monotonic()))
            return
        self.context.server = connection
        self._upstream_id = upstream_id = next(_spare_ids)
        self._parent.streams[upstream_id] = self
        for event in (
            layers.RequestHeaders(upstream_id, request, False),
            layers.RequestData(upstream_id, request.raw_content or b""),
            layers.RequestEndOfMessage(upstream_id),
        ):
            yield layers.SendHttp(event, connection)

    def _forget_upstream(self) -> None:
        if self._upstream_id is not None and self._upstream_id != self.stream_id:
            self._parent.streams.pop(self._upstream_id, None)
        self._upstream_id = None

    def _cancel_upstream(self) -> Commands:
        upstream_id = self._upstream_id
        self._forget_upstream()
        if upstream_id is not None:
            cancel = layers.RequestProtocolError(upstream_id, "the response is no longer wanted", _CANCEL)
            yield layers.SendHttp(cancel, self.context.server)

    def _client_left(self, event: layers.RequestProtocolError) -> Commands:
        live = self._live
        if live:
            yield from self._cancel_upstream()
            self._close(live)
            self.client_state = self.state_consume_request_body  # Else the cancel is sent again, under the client's id.
        yield from super()._handle_event(event)
