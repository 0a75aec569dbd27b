"""Writes a Messages reply. The agent gets whole blocks, one at a time, numbered from zero."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...common.jsonio import Json, as_dict, as_text, dicts
from ...turn.model import Call, Request, Stop
from ..api import Ending, Step, Writer, add_tokens
from ..events import CallPiece, Closed, Continued, Object, Opened, Text
from ..framing import Frame, sse
from .reader import PROSE, is_call

_REASONS = {Stop.TOOLS: "tool_use", Stop.PLAIN: "end_turn"}


def _tool_use(call: Call, arguments: Json) -> Object:
    return as_dict(call.original) | {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _is_empty(block: Object) -> bool:
    """The provider would refuse such a block in the next request."""
    kind = block.get("type")
    return kind in PROSE and not block.get("signature") and not as_text(block.get(kind)).strip()


def _event(kind: str, **fields: Json) -> Frame:
    return sse({"type": kind, **fields}, is_named=True)


class BodyWriter(Writer):
    def close(self, steps: Sequence[Step], endings: Mapping[int, Ending]) -> Iterable[Frame]:
        (step,), ending = steps, endings[0]
        if ending.is_empty and not step.cuts:
            return [step.frame]
        body = step.edited()
        kept = [block for block in dicts(body.get("content")) if ending.calls is None or not is_call(block)]
        calls = [_tool_use(call, call.value if call.arguments else {}) for call in ending.calls or []]
        blocks = [*kept, *ending.seals, {"type": "text", "text": ending.text}, *calls]
        body["content"] = [block for block in blocks if not _is_empty(block)]
        body |= {"stop_reason": _REASONS[ending.stop]} if ending.stop else {}
        add_tokens(body.get("usage"), ending.more_tokens, "output_tokens")
        return [step.frame.with_event(body)]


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

    def close(self, steps: Sequence[Step], endings: Mapping[int, Ending]) -> Iterable[Frame]:
        ending = endings[0]
        calls = {event.part for step in steps for event in step.events if isinstance(event, CallPiece)}
        dropped = ending.dropped_parts if ending.calls is None else ending.dropped_parts | calls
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
            if parts[0].part in dropped or (
                kind == "content_block_delta" and step.cuts and not any(step.cuts.values())
            ):
                self._starts |= {each.part: each.body for each in parts if isinstance(each, Opened)}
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
        if isinstance(about, Opened):
            self._starts[about.part] = about.body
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
        for seal in ending.seals:
            streamed = [key for key in ("thinking", "signature") if key in seal]
            deltas = [{"type": f"{key}_delta", key: seal[key]} for key in streamed]
            yield from self._whole_block(seal | dict.fromkeys(streamed, ""), deltas)
        if ending.text:
            yield from self._whole_block({"type": "text", "text": ""}, [{"type": "text_delta", "text": ending.text}])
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
            is_changed = add_tokens(event.get("usage"), ending.more_tokens, "output_tokens") or bool(stop)
            yield frame.with_event(event | {"delta": as_dict(event.get("delta")) | stop}) if is_changed else frame
        if stop and not self._deltas:
            yield _event(
                "message_delta", delta=stop | {"stop_sequence": None}, usage={"output_tokens": ending.more_tokens}
            )

    def keep_alive(self, held: Step | None) -> bytes:
        return _event("ping").raw

    def error(self, body: Object) -> bytes:
        return sse(body, is_named=True).raw


def _named(frame: Frame, kind: str) -> Frame:
    """Clients go by the `event:` line."""
    if b"event" in frame.before or not kind.isidentifier():
        return frame
    before = f"event: {kind}\ndata: ".encode()
    return Frame(before + frame.data.replace(b"\n", b" ") + b"\n\n", frame.data, before, b"\n\n")
