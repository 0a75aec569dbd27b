"""Reads a Chat Completions reply, and joins its call deltas however they were numbered."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

from ...common.jsonio import Json, Object, as_dict, as_int, as_text, dicts, dig, loads_or, numbered
from ...turn.model import TEXT, Call, FinishReason
from .. import events as wire
from ..api import Reader
from ..events import CallPiece, Event, Path, Text, as_json_text, text_at

SCRAMBLED = wire.Irregular("call-deltas", "put malformed tool-call deltas back together")
_REASONING = ("reasoning_content", "reasoning", "reasoning_details")
_CHANNELS = {"content": TEXT, "reasoning_content": "reasoning_content", "reasoning": "reasoning"}
SIGNATURES = ("reasoning_details", "thinking_blocks", "reasoning_opaque")
_OWN_KEYS = ("index", "id", "function")
_OTHER_OUTPUT = ("refusal", "audio", "images", "executed_tools")


@dataclass(eq=False)
class PartialCall:
    part: int
    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    extras: Object = field(default_factory=dict)  # Such as its type, or a thought signature.

    @property
    def arguments(self) -> str:
        return wire.join_arguments(self.fragments)

    @property
    def is_complete(self) -> bool:
        last = "".join(self.fragments[-1:]).rstrip()  # Parsing at every delta would take too long.
        return last[-1:] in ("", "}") and wire.is_object(self.arguments)

    @property
    def call(self) -> Call:
        is_custom = self.extras.get("type") == "custom"
        return Call(self.name, self.arguments, self.id, is_free_text=is_custom, original=self.extras)


class Assembler:
    def __init__(self) -> None:
        self.calls: list[PartialCall] = []
        self._by_index: dict[int, PartialCall] = {}
        self._by_id: dict[str, PartialCall] = {}
        self._last: PartialCall | None = None

    def add(self, entries: list[Object]) -> Iterator[Event]:
        touched: list[PartialCall] = []
        for entry in entries:
            function = as_dict(entry.get("function") or entry.get("custom"))
            index = entry["index"] if isinstance(entry.get("index"), int) else None
            call_id, name = as_text(entry.get("id")), as_text(function.get("name"))
            given = function.get("arguments", function.get("input"))
            fragment = as_json_text(given)
            call = self._owner(index, call_id, name, fragment)
            if call is None:
                if index != len(self.calls) or not name:
                    yield SCRAMBLED
                self.calls.append(call := PartialCall(len(self.calls)))
            elif name or call_id or not self._is_at(index, call):
                yield SCRAMBLED
            elif entry.get("id") is not None:
                yield wire.NORMAL_FORM
            if call in touched or not isinstance(given, str | None):
                yield SCRAMBLED
            touched.append(call)
            self._extend(call, entry, call_id, name, fragment)
            if index is not None:
                self._by_index[index] = call
            yield CallPiece(call.part)

    def _is_at(self, index: int | None, call: PartialCall) -> bool:
        return index is not None and 0 <= index < len(self.calls) and self.calls[index] is call

    def _extend(self, call: PartialCall, entry: Object, call_id: str, name: str, fragment: str) -> None:
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name
        if fragment:
            call.fragments.append(fragment)
        call.extras |= {key: value for key, value in entry.items() if value and key not in _OWN_KEYS}
        self._last = call
        if call_id:
            self._by_id[call_id] = call

    def _owner(self, index: int | None, call_id: str, name: str, fragment: str) -> PartialCall | None:
        """Gives the call that a delta continues, or None if it begins one."""
        at_index = None if index is None else self._by_index.get(index)
        with_id = self._by_id.get(call_id)
        call = (at_index if at_index and at_index.id == call_id else with_id) or at_index or self._last
        if call is None:
            return None
        could_begin = not fragment.strip() or fragment.lstrip().startswith("{")
        has_new_id = bool(call_id and call.id) and with_id is not call
        if index is not None and at_index is None:
            if name or (has_new_id and (call.is_complete or not fragment)):
                return None if could_begin else call
            return None if fragment and could_begin and call.is_complete else call
        if name and call.name and name != call.name:
            return None if has_new_id or call.fragments else call
        if not (name and call.name and could_begin and call.is_complete):
            return call
        is_repeat = not fragment or loads_or(fragment) == loads_or(call.arguments)
        return call if is_repeat and not has_new_id else None


def finish_reason_of(reason: Json) -> FinishReason:
    return wire.finish_reason_named(as_text(reason), "tool_calls")


def _is_signed(value: Json) -> bool:
    return isinstance(value, str) or any(each.get("signature") or each.get("data") for each in dicts(value))


def _read_message(message: Object, at: Path) -> Iterator[Event]:
    """Reads all but the calls."""
    if any(message.get(key) and _is_signed(message[key]) for key in SIGNATURES):
        yield wire.Signed(_REASONING)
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
        yield wire.OtherOutput()


def _usage(event: Object) -> list[Event]:
    return wire.usage_in(event.get("usage"), ["prompt_tokens"], ["completion_tokens"])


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
    if event.get("usage") or event.get("error"):
        return None
    return Text(_CHANNELS[key], text, ("choices", 0, "delta", key))


class BodyReader(Reader):
    """Copilot spreads its one answer over several choices, so all are read as one."""

    def read(self, event: Object) -> Sequence[Event]:
        choices = numbered(event.get("choices"))
        if not choices:
            return [wire.Errored()]
        events, parts = _usage(event), count()
        for place, entry in choices:
            message = as_dict(entry.get("message"))
            events += _read_message(message, ("choices", place, "message"))
            for call in dicts(message.get("tool_calls")):
                is_custom = call.get("type") == "custom"
                function = as_dict(call.get("custom" if is_custom else "function"))
                given = function.get("input" if is_custom else "arguments")
                name, call_id = as_text(function.get("name")), as_text(call.get("id"))
                events.append(wire.Called(next(parts), Call(name, as_json_text(given), call_id, "", is_custom, call)))
                if not isinstance(given, str):
                    events.append(wire.MISSHAPEN_CALL)
            if entry.get("finish_reason"):
                events.append(wire.Finished(finish_reason_of(entry["finish_reason"])))
            elif entry.get("finish_reason") == "" and message.get("tool_calls"):  # Snowflake never gives one.
                events.append(wire.Finished(FinishReason.TOOLS))
        return [*events, wire.Ended()]


class StreamReader(Reader):
    signed_channels = frozenset({"reasoning_details"})

    def __init__(self) -> None:
        self._assembler = Assembler()
        self._finishes: dict[int, Json] = {}  # By the provider's index.

    def read(self, event: Object) -> Sequence[Event]:
        if text := _only_text(event):
            return [text]
        if event.get("error"):
            return [wire.Errored()]
        events = _usage(event) if event.get("usage") else []
        for place, entry in numbered(event.get("choices")):
            delta = as_dict(entry.get("delta"))
            if [key for key in delta if delta[key]] != ["tool_calls"]:  # A long call has many of those.
                events += _read_message(delta, ("choices", place, "delta"))
            events += self._read_calls(entry, delta)
            if reason := entry.get("finish_reason"):
                events += self._read_finish(reason, as_int(entry.get("index")))
        return events

    def _read_calls(self, entry: Object, delta: Object) -> Iterator[Event]:
        entries = dicts(delta.get("tool_calls"))
        is_late = as_int(entry.get("index")) in self._finishes
        # Some servers put calls only in a closing copy of the message.
        misplaced = [] if entries or self._assembler.calls else dicts(dig(entry, "message", "tool_calls"))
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
        yield wire.Finished(stop)

    def read_other(self, data: bytes) -> Sequence[Event]:
        return [wire.Ended()] if data.strip() == b"[DONE]" else ()

    def close(self) -> Sequence[Event]:
        events: list[Event] = []
        for pieces in self._assembler.calls:
            call = pieces.call
            if call.name or call.arguments:
                events.append(wire.Called(pieces.part, call))
            if call.arguments != "".join(pieces.fragments):
                events.append(SCRAMBLED)
        return events
