"""Writes a Messages reply. The agent gets whole blocks, one at a time, numbered from zero."""

import secrets
from collections.abc import Iterable, Iterator, Sequence

from ...common.jsonio import Json, as_dict, as_text, numbered
from ...turn.model import Call, Request, Stop
from ..api import BodyWriter, Ending, Step, Writer, call_parts
from ..events import CallPiece, Closed, Continued, Object, Opened, Text
from ..framing import Frame, join, sse
from .reader import PROSE, REASONING, is_call

_REASONS = {Stop.TOOLS: "tool_use", Stop.PLAIN: "end_turn"}


def _tool_use(call: Call, arguments: Json) -> Object:
    return as_dict(call.original) | {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _is_empty(block: Object) -> bool:
    """The provider would refuse such a block in the next request."""
    kind = block.get("type")
    return kind in PROSE and not block.get("signature") and not as_text(block.get(kind)).strip()


def _event(kind: str, **fields: Json) -> Frame:
    return sse({"type": kind, **fields}, is_named=True)


class AnthropicBodyWriter(BodyWriter):
    def prose_of(self, body: Object, dropped_parts: frozenset[int]) -> list[Object]:
        return [block for block in self._blocks(body, dropped_parts) if not is_call(block)]

    def edit(self, body: Object, earlier: list[Object], ending: Ending) -> None:
        kept = [
            block for block in self._blocks(body, ending.dropped_parts) if ending.calls is None or not is_call(block)
        ]
        calls = [_tool_use(call, call.value if call.arguments else {}) for call in ending.calls or []]
        blocks = [*earlier, *kept, {"type": "text", "text": ending.notice}, *calls]
        body["content"] = [block for block in blocks if not _is_empty(block)]
        if ending.stop:
            body["stop_reason"] = _REASONS[ending.stop]
        ending.add_usage(body.get("usage"), "output_tokens")

    def _blocks(self, body: Object, dropped_parts: frozenset[int]) -> list[Object]:
        blocks = [block for part, block in numbered(body.get("content")) if part not in dropped_parts]
        return [block for block in blocks if not (self.omits_signed_reasoning and block.get("type") in REASONING)]


class StreamWriter(Writer):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._has_started = False
        self._starts: dict[int, Object] = {}  # Of each part that the agent has had.
        self._open_part: int | None = None
        self._index = 0  # Of the open block, or else of the next.
        self._deltas: list[Step] = []  # The message's own, which must follow every block.

    def forward(self, step: Step) -> bytes:
        return b"".join(frame.raw for frame in self._write(step, frozenset()))

    def pause(self, steps: Sequence[Step], dropped_parts: frozenset[int]) -> Iterable[Frame]:
        dropped = dropped_parts | call_parts(steps)
        inner = [step for step in steps if step.edited().get("type") not in ("message_stop", "error")]
        frames = [frame for step in inner for frame in self._write(step, dropped)] + self._stop_block()
        self._starts, self._deltas = {}, []
        return frames

    def close(self, steps: Sequence[Step], ending: Ending) -> Iterable[Frame]:
        dropped = ending.dropped_parts if ending.calls is None else ending.dropped_parts | call_parts(steps)
        kinds = [step.edited().get("type") for step in steps]
        end = kinds.index("message_stop") if "message_stop" in kinds else len(steps)
        frames = [frame for step in steps[:end] for frame in self._write(step, dropped)]
        frames += self._stop_block()
        frames += self._additions(ending)
        frames += self._message_deltas(ending)
        if end == len(steps):
            return [*frames, _event("message_stop")]
        return [*frames, _named(steps[end].frame, "message_stop"), *(step.frame for step in steps[end + 1 :])]

    def _write(self, step: Step, dropped: frozenset[int]) -> list[Frame]:
        event = step.edited()
        kind = as_text(event.get("type"))
        frame = _named(step.frame, kind)
        if kind.startswith("content_block_"):
            parts = [each for each in step.events if isinstance(each, Opened | Continued | Closed | Text | CallPiece)]
            if not parts:  # The reader found no block for it.
                return [] if step.events else [frame]
            self._starts |= {each.part: each.body for each in parts if isinstance(each, Opened)}
            is_reasoning = self._starts.get(parts[0].part, {}).get("type") in REASONING
            is_emptied = kind == "content_block_delta" and step.cuts and not any(step.cuts.values())
            if parts[0].part in dropped or is_emptied or (is_reasoning and self.omits_signed_reasoning):
                return []
            return [*self._missing_start(), *self._write_block(step, frame, event, parts[0])]
        if kind == "message_delta":
            self._deltas.append(step)
            return []
        if kind == "message_start":
            if self._has_started:
                return []
            self._has_started = True
        return [frame]

    def _write_block(
        self, step: Step, frame: Frame, event: Object, about: Opened | Continued | Closed | Text | CallPiece
    ) -> Iterator[Frame]:
        if about.part != self._open_part:
            if not isinstance(about, Opened | Text):
                return
            yield from self._stop_block()
            self._open_part = about.part
            if event["type"] != "content_block_start":
                empty = {key: "" if key in PROSE else value for key, value in self._starts[about.part].items()}
                yield _event("content_block_start", index=self._index, content_block=empty)
        is_same = not step.cuts and event.get("index") == self._index
        yield frame if is_same else frame.with_event(event | {"index": self._index})
        if isinstance(about, Closed):
            self._open_part = None
            if not event.get("incomplete"):
                self._index += 1

    def _missing_start(self) -> list[Frame]:
        if self._has_started:
            return []
        self._has_started = True
        message = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant", "content": []}
        usage = {"input_tokens": 0, "output_tokens": 0}
        return [_event("message_start", message=message | {"model": self.request.model, "usage": usage})]

    def _stop_block(self) -> list[Frame]:
        if self._open_part is None:
            return []
        self._open_part, self._index = None, self._index + 1
        return [_event("content_block_stop", index=self._index - 1)]

    def _additions(self, ending: Ending) -> Iterator[Frame]:
        if ending.notice:
            yield from self._whole_block({"type": "text", "text": ""}, [{"type": "text_delta", "text": ending.notice}])
        for call in ending.calls or []:
            yield from self._whole_block(
                _tool_use(call, {}), [{"type": "input_json_delta", "partial_json": call.arguments}]
            )

    def _whole_block(self, start: Object, deltas: list[Object]) -> Iterator[Frame]:
        yield from self._missing_start()
        yield _event("content_block_start", index=self._index, content_block=start)
        yield from (_event("content_block_delta", index=self._index, delta=delta) for delta in deltas)
        yield _event("content_block_stop", index=self._index)
        self._index += 1

    def _message_deltas(self, ending: Ending) -> Iterator[Frame]:
        stop = {"stop_reason": _REASONS[ending.stop]} if ending.stop else {}
        for step in self._deltas:
            event, frame = step.edited(), _named(step.frame, "message_delta")
            is_changed = ending.add_usage(event.get("usage"), "output_tokens") or bool(stop)
            yield frame.with_event(event | {"delta": as_dict(event.get("delta")) | stop}) if is_changed else frame
        if stop and not self._deltas:
            usage = {"output_tokens": ending.others.output_tokens}
            yield _event("message_delta", delta=stop | {"stop_sequence": None}, usage=usage)

    def grow_call(self, call: Call, had: str | None) -> bytes:
        frames = []
        if had is None:
            frames = [*self._missing_start(), *self._stop_block()]
            frames.append(_event("content_block_start", index=self._index, content_block=_tool_use(call, {})))
        delta = {"type": "input_json_delta", "partial_json": call.arguments[len(had or "") :]}
        return join([*frames, _event("content_block_delta", index=self._index, delta=delta)])

    def end_call(self, call: Call) -> bytes:
        self._index += 1
        return _event("content_block_stop", index=self._index - 1).raw

    def keep_alive(self, held: Step | None) -> bytes:
        return _event("ping").raw

    def error(self, body: Object, status: int) -> bytes:
        return sse(body, is_named=True).raw


def _named(frame: Frame, kind: str) -> Frame:
    """Clients go by the `event:` line."""
    if b"event" in frame.before or not kind.isidentifier():
        return frame
    before = f"event: {kind}\ndata: ".encode()
    return Frame(before + frame.data.replace(b"\n", b" ") + b"\n\n", frame.data, before, b"\n\n")
