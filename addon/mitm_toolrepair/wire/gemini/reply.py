"""Reads and writes a Gemini reply."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ...common.jsonio import Object, as_dict, as_text, dicts, dig, dumps, numbered
from ...turn.model import TEXT, UNPARSED, Call, FinishReason, Request
from .. import events as wire
from ..api import BodyWriter, Ending, Reader, Writer
from ..events import Event, Path, Text, finish_reason_named, text_at, usage_in
from ..framing import Frame, sse

_THOUGHT = "thought"
_OUTPUT_KEYS = ("candidatesTokenCount", "thoughtsTokenCount")
_UNPARSED = re.compile(r"(?is)(?:malformed function call|unexpected tool call):\s*(.+)")
_NOTHING = [{"text": ""}]


def unwrapped(event: Object) -> tuple[Object, Path]:
    if isinstance(event.get("response"), dict):
        return event["response"], ("response",)
    return event, ()


def whole_call(part: Object) -> Object:
    """Gives nothing for a piece of a streamed call, since that form is not repaired."""
    call = as_dict(part.get("functionCall"))
    is_piece = "partialArgs" in call or "willContinue" in call or not call.keys() & {"name", "args"}
    return {} if is_piece else call


class GeminiReader(Reader):
    def __init__(self) -> None:
        self._calls = 0

    def read(self, event: Object) -> Sequence[Event]:
        if event.get("error"):
            return [wire.Errored()]
        reply, root = unwrapped(event)
        events = usage_in(reply.get("usageMetadata"), ["promptTokenCount"], _OUTPUT_KEYS)
        if "promptFeedback" in reply and dig(reply, "promptFeedback", "blockReason"):
            events.append(wire.Finished(FinishReason.REFUSED))
        for place, candidate in numbered(reply.get("candidates")):
            for position, part in numbered(dig(candidate, "content", "parts")):
                events += self._read_part(part, (*root, "candidates", place, "content", "parts", position, "text"))
            if "finishReason" in candidate:
                events += self._read_finish(candidate, (*root, "candidates", place, "finishMessage"))
        return events

    def _read_finish(self, candidate: Object, path: Path) -> Iterator[Event]:
        reason = as_text(candidate.get("finishReason"))
        if reason == "MISSING_THOUGHT_SIGNATURE":  # It is the request that is at fault.
            yield wire.Errored()
        elif reason:
            stop = finish_reason_named(reason)  # The format has none for tool use.
            if stop is FinishReason.MALFORMED and (call := _UNPARSED.match(as_text(candidate.get("finishMessage")))):
                yield Text(UNPARSED, call[1], path)
            yield wire.Finished(FinishReason.TOOLS if stop is FinishReason.PLAIN and self._calls else stop)

    def _read_part(self, part: Object, path: Path) -> Iterator[Event]:
        if "text" in part:
            if part.get("thought") and part.get("thoughtSignature"):
                yield wire.Signed((_THOUGHT,), part)
            yield from text_at(part, path, _THOUGHT if part.get("thought") else TEXT)
        elif call := whole_call(part):
            self._calls += 1
            name, arguments = as_text(call.get("name")), dumps(call.get("args", {}))
            yield wire.Called(self._calls, Call(name, arguments, original=part))
        elif part.keys() - {"thought", "thoughtSignature"}:
            yield wire.OtherOutput()


def _part(call: Call) -> Object:
    original = as_dict(call.original)
    return original | {"functionCall": as_dict(original.get("functionCall")) | {"name": call.name, "args": call.value}}


def _candidates(event: Object) -> list[Object]:
    return dicts(unwrapped(event)[0].get("candidates"))


def _parts(candidate: Object) -> list[Object]:
    return dicts(dig(candidate, "content", "parts"))


def _prose(event: Object) -> list[Object]:
    return [part for candidate in _candidates(event) for part in _parts(candidate) if part.get("text")]


def _edit(event: Object, ending: Ending, earlier: Sequence[Object] = (), *, is_last: bool) -> None:
    ending.add_usage(unwrapped(event)[0].get("usageMetadata"), "candidatesTokenCount", "totalTokenCount")
    for candidate in _candidates(event):
        parts = [*earlier, *(part for part in _parts(candidate) if ending.calls is None or not whole_call(part))]
        if is_last:
            parts += [{"text": ending.notice}, *map(_part, ending.calls or [])]
        parts = [part for part in parts if part.get("text") != "" or part.keys() - {"text", "thought"}]
        if parts != _parts(candidate):
            candidate["content"] = {"role": "model"} | as_dict(candidate.get("content")) | {"parts": parts or _NOTHING}
        if is_last and ending.finish_reason:
            candidate["finishReason"] = "STOP"
            candidate.pop("finishMessage", None)


class WholeWriter(BodyWriter):
    def prose_of(self, body: Object) -> list[Object]:
        return _prose(body)

    def edit(self, body: Object, earlier: list[Object], ending: Ending) -> None:
        _edit(body, ending, earlier, is_last=True)


class StreamWriter(Writer):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._is_wrapped: bool | None = None  # None until an event has shown it.

    def forward(self, frame: Frame) -> bytes:
        self._look_at(frame)
        return self._framed(frame.with_event(frame.edited()) if frame.cuts else frame).raw

    def pause(self, frames: Sequence[Frame], dropped_parts: frozenset[int]) -> Iterable[Frame]:
        written = []
        for frame in frames:
            self._look_at(frame)
            if frame.has(Text) and (parts := _prose(frame.edited())):
                written.append(self._new(self._event(parts)))
        return written

    def close(self, frames: Sequence[Frame], ending: Ending) -> Iterable[Frame]:
        stops = [frame for frame in frames if frame.has(wire.Finished)]
        last = stops[-1] if stops else None
        written = [each for frame in frames for each in self._write(frame, ending, is_last=frame is last)]
        return written if stops else [*written, *self._own_end(ending)]

    def _write(self, frame: Frame, ending: Ending, *, is_last: bool) -> list[Frame]:
        self._look_at(frame)
        if ending.is_empty and not frame.cuts:
            return [self._framed(frame)]
        event = frame.edited()
        _edit(event, ending, is_last=is_last)
        if event == frame.event:
            return [self._framed(frame)]
        candidates = _candidates(event)
        if candidates and all(_parts(each) == _NOTHING and each.keys() <= {"index", "content"} for each in candidates):
            return []
        return [self._framed(frame.with_event(event))]

    def _own_end(self, ending: Ending) -> list[Frame]:
        event = self._event(_NOTHING)
        _edit(event, ending, is_last=True)
        return [self._new(event)]

    def _look_at(self, frame: Frame | None) -> None:
        if self._is_wrapped is None and frame and frame.data:
            self._is_wrapped = bool(unwrapped(frame.edited())[1])

    def _event(self, parts: Sequence[Object]) -> Object:
        event = {"candidates": [{"content": {"role": "model", "parts": list(parts)}, "index": 0}]}
        return {"response": event} if self._is_wrapped else event

    def _framed(self, frame: Frame) -> Frame:
        return frame

    def _new(self, event: Object) -> Frame:
        return sse(event)

    def keep_alive(self, held: Frame | None) -> bytes:
        self._look_at(held)
        return self._new(self._event(_NOTHING)).raw

    def error(self, body: Object, status: int) -> bytes:
        return sse(body).raw


class ArrayWriter(StreamWriter):
    """The events are the items of one JSON array."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._has_items = False

    def _framed(self, frame: Frame) -> Frame:
        before, brace, item = frame.raw.partition(b"{")
        if not brace:
            return frame
        joint = b"," if self._has_items else b"["
        self._has_items = True
        return frame if before.strip() == joint else Frame(joint + brace + item)

    def _new(self, event: Object) -> Frame:
        return self._framed(Frame(b"").with_event(event))

    def _own_end(self, ending: Ending) -> list[Frame]:
        return [*super()._own_end(ending), Frame(b"]")]

    def keep_alive(self, held: Frame | None) -> bytes:
        return b"\n"

    def error(self, body: Object, status: int) -> bytes:
        return self._new(body).raw + b"]"
