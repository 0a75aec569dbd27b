"""Writes a Gemini reply."""

from collections.abc import Iterable, Sequence

from ...common.jsonio import as_dict, dicts
from ...turn.model import Call, Request
from ..api import BodyWriter, Ending, Step, Writer
from ..events import Object, Stopped, Text
from ..framing import Frame, sse
from .reader import unwrapped, whole_call

_NOTHING = [{"text": ""}]


def _part(call: Call) -> Object:
    original = as_dict(call.original)
    return original | {"functionCall": as_dict(original.get("functionCall")) | {"name": call.name, "args": call.value}}


def _candidates(event: Object) -> list[Object]:
    return dicts(unwrapped(event)[0].get("candidates"))


def _parts(candidate: Object) -> list[Object]:
    return dicts(as_dict(candidate.get("content")).get("parts"))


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
        if is_last and ending.stop:
            candidate["finishReason"] = "STOP"
            candidate.pop("finishMessage", None)


class GeminiBodyWriter(BodyWriter):
    def prose_of(self, body: Object, dropped_parts: frozenset[int]) -> list[Object]:
        return _prose(body)

    def edit(self, body: Object, earlier: list[Object], ending: Ending) -> None:
        _edit(body, ending, earlier, is_last=True)


class StreamWriter(Writer):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._is_wrapped: bool | None = None  # None until an event has shown it.

    def forward(self, step: Step) -> bytes:
        self._look_at(step)
        return self._framed(step.frame.with_event(step.edited()) if step.cuts else step.frame).raw

    def pause(self, steps: Sequence[Step], dropped_parts: frozenset[int]) -> Iterable[Frame]:
        frames = []
        for step in steps:
            self._look_at(step)
            if any(isinstance(event, Text) for event in step.events) and (parts := _prose(step.edited())):
                frames.append(self._new(self._event(parts)))
        return frames

    def close(self, steps: Sequence[Step], ending: Ending) -> Iterable[Frame]:
        stops = [step for step in steps if any(isinstance(event, Stopped) for event in step.events)]
        frames = [frame for step in steps for frame in self._write(step, ending, is_last=[step] == stops[-1:])]
        return frames if stops else [*frames, *self._own_end(ending)]

    def _write(self, step: Step, ending: Ending, *, is_last: bool) -> list[Frame]:
        self._look_at(step)
        if ending.is_empty and not step.cuts:
            return [self._framed(step.frame)]
        event = step.edited()
        _edit(event, ending, is_last=is_last)
        if event == (step.frame.event or {}):
            return [self._framed(step.frame)]
        candidates = _candidates(event)
        if candidates and all(_parts(each) == _NOTHING and each.keys() <= {"index", "content"} for each in candidates):
            return []
        return [self._framed(step.frame.with_event(event))]

    def _own_end(self, ending: Ending) -> list[Frame]:
        event = self._event(_NOTHING)
        _edit(event, ending, is_last=True)
        return [self._new(event)]

    def _look_at(self, step: Step | None) -> None:
        if self._is_wrapped is None and step and step.frame.data:
            self._is_wrapped = bool(unwrapped(step.edited())[1])

    def _event(self, parts: Sequence[Object]) -> Object:
        event = {"candidates": [{"content": {"role": "model", "parts": list(parts)}, "index": 0}]}
        return {"response": event} if self._is_wrapped else event

    def _framed(self, frame: Frame) -> Frame:
        return frame

    def _new(self, event: Object) -> Frame:
        return sse(event)

    def keep_alive(self, held: Step | None) -> bytes:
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

    def keep_alive(self, held: Step | None) -> bytes:
        return b"\n"

    def error(self, body: Object, status: int) -> bytes:
        return self._new(body).raw + b"]"
