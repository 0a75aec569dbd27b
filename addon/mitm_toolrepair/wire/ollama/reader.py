"""Reads an Ollama reply."""

from collections.abc import Sequence
from itertools import count

from ...common.jsonio import as_dict, as_text, dicts, dumps
from ...turn.model import TEXT, Call, FinishReason
from ..api import Reader
from ..events import Called, Ended, Errored, Event, Finished, Object, finish_reason_named, text_at, usage_in


class OllamaReader(Reader):
    def __init__(self) -> None:
        self._parts = count()
        self._has_call = False

    def read(self, event: Object) -> Sequence[Event]:
        if event.get("error"):
            return [Errored()]
        message = as_dict(event.get("message"))
        events = text_at(message, ("message", "thinking"), "thinking") + text_at(message, ("message", "content"), TEXT)
        for entry in dicts(message.get("tool_calls")):
            function, self._has_call = as_dict(entry.get("function")), True
            call = Call(as_text(function.get("name")), dumps(function.get("arguments")), original=entry)
            events.append(Called(next(self._parts), call))
        if event.get("done"):
            reason = as_text(event.get("done_reason"))
            stop = FinishReason.REFUSED if reason.endswith("load") else finish_reason_named(reason)
            # The format has no stop reason for tool use.
            events.append(Finished(FinishReason.TOOLS if stop is FinishReason.PLAIN and self._has_call else stop))
            events += [*usage_in(event, ["prompt_eval_count"], ["eval_count"]), Ended()]
        return events
