"""Where an Anthropic message keeps its text and calls, and the repair of a JSON body."""

from collections.abc import Iterable, Sequence

from ..jsonio import Json, as_text, dicts, dumps, loads
from ..turn.channel import TEXT, Span
from ..turn.model import Call, Stop
from ..turn.turn import Turn
from .api import (
    EMPTY_TOOL_STOP,
    Hold,
    Reply,
    TextField,
    add_texts,
    apply_cuts,
    text_fields,
)
from .framing import Event, Frame

_STOPS = {"end_turn": Stop.PLAIN, "stop_sequence": Stop.PLAIN, "tool_use": Stop.TOOLS, "max_tokens": Stop.LENGTH}
_STOPS |= {"model_context_window_exceeded": Stop.LENGTH, "stop": Stop.PLAIN, "tool_calls": Stop.PLAIN}
ERROR = {"type": "error", "error": {"type": "api_error", "message": EMPTY_TOOL_STOP}}
REASONS = {Stop.TOOLS: "tool_use", Stop.PLAIN: "end_turn"}
_THINKING = "thinking"


def texts_in(part: Event) -> list[TextField]:
    """The text in a block or a delta."""
    return text_fields(part, "text", TEXT) or text_fields(part, "thinking", _THINKING)


def read_texts(turn: Turn, part: Event) -> list[Span]:
    if part.get("signature"):
        turn.sign(_THINKING)
    return add_texts(turn, texts_in(part))


def read_stop(turn: Turn, holder: Event) -> None:
    if holder.get("stop_reason"):
        turn.stop = _STOPS.get(as_text(holder["stop_reason"]), Stop.REFUSED)


def call_of(block: Event, arguments: str) -> Call:
    return Call(as_text(block.get("name")), arguments, as_text(block.get("id")))


def tool_use(call: Call, original: Event, arguments: Json) -> Event:
    return original | {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


class AnthropicBody(Reply):
    id_prefix = "toolu_"

    def read(self, event: Event) -> Sequence[Hold]:
        self.is_over = True
        spans: list[Span] = []
        for block in dicts(event.get("content")):
            spans += read_texts(self.turn, block)
            if block.get("type") == "tool_use":
                self.turn.add_call(call_of(block, dumps(block["input"]) if "input" in block else ""))
        read_stop(self.turn, event)
        return spans

    def write(self, frame: Frame, event: Event, holds: Sequence[Hold]) -> Iterable[Frame]:
        turn, blocks = self.turn, dicts(event.get("content"))
        with_text = [block for block in blocks if texts_in(block)]
        is_cut = apply_cuts([each for block in with_text for each in texts_in(block)], holds)
        self.must_break = turn.new_stop is Stop.FAILURE
        if not (is_cut or turn.new_stop or turn.recovered or any(native.is_changed for native in turn.natives)):
            return (frame,)
        natives, content = iter(turn.natives), []
        for block in blocks:
            if block.get("type") == "tool_use" and (native := next(natives)).is_changed:
                content += [tool_use(call, block, loads(call.arguments or "{}")) for call in native.becomes or []]
            elif block.get("type") not in ("text", "thinking") or block.get("signature") or has_words(block):
                content.append(block)
        event["content"] = content + [tool_use(call, {}, loads(call.arguments)) for call in turn.recovered]
        if turn.new_stop:
            event["stop_reason"] = REASONS.get(turn.new_stop)
        return () if self.must_break else (frame.with_event(event),)


def has_words(part: Event) -> bool:
    return any(holder[key].strip() for holder, key, _ in texts_in(part))
