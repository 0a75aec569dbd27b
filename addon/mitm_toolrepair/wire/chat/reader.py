"""Reads a Chat Completions reply."""

from collections.abc import Iterator, Sequence
from itertools import count

from ...common.jsonio import Json, as_dict, as_int, as_text, dicts, numbered
from ...turn.model import TEXT, Call, FinishReason
from ..api import Reader
from ..events import (
    MISSHAPEN_CALL,
    Called,
    Ended,
    Errored,
    Event,
    Finished,
    Object,
    OtherOutput,
    Path,
    Signed,
    Text,
    as_json_text,
    finish_reason_named,
    text_at,
    usage_in,
)
from .deltas import SCRAMBLED, Assembler

_REASONING = ("reasoning_content", "reasoning", "reasoning_details")
_CHANNELS = {"content": TEXT, "reasoning_content": "reasoning_content", "reasoning": "reasoning"}
SIGNATURES = ("reasoning_details", "thinking_blocks", "reasoning_opaque")
_OTHER_OUTPUT = ("refusal", "audio", "images", "executed_tools")


def finish_reason_of(reason: Json) -> FinishReason:
    return finish_reason_named(as_text(reason), "tool_calls")


def _is_signed(value: Json) -> bool:
    return isinstance(value, str) or any(each.get("signature") or each.get("data") for each in dicts(value))


def _read_message(message: Object, at: Path) -> Iterator[Event]:
    """Reads all but the calls."""
    if any(message.get(key) and _is_signed(message[key]) for key in SIGNATURES):
        yield Signed(_REASONING)
    for key in _REASONING:
        yield from text_at(message, (*at, key), key)
    for place, detail in numbered(message.get("reasoning_details")):
        yield from text_at(detail, (*at, "reasoning_details", place, "text"), "reasoning_details")
    for place, part in numbered(message.get("content")):
        yield from text_at(part, (*at, "content", place, "text"), TEXT)
        for inner_place, inner in numbered(part.get("thinking")):
            yield from text_at(inner, (*at, "content", place, "thinking", inner_place, "text"), "thinking")
    yield from text_at(message, (*at, "content"), TEXT)
    if any(message.get(key) for key in _OTHER_OUTPUT) or any(as_dict(message.get("function_call")).values()):
        yield OtherOutput()


def _usage(event: Object) -> list[Event]:
    return usage_in(event.get("usage"), ["prompt_tokens"], ["completion_tokens"])


def _only_text(event: Object) -> Text | None:
    """Reads a chunk that brings one text and nothing else, as nearly all do."""
    try:
        (choice,) = event["choices"]
        (key,) = [key for key, value in choice["delta"].items() if value and key != "role"]
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
    text = choice["delta"][key]
    if key not in _CHANNELS or type(text) is not str or choice.get("finish_reason") or "message" in choice:
        return None
    return (
        None if event.get("usage") or event.get("error") else Text(_CHANNELS[key], text, ("choices", 0, "delta", key))
    )


class BodyReader(Reader):
    """Copilot spreads its one answer over several choices, so all are read as one."""

    def read(self, event: Object) -> Sequence[Event]:
        choices = numbered(event.get("choices"))
        if not choices:
            return [Errored()]
        events, parts = _usage(event), count()
        for place, entry in choices:
            message = as_dict(entry.get("message"))
            events += _read_message(message, ("choices", place, "message"))
            for call in dicts(message.get("tool_calls")):
                is_custom = call.get("type") == "custom"
                function = as_dict(call.get("custom" if is_custom else "function"))
                given = function.get("input" if is_custom else "arguments")
                name, call_id = as_text(function.get("name")), as_text(call.get("id"))
                events.append(Called(next(parts), Call(name, as_json_text(given), call_id, "", is_custom, call)))
                if not isinstance(given, str):
                    events.append(MISSHAPEN_CALL)
            if entry.get("finish_reason"):
                events.append(Finished(finish_reason_of(entry["finish_reason"])))
            elif entry.get("finish_reason") == "" and message.get("tool_calls"):  # Snowflake never gives one.
                events.append(Finished(FinishReason.TOOLS))
        return [*events, Ended()]


class StreamReader(Reader):
    signed_channels = frozenset({"reasoning_details"})

    def __init__(self) -> None:
        self._assembler = Assembler()
        self._finishes: dict[int, Json] = {}  # By the provider's index.

    def read(self, event: Object) -> Sequence[Event]:
        if text := _only_text(event):
            return [text]
        if event.get("error"):
            return [Errored()]
        events = _usage(event) if event.get("usage") else []
        for place, entry in numbered(event.get("choices")):
            delta = as_dict(entry.get("delta"))
            events += _read_message(delta, ("choices", place, "delta"))
            events += self._read_calls(entry, delta)
            if reason := entry.get("finish_reason"):
                events += self._read_finish(reason, as_int(entry.get("index")))
        return events

    def _read_calls(self, entry: Object, delta: Object) -> Iterator[Event]:
        entries = dicts(delta.get("tool_calls"))
        is_late = as_int(entry.get("index")) in self._finishes
        # Some servers put calls only in a closing copy of the message.
        misplaced = [] if entries or self._assembler.calls else dicts(as_dict(entry.get("message")).get("tool_calls"))
        if entries or misplaced:
            yield from self._assembler.add(entries or misplaced)
            if misplaced or is_late:
                yield SCRAMBLED

    def _read_finish(self, reason: Json, index: int) -> Iterator[Event]:
        stop, earlier = finish_reason_of(reason), self._finishes.get(index)
        if earlier is None or stop.outranks(finish_reason_of(earlier)):
            self._finishes[index] = reason
        elif earlier != reason:
            yield SCRAMBLED  # A client would take the last.
        yield Finished(stop)

    def read_other(self, data: bytes) -> Sequence[Event]:
        return [Ended()] if data.strip() == b"[DONE]" else ()

    def close(self) -> Sequence[Event]:
        events: list[Event] = []
        for pieces in self._assembler.calls:
            call = pieces.call
            if call.name or call.arguments:
                events.append(Called(pieces.part, call))
            if call.arguments != "".join(pieces.fragments):
                events.append(SCRAMBLED)
        return events
