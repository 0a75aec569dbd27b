"""Writes a Gemini reply."""

from collections.abc import Iterable, Mapping, Sequence

from ...common.jsonio import as_dict, as_int, dicts
from ...turn.model import Call, Request
from ..api import Ending, Step, Writer, add_tokens
from ..events import Object, Stopped
from ..framing import ArrayItems, Frame, Framing, ServerSentEvents, sse
from .reader import unwrapped, whole_call

_NOTHING = [{"text": ""}]
_NO_CHANGE = Ending()


def _part(call: Call) -> Object:
    original = as_dict(call.original)
    return original | {"functionCall": as_dict(original.get("functionCall")) | {"name": call.name, "args": call.value}}


def _new_parts(parts: list[Object], ending: Ending, *, is_last: bool) -> list[Object]:
    kept = [part for part in parts if ending.calls is None or not whole_call(part)]
    if is_last:
        kept += [*ending.seals, {"text": ending.text}, *map(_part, ending.calls or [])]
    return [part for part in kept if part.get("text") != "" or part.keys() - {"text", "thought"}]


class GeminiWriter(Writer):
    def __init__(self, request: Request, framing: Framing) -> None:
        super().__init__(request)
        self._framing = framing

    def close(self, steps: Sequence[Step], endings: Mapping[int, Ending]) -> Iterable[Frame]:
        last = {event.choice: step for step in steps for event in step.events if isinstance(event, Stopped)}
        return [frame for step in steps for frame in self._write(step, endings, last)]

    def _write(self, step: Step, endings: Mapping[int, Ending], last: Mapping[int, Step]) -> list[Frame]:
        if not step.cuts and all(ending.is_empty for ending in endings.values()):
            return [step.frame]
        event = step.edited()
        reply, _ = unwrapped(event)
        more = sum(ending.more_tokens for ending in endings.values())
        is_changed = add_tokens(reply.get("usageMetadata"), more, "candidatesTokenCount", "totalTokenCount")
        is_needed = isinstance(self._framing, ArrayItems)  # Its frame holds a bracket or a comma.
        for candidate in dicts(reply.get("candidates")):
            choice, content = as_int(candidate.get("index")), as_dict(candidate.get("content"))
            ending, is_last = endings.get(choice, _NO_CHANGE), last.get(choice) is step
            parts = _new_parts(dicts(content.get("parts")), ending, is_last=is_last)
            if parts != dicts(content.get("parts")):
                candidate["content"], is_changed = {"role": "model"} | content | {"parts": parts or _NOTHING}, True
            if is_last and ending.stop:
                candidate["finishReason"], is_changed = "STOP", True
                candidate.pop("finishMessage", None)
            is_needed |= bool(parts or candidate.keys() - {"index", "content"})
        if not (is_changed or step.cuts):
            return [step.frame]
        return [step.frame.with_event(event)] if is_needed or not reply.get("candidates") else []

    def keep_alive(self, held: Step | None) -> bytes:
        if not isinstance(self._framing, ServerSentEvents):
            return b"\n" if isinstance(self._framing, ArrayItems) else b""
        event = {"candidates": [{"content": {"role": "model", "parts": _NOTHING}, "index": 0}]}
        is_wrapped = held is not None and unwrapped(held.edited())[1]
        return sse({"response": event} if is_wrapped else event).raw
