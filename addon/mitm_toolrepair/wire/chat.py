"""OpenAI Chat Completions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ..arguments.tools import Tool, Toolbox
from ..ids import IdField
from ..jsonio import Json, as_dict, as_text, dicts, strings_in
from ..leaks.quotations import Quotations
from ..settings import Settings
from ..turn.channel import TEXT
from ..turn.model import Call, Request, Stop
from ..turn.turn import Turn
from .api import Api, Hold, Reply, TextField, add_texts, apply_cuts, as_json_text, asks_for_json, id_fields, text_fields
from .chat_calls import Assembler
from .framing import Event, Frame, Framing, Whole, sse

_STOPS = {"tool_calls": Stop.TOOLS, "tool_use": Stop.TOOLS, "function_call": Stop.TOOLS, "length": Stop.LENGTH}
_STOPS |= {"max_tokens": Stop.LENGTH, "model_length": Stop.LENGTH}
_STOPS |= dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), Stop.PLAIN)
_FINISHES = {Stop.TOOLS: "tool_calls", Stop.PLAIN: "stop"}
_REASONING = ("reasoning_content", "reasoning")
_HEAD_KEYS = ("id", "object", "created", "model")
_DONE = b"[DONE]"


def declared_tools(body: Event) -> list[Tool]:
    tools = []
    for tool in dicts(body.get("tools")):
        is_custom = tool.get("type") == "custom"
        about = as_dict(tool.get("custom" if is_custom else "function"))
        tools.append(Tool(as_text(about.get("name")), about.get("parameters"), is_free_text=is_custom))
    return tools


def quotations(body: Event) -> Quotations:
    messages = dicts(body.get("messages"))
    return Quotations(lambda: strings_in([each.get("content") for each in messages if each.get("role") != "assistant"]))


def _allowed(choice: Json) -> frozenset[str] | None:
    if not isinstance(choice, dict):
        return frozenset() if choice == "none" else None
    named = dicts(as_dict(choice.get("allowed_tools")).get("tools")) or [choice]
    names = {as_text(as_dict(each.get("function") or each.get("custom")).get("name")) for each in named} - {""}
    return frozenset(names) if names or choice.get("type") == "none" else None


class Chat(Api):
    name = "chat"

    def serves(self, path: str) -> bool:
        return path.endswith(("/chat/completions", "/chatcompletion_v2"))

    def request(self, body: Event, path: str) -> Request:
        return Request(
            model=as_text(body.get("model")),
            tools=Toolbox(declared_tools(body)),
            allowed=_allowed(body.get("tool_choice")),
            wants_json=asks_for_json(body.get("response_format")),
            is_stream=bool(body.get("stream")),
            quotations=quotations(body),
            used_ids=lambda: [field.id for field in self.history(body)],
        )

    def schemas(self, body: Event) -> Iterator[Json]:
        yield from (tool.parameters for tool in declared_tools(body))
        output = as_dict(body.get("response_format"))
        yield as_dict(output.get("json_schema", output)).get("schema")

    def history(self, body: Event) -> Iterator[IdField]:
        for message in dicts(body.get("messages")):
            for call in dicts(message.get("tool_calls")):
                yield from id_fields(call, "id", as_text(as_dict(call.get("function")).get("name")))
            yield from id_fields(message, "tool_call_id")

    def reply(self, request: Request, settings: Settings, framing: Framing) -> Reply:
        return (ChatBody if isinstance(framing, Whole) else ChatStream)(request, settings)


def _texts(message: Event) -> list[TextField]:
    content = message.get("content")
    if len(message) == 1 and content and isinstance(content, str):
        return [(message, "content", TEXT)]
    fields = [each for key in _REASONING for each in text_fields(message, key, key)]
    for detail in dicts(message.get("reasoning_details")):
        fields += text_fields(detail, "text", "reasoning_details")
    for part in dicts(content):
        fields += text_fields(part, "text", TEXT)
        fields += [each for inner in dicts(part.get("thinking")) for each in text_fields(inner, "text", "thinking")]
    return fields + text_fields(message, "content", TEXT)


def _read_texts(turn: Turn, message: Event) -> list[Hold]:
    seals = dicts(message.get("reasoning_details")) + dicts(message.get("thinking_blocks")) if len(message) > 1 else []
    if any(seal.get("signature") or seal.get("data") for seal in seals) or message.get("reasoning_opaque"):
        for kind in (*_REASONING, "reasoning_details"):
            turn.sign(kind)
    return list(add_texts(turn, _texts(message)))


def _read_stop(turn: Turn, finish: Json) -> None:
    stop = _STOPS.get(as_text(finish).lower(), Stop.REFUSED)
    if not (stop is Stop.PLAIN and turn.stop):
        turn.stop = stop


def _is_foreign(message: Event) -> bool:
    """Custom and legacy calls have no schema to repair by."""
    return bool(message.get("function_call")) or any(call.get("custom") for call in dicts(message.get("tool_calls")))


def _entry(call: Call, original: Event | None = None) -> Event:
    if call.is_free_text:
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": call.arguments}}
    original = original or {}
    function = as_dict(original.get("function")) | {"name": call.name, "arguments": call.arguments}
    return original | {"id": call.id, "type": "function", "function": function}


def _entries(turn: Turn, originals: list[Event]) -> list[Event]:
    return [
        _entry(call, None if position else original)
        for native, original in zip(turn.natives, originals, strict=True)
        for position, call in enumerate(native.becomes or [])
    ] + [_entry(call) for call in turn.recovered]


class ChatBody(Reply):
    def read(self, event: Event) -> Sequence[Hold]:
        self.is_over = True
        holds: list[Hold] = []
        for index, choice in enumerate(dicts(event.get("choices"))):
            turn, message = self.turn_at(index), as_dict(choice.get("message"))
            self.has_error |= _is_foreign(message)
            holds += _read_texts(turn, message)
            for entry in dicts(message.get("tool_calls")):
                function = as_dict(entry.get("function"))
                name, arguments = as_text(function.get("name")), as_json_text(function.get("arguments"))
                turn.add_call(Call(name, arguments, as_text(entry.get("id"))))
                if entry.get("type") != "function" or not isinstance(function.get("arguments"), str):
                    turn.note("call-shape", "a call lacked its type, or its arguments were no string")
            if choice.get("finish_reason"):
                _read_stop(turn, choice["finish_reason"])
        return holds

    def write(self, frame: Frame, event: Event, holds: Sequence[Hold]) -> Iterable[Frame]:
        choices = dicts(event.get("choices"))
        changed = apply_cuts([each for choice in choices for each in _texts(as_dict(choice.get("message")))], holds)
        for choice, turn in zip(choices, self.turns.values(), strict=True):
            message = as_dict(choice.get("message"))
            originals = dicts(message.get("tool_calls"))
            if (entries := _entries(turn, originals)) != originals:
                for position, entry in enumerate(entries):
                    entry.update({"index": position} if "index" in entries[0] else {})
                message["tool_calls"], changed = entries, True
                message["content"] = message.get("content") or None
            if turn.new_stop:
                choice["finish_reason"], changed = _FINISHES.get(turn.new_stop, "stop"), True
        self.must_break = bool(choices) and all(turn.new_stop is Stop.FAILURE for turn in self.turns.values())
        return () if self.must_break else [frame.with_event(event) if changed else frame]


@dataclass
class _Choice:
    turn: Turn
    index: int
    calls: Assembler = field(default_factory=Assembler)
    finish: Json = None
    is_out_of_order: bool = False
    events_read: int = 0  # Those that carry something for this choice.
    events_written: int = 0
    resends_calls: bool = False

    @property
    def resends_finish(self) -> bool:
        turn = self.turn
        return not turn.is_open and bool(self.resends_calls or self.is_out_of_order or turn.recovered or turn.new_stop)


class ChatStream(Reply):
    def __init__(self, request: Request, settings: Settings) -> None:
        super().__init__(request, settings)
        self._choices: dict[Json, _Choice] = {}
        self._head: Event = {}
        self._is_changed = False

    def _choice(self, choice: Event) -> _Choice:
        index = choice["index"] if isinstance(choice.get("index"), int) else 0
        if index not in self._choices:
            self._choices[index] = _Choice(self.turn_at(index), index)
        return self._choices[index]

    def read(self, event: Event) -> Sequence[Hold]:
        self.has_error |= bool(event.get("error"))
        holds: list[Hold] = []
        for choice in dicts(event.get("choices")):
            self._head = self._head or {key: event[key] for key in _HEAD_KEYS if key in event}
            state, delta = self._choice(choice), as_dict(choice.get("delta"))
            state.events_read += 1
            spans = _read_texts(state.turn, delta)
            holds += spans
            if entries := dicts(delta.get("tool_calls")):
                state.calls.add(entries)
                state.is_out_of_order |= state.finish is not None
                holds.append(state.turn)
            if entries or "function_call" in delta:
                self.has_error |= _is_foreign(delta)
            if finish := choice.get("finish_reason"):
                state.finish = state.finish or finish
                _read_stop(state.turn, finish)
                # A call may still follow, but text must not wait for that.
                if not ((spans or len(self._choices) > 1) and state.turn.is_clean and state.turn.stop is Stop.PLAIN):
                    holds.append(state.turn)
        return holds

    def read_other(self, data: bytes) -> Sequence[Hold]:
        self.is_over = data.strip() == _DONE
        return ()

    @property
    def is_whole(self) -> bool:
        return self.is_over or (bool(self._choices) and all(state.finish for state in self._choices.values()))

    def conclude(self) -> None:
        for state in self._choices.values():
            state.calls.drafts = [draft for draft in state.calls.drafts if draft.name or draft.fragments]
            for draft in state.calls.drafts:
                state.turn.add_call(Call(draft.name, draft.arguments, draft.id))
            state.turn.conclude()
            if state.calls.is_malformed or state.is_out_of_order:
                state.turn.note("call-deltas", "put malformed tool-call deltas back together")
            state.resends_calls = state.calls.is_malformed or any(native.is_changed for native in state.turn.natives)
        self.must_break = bool(self.turns) and all(turn.new_stop is Stop.FAILURE for turn in self.turns.values())

    def write(self, frame: Frame, event: Event, holds: Sequence[Hold]) -> Iterable[Frame]:
        choices = dicts(event.get("choices"))
        changed = apply_cuts((each for choice in choices for each in _texts(as_dict(choice.get("delta")))), holds)
        ending: list[tuple[_Choice, Event]] = []
        for choice in choices:
            state = self._choice(choice)
            state.events_written += 1
            if state.resends_calls and as_dict(choice.get("delta")).pop("tool_calls", None):
                changed = True
            if state.resends_finish:
                changed |= bool(choice.get("finish_reason"))
                choice["finish_reason"] = None
                ending += [(state, choice)] * (state.events_written == state.events_read)
        if not (changed or ending):
            return (frame,)
        self._is_changed = True
        is_emptied = not any(value for choice in choices for value in as_dict(choice.get("delta")).values())
        if not ending:
            return (frame.with_event(event, is_emptied=is_emptied),)
        frames = [] if is_emptied and len(ending) == len(choices) else [frame.with_event(event | {"usage": None})]
        if not self.must_break:
            frames += [call for state, _ in ending for call in self._call_chunks(state)]
            finishes: list[Event] = [
                choice | {"delta": {}, "finish_reason": self._finish(state)} for state, choice in ending
            ]
            frames.append(frame.with_event(event | {"choices": finishes}))
        return frames

    @staticmethod
    def _finish(state: _Choice) -> Json:
        return _FINISHES.get(state.turn.new_stop, "stop") if state.turn.new_stop else state.finish

    def _call_chunks(self, state: _Choice) -> Iterator[Frame]:
        entries = _entries(state.turn, [draft.extras for draft in state.calls.drafts])
        for index in range(0 if state.resends_calls else len(state.calls.drafts), len(entries)):
            yield self._chunk(state.index, {"tool_calls": [{"index": index} | entries[index]]})

    def _chunk(self, index: int, delta: Event) -> Frame:
        return sse(self._head | {"choices": [{"index": index, "delta": delta, "finish_reason": None}]})

    def write_other(self, frame: Frame) -> Iterable[Frame]:
        return () if self.must_break else (frame,)

    def missing_end(self) -> Iterable[Frame]:
        return [Frame(b"data: [DONE]\n\n")] if self._is_changed and not (self.is_over or self.must_break) else []

    def keep_alive(self) -> bytes:
        unfinished = [state.index for state in self._choices.values() if not state.finish] or [0]
        return self._chunk(unfinished[0], {}).raw if self._choices else b""
