"""Where a Chat Completions message keeps its text and calls, and the repair of a JSON body."""

from collections.abc import Iterable, Sequence

from ..jsonio import Json, as_dict, as_text, dicts
from ..turn.channel import TEXT
from ..turn.model import Call, Stop
from ..turn.turn import Turn
from .api import Hold, Reply, TextField, add_texts, apply_cuts, as_json_text, text_fields
from .framing import Event, Frame

_STOPS = {"tool_calls": Stop.TOOLS} | dict.fromkeys(("length", "max_tokens", "model_length"), Stop.LENGTH)
# Beside a call, each of these becomes `tool_calls`.
_STOPS |= dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "tool_call", "tool_use", "function_call"), Stop.PLAIN)
FINISHES = {Stop.TOOLS: "tool_calls", Stop.PLAIN: "stop"}
_REASONING = ("reasoning_content", "reasoning")


def texts_in(message: Event) -> list[TextField]:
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


def read_texts(turn: Turn, message: Event) -> list[Hold]:
    seals = dicts(message.get("reasoning_details")) + dicts(message.get("thinking_blocks")) if len(message) > 1 else []
    if any(seal.get("signature") or seal.get("data") for seal in seals) or message.get("reasoning_opaque"):
        for kind in (*_REASONING, "reasoning_details"):
            turn.sign(kind)
    return list(add_texts(turn, texts_in(message)))


def read_stop(turn: Turn, finish: Json) -> None:
    stop = _STOPS.get(as_text(finish).lower(), Stop.REFUSED)
    if not (stop is Stop.PLAIN and turn.stop):
        turn.stop = stop


def is_foreign(message: Event) -> bool:
    """Custom and legacy calls have no schema to repair by."""
    return bool(message.get("function_call")) or any(call.get("custom") for call in dicts(message.get("tool_calls")))


def _entry(call: Call, original: Event | None = None) -> Event:
    if call.is_free_text:
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": call.arguments}}
    original = original or {}
    function = as_dict(original.get("function")) | {"name": call.name, "arguments": call.arguments}
    return original | {"id": call.id, "type": "function", "function": function}


def call_entries(turn: Turn, originals: list[Event]) -> list[Event]:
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
            self.has_error |= is_foreign(message)
            holds += read_texts(turn, message)
            for entry in dicts(message.get("tool_calls")):
                function = as_dict(entry.get("function"))
                name, arguments = as_text(function.get("name")), as_json_text(function.get("arguments"))
                turn.add_call(Call(name, arguments, as_text(entry.get("id"))))
                if entry.get("type") != "function" or not isinstance(function.get("arguments"), str):
                    turn.note("call-shape", "a call lacked its type, or its arguments were no string")
            if choice.get("finish_reason"):
                read_stop(turn, choice["finish_reason"])
        return holds

    def write(self, frame: Frame, event: Event, holds: Sequence[Hold]) -> Iterable[Frame]:
        choices = dicts(event.get("choices"))
        changed = apply_cuts([each for choice in choices for each in texts_in(as_dict(choice.get("message")))], holds)
        for choice, turn in zip(choices, self.turns.values(), strict=True):
            message = as_dict(choice.get("message"))
            originals = dicts(message.get("tool_calls"))
            if (entries := call_entries(turn, originals)) != originals:
                for position, entry in enumerate(entries):
                    entry.update({"index": position} if "index" in entries[0] else {})
                message["tool_calls"], changed = entries, True
                message["content"] = message.get("content") or None
            if turn.new_stop:
                choice["finish_reason"], changed = FINISHES.get(turn.new_stop, "stop"), True
        self.must_break = bool(choices) and all(turn.new_stop is Stop.FAILURE for turn in self.turns.values())
        return () if self.must_break else [frame.with_event(event) if changed else frame]
