"""Reads a Messages reply."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...common.jsonio import Json, Object, as_dict, as_text, dig, dumps, numbered
from ...turn.model import TEXT, Call
from .. import events as wire
from ..api import Reader
from ..events import MISPLACED, MISPLACED_CALL, Event, Path, Text, as_json_text, join_arguments

PROSE = ("text", "thinking")

_THINKING, _REDACTED = "thinking", "redacted_thinking"
REASONING = (_THINKING, _REDACTED)
_INPUT_KEYS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_OWNERS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "thinking"}


def is_call(block: Object) -> bool:
    """A member of one of Anthropic's toolsets is not the agent's tool, whatever its name."""
    return block.get("type") == "tool_use" and not block.get("toolset_name")


def _texts(holder: Object, at: Path, part: int) -> list[Event]:
    return wire.text_at(holder, (*at, "text"), TEXT, part) or wire.text_at(holder, (*at, "thinking"), _THINKING, part)


def _other(block: Object) -> list[Event]:
    return [] if block.get("type") in (*PROSE, _REDACTED, "fallback") else [wire.OtherOutput()]


def _call(block: Object, arguments: str) -> Call:
    return Call(as_text(block.get("name")), arguments, as_text(block.get("id")), original=block)


def _stop_and_usage(stop_holder: Object, usage: Json) -> list[Event]:
    events = wire.usage_in(usage, _INPUT_KEYS, ["output_tokens"])
    if reason := stop_holder.get("stop_reason"):
        events.append(wire.Finished(wire.finish_reason_named(as_text(reason), "tool_use")))
    return events


class BodyReader(Reader):
    def read(self, event: Object) -> Sequence[Event]:
        if "content" not in event:
            return [wire.Errored()]
        events: list[Event] = []
        for part, block in numbered(event.get("content")):
            if is_call(block):
                events.append(wire.Called(part, _call(block, dumps(block["input"]) if "input" in block else "")))
                continue
            if block.get("signature") or block.get("type") == _REDACTED:
                events.append(wire.Signed((_THINKING,), block, part))
            events += _other(block) + _texts(block, ("content", part), part)
        return [*events, *_stop_and_usage(event, event.get("usage")), wire.Ended()]


@dataclass(eq=False)
class _Block:
    part: int
    start: Object
    kind: str
    fragments: list[str] = field(default_factory=list)  # They are its arguments or its thinking.
    signature: str = ""
    is_stopped: bool = False
    is_marked_incomplete: bool = False

    @property
    def called(self) -> wire.Called:
        arguments = join_arguments(self.fragments) or as_json_text(self.start.get("input")) or "{}"
        return wire.Called(self.part, _call(self.start, arguments), is_marked_incomplete=self.is_marked_incomplete)


class StreamReader(Reader):
    signed_channels = frozenset({_THINKING})

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}
        self._early: dict[int | None, list[str]] = {}  # Arguments that came before their block.
        self._latest: _Block | None = None
        self._next_index = 0
        self._seen: set[str] = set()
        self._is_in_message = False
        self._usage: Object = {}

    def _with_earlier(self, usage: Json) -> Object:
        """The last count may leave out the cached tokens that the first gave."""
        self._usage = self._usage | {key: count for key, count in as_dict(usage).items() if count}
        return self._usage

    def _more_text(self, event: Object) -> Text | None:
        """Reads a delta that only adds text to the open block, as nearly all do."""
        block, delta = self._latest, event.get("delta")
        if block is None or type(delta) is not dict or len(delta) != 2 or event.get("index") != block.part:
            return None
        text = delta.get(block.kind)
        if not (text and type(text) is str and delta.get("type") == block.kind + "_delta"):
            return None
        if not self._is_in_message or block.kind not in PROSE or self._by_index.get(block.part) is not block:
            return None
        block.fragments.append(text)
        return Text(block.kind, text, ("delta", block.kind), block.part)

    def read(self, event: Object) -> Sequence[Event]:
        if event.get("type") == "content_block_delta" and (text := self._more_text(event)):
            return [text]
        kind = as_text(event.get("type"))
        if kind.startswith("content_block_"):
            events = list(self._read_block(kind, event))
            return events if self._is_in_message else [*events, MISPLACED]
        is_repeat = kind in self._seen
        self._seen.add(kind)
        self._is_in_message = "message_start" in self._seen and "message_delta" not in self._seen
        match kind:
            case "message_start":
                usage = dig(event, "message", "usage")
                return [MISPLACED] if is_repeat else _stop_and_usage({}, self._with_earlier(usage))
            case "message_delta":
                return _stop_and_usage(as_dict(event.get("delta")), self._with_earlier(event.get("usage")))
            case "message_stop":
                return [wire.Ended()]
            case "error":
                return [wire.Errored()]
        return ()

    def _read_block(self, kind: str, event: Object) -> Iterator[Event]:
        index = event["index"] if isinstance(event.get("index"), int) else None
        block = self._by_index.get(index)
        if kind == "content_block_start":
            yield from self._start(index, as_dict(event.get("content_block")))
        elif kind == "content_block_stop":
            yield from self._stop(block or (self._latest if index is None else None), bool(event.get("incomplete")))
        else:
            delta = as_dict(event.get("delta"))
            read = self._arguments if "partial_json" in delta else self._delta
            yield from read(block, index, delta)

    def _start(self, index: int | None, start: Object) -> Iterator[Event]:
        known, latest = self._by_index.get(index), self._latest
        if is_call(start):
            is_repeat = known and known.start == start and not known.fragments
            is_unfinished = latest and latest.kind == "call" and not wire.is_object("".join(latest.fragments))
            is_sequel = is_unfinished and not start.get("name")
            owner = known if is_repeat else latest
            if owner and (is_repeat or is_sequel):
                self._by_index[index] = self._latest = owner
                owner.is_stopped = False
                yield from (wire.CallPiece(owner.part), MISPLACED_CALL)
                return
        if index != self._next_index or (latest and not latest.is_stopped):
            yield MISPLACED_CALL if latest and latest.kind == "call" and not latest.is_stopped else MISPLACED
        if latest and latest.kind != "call":
            latest.is_stopped = True
        kind = "call" if is_call(start) else as_text(start.get("type"))
        self._by_index[index] = self._latest = block = _Block(len(self._blocks), start, kind)
        self._blocks.append(block)
        self._next_index += 1
        yield wire.Opened(block.part, start, block.kind in PROSE)
        if block.kind == "call":
            yield wire.CallPiece(block.part)
            block.fragments = self._early.pop(index, [])
            if start.get("input") != {}:
                yield wire.NORMAL_FORM
        else:
            yield from _other(start)
            if block.kind == _REDACTED:
                yield wire.Signed((), part=block.part)
            yield from self._prose(block, start, ("content_block",))

    def _arguments(self, block: _Block | None, index: int | None, delta: Object) -> Iterator[Event]:
        fragment = as_json_text(delta["partial_json"])
        if block is None or block.kind in PROSE:
            yield MISPLACED_CALL
            is_open = self._latest and self._latest.kind == "call" and not self._latest.is_stopped
            block = self._latest if is_open else None
        if block is None:
            self._early.setdefault(index, []).append(fragment)
        elif block.kind != "call":
            yield wire.Continued(block.part)
        else:
            block.fragments.append(fragment)
            yield wire.CallPiece(block.part)
            if block is not self._latest or block.is_stopped or not isinstance(delta["partial_json"], str):
                yield MISPLACED_CALL

    def _delta(self, block: _Block | None, index: int | None, delta: Object) -> Iterator[Event]:
        kind = _OWNERS.get(as_text(delta.get("type")))
        if kind and not (block and block.kind == kind):
            yield MISPLACED
            if not (self._latest and self._latest.kind == kind and not self._latest.is_stopped):
                yield from self._start(index, {"type": kind, kind: ""})
            block = self._latest
        if block:
            yield from self._prose(block, delta, ("delta",)) or [wire.Continued(block.part)]

    @staticmethod
    def _prose(block: _Block, holder: Object, at: Path) -> list[Event]:
        events = _texts(holder, at, block.part)
        if block.kind == _THINKING:
            block.fragments.append(as_text(holder.get("thinking")))
            if signature := as_text(holder.get("signature")):
                block.signature += signature
                events += [wire.Continued(block.part), wire.Signed((_THINKING,), part=block.part)]
        return events

    def _stop(self, block: _Block | None, is_incomplete: bool) -> Iterator[Event]:
        if block is None or block.is_stopped:
            yield MISPLACED
            return
        block.is_stopped, block.is_marked_incomplete = True, is_incomplete
        if is_incomplete:
            self._next_index -= 1  # The block is left out, and the next takes its index.
        yield wire.Closed(block.part, {})
        if block.kind == "call":
            if block.called.call.arguments != ("".join(block.fragments) or "{}") and block.fragments:
                yield MISPLACED_CALL
            yield block.called

    def close(self) -> Sequence[Event]:
        events: list[Event] = []
        for block in self._blocks:
            if block.kind == "call":
                events.append(block.called)
            elif block.signature:
                whole = block.start | {"thinking": "".join(block.fragments), "signature": block.signature}
                events.append(wire.Signed((), whole, block.part))
            elif block.kind == _REDACTED:
                events.append(wire.Signed((), block.start, block.part))
            if not block.is_stopped:
                events.append(MISPLACED_CALL if block.kind == "call" else MISPLACED)
        return events if {"message_delta", "message_stop"} <= self._seen else [*events, MISPLACED]
