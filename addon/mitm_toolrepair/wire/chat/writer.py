"""Writes a Chat Completions reply."""

from collections.abc import Iterable, Sequence

from ...common.jsonio import Json, Object, as_dict, as_text, dicts, only, without
from ...turn.model import Call, FinishReason, Request
from ..api import BodyWriter, Ending, Writer
from ..events import CallPiece, Ended, Finished, Text
from ..framing import Frame, sse
from .reader import SIGNATURES, finish_reason_of

_FINISHES = {FinishReason.TOOLS: "tool_calls", FinishReason.PLAIN: "stop"}
_HEAD_KEYS = ("id", "object", "created", "model")
_TOKEN_KEYS = ("completion_tokens", "total_tokens")


def _entry(call: Call) -> Object:
    original = without(call.original, "custom")
    if call.is_free_text:
        original.pop("function", None)
        return original | {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": call.arguments}}
    function = as_dict(original.get("function")) | {"name": call.name, "arguments": call.arguments}
    return original | {"id": call.id, "type": original.get("type") or "function", "function": function}


def _as_parts(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [{"type": "text", "text": value}]


def joined_messages(*messages: Object) -> Object:
    """Joins them as a client would, if they came as deltas."""
    joined: Object = {}
    for key, value in (field for message in messages for field in message.items()):
        earlier = joined.get(key)
        if not earlier or key == "role":
            joined[key] = value
        elif isinstance(earlier, str) and isinstance(value, str):
            joined[key] = earlier + value
        elif value and isinstance(earlier, str | list):
            joined[key] = _as_parts(earlier) + _as_parts(value)
    return joined


def _remove_signatures(message: Object) -> bool:
    """Says whether it had any. Google's belongs to a call, which needs it."""
    removed = [message.pop(key, None) for key in SIGNATURES]
    if of_calls := [each for each in dicts(removed[0]) if as_text(each.get("format")).startswith("google")]:
        message["reasoning_details"] = of_calls
    return any(removed)


class WholeWriter(BodyWriter):
    def prose_of(self, body: Object) -> list[Object]:
        return [without(entry.get("message"), "tool_calls") for entry in dicts(body.get("choices"))]

    def edit(self, body: Object, earlier: list[Object], ending: Ending) -> None:
        entries = dicts(body.get("choices"))
        for entry in entries:
            entry["message"] = as_dict(entry.get("message")) or {"role": "assistant"}
            if self.omits_signed_reasoning:
                _remove_signatures(entry["message"])
            if ending.finish_reason:
                entry["finish_reason"] = _FINISHES[ending.finish_reason]
        entries[0]["message"] = joined_messages(*earlier, entries[0]["message"])
        ending.add_usage(body.get("usage"), *_TOKEN_KEYS)
        if ending.calls is None:
            return
        caller = next((entry for entry in entries if entry["message"].get("tool_calls")), entries[0])
        for entry in entries:
            entry["message"] = without(entry["message"], "tool_calls")
        message = caller["message"] = joined_messages(caller["message"], {"content": ending.notice})
        calls = list(map(_entry, ending.calls))
        if any("index" in call for call in calls):
            calls = [call | {"index": index} for index, call in enumerate(calls)]
        if calls:
            message.update(content=message["content"] or None, tool_calls=calls)


class StreamWriter(Writer):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._head: Object = {}  # Empty until the agent has had a chunk.
        self._calls_ahead = 0  # Those that the agent has had whole.
        self._began_elsewhere = False  # The agent has the role from a keep-alive or an attempt.

    def forward(self, frame: Frame) -> bytes:
        if self._head and not (self._began_elsewhere or frame.cuts):
            return frame.raw
        event = frame.edited()
        is_changed = self._fit(event) or frame.cuts
        return (frame.with_event(event) if is_changed else frame).raw

    def _fit(self, event: Object) -> bool:
        """Clients refuse a second id, and join two roles. Says whether the chunk changed."""
        entries = dicts(event.get("choices"))
        if entries and not self._head:
            self._head = {"object": "chat.completion.chunk"} | only(event, *_HEAD_KEYS)
        if not self._began_elsewhere:
            return False
        deltas = [as_dict(entry.get("delta")) for entry in entries]
        removed = [delta.pop("role", None) for delta in deltas]
        if self.omits_signed_reasoning:
            removed += map(_remove_signatures, deltas)
        if "id" in event and event["id"] != self._head.get("id", event["id"]):
            event["id"] = self._head["id"]
            return True
        return any(removed)

    def pause(self, frames: Sequence[Frame], dropped_parts: frozenset[int]) -> Iterable[Frame]:
        worded = [frame for frame in frames if frame.has(Text)]
        written = [each for frame in worded for each in self._without_finish(frame, Ending(calls=[]), [])]
        self._began_elsewhere = bool(self._head)
        return written

    def close(self, frames: Sequence[Frame], ending: Ending) -> Iterable[Frame]:
        if ending.is_empty and not any(frame.cuts for frame in frames):
            return [self._in_place(frame, ending) if self._began_elsewhere else frame for frame in frames]
        # Some clients ignore a call that follows the finish, so the finish comes last.
        has_content = [frame.has(Text | CallPiece | Finished) for frame in frames]
        end = len(frames) - has_content[::-1].index(True) if any(has_content) else 0
        finishes: list[Object] = []
        written = [each for frame in frames[:end] for each in self._without_finish(frame, ending, finishes)]
        if ending.notice:
            written.append(self._chunk({"content": ending.notice}))
        for index, call in enumerate(ending.calls or [], self._calls_ahead):
            written.append(self._chunk({"tool_calls": [_entry(call) | {"index": index}]}))
        if finishes or ending.finish_reason:
            written.append(sse(self._one_finish(finishes, ending.finish_reason)))
        written += (self._in_place(frame, ending) for frame in frames[end:])
        has_end = any(frame.has(Ended) for frame in frames[end:])
        return written if has_end else [*written, Frame(b"data: [DONE]\n\n")]

    def _in_place(self, frame: Frame, ending: Ending) -> Frame:
        event = frame.edited()
        changes = self._fit(event), ending.add_usage(event.get("usage"), *_TOKEN_KEYS)
        return frame.with_event(event) if any(changes) else frame

    def _without_finish(self, frame: Frame, ending: Ending, finishes: list[Object]) -> list[Frame]:
        """Takes out the replaced calls, and moves the finish and its usage to `finishes`."""
        event = frame.edited()
        is_changed = any((self._fit(event), ending.add_usage(event.get("usage"), *_TOKEN_KEYS), frame.cuts))
        entries = dicts(event.get("choices"))
        for entry in entries:
            if ending.calls is not None and as_dict(entry.get("delta")).pop("tool_calls", None):
                is_changed = True
            if entry.get("finish_reason"):
                finishes.append(event | {"choices": [entry | {"index": 0, "delta": {}}]})
                entry["finish_reason"], is_changed = None, True
                event.pop("usage", None)
        if not is_changed:
            return [frame]
        has_delta = any(value for entry in entries for value in as_dict(entry.get("delta")).values())
        return [frame.with_event(event)] if has_delta or event.get("usage") else []

    def _one_finish(self, finishes: list[Object], stop: FinishReason | None) -> Object:
        """Gives the last, with the reason that counts and the latest usage."""
        finish = finishes[-1] if finishes else self._head | {"choices": [{"index": 0, "delta": {}}]}
        reasons = [each["choices"][0]["finish_reason"] for each in finishes]
        ranks = list(FinishReason)
        reason = _FINISHES[stop] if stop else max(reasons, key=lambda each: ranks.index(finish_reason_of(each)))
        finish["choices"][0]["finish_reason"] = reason
        usages = [each["usage"] for each in finishes if each.get("usage")]
        return finish | {"usage": usages[-1]} if usages else finish

    def _chunk(self, delta: Object) -> Frame:
        return sse(self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})

    def grow_call(self, call: Call, had: str | None) -> bytes:
        entry = _entry(call)
        if had is not None:
            rest = call.arguments[len(had) :]
            entry = {"custom": {"input": rest}} if call.is_free_text else {"function": {"arguments": rest}}
        return self._chunk({"tool_calls": [entry | {"index": self._calls_ahead}]}).raw

    def end_call(self, call: Call) -> bytes:
        self._calls_ahead += 1
        return b""

    def keep_alive(self, held: Frame | None) -> bytes:
        if self._head:
            return self._chunk({}).raw
        self._fit(held.edited() if held else {})
        if not self._head:
            return b""
        self._began_elsewhere = True
        return self._chunk({"role": "assistant"}).raw  # LangChain.js picks its class by the first chunk's role.

    def error(self, body: Object, status: int) -> bytes:
        """Every agent retries after a broken connection, and Qwen Code exits on an event."""
        return b"" if status >= 500 else sse(body).raw
