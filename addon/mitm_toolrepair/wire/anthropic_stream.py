"""A streamed Anthropic message. The agent gets whole blocks, one at a time, numbered from zero."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ..jsonio import Json, as_dict, as_text
from ..settings import Settings
from ..turn.channel import Span
from ..turn.model import Call, Native, Request, Stop
from .anthropic_reply import ERROR, REASONS, call_of, has_words, read_stop, read_texts, texts_in, tool_use
from .api import (
    Hold,
    Reply,
    apply_cuts,
    as_json_text,
    join_arguments,
)
from .framing import Event, Frame, sse

_OWNERS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "thinking"}


@dataclass(eq=False)
class _Block:
    """A content block. Its start is held until it is known to be worth sending."""

    start: Event
    spans: list[Span] = field(default_factory=list)
    first_words: Span | None = None
    native: Native | None = None
    fragments: list[str] = field(default_factory=list)
    is_stopped: bool = False
    is_signed: bool = False
    is_malformed: bool = False
    index: int | None = None  # The index that the agent knows it by.
    is_replaced: bool = False  # None of its own events go out.

    @property
    def kind(self) -> str:
        return as_text(self.start.get("type"))

    @property
    def is_held(self) -> bool:
        if self.native:
            return self.native.is_held
        if self.index is not None or self.kind not in ("text", "thinking"):
            return False
        return self.first_words.is_held if self.first_words else not self.is_stopped


class AnthropicStream(Reply):
    id_prefix = "toolu_"

    def __init__(self, request: Request, settings: Settings) -> None:
        super().__init__(request, settings)
        self._blocks: dict[Json, _Block] = {}  # By the provider's index.
        self._tool_blocks: list[_Block] = []
        self._early: dict[int | None, list[str]] = {}  # Arguments that came before their block.
        self._is_started = False
        self._reading: _Block | None = None
        self._has_delta = False
        self._delta_is_early = False
        self._writing: _Block | None = None
        self._count = 0
        self._closing: list[Frame] = []
        self._is_closed = False

    def read(self, event: Event) -> Sequence[Hold]:
        kind = as_text(event.get("type"))
        if kind.startswith("content_block_"):
            self._delta_is_early |= self._has_delta
            return self._read_block(kind, event)
        self.has_error, self.is_over = kind == "error", kind == "message_stop"
        if kind != "message_delta":
            return ()
        self._has_delta = True
        read_stop(self.turn, as_dict(event.get("delta")))
        return (self.turn,)

    def _read_block(self, kind: str, event: Event) -> Sequence[Hold]:
        index = event["index"] if isinstance(event.get("index"), int) else None
        block, part = self._blocks.get(index), as_dict(event.get("delta") or event.get("content_block"))
        if kind == "content_block_start":
            block = self._begin(index, part)
        elif kind == "content_block_stop":
            block = block or (self._reading if index is None else None)
            if block and not block.is_stopped:
                self._stop(block)
        else:
            block = self._owner(block, index, part)
        if block is None:
            return ()
        spans = read_texts(self.turn, part)
        block.spans += spans
        block.is_signed |= bool(part.get("signature"))
        if spans and not block.first_words and has_words(part):
            block.first_words = spans[0]
        return (block, *spans)

    def _begin(self, index: int | None, start: Event) -> _Block:
        if (known := self._blocks.get(index)) and known.native and known.start == start and not known.fragments:
            known.is_malformed = True
            return known
        if self._reading and not self._reading.native:
            self._reading.is_stopped = True
        self._blocks[index] = self._reading = block = _Block(dict(start))
        if block.kind == "tool_use":
            block.native, block.fragments = self.turn.add_call(call_of(start, "")), self._early.pop(index, [])
            block.is_malformed = start.get("input") != {} or bool(block.fragments)
            self._tool_blocks.append(block)
        return block

    def _owner(self, block: _Block | None, index: int | None, delta: Event) -> _Block | None:
        if "partial_json" in delta:
            if block is None or block.kind in ("text", "thinking"):
                block = (
                    self._reading if self._reading and self._reading.native and not self._reading.is_stopped else None
                )
            if block is None:
                self._early.setdefault(index, []).append(as_json_text(delta["partial_json"]))
            elif block.native:
                block.fragments.append(as_json_text(delta["partial_json"]))
                block.is_malformed |= block is not self._reading or block.is_stopped
                block.is_malformed |= not isinstance(delta["partial_json"], str)
            return block
        kind = _OWNERS.get(as_text(delta.get("type")))
        if kind is None or (block and block.kind == kind):
            return block
        if self._reading and self._reading.kind == kind and not self._reading.is_stopped:
            return self._reading
        return self._begin(index, {"type": kind, kind: ""})

    def _stop(self, block: _Block) -> None:
        block.is_stopped = True
        if block.native and not block.is_malformed:
            self._assemble(block, block.native)
            self.turn.release_if_sound(block.native)

    @staticmethod
    def _assemble(block: _Block, native: Native) -> None:
        joined = join_arguments(block.fragments)
        block.is_malformed |= joined != "".join(block.fragments)
        native.call.arguments = joined or as_json_text(block.start.get("input")) or "{}"

    @property
    def is_whole(self) -> bool:
        return self.is_over or self.turn.stop is not None

    def conclude(self) -> None:
        for block in self._tool_blocks:
            if block.native and block.native.is_held:
                self._assemble(block, block.native)
        self.turn.conclude()

    def write(self, frame: Frame, event: Event, holds: Sequence[Hold]) -> Iterable[Frame]:
        kind = as_text(event.get("type"))
        if kind.isidentifier() and b"event" not in frame.before:
            self._note()
            frame = Frame(sse(event, is_named=True).raw, before=f"event: {kind}\ndata: ".encode(), after=b"\n\n")
        is_second_start = self._is_started and kind == "message_start"
        self._is_started |= kind == "message_start"
        if holds and isinstance(block := holds[0], _Block):
            return [*self._missing_start(), *self._write_block(frame, event, block, holds)]
        if is_second_start or kind == "content_block_stop" or "partial_json" in as_dict(event.get("delta")):
            self._note()
            return ()
        if kind == "message_delta":
            if self.turn.new_stop:
                event["delta"] = as_dict(event.get("delta")) | {"stop_reason": REASONS.get(self.turn.new_stop)}
            self._closing.append(frame.with_event(event) if self.turn.new_stop else frame)
            return () if self._delta_is_early else self._close()
        return self._close(frame) if kind == "message_stop" else (frame,)

    def _note(self) -> None:
        self.turn.note("event-order", "supplied, dropped or renumbered events of a malformed stream")

    def _missing_start(self) -> list[Frame]:
        if self._is_started:
            return []
        self._note()
        self._is_started = True
        message = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant", "content": []}
        usage = {"input_tokens": 0, "output_tokens": 0}
        return [_event("message_start", message=message | {"model": self._request.model, "usage": usage})]

    def _write_block(self, frame: Frame, event: Event, block: _Block, holds: Sequence[Hold]) -> list[Frame]:
        kind, part = event["type"], as_dict(event.get("delta") or event.get("content_block"))
        is_cut = apply_cuts(texts_in(part), holds)
        if block.index is None and not block.is_replaced and (frames := self._replacement(block)) is not None:
            block.is_replaced = True
            return frames
        if block.is_replaced or (is_cut and kind == "content_block_delta" and not texts_in(part)):
            return []
        frames = []
        if block is not self._writing:
            if kind == "content_block_stop":
                return []
            frames = self._stop_open_block()
            block.index, self._writing, self._count = self._count, block, self._count + 1
            if kind != "content_block_start":
                self._note()
                empty = {key: "" if key in ("text", "thinking") else value for key, value in block.start.items()}
                frames.append(_event("content_block_start", index=block.index, content_block=empty))
        if kind == "content_block_stop":
            self._writing = None
        if event.get("index") != block.index and self.turn.is_open:
            self._note()
        is_same = not is_cut and event.get("index") == block.index
        return [*frames, frame if is_same else frame.with_event(event | {"index": block.index})]

    def _replacement(self, block: _Block) -> list[Frame] | None:
        if block.native and (block.native.is_changed or block.is_malformed):
            if block.is_malformed:
                self._note()
            return [frame for call in block.native.becomes or [] for frame in self._call_events(call, block.start)]
        if block.first_words and not block.is_signed and not self.turn.is_open:
            return None if any(span.kept.strip() for span in block.spans) else []
        return None

    def _stop_open_block(self) -> list[Frame]:
        block, self._writing = self._writing, None
        if block is None:
            return []
        self._note()
        return [_event("content_block_stop", index=block.index)]

    def _call_events(self, call: Call, original: Event) -> list[Frame]:
        index, self._count = self._count, self._count + 1
        delta = {"type": "input_json_delta", "partial_json": call.arguments}
        return [
            *self._stop_open_block(),
            _event("content_block_start", index=index, content_block=tool_use(call, original, {})),
            _event("content_block_delta", index=index, delta=delta),
            _event("content_block_stop", index=index),
        ]

    def _close(self, *last: Frame) -> list[Frame]:
        closing, self._closing = self._closing, []
        was_closed, self._is_closed = self._is_closed, True
        if self.turn.new_stop is Stop.FAILURE:
            return [] if was_closed else [sse(ERROR, is_named=True)]
        if was_closed:
            return [*closing, *last]
        if not closing and self.turn.new_stop:
            delta = {"stop_reason": REASONS[self.turn.new_stop], "stop_sequence": None}
            closing = [_event("message_delta", delta=delta, usage={"output_tokens": 0})]
        frames = self._stop_open_block()
        return [
            *frames,
            *(each for call in self.turn.recovered for each in self._call_events(call, {})),
            *closing,
            *last,
        ]

    def missing_end(self) -> Iterable[Frame]:
        if self.is_over:
            return ()
        self._note()
        return self._close(_event("message_stop"))

    def keep_alive(self) -> bytes:
        return _event("ping").raw if self._blocks else b""


def _event(kind: str, **fields: Json) -> Frame:
    return sse({"type": kind, **fields}, is_named=True)
