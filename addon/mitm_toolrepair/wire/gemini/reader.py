"""Reads a Gemini reply."""

import re
from collections.abc import Iterator, Sequence

from ...common.jsonio import as_dict, as_text, dumps, numbered
from ...turn.model import TEXT, UNPARSED, Call, FinishReason
from ..api import Reader
from ..events import (
    Called,
    Errored,
    Event,
    Finished,
    Object,
    OtherOutput,
    Path,
    Signed,
    Text,
    finish_reason_named,
    text_at,
    usage_in,
)

_THOUGHT = "thought"
_UNPARSED = re.compile(r"(?is)(?:malformed function call|unexpected tool call):\s*(.+)")


def unwrapped(event: Object) -> tuple[Object, Path]:
    return (event["response"], ("response",)) if isinstance(event.get("response"), dict) else (event, ())


def whole_call(part: Object) -> Object:
    """Empty for a piece of a call whose arguments are streamed, which is not a form that is repaired."""
    call = as_dict(part.get("functionCall"))
    is_piece = "partialArgs" in call or "willContinue" in call or not call.keys() & {"name", "args"}
    return {} if is_piece else call


class GeminiReader(Reader):
    def __init__(self) -> None:
        self._calls = 0

    def read(self, event: Object) -> Sequence[Event]:
        if event.get("error"):
            return [Errored()]
        reply, root = unwrapped(event)
        output_keys = ["candidatesTokenCount", "thoughtsTokenCount"]
        events = usage_in(reply.get("usageMetadata"), ["promptTokenCount"], output_keys)
        if as_dict(reply.get("promptFeedback")).get("blockReason"):
            events.append(Finished(FinishReason.REFUSED))
        for place, candidate in numbered(reply.get("candidates")):
            for position, part in numbered(as_dict(candidate.get("content")).get("parts")):
                events += self._read_part(part, (*root, "candidates", place, "content", "parts", position, "text"))
            events += self._read_finish(candidate, (*root, "candidates", place, "finishMessage"))
        return events

    def _read_finish(self, candidate: Object, path: Path) -> Iterator[Event]:
        reason = as_text(candidate.get("finishReason"))
        if reason == "MISSING_THOUGHT_SIGNATURE":  # It is the request that is at fault.
            yield Errored()
        elif reason:
            stop = finish_reason_named(reason)  # The format has none for tool use.
            if stop is FinishReason.MALFORMED and (call := _UNPARSED.match(as_text(candidate.get("finishMessage")))):
                yield Text(UNPARSED, call[1], path)
            yield Finished(FinishReason.TOOLS if stop is FinishReason.PLAIN and self._calls else stop)

    def _read_part(self, part: Object, path: Path) -> Iterator[Event]:
        if "text" in part:
            if part.get("thought") and part.get("thoughtSignature"):
                yield Signed((_THOUGHT,), part)
            yield from text_at(part, path, _THOUGHT if part.get("thought") else TEXT)
        elif call := whole_call(part):
            self._calls += 1
            yield Called(self._calls, Call(as_text(call.get("name")), dumps(call.get("args", {})), original=part))
        elif part.keys() - {"thought", "thoughtSignature"}:
            yield OtherOutput()
