"""Ollama's `/api/chat`. Its request is much like Chat's. A body and a line have one form."""

import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import ClassVar

from ..common.jsonio import Json, Object, as_dict, as_text, dicts, dumps, only, without
from ..turn.model import TEXT, Call, FinishReason, Request
from .api import MOST_TOKENS, Api, BodyWriter, Ending, Reader, Sample, Writer, openai_request
from .chat.request import ChatConversation, messages_of
from .chat.writer import joined_messages
from .events import Called, Ended, Errored, Event, Finished, Text, finish_reason_named, usage_in
from .framing import CALL, Frame, Lines, Whole

_NOTHING = {"role": "assistant", "content": ""}


def read_request(body: Object, _path: str) -> Request:
    request = openai_request(OllamaConversation(body))
    return replace(request, wants_json=bool(body.get("format")), is_stream=body.get("stream") is not False)


class OllamaConversation(ChatConversation):
    has_call_ids = False
    signs_calls = False
    has_text_arguments = False
    renamed_fields: ClassVar[dict[str, str]] = {}
    thought_key = "thinking"

    def _allowances(self) -> list[tuple[Object, str]]:
        return [(as_dict(self.body.get("options")), "num_predict")]

    def output_schemas(self) -> list[Json]:
        return [self.body.get("format")]

    def answer_by(self, schema: Object) -> None:
        self.body["format"] = schema

    @property
    def forced(self) -> str | None:
        return None


def write_sample(sample: Sample) -> Object:
    return messages_of(sample, dict) | {"options": {"num_predict": MOST_TOKENS}}


class OllamaReader(Reader):
    def __init__(self) -> None:
        self._parts = count()
        self._has_call = False

    def read(self, event: Object) -> Sequence[Event]:
        if event.get("error"):
            return [Errored()]
        message = as_dict(event.get("message"))
        events: list[Event] = []
        for key, channel in (("thinking", "thinking"), ("content", TEXT)):
            if (text := message.get(key)) and type(text) is str:
                events.append(Text(channel, text, ("message", key)))
        for entry in dicts(message["tool_calls"]) if "tool_calls" in message else ():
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


def _entry(call: Call, index: int) -> Object:
    """Ollama gives each call an id and an index, and its own agent pairs results by the id."""
    original = as_dict(call.original) or {"id": f"call_{secrets.token_hex(4)}", "function": {"index": index}}
    function = as_dict(original.get("function")) | {"name": call.name, "arguments": call.value}
    return original | {"function": function | ({"index": index} if "index" in function else {})}


def _edit(event: Object, ending: Ending, calls_before: int = 0) -> None:
    message = event["message"] = _NOTHING | as_dict(event.get("message"))
    if ending.calls is not None:
        message.pop("tool_calls", None)
    if not event.get("done"):
        return
    message["content"] = as_text(message["content"]) + ending.notice
    if ending.calls:
        message["tool_calls"] = [_entry(call, index) for index, call in enumerate(ending.calls, calls_before)]
    if ending.finish_reason:
        event["done_reason"] = "stop"
    ending.add_usage(event, "eval_count")


def _has_content(message: Object) -> bool:
    return any(value for key, value in message.items() if key != "role")


class WholeWriter(BodyWriter):
    def prose_of(self, body: Object) -> list[Object]:
        return [without(body.get("message"), "tool_calls")]

    def edit(self, body: Object, earlier: list[Object], ending: Ending) -> None:
        body["message"] = joined_messages(*earlier, as_dict(body.get("message")))
        _edit(body, ending)


class StreamWriter(Writer):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._calls = 0  # That the agent has had.

    def forward(self, frame: Frame) -> bytes:
        if frame.content is CALL:
            self._calls += sum(isinstance(event, Called) for event in frame.events)
        return (frame.with_event(frame.edited()) if frame.cuts else frame).raw

    def pause(self, frames: Sequence[Frame], dropped_parts: frozenset[int]) -> Iterable[Frame]:
        events = [frame.edited() for frame in frames if frame.has(Text)]
        lines = [(event, without(event["message"], "tool_calls")) for event in events]
        return [self._line(event, message) for event, message in lines if _has_content(message)]

    def close(self, frames: Sequence[Frame], ending: Ending) -> Iterable[Frame]:
        if not any(frame.has(Ended) for frame in frames):
            last = dumps({"model": self.request.model, "done": True}).encode()
            frames = [*frames, Frame(last + b"\n", last, after=b"\n", events=[Ended()])]
        return [each for frame in frames for each in self._write(frame, ending)]

    def _write(self, frame: Frame, ending: Ending) -> Iterator[Frame]:
        is_affected = not ending.is_empty and frame.has(Called | Ended)
        if not (frame.cuts or is_affected):
            yield frame
            return
        event = frame.edited()
        _edit(event, ending, self._calls)
        if event.get("done") and ending.calls:  # Some clients do not look for calls in the last line.
            yield self._line(event, event["message"])
            event["message"] = _NOTHING
        if event.get("done") or _has_content(event["message"]):
            yield frame.with_event(event)

    def _line(self, like: Object, message: Object) -> Frame:
        head = {"model": self.request.model} | only(like, "model", "created_at")
        return Frame(dumps(head | {"message": message, "done": False}).encode() + b"\n")

    def keep_alive(self, held: Frame | None) -> bytes:
        return self._line(held.edited() if held else {}, _NOTHING).raw

    def error(self, body: Object, status: int) -> bytes:
        return dumps(body).encode() + b"\n"


OLLAMA = Api(
    name="ollama",
    title="Ollama",
    path=re.compile(r"/api/chat\Z"),
    read_request=read_request,
    conversation=OllamaConversation,
    forms={Whole: (OllamaReader, WholeWriter), Lines: (OllamaReader, StreamWriter)},
    error=lambda message, _status: {"error": message},
    streamed_keys=("content", "thinking"),
    is_event=lambda value: "done" in value and "message" in value,
    sample=write_sample,
    url=lambda _base, root, _sample: f"{root}/api/chat",
)
