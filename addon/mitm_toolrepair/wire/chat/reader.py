"""Reads a Chat Completions reply."""

from collections.abc import Iterator, Sequence
from itertools import count

from ...common.jsonio import Json, as_dict, as_int, as_text, dicts, numbered
from ...turn.model import TEXT, Call, Request, Stop
from ..api import Reader
from ..events import (
    MISSHAPEN_CALL,
    Called,
    Ended,
    Errored,
    Event,
    Object,
    OtherOutput,
    Path,
    Signed,
    Stopped,
    Text,
    counted,
    stop_named,
    text_at,
)
from ..fragments import as_json_text
from .deltas import SCRAMBLED, Assembler

_REASONING = ("reasoning_content", "reasoning", "reasoning_details")
_SIGNATURES = ("reasoning_details", "thinking_blocks", "reasoning_opaque")
_OTHER_OUTPUT = ("refusal", "audio", "images", "executed_tools")


def choice_of(request: Request, index: Json) -> int:
    """Copilot spreads its one answer over several choices."""
    return as_int(index) if request.choices > 1 else 0


def stopped(reason: Json, choice: int) -> Stopped:
    return Stopped(stop_named(as_text(reason), "tool_calls"), choice)


def _is_signed(value: Json) -> bool:
    return isinstance(value, str) or any(each.get("signature") or each.get("data") for each in dicts(value))


def _read_message(message: Object, at: Path, choice: int) -> Iterator[Event]:
    """All but the calls."""
    if seals := {key: message[key] for key in _SIGNATURES if message.get(key) and _is_signed(message[key])}:
        yield Signed(_REASONING, seals, choice)
    for key in _REASONING:
        yield from text_at(message, (*at, key), key, choice=choice)
    for place, detail in numbered(message.get("reasoning_details")):
        yield from text_at(detail, (*at, "reasoning_details", place, "text"), "reasoning_details", choice=choice)
    for place, part in numbered(message.get("content")):
        yield from text_at(part, (*at, "content", place, "text"), TEXT, choice=choice)
        for inner_place, inner in numbered(part.get("thinking")):
            yield from text_at(
                inner, (*at, "content", place, "thinking", inner_place, "text"), "thinking", choice=choice
            )
    yield from text_at(message, (*at, "content"), TEXT, choice=choice)
    if any(message.get(key) for key in _OTHER_OUTPUT) or any(as_dict(message.get("function_call")).values()):
        yield OtherOutput(choice)


def _usage(event: Object) -> list[Event]:
    return counted(event.get("usage"), "prompt_tokens", "completion_tokens")


class BodyReader(Reader):
    def read(self, event: Object) -> Sequence[Event]:
        choices = numbered(event.get("choices"))
        if not choices:
            return [Errored()]
        events, parts = _usage(event), count()
        for place, entry in choices:
            choice, message = choice_of(self.request, place), as_dict(entry.get("message"))
            events += _read_message(message, ("choices", place, "message"), choice)
            for call in dicts(message.get("tool_calls")):
                is_custom = call.get("type") == "custom"
                function = as_dict(call.get("custom" if is_custom else "function"))
                given = function.get("input" if is_custom else "arguments")
                name, call_id = as_text(function.get("name")), as_text(call.get("id"))
                events.append(
                    Called(next(parts), Call(name, as_json_text(given), call_id, "", is_custom, call), choice)
                )
                if not isinstance(given, str):
                    events.append(MISSHAPEN_CALL)
            if entry.get("finish_reason"):
                events.append(stopped(entry["finish_reason"], choice))
            elif entry.get("finish_reason") == "" and message.get("tool_calls"):  # Snowflake never gives one.
                events.append(Stopped(Stop.TOOLS, choice))
        return [*events, Ended()]


class StreamReader(Reader):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._parts = count()
        self._calls: dict[int, Assembler] = {}
        self._finishes: dict[int, Json] = {}  # By the provider's index.

    def read(self, event: Object) -> Sequence[Event]:
        if event.get("error"):
            return [Errored()]
        events = _usage(event) if event.get("usage") else []
        for place, entry in numbered(event.get("choices")):
            choice, delta = choice_of(self.request, entry.get("index")), as_dict(entry.get("delta"))
            text = delta.get("content")
            if len(delta) == 1 and text and isinstance(text, str):
                events.append(Text(TEXT, text, ("choices", place, "delta", "content"), 0, choice))
            else:
                events += _read_message(delta, ("choices", place, "delta"), choice)
                events += self._read_calls(entry, delta, choice)
            if reason := entry.get("finish_reason"):
                events += self._read_finish(reason, as_int(entry.get("index")), choice)
        return events

    def _read_calls(self, entry: Object, delta: Object, choice: int) -> Iterator[Event]:
        entries = dicts(delta.get("tool_calls"))
        is_late = as_int(entry.get("index")) in self._finishes
        # Some servers put calls only in a closing copy of the message.
        misplaced = [] if entries or choice in self._calls else dicts(as_dict(entry.get("message")).get("tool_calls"))
        if entries or misplaced:
            if choice not in self._calls:
                self._calls[choice] = Assembler(choice, self._parts)
            yield from self._calls[choice].add(entries or misplaced)
            if misplaced or is_late:
                yield SCRAMBLED

    def _read_finish(self, reason: Json, index: int, choice: int) -> Iterator[Event]:
        event, earlier = stopped(reason, choice), self._finishes.get(index)
        if earlier is None or event.stop.outranks(stopped(earlier, choice).stop):
            self._finishes[index] = reason
        elif earlier != reason:
            yield SCRAMBLED  # A client would take the last.
        yield event

    def read_other(self, data: bytes) -> Sequence[Event]:
        return [Ended()] if data.strip() == b"[DONE]" else ()

    def close(self) -> Sequence[Event]:
        events: list[Event] = []
        for choice, assembler in self._calls.items():
            for pieces in assembler.calls:
                call = pieces.call
                if call.name or call.arguments:
                    events.append(Called(pieces.part, call, choice))
                if call.arguments != "".join(pieces.fragments):
                    events.append(SCRAMBLED)
        return events
