"""A streamed Responses reply. Its deltas, its `done` events, its items and its closing snapshot must all agree."""

from collections.abc import Iterable, Sequence

from ..jsonio import Json, as_dict, as_text, dicts
from ..settings import Settings
from ..turn.channel import Span
from ..turn.model import Request, Stop
from ..turn.turn import Turn
from .api import Counter, Hold, Reply, as_json_text
from .framing import Event, Frame, sse
from .responses_items import Item, PartKey, call_item, events_of, text_part

_ADDED, _DONE = "response.output_item.added", "response.output_item.done"
_ENDS = ("response.completed", "response.incomplete", "response.done")
_ERRORS = ("error", "response.failed")
_TEXT_OWNERS = {"output_text": "message", "reasoning_text": "reasoning", "reasoning_summary_text": "reasoning"}
_ARGUMENTS = ("function_call_arguments", "custom_tool_call_input")


def read_stop(turn: Turn, response: Event) -> None:
    status, reason = response.get("status"), as_dict(response.get("incomplete_details")).get("reason")
    if status == "incomplete":
        turn.stop = Stop.REFUSED if reason == "content_filter" else Stop.LENGTH
    else:
        turn.infer_stop(Stop.PLAIN if status in ("completed", None) else Stop.REFUSED)


def _subject(event: Event) -> tuple[str, str]:
    """For `response.output_text.delta`, `output_text` and `delta`."""
    subject, _, step = as_text(event.get("type")).removeprefix("response.").rpartition(".")
    return subject, step


def _item_kind(event: Event) -> str:
    """Empty if the event does not say."""
    subject = as_text(as_dict(event.get("part")).get("type")) or _subject(event)[0]
    implied = "function_call" if subject == "function_call_arguments" else _TEXT_OWNERS.get(subject, "")
    return as_text(as_dict(event.get("item")).get("type")) or implied


def _part_key(event: Event) -> PartKey:
    name = "summary" if "summary_index" in event else "content"
    position = event.get(f"{name}_index")
    return name, position if isinstance(position, int) else 0


class ResponsesStream(Reply):
    def __init__(self, request: Request, settings: Settings) -> None:
        super().__init__(request, settings)
        self._items: list[Item] = []
        self._by_index: dict[int, Item] = {}
        self._by_id: dict[str, Item] = {}
        self._response: Event | None = None
        self._output: dict[int, Item | Event] = {}  # What the agent has at each index.
        self.counter = self._numbers = Counter()
        self._is_renumbering = False
        self._is_changed = False

    def read(self, event: Event) -> Sequence[Hold]:
        kind = event.get("type")
        self.has_error, self.is_over = kind in _ERRORS, kind in _ENDS
        if self.is_over:
            self._read_snapshot(as_dict(event.get("response")))
        elif "response" in event:
            self._response = self._response or as_dict(event["response"])
        elif as_text(kind).startswith("response.") and (item := self._item(event)):
            return (item, *self._read_step(item, event))
        return ()

    def _item(self, event: Event) -> Item | None:
        """The item that an event belongs to, by its id or its index. It is made if it was never added."""
        body, kind = as_dict(event.get("item")), _item_kind(event)
        index = event["output_index"] if isinstance(event.get("output_index"), int) else None
        item_id = as_text(event.get("item_id") or body.get("id"))
        if event.get("type") != _ADDED:
            latest = self._items[-1] if self._items and kind else None
            at_index = latest if index is None else self._by_index.get(index)
            with_id = self._by_id.get(item_id)
            for item in (at_index, with_id) if at_index and at_index.id == item_id else (with_id, at_index):
                is_another = item and item.is_done and item is not with_id and bool(body)
                if item and kind in ("", item.kind) and not is_another:
                    return item
            if not kind:
                return None
            body = {"type": kind, "id": body.get("id", item_id)} | ({"role": "assistant"} if kind == "message" else {})
        item = self._add(body)
        item.is_malformed = event.get("type") == _DONE or (item.native is not None and event.get("type") != _ADDED)
        if index is not None:
            self._by_index[index] = item
        return item

    def _add(self, body: Event) -> Item:
        self._items.append(item := Item(self.turn, dict(body)))
        self._by_id[item.id] = item
        return item

    def _read_step(self, item: Item, event: Event) -> list[Span]:
        subject, step = _subject(event)
        if event.get("type") == _DONE:
            return self._finish(item, as_dict(event.get("item")))
        if subject in _TEXT_OWNERS and step == "delta" and as_text(event.get("delta")):
            return [item.add_text(_part_key(event), event["delta"])]
        if subject in _TEXT_OWNERS and as_text(event.get("text")) and _part_key(event) not in item.spans:
            item.is_malformed |= item.kind == "message" and item.index is None
            return [item.add_text(_part_key(event), event["text"])]
        if subject in _ARGUMENTS and item.native:
            item.is_malformed |= item.is_done and item.native.is_held
            if step == "delta":
                item.fragments.append(as_json_text(event.get("delta")))
            elif item.native.is_held:
                item.learn({key: event[key] for key in ("arguments", "input") if key in event})
        return []

    def _finish(self, item: Item, body: Event) -> list[Span]:
        streamed = item.native.call.arguments if item.native else ""
        spans, item.is_done = item.learn(body), True
        item.is_malformed |= bool(spans) and item.kind == "message" and item.index is None
        if item.native:
            call, joined = item.native.call, "".join(item.fragments)
            call.arguments = call.arguments or joined
            given = body.get("arguments", body.get("input"))
            agrees = given == call.arguments == joined and streamed in ("", joined) and body.get("call_id") == call.id
            item.is_malformed |= not agrees
            if not item.is_malformed:
                self.turn.release_if_sound(item.native)
        return spans

    def _read_snapshot(self, response: Event) -> None:
        output = dicts(response.get("output"))
        by_call = {item.native.call.id: item for item in self._items if item.native}
        streamed = {item.kind for item in self._items}
        is_aligned = [item.kind for item in self._items] == [body.get("type") for body in output]
        for position, body in enumerate(output):
            item = self._items[position] if is_aligned else self._by_id.get(as_text(body.get("id")))
            item = item or by_call.get(as_text(body.get("call_id")))
            if item is None and (body.get("call_id") or as_text(body.get("type")) not in streamed):
                item = self._add(body)
                item.is_malformed = item.is_done = True
            elif item and item.native and not item.is_done:
                item.learn(body)
        read_stop(self.turn, response)
        for item in self._items:
            if item.native and not item.is_done:
                item.native.call.arguments = item.native.call.arguments or "".join(item.fragments)
                item.is_malformed |= self.turn.stop is Stop.TOOLS

    def write(self, frame: Frame, event: Event, holds: Sequence[Hold]) -> Iterable[Frame]:
        if holds and isinstance(item := holds[0], Item):
            return self._write_step(frame, event, item, holds)
        if event.get("type") in _ENDS:
            return self._write_end(frame, event)
        return (self._numbered(frame, event, changed=False),)

    def _note(self) -> None:
        self._is_changed = True
        self.turn.note("event-order", "supplied, dropped or renumbered events of a malformed stream")

    def _numbered(self, frame: Frame, event: Event, *, changed: bool) -> Frame:
        number = event.get("sequence_number")
        if isinstance(number, int):
            self._numbers.last = (
                self._numbers.last + 1 if self._is_renumbering or number <= self._numbers.last else number
            )
            changed |= number != self._numbers.last
            event["sequence_number"] = self._numbers.last
        return frame.with_event(event) if changed else frame

    def _new(self, kind: str, fields: dict[str, Json]) -> Frame:
        self._numbers.last += 1
        self._is_renumbering = self._is_changed = True
        return sse({"type": f"response.{kind}", "sequence_number": self._numbers.last, **fields}, is_named=True)

    def _write_whole(self, bodies: Iterable[Event]) -> list[Frame]:
        frames = []
        for body in bodies:
            index = len(self._output)
            self._output[index] = body
            frames += [self._new(kind, fields) for kind, fields in events_of(body, index)]
        return frames

    def _is_rewritten(self, item: Item) -> bool:
        if item.is_malformed:
            self._note()
        return item.is_malformed or (item.native.is_changed if item.native else item.is_emptied)

    def _write_step(self, frame: Frame, event: Event, item: Item, holds: Sequence[Hold]) -> list[Frame]:
        edits = [hold.release() for hold in holds if isinstance(hold, Span)]
        frames: list[Frame] = []
        if item.index is None and not item.is_replaced:
            if self._is_rewritten(item):
                item.is_replaced = self._is_renumbering = self._is_changed = True
                return self._write_whole(item.finished())
            frames = self._open(item, event)
        is_delta = _subject(event)[1] == "delta"
        if item.is_replaced or item.is_closed or (is_delta and edits == [""]):
            self._is_renumbering = True
            return frames
        changed = self._align(event, item)
        if is_delta and edits and edits[0] is not None:
            event["delta"], changed = edits[0], True
        elif isinstance(event.get("item"), dict):
            changed |= item.edit(event["item"])
            item.is_closed = event.get("type") == _DONE
        elif _subject(event)[1] == "done" and item.is_cut(key := _part_key(event)):
            as_dict(event.get("part", event))["text"], changed = item.kept(key), True
        self._is_changed |= changed
        return [*frames, self._numbered(frame, event, changed=changed)]

    def _open(self, item: Item, event: Event) -> list[Frame]:
        item.index = len(self._output)
        self._output[item.index] = item
        if event.get("type") == _ADDED:
            return []
        self._note()
        body: Event = {"type": item.kind, "id": item.id, "status": "in_progress", "content": []}
        if item.kind == "message":
            body["role"] = "assistant"
        else:
            body["summary"] = []
        frames = [self._new("output_item.added", {"output_index": item.index, "item": body})]
        if (subject := _subject(event)[0]) in ("output_text", "reasoning_text"):
            at = {"item_id": item.id, "output_index": item.index, "content_index": 0}
            frames.append(self._new("content_part.added", at | {"part": text_part(subject, "")}))
        return frames

    def _align(self, event: Event, item: Item) -> bool:
        has_other_id = event.get("item_id", item.id) != item.id
        if not has_other_id and event.get("output_index") == item.index:
            return False
        if has_other_id or self.turn.is_open:
            self._note()
        event.update({"output_index": item.index} | ({"item_id": item.id} if has_other_id else {}))
        return True

    def _write_end(self, frame: Frame, event: Event) -> list[Frame]:
        frames: list[Frame] = []
        for item in self._items:
            if item.index is None and not item.is_replaced:
                self._note()
                frames += self._write_whole(item.finished())
            elif item.index is not None and not item.is_closed and self.turn.stop is not Stop.LENGTH:
                self._note()
                frames.append(self._new("output_item.done", {"output_index": item.index, "item": item.finished()[0]}))
        frames += self._write_whole(call_item(call, {}) for call in self.turn.recovered)
        response = as_dict(event.get("response"))
        sent = dicts(response.get("output"))
        output = [each.finished()[0] if isinstance(each, Item) else each for each in self._output.values()]
        if (
            not self._is_changed
            and list(map(_gist, output)) != list(map(_gist, sent))
            and self.turn.stop is not Stop.LENGTH
        ):
            self._note()
        if self._is_changed:
            by_id = {as_text(body.get("id")): body for body in sent}
            merged = [_with_fields_of(by_id.get(as_text(body.get("id")), {}), body) for body in output]
            event["response"] = response | {"output": merged}
        return [*frames, self._numbered(frame, event, changed=self._is_changed)]

    def keep_alive(self) -> bytes:
        if self._response is None:
            return b""
        # It repeats the last number, so that the provider's own events can keep theirs.
        event = {
            "type": "response.in_progress",
            "sequence_number": max(self._numbers.last, 0),
            "response": self._response,
        }
        return sse(event, is_named=True).raw


def _gist(body: Event) -> Json:
    return [body.get(key) for key in ("type", "call_id", "name", "arguments", "input")]


def _with_fields_of(snapshot: Event, body: Event) -> Event:
    return snapshot | body if snapshot.get("type") == body.get("type") else body
