"""Writes a Messages reply. The agent gets whole blocks, one at a time, numbered from zero."""

import secrets
from collections.abc import Iterable, Iterator, Sequence

from ...common.jsonio import Json, Object, as_dict, as_text, dicts
from ...turn.model import Call, FinishReason, Request
from ..api import BodyWriter, Ending, Writer
from ..events import Closed, OfAPart, Opened, Text
from ..framing import Frame, calls_in, join, split_at_end, sse
from .reader import PROSE, REASONING, is_call

_OWN_PART = -1  # It stands for a block that toolrepair has made.
_REASONS = {FinishReason.TOOLS: "tool_use", FinishReason.PLAIN: "end_turn"}


def _tool_use(call: Call, arguments: Json) -> Object:
    return as_dict(call.original) | {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _is_empty(block: Object) -> bool:
    """The provider would refuse such a block in the next request."""
    kind = block.get("type")
    return kind in PROSE and not block.get("signature") and not as_text(block.get(kind)).strip()


def _event(kind: str, **fields: Json) -> Frame:
    return sse({"type": kind, **fields}, is_named=True)


class WholeWriter(BodyWriter):
    def prose_of(self, body: Object) -> list[Object]:
        return [block for block in self._blocks(body) if not is_call(block)]

    def edit(self, body: Object, earlier: list[Object], ending: Ending) -> None:
        kept = self._blocks(body) if ending.calls is None else self.prose_of(body)
        calls = [_tool_use(call, call.value if call.arguments else {}) for call in ending.calls or []]
        blocks = [*earlier, *kept, {"type": "text", "text": ending.notice}, *calls]
        body["content"] = [block for block in blocks if not _is_empty(block)]
        if ending.finish_reason:
            body["stop_reason"] = _REASONS[ending.finish_reason]
        ending.add_usage(body.get("usage"), "output_tokens")

    def _blocks(self, body: Object) -> list[Object]:
        omitted = REASONING if self.omits_signed_reasoning else ()
        return [block for block in dicts(body.get("content")) if block.get("type") not in omitted]


class StreamWriter(Writer):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._has_started = False
        self._starts: dict[int, Object] = {}  # Of each part that the agent has had.
        self._open_part: int | None = None
        self._unmoved_part: int | None = None  # It opened under the provider's own index.
        self._index = 0  # Of the open block, or else of the next.
        self._deltas: list[Frame] = []  # The message's own, which must follow every block.

    def forward(self, frame: Frame) -> bytes:
        text = frame.only_text
        if text and text.part == self._open_part == self._unmoved_part and frame.before.startswith(b"event"):
            return frame.raw
        return b"".join(each.raw for each in self._write(frame, frozenset()))

    def pause(self, frames: Sequence[Frame], dropped_parts: frozenset[int]) -> Iterable[Frame]:
        dropped = dropped_parts | calls_in(frames)
        inner, _ = split_at_end(frames)
        written = [each for frame in inner for each in self._write(frame, dropped)] + self._stop_block()
        self._starts, self._deltas = {}, []
        return written

    def close(self, frames: Sequence[Frame], ending: Ending) -> Iterable[Frame]:
        dropped = ending.dropped_parts if ending.calls is None else ending.dropped_parts | calls_in(frames)
        inner, last = split_at_end(frames)
        written = [each for frame in inner for each in self._write(frame, dropped)]
        written += (*self._additions(ending), *self._stop_block(), *self._message_deltas(ending))
        written.append(_named(last[0], "message_stop") if last else _event("message_stop"))
        return [*written, *last[1:]]

    def _write(self, frame: Frame, dropped: frozenset[int]) -> list[Frame]:
        event = frame.edited()
        kind = as_text(event.get("type"))
        named = _named(frame, kind)
        if kind.startswith("content_block_"):
            parts = [each for each in frame.events if isinstance(each, OfAPart)]
            if not parts:  # The reader found no block for it.
                return [] if frame.events else [named]
            self._starts |= {each.part: each.body for each in parts if isinstance(each, Opened)}
            is_reasoning = self._starts.get(parts[0].part, {}).get("type") in REASONING
            is_emptied = kind == "content_block_delta" and frame.cuts and not any(frame.cuts.values())
            if parts[0].part in dropped or is_emptied or (is_reasoning and self.omits_signed_reasoning):
                return []
            return [*self._missing_start(), *self._write_block(frame, named, event, parts[0])]
        if kind == "message_delta":
            self._deltas.append(frame)
            return []
        if kind == "message_start":
            if self._has_started:
                return []
            self._has_started = True
        return [named]

    def _write_block(self, frame: Frame, named: Frame, event: Object, about: OfAPart) -> Iterator[Frame]:
        if about.part != self._open_part:
            if not isinstance(about, Opened | Text):
                return
            yield from self._stop_block()
            self._open_part = about.part
            if event["type"] != "content_block_start":
                empty = {key: "" if key in PROSE else value for key, value in self._starts[about.part].items()}
                yield _event("content_block_start", index=self._index, content_block=empty)
            self._unmoved_part = about.part if isinstance(about, Opened) and event.get("index") == self._index else None
        is_same = not frame.cuts and event.get("index") == self._index
        yield named if is_same else named.with_event(event | {"index": self._index})
        if isinstance(about, Closed):
            self._open_part = None
            if not event.get("incomplete"):
                self._index += 1

    def _missing_start(self) -> list[Frame]:
        if self._has_started:
            return []
        self._has_started = True
        message = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant", "content": []}
        usage = {"input_tokens": 0, "output_tokens": 0}
        return [_event("message_start", message=message | {"model": self.request.model, "usage": usage})]

    def _stop_block(self) -> list[Frame]:
        if self._open_part is None:
            return []
        self._open_part, self._index = None, self._index + 1
        return [_event("content_block_stop", index=self._index - 1)]

    def _own_block(self, start: Object) -> list[Frame]:
        written = [*self._missing_start(), *self._stop_block()]
        self._open_part = _OWN_PART
        return [*written, _event("content_block_start", index=self._index, content_block=start)]

    def _delta(self, kind: str, **fields: str) -> Frame:
        return _event("content_block_delta", index=self._index, delta={"type": kind, **fields})

    def _additions(self, ending: Ending) -> Iterator[Frame]:
        if ending.notice:
            yield from self._own_block({"type": "text", "text": ""})
            yield self._delta("text_delta", text=ending.notice)
        yield from (Frame(self.grow_call(call, None)) for call in ending.calls or [])

    def _message_deltas(self, ending: Ending) -> Iterator[Frame]:
        stop = {"stop_reason": _REASONS[ending.finish_reason]} if ending.finish_reason else {}
        for frame in self._deltas:
            event, named = frame.edited(), _named(frame, "message_delta")
            is_changed = ending.add_usage(event.get("usage"), "output_tokens") or bool(stop)
            yield named.with_event(event | {"delta": as_dict(event.get("delta")) | stop}) if is_changed else named
        if stop and not self._deltas:
            usage = {"output_tokens": ending.others.output_tokens}
            yield _event("message_delta", delta=stop | {"stop_sequence": None}, usage=usage)

    def grow_call(self, call: Call, had: str | None) -> bytes:
        start = self._own_block(_tool_use(call, {})) if had is None else []
        return join([*start, self._delta("input_json_delta", partial_json=call.arguments.removeprefix(had or ""))])

    def end_call(self, call: Call) -> bytes:
        return join(self._stop_block())

    def keep_alive(self, held: Frame | None) -> bytes:
        return _event("ping").raw

    def error(self, body: Object, status: int) -> bytes:
        return sse(body, is_named=True).raw


def _named(named: Frame, kind: str) -> Frame:
    """Clients go by the `event:` line."""
    if b"event" in named.before or not kind.isidentifier():
        return named
    before = f"event: {kind}\ndata: ".encode()
    return Frame(before + named.data.replace(b"\n", b" ") + b"\n\n", named.data, before, b"\n\n")
