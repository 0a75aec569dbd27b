"""Writes an Ollama reply."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...common.jsonio import as_dict, as_text, dumps
from ...turn.model import Call, Request
from ..api import Ending, Step, Writer, add_tokens
from ..events import Called, Object
from ..framing import Frame

_NOTHING = {"role": "assistant", "content": ""}


def _entry(call: Call) -> Object:
    original = as_dict(call.original)
    return original | {"function": as_dict(original.get("function")) | {"name": call.name, "arguments": call.value}}


class OllamaWriter(Writer):
    def __init__(self, request: Request, *, is_stream: bool) -> None:
        super().__init__(request)
        self._is_stream = is_stream

    def close(self, steps: Sequence[Step], endings: Mapping[int, Ending]) -> Iterable[Frame]:
        return [frame for step in steps for frame in self._write(step, endings[0])]

    def _write(self, step: Step, ending: Ending) -> Iterator[Frame]:
        event = step.edited()
        has_call = any(isinstance(each, Called) for each in step.events)
        if not step.cuts and (ending.is_empty or not (has_call or event.get("done"))):
            yield step.frame
            return
        message = event["message"] = _NOTHING | as_dict(event.get("message"))
        if ending.calls is not None:
            message.pop("tool_calls", None)
        if event.get("done"):
            message["content"] = as_text(message["content"]) + ending.text
            message |= {"tool_calls": list(map(_entry, ending.calls))} if ending.calls else {}
            event |= {"done_reason": "stop"} if ending.stop else {}
            add_tokens(event, ending.more_tokens, "eval_count")
            if ending.calls and self._is_stream:  # Some clients do not look for calls in the last line.
                yield self._line(event, message)
                event["message"] = _NOTHING
        if event.get("done") or any(value for key, value in message.items() if key != "role"):
            yield step.frame.with_event(event)

    def _line(self, like: Object, message: Object) -> Frame:
        head = {"model": self.request.model} | {key: like[key] for key in ("model", "created_at") if key in like}
        return Frame(dumps(head | {"message": message, "done": False}).encode() + b"\n")

    def keep_alive(self, held: Step | None) -> bytes:
        return self._line(held.edited() if held else {}, _NOTHING).raw if self._is_stream else b""
