"""Ollama's `/api/chat`. A body and a line have the same form."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from ..arguments.tools import Toolbox
from ..jsonio import Json, as_dict, as_text, dicts, dumps, loads
from ..settings import Settings
from ..turn.channel import TEXT
from ..turn.model import Call, Native, Request, Stop
from .api import Api, Hold, Reply, TextField, add_texts, apply_cuts, text_fields
from .chat import declared_tools, quotations
from .framing import ArrayItems, Event, Frame, Framing, Lines


class Ollama(Api):
    name = "ollama"
    json_stream: ClassVar[dict[bytes, type[Lines | ArrayItems]]] = {b"{": Lines}

    def serves(self, path: str) -> bool:
        return path.endswith("/api/chat")

    def request(self, body: Event, path: str) -> Request:
        return Request(
            model=as_text(body.get("model")),
            tools=Toolbox(declared_tools(body)),
            wants_json=bool(body.get("format")),
            is_stream=body.get("stream") is not False,
            quotations=quotations(body),
        )

    def schemas(self, body: Event) -> Iterable[Json]:
        return [*(tool.parameters for tool in declared_tools(body)), body.get("format")]

    def reply(self, request: Request, settings: Settings, framing: Framing) -> Reply:
        return OllamaReply(request, settings, is_stream=isinstance(framing, Lines))


def _texts(message: Event) -> list[TextField]:
    return text_fields(message, "thinking", "thinking") + text_fields(message, "content", TEXT)


def _entry(call: Call, original: Event) -> Event:
    function = as_dict(original.get("function")) | {"name": call.name, "arguments": loads(call.arguments)}
    return original | {"function": function}


class OllamaReply(Reply):
    id_prefix = None

    def __init__(self, request: Request, settings: Settings, *, is_stream: bool) -> None:
        super().__init__(request, settings)
        self._is_stream = is_stream
        self._head: Event = {}

    def read(self, event: Event) -> Sequence[Hold]:
        turn, message = self.turn, as_dict(event.get("message"))
        self._head = self._head or {key: event[key] for key in ("model", "created_at") if key in event}
        self.has_error, self.is_over = bool(event.get("error")), bool(event.get("done"))
        holds: list[Hold] = list(add_texts(turn, _texts(message)))
        for entry in dicts(message.get("tool_calls")):
            function = as_dict(entry.get("function"))
            holds.append(native := turn.add_call(Call(as_text(function.get("name")), dumps(function.get("arguments")))))
            turn.release_if_sound(native)
        if self.is_over:
            turn.infer_stop(Stop.LENGTH if event.get("done_reason") == "length" else Stop.PLAIN)
        return holds

    def write(self, frame: Frame, event: Event, holds: Sequence[Hold]) -> Iterable[Frame]:
        message = as_dict(event.get("message"))
        changed = apply_cuts(_texts(message), holds)
        natives = [hold for hold in holds if isinstance(hold, Native)]
        recovered = self.turn.recovered if event.get("done") else []
        if not (changed or recovered or any(native.is_changed for native in natives)):
            return (frame,)
        entries = [
            _entry(call, original)
            for native, original in zip(natives, dicts(message.get("tool_calls")), strict=True)
            for call in native.becomes or []
        ] + [_entry(call, {}) for call in recovered]
        message = {"role": "assistant", "content": ""} | message | ({"tool_calls": entries} if entries else {})
        if recovered and self._is_stream:  # Some clients do not look for calls in the last line.
            return self._line(message), frame.with_event(event | {"message": {"role": "assistant", "content": ""}})
        return (frame.with_event(event | {"message": message}, is_emptied=not (entries or _texts(message))),)

    def _line(self, message: Event) -> Frame:
        return Frame(dumps(self._head | {"message": message, "done": False}).encode() + b"\n")

    def keep_alive(self) -> bytes:
        return self._line({"role": "assistant", "content": ""}).raw if self._is_stream else b""
