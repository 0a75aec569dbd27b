"""The output items of a Responses reply: what each holds, how it is edited, and the events that make it up."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..jsonio import Json, as_text, dicts
from ..turn.channel import TEXT, Span
from ..turn.model import Call, Native
from ..turn.turn import Turn
from .api import as_json_text
from .framing import Event

PartKey = tuple[str, int]  # The item's list that holds a text, and the place in it.

_CALLS = {"function_call": "arguments", "custom_tool_call": "input"}
_ARGUMENT_EVENTS = {"function_call": "function_call_arguments", "custom_tool_call": "custom_tool_call_input"}


@dataclass(eq=False)
class Item:
    turn: Turn
    body: Event  # The latest form of it that the provider sent.
    kind: str = ""
    id: str = ""
    native: Native | None = None
    fragments: list[str] = field(default_factory=list)
    spans: dict[PartKey, list[Span]] = field(default_factory=dict)
    first_words: Span | None = None
    is_done: bool = False
    is_malformed: bool = False  # It is written anew, whole.
    index: int | None = None  # The index that the agent knows it by.
    is_replaced: bool = False  # None of its own events go out.
    is_closed: bool = False  # The agent has its `done`.

    def __post_init__(self) -> None:
        self.kind = as_text(self.body.get("type"))
        self.id = as_text(self.body.get("id")) or f"item_{secrets.token_hex(12)}"
        if self.kind in _CALLS:
            self.native = self.turn.add_call(Call("", ""))
        self.learn(self.body)

    @property
    def is_held(self) -> bool:
        if self.native:
            return self.native.is_held
        if self.index is not None or self.kind != "message":
            return False
        if self.is_malformed:
            return self.turn.is_open
        return self.first_words.is_held if self.first_words else not self.is_done

    def add_text(self, key: PartKey, text: str) -> Span:
        span = self.turn.add(TEXT if self.kind == "message" else key[0], text)
        self.spans.setdefault(key, []).append(span)
        if not self.first_words and text.strip():
            self.first_words = span
        return span

    def learn(self, body: Event) -> list[Span]:
        """Takes in a whole form of the item, and gives the spans of text that no delta had brought."""
        self.body = {key: value for key, value in self.body.items() if key != "status"} | body
        if body.get("encrypted_content"):
            for kind in ("content", "summary"):
                self.turn.sign(kind)
        if self.native:
            call = self.native.call
            call.name = as_text(body.get("name")) or call.name
            call.id = call.id or as_text(body.get("call_id"))
            call.namespace = as_text(body.get("namespace")) or call.namespace
            call.arguments = as_json_text(body.get(_CALLS[self.kind])) or call.arguments
            call.is_free_text = self.kind == "custom_tool_call"
        return [self.add_text(key, part["text"]) for key, part in self._parts(body) if key not in self.spans]

    def _parts(self, body: Event) -> Iterator[tuple[PartKey, Event]]:
        for name in ("summary", "content") if self.kind in ("message", "reasoning") else ():
            for position, part in enumerate(dicts(body.get(name))):
                if as_text(part.get("text")):
                    yield (name, position), part

    def kept(self, key: PartKey) -> str:
        return "".join(span.kept for span in self.spans.get(key, []))

    def is_cut(self, key: PartKey) -> bool:
        spans = self.spans.get(key, [])
        return not self.turn.is_open and len(self.kept(key)) < sum(span.end - span.start for span in spans)

    @property
    def is_emptied(self) -> bool:
        has_words = any(self.kept(key).strip() for key in self.spans)
        return self.kind == "message" and any(map(self.is_cut, self.spans)) and not has_words

    def edit(self, body: Event) -> bool:
        """Makes a whole form of the item agree with what the agent has had, and says whether it changed."""
        changed = False
        for key, part in self._parts(body):
            if self.is_cut(key):
                part["text"], changed = self.kept(key), True
        if body.get("id") != self.id and "id" in body and not body.get("encrypted_content"):
            body["id"], changed = self.id, True
        return changed

    def finished(self) -> list[Event]:
        """What stands for the item in the output."""
        if self.native and (self.native.is_changed or self.is_malformed):
            first, *others = self.native.becomes or [self.native.call]
            return [call_item(first, self.body | {"id": self.id}), *(call_item(call, {}) for call in others)]
        body = self.body
        if not self.is_done:
            body = body | {"id": self.id, "status": "completed"}
            for name in {name for name, _ in self.spans}:
                kind = (
                    "output_text"
                    if self.kind == "message"
                    else "summary_text"
                    if name == "summary"
                    else "reasoning_text"
                )
                body[name] = [text_part(kind, self.kept(key)) for key in sorted(self.spans) if key[0] == name]
        self.edit(body)
        return [] if self.is_emptied and self.index is None else [body]


def text_part(kind: str, text: str) -> Event:
    return {"type": kind, "text": text} | ({"annotations": []} if kind == "output_text" else {})


def call_item(call: Call, original: Event) -> Event:
    kind = "custom_tool_call" if call.is_free_text else "function_call"
    item = {key: value for key, value in original.items() if key not in _CALLS.values()}
    if item.get("type") != kind:
        item["id"] = ("ctc_" if call.is_free_text else "fc_") + secrets.token_hex(12)
    if item.get("status") != "incomplete":
        item["status"] = "completed"
    item |= {"type": kind, "call_id": call.id, "name": call.name, _CALLS[kind]: call.arguments}
    return item | ({"namespace": call.namespace} if call.namespace else {})


def events_of(body: Event, index: int) -> Iterator[tuple[str, dict[str, Json]]]:
    """The whole run of events for a finished item."""
    kind, at = as_text(body.get("type")), {"item_id": body.get("id"), "output_index": index}
    empty: Event = {_CALLS[kind]: ""} if kind in _CALLS else {"content": []} if "content" in body else {}
    yield "output_item.added", {"output_index": index, "item": body | empty | {"status": "in_progress"}}
    if kind in _CALLS:
        arguments = body[_CALLS[kind]]
        yield f"{_ARGUMENT_EVENTS[kind]}.delta", at | {"delta": arguments}
        yield f"{_ARGUMENT_EVENTS[kind]}.done", at | {"name": body["name"], _CALLS[kind]: arguments}
    for position, part in enumerate(dicts(body.get("content"))):
        if part.get("type") in ("output_text", "reasoning_text"):
            place = at | {"content_index": position}
            yield "content_part.added", place | {"part": part | {"text": ""}}
            yield f"{part['type']}.delta", place | {"delta": part.get("text"), "logprobs": []}
            yield f"{part['type']}.done", place | {"text": part.get("text"), "logprobs": []}
            yield "content_part.done", place | {"part": part}
    yield "output_item.done", {"output_index": index, "item": body}
