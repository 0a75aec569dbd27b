"""Reads a Responses reply."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...common.jsonio import Json, Object, as_dict, as_text, dig, numbered
from ...turn.model import TEXT, Call, FinishReason
from .. import events as wire
from ..api import Reader
from ..events import MISPLACED, MISPLACED_CALL, Event, Path, Text, as_json_text, finish_reason_named
from .items import ADDED, ARGUMENT_EVENTS, CALLS, DONE, ENDS, ERRORS, PROSE, TextKey, subject_of, text_key

_OWNERS = {"output_text": "message", "reasoning_text": "reasoning", "reasoning_summary_text": "reasoning"}
_DELTA_OWNERS = {f"response.{subject}.delta": kind for subject, kind in _OWNERS.items()}
_CALL_OWNERS = {subject: kind for kind, subject in ARGUMENT_EVENTS.items()}


@dataclass(eq=False)
class _Item:
    part: int
    body: Object  # All that the provider has said of it.
    fragments: list[str] = field(default_factory=list)
    texts: set[TextKey] = field(default_factory=set)  # Those that have been read.
    is_done: bool = False

    def __post_init__(self) -> None:
        self.kind, self.id = as_text(self.body.get("type")), as_text(self.body.get("id"))

    def learn(self, body: Object) -> None:
        """A later form may blank what an earlier one gave, and a call keeps its first id."""
        kept = {key: self.body[key] for key in ("id", "call_id") if self.body.get(key)}
        self.body = self.body | {key: value for key, value in body.items() if value or key not in self.body} | kept

    @property
    def called(self) -> wire.Called:
        body = self.body
        arguments = as_json_text(body.get(CALLS[self.kind])) or "".join(self.fragments)
        is_custom, namespace = self.kind == "custom_tool_call", as_text(body.get("namespace"))
        call = Call(as_text(body.get("name")), arguments, as_text(body.get("call_id")), namespace, is_custom, body)
        # Raw text cannot show that it was cut off, so only the provider's word tells.
        is_unfinished = body.get("status") == "incomplete" or not self.is_done
        return wire.Called(self.part, call, is_marked_incomplete=is_custom and is_unfinished)

    def text(self, key: TextKey, text: str, path: Path, number: Json = None) -> Text:
        self.texts.add(key)
        return Text(TEXT if self.kind == "message" else key[0], text, path, self.part, key[1], number)

    def read_whole(self, body: Object, at: Path) -> Iterator[Event]:
        """Gives what a whole form of an item that is no call brings anew."""
        if self.kind not in PROSE:
            yield wire.OtherOutput()
            return
        if body.get("encrypted_content"):
            yield wire.Signed(("content", "summary"), part=self.part)
        for name in ("summary", "content"):
            for place, part in numbered(body.get(name)):
                if part.get("type") == "refusal":
                    yield wire.OtherOutput()
                elif as_text(part.get("text")) and (name, place) not in self.texts:
                    yield self.text((name, place), part["text"], (*at, name, place, "text"))


def _ending(response: Object, items: list[_Item]) -> list[Event]:
    status = as_text(response.get("status"))
    if status == "incomplete":
        reason = finish_reason_named(as_text(dig(response, "incomplete_details", "reason")))
        stop = FinishReason.REFUSED if reason is FinishReason.REFUSED else FinishReason.LENGTH
    else:
        stop = finish_reason_named(status)
    # The format has no stop reason for tool use.
    if stop is FinishReason.PLAIN and any(item.kind in CALLS for item in items):
        stop = FinishReason.TOOLS
    events = wire.usage_in(response.get("usage"), ["input_tokens"], ["output_tokens"])
    if response.get("end_turn") is False:  # The agent goes on by itself.
        events.append(wire.OtherOutput())
    return [*events, wire.Finished(stop), wire.Ended()]


def _last_forms(items: list[_Item]) -> list[Event]:
    return [item.called for item in items if item.kind in CALLS]


class BodyReader(Reader):
    def read(self, event: Object) -> Sequence[Event]:
        if "output" not in event or event.get("status") == "failed":
            return [wire.Errored()]
        events: list[Event] = []
        items = []
        for place, body in numbered(event.get("output")):
            items.append(item := _Item(place, body, is_done=True))
            if item.kind not in CALLS:
                events += item.read_whole(body, ("output", place))
                continue
            events.append(wire.CallPiece(place))
            if not isinstance(body.get(CALLS[item.kind]), str):
                events.append(wire.MISSHAPEN_CALL)
        return events + _last_forms(items) + _ending(event, items)


class StreamReader(Reader):
    signed_channels = frozenset({"content", "summary"})

    def __init__(self) -> None:
        self._items: list[_Item] = []
        self._by_index: dict[int, _Item] = {}
        self._by_id: dict[str, _Item] = {}

    def read(self, event: Object) -> Sequence[Event]:
        kind = as_text(event.get("type"))
        if kind in _DELTA_OWNERS and self._items:  # Nearly every event only adds text to the latest item.
            item, text = self._items[-1], event.get("delta")
            is_in_place = event.get("item_id") == item.id and event.get("output_index") == item.part
            if is_in_place and item.kind == _DELTA_OWNERS[kind] and not item.is_done and text and type(text) is str:
                return [item.text(text_key(event), text, ("delta",), event.get("sequence_number"))]
        if kind in ERRORS:
            return [wire.Errored()]
        if kind in ENDS:
            response = as_dict(event.get("response"))
            return [*self._read_snapshot(response), *_ending(response, self._items)]
        if kind.startswith("response.") and "response" not in event:
            return list(self._read_step(event))
        return ()

    def close(self) -> Sequence[Event]:
        return _last_forms(self._items)

    def _read_step(self, event: Object) -> Iterator[Event]:
        body, (subject, _) = as_dict(event.get("item")), subject_of(event)
        subject = as_text(dig(event, "part", "type")) or subject
        kind = as_text(body.get("type")) or _OWNERS.get(subject) or _CALL_OWNERS.get(subject, "")
        index = event["output_index"] if isinstance(event.get("output_index"), int) else None
        item_id = as_text(event.get("item_id") or body.get("id"))
        item = self._sequel_of(body) if event["type"] == ADDED else self._owner(kind, index, item_id, body)
        if item is None and not kind:
            return
        if item is None:
            item = self._add(body if event["type"] == ADDED else {"type": kind, "id": item_id})
            yield wire.Opened(item.part, dict(item.body), kind in PROSE)
            if kind not in (*PROSE, *CALLS):
                yield wire.OtherOutput()
            is_misplaced = event["type"] != ADDED
        else:
            is_misplaced = event["type"] == ADDED or item.is_done
            item.is_done &= event["type"] != ADDED
        if index is not None:
            self._by_index[index] = item
        if is_misplaced or index not in (None, item.part) or item_id not in ("", item.id):
            yield MISPLACED_CALL if item.kind in CALLS else MISPLACED
        yield from self._read_call(item, event) if item.kind in CALLS else self._read_other(item, event)

    def _owner(self, kind: str, index: int | None, item_id: str, body: Object) -> _Item | None:
        """Finds an event's item by its id or its index."""
        latest = self._items[-1] if self._items and kind else None
        at_index, with_id = latest if index is None else self._by_index.get(index), self._by_id.get(item_id)
        for item in (at_index, with_id) if at_index and at_index.id == item_id else (with_id, at_index):
            is_another = item and item.is_done and item is not with_id and bool(body)
            if item and kind in ("", item.kind) and not is_another:
                return item
        return None

    def _sequel_of(self, body: Object) -> _Item | None:
        """A nameless item goes on with the call before it, if that is unfinished."""
        latest = self._items[-1] if self._items else None
        if latest and latest.kind == body.get("type") == "function_call" and not body.get("name"):
            arguments = latest.called.call.arguments
            if not wire.is_object(arguments) or arguments == "{}":
                latest.fragments = [] if arguments == "{}" else [arguments]
                latest.body["arguments"] = ""
                self._by_id[as_text(body.get("id"))] = latest
                return latest
        return None

    def _add(self, body: Object) -> _Item:
        self._items.append(item := _Item(len(self._items), dict(body)))
        if item.id:
            self._by_id[item.id] = item
        return item

    def _read_other(self, item: _Item, event: Object) -> Iterator[Event]:
        subject, step = subject_of(event)
        key, field_name = text_key(event), "delta" if step == "delta" else "text"
        if event["type"] == DONE:
            item.learn(body := as_dict(event.get("item")))
            item.is_done = True
            yield from item.read_whole(body, ("item",))
            yield wire.Closed(item.part, body)
        elif subject in _OWNERS and as_text(event.get(field_name)) and (step == "delta" or key not in item.texts):
            yield item.text(key, event[field_name], (field_name,), event.get("sequence_number"))
        else:
            yield wire.Continued(item.part)

    def _read_call(self, item: _Item, event: Object) -> Iterator[Event]:
        yield wire.CallPiece(item.part)
        if subject_of(event)[1] == "delta":
            item.fragments.append(as_json_text(event.get("delta")))
            return
        key, is_split = CALLS[item.kind], list(self._by_id.values()).count(item) > 1
        if event["type"] == DONE:
            body, announced = as_dict(event.get("item")), item.called.call
            if is_split and not "".join(item.fragments).endswith(as_json_text(body.get(key))):
                item.fragments.append(as_json_text(body.get(key)))
            item.learn(body | {key: ""} if is_split else body)
            item.is_done, call = True, item.called.call
            agrees = (body.get(key), body.get("name"), body.get("call_id")) == (call.arguments, call.name, call.id)
            streamed = "".join(item.fragments) if item.fragments else call.arguments
            if not agrees or announced.arguments not in ("", call.arguments) or streamed != call.arguments:
                yield MISPLACED_CALL
            elif call.arguments and not item.fragments:
                yield wire.NORMAL_FORM
            yield from (wire.Closed(item.part, body), item.called)
        elif key in event and not is_split:
            item.learn({key: event[key]})

    def _read_snapshot(self, response: Object) -> Iterator[Event]:
        output = numbered(response.get("output"))
        by_call = {as_text(item.body.get("call_id")): item for item in self._items if item.kind in CALLS}
        streamed = [item.kind for item in self._items]
        is_aligned = streamed == [body.get("type") for _, body in output]
        matched: set[_Item] = set()
        for position, (place, body) in enumerate(output):
            item = self._items[position] if is_aligned else self._by_id.get(as_text(body.get("id")))
            item = item or by_call.get(as_text(body.get("call_id")) or "?")
            if item is None and (body.get("call_id") or as_text(body.get("type")) not in streamed):
                item = self._add(body)
                yield wire.Opened(item.part, body, is_prose=False)
                if item.kind in CALLS:
                    yield wire.CallPiece(item.part)
            if item and item not in matched:
                matched.add(item)
                yield from self._read_last_form(item, body, ("response", "output", place))
        for item in self._items:
            if not item.is_done and item.kind in (*CALLS, *PROSE) and response.get("status") != "incomplete":
                item.is_done = True
                yield MISPLACED_CALL if item.kind in CALLS else MISPLACED

    def _read_last_form(self, item: _Item, body: Object, at: Path) -> Iterator[Event]:
        if not item.is_done:
            item.learn(body)
            if item.kind not in CALLS:
                yield from item.read_whole(body, at)
        yield wire.Closed(item.part, body)
