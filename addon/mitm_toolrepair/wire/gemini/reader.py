"""Reads a Gemini reply."""

from collections.abc import Iterator, Sequence
from itertools import count

from ...common.jsonio import as_dict, as_int, as_text, dumps, numbered
from ...turn.model import TEXT, Call, Request, Stop
from ..api import Reader
from ..events import Called, Errored, Event, Object, OtherOutput, Path, Signed, Stopped, counted, stop_named, text_at

_THOUGHT = "thought"


def unwrapped(event: Object) -> tuple[Object, Path]:
    return (event["response"], ("response",)) if isinstance(event.get("response"), dict) else (event, ())


def whole_call(part: Object) -> Object:
    """Empty for a piece of a call whose arguments are streamed, which is not a form that is repaired."""
    call = as_dict(part.get("functionCall"))
    is_piece = "partialArgs" in call or "willContinue" in call or not call.keys() & {"name", "args"}
    return {} if is_piece else call


class GeminiReader(Reader):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._parts = count()
        self._callers: set[int] = set()

    def read(self, event: Object) -> Sequence[Event]:
        if event.get("error"):
            return [Errored()]
        reply, root = unwrapped(event)
        events = counted(reply.get("usageMetadata"), "promptTokenCount", "candidatesTokenCount")
        if as_dict(reply.get("promptFeedback")).get("blockReason"):
            events.append(Stopped(Stop.REFUSED))
        for place, candidate in numbered(reply.get("candidates")):
            choice = as_int(candidate.get("index"))
            for position, part in numbered(as_dict(candidate.get("content")).get("parts")):
                events += self._read_part(
                    part, (*root, "candidates", place, "content", "parts", position, "text"), choice
                )
            if reason := candidate.get("finishReason"):
                stop = stop_named(as_text(reason))  # The format has none for tool use.
                events.append(Stopped(Stop.TOOLS if stop is Stop.PLAIN and choice in self._callers else stop, choice))
        return events

    def _read_part(self, part: Object, path: Path, choice: int) -> Iterator[Event]:
        if "text" in part:
            if part.get("thought") and part.get("thoughtSignature"):
                yield Signed((_THOUGHT,), part, choice)
            yield from text_at(part, path, _THOUGHT if part.get("thought") else TEXT, choice=choice)
        elif call := whole_call(part):
            self._callers.add(choice)
            yield Called(
                next(self._parts), Call(as_text(call.get("name")), dumps(call.get("args", {})), original=part), choice
            )
        elif part.keys() - {"thought", "thoughtSignature"}:
            yield OtherOutput(choice)
