"""Writes a Chat Completions reply."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...common.jsonio import Json, as_dict, dicts, numbered
from ...turn.model import Call, Request, Stop
from ..api import Ending, Step, Writer, add_tokens
from ..events import CallPiece, Ended, Object, Stopped, Text
from ..framing import Frame, sse
from .reader import choice_of, stopped

_FINISHES = {Stop.TOOLS: "tool_calls", Stop.PLAIN: "stop"}
_HEAD_KEYS = ("id", "object", "created", "model")
_NO_CHANGE = Ending()


def _entry(call: Call) -> Object:
    original = {key: value for key, value in as_dict(call.original).items() if key != "custom"}
    if call.is_free_text:
        original.pop("function", None)
        return original | {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": call.arguments}}
    function = as_dict(original.get("function")) | {"name": call.name, "arguments": call.arguments}
    return original | {"id": call.id, "type": original.get("type") or "function", "function": function}


def _add_tokens(event: Object, endings: Mapping[int, Ending]) -> bool:
    more = sum(ending.more_tokens for ending in endings.values())
    return add_tokens(event.get("usage"), more, "completion_tokens", "total_tokens")


class BodyWriter(Writer):
    def close(self, steps: Sequence[Step], endings: Mapping[int, Ending]) -> Iterable[Frame]:
        (step,) = steps
        if not step.cuts and all(ending.is_empty for ending in endings.values()):
            return [step.frame]
        body = step.edited()
        for choice, ending in endings.items():
            entries = [
                entry for place, entry in numbered(body.get("choices")) if choice_of(self.request, place) == choice
            ]
            _end_choice(entries, ending)
        _add_tokens(body, endings)
        return [step.frame.with_event(body)]


def _end_choice(entries: list[Object], ending: Ending) -> None:
    for entry in entries:
        entry["message"] = as_dict(entry.get("message")) or {"role": "assistant"}
        if ending.stop:
            entry["finish_reason"] = _FINISHES[ending.stop]
    messages = [entry["message"] for entry in entries]
    if ending.calls is None or not messages:
        return
    message = next((each for each in messages if each.get("tool_calls")), messages[0])
    for each in messages:
        each.pop("tool_calls", None)
    for seal in ending.seals:
        message |= {
            key: message[key] + value if isinstance(message.get(key), list) else value for key, value in seal.items()
        }
    content: Json = message.get("content") or ""
    if ending.text:
        content += [{"type": "text", "text": ending.text}] if isinstance(content, list) else ending.text
    calls = list(map(_entry, ending.calls))
    if any("index" in call for call in calls):
        calls = [call | {"index": index} for index, call in enumerate(calls)]
    message |= {"content": content or None, "tool_calls": calls} if calls else {"content": content}


class StreamWriter(Writer):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._head: Object = {}

    def forward(self, step: Step) -> bytes:
        if not self._head:
            self._learn_head(step)
        return step.frame.raw

    def _learn_head(self, step: Step) -> None:
        event = step.frame.event or {}
        if event.get("choices"):
            self._head = {"object": "chat.completion.chunk"} | {key: event[key] for key in _HEAD_KEYS if key in event}

    def close(self, steps: Sequence[Step], endings: Mapping[int, Ending]) -> Iterable[Frame]:
        if not any(step.cuts for step in steps) and all(ending.is_empty for ending in endings.values()):
            return [step.frame for step in steps]
        # Some clients ignore a call that follows the finish, so each finish waits for all that the reply brings.
        has_content = [any(isinstance(event, Text | CallPiece | Stopped) for event in step.events) for step in steps]
        end = len(steps) - has_content[::-1].index(True) if any(has_content) else 0
        finishes: dict[int, tuple[Frame, Object]] = {}
        frames = [frame for step in steps[:end] for frame in self._without_finish(step, endings, finishes)]
        for choice, ending in endings.items():
            frames += (self._chunk(choice, delta) for delta in _deltas(ending))
            if choice in finishes:
                frame, event = finishes[choice]
                event["choices"][0] |= {"finish_reason": _FINISHES[ending.stop]} if ending.stop else {}
                frames.append(frame.with_event(event))
            elif ending.stop:
                frames.append(self._chunk(choice, {}, _FINISHES[ending.stop]))
        for step in steps[end:]:
            event = step.edited()
            frames.append(step.frame.with_event(event) if _add_tokens(event, endings) else step.frame)
        has_end = any(isinstance(event, Ended) for step in steps[end:] for event in step.events)
        return frames if has_end else [*frames, Frame(b"data: [DONE]\n\n")]

    def _without_finish(
        self, step: Step, endings: Mapping[int, Ending], finishes: dict[int, tuple[Frame, Object]]
    ) -> list[Frame]:
        """Takes out the calls that are replaced, and moves the finish and its usage to `finishes`."""
        if not self._head:
            self._learn_head(step)
        event = step.edited()
        is_changed = _add_tokens(event, endings) or bool(step.cuts)
        entries = dicts(event.get("choices"))
        for entry in entries:
            choice = choice_of(self.request, entry.get("index"))
            if endings.get(choice, _NO_CHANGE).calls is not None and as_dict(entry.get("delta")).pop(
                "tool_calls", None
            ):
                is_changed = True
            if entry.get("finish_reason"):
                finish = event | {"choices": [entry | {"index": choice, "delta": {}}]}
                finishes[choice] = (
                    step.frame,
                    _outlasting(finishes[choice][1], finish) if choice in finishes else finish,
                )
                entry["finish_reason"], is_changed = None, True
                event.pop("usage", None)
        if not is_changed:
            return [step.frame]
        has_content = event.get("usage") or any(
            value for entry in entries for value in as_dict(entry.get("delta")).values()
        )
        return [step.frame.with_event(event)] if has_content else []

    def _chunk(self, index: int, delta: Object, finish: Json = None) -> Frame:
        return sse(self._head | {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]})

    def keep_alive(self, held: Step | None) -> bytes:
        if held and not self._head:
            self._learn_head(held)
        return self._chunk(0, {}).raw if self._head else b""


def _outlasting(earlier: Object, later: Object) -> Object:
    """The later of two finishes, with the reason that counts."""
    reasons = [event["choices"][0]["finish_reason"] for event in (earlier, later)]
    if not stopped(reasons[1], 0).stop.outranks(stopped(reasons[0], 0).stop):
        later["choices"][0]["finish_reason"] = reasons[0]
    return later | ({"usage": earlier["usage"]} if earlier.get("usage") and not later.get("usage") else {})


def _deltas(ending: Ending) -> Iterator[Object]:
    yield from ending.seals
    if ending.text:
        yield {"content": ending.text}
    for index, call in enumerate(ending.calls or []):
        yield {"tool_calls": [_entry(call) | {"index": index}]}
