"""Writes a Responses reply. Its deltas, its `done` events, its items and its closing snapshot must all agree."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ...common.jsonio import as_dict, as_text, dicts, numbered
from ...turn.model import Request
from ..api import Ending, Step, Writer, add_tokens
from ..events import CallPiece, Closed, Continued, Object, Opened, Text
from ..framing import Frame, sse
from .items import (
    ADDED,
    CALLS,
    DONE,
    ENDS,
    PROSE,
    TextKey,
    events_of,
    new_id,
    new_items,
    subject_of,
    text_key,
    text_part,
)


def _end_response(response: Object, ending: Ending) -> None:
    if ending.stop and response.get("status") == "incomplete":
        response |= {"status": "completed", "incomplete_details": None}
    add_tokens(response.get("usage"), ending.more_tokens, "output_tokens", "total_tokens")
    if "output_text" in response:
        messages = [item for item in response["output"] if item.get("type") == "message"]
        response["output_text"] = "".join(
            as_text(part.get("text")) for item in messages for part in dicts(item.get("content"))
        )


def _is_empty(item: Object) -> bool:
    parts = dicts(item.get("content"))
    return item.get("type") == "message" and all("text" in part and not as_text(part["text"]).strip() for part in parts)


def _added_to(items: Sequence[Object], ending: Ending) -> list[Object]:
    """A server that counts its ids gives a second answer the same ones, and the SDK refuses a repeat."""
    taken = [item["id"] for item in items if "id" in item]
    return [item | {"id": new_id("item")} if item.get("id") in taken else item for item in new_items(ending)]


class BodyWriter(Writer):
    def close(self, steps: Sequence[Step], endings: Mapping[int, Ending]) -> Iterable[Frame]:
        (step,), ending = steps, endings[0]
        if ending.calls is None and not step.cuts:
            return [step.frame]
        body = step.edited()
        kept = [
            item for item in dicts(body.get("output")) if ending.calls is None or as_text(item.get("type")) not in CALLS
        ]
        body["output"] = [*(item for item in kept if not _is_empty(item)), *_added_to(kept, ending)]
        _end_response(body, ending)
        return [step.frame.with_event(body)]


@dataclass(eq=False)
class _Sent:
    """An item that the agent has."""

    index: int
    body: Object  # Its latest whole form.
    texts: dict[TextKey, list[str]] = field(default_factory=dict)
    is_cut: bool = False
    is_done: bool = False

    @property
    def kind(self) -> str:
        return as_text(self.body.get("type"))

    @property
    def so_far(self) -> Object:
        """As a client would have put it together."""
        if self.is_done or self.kind not in PROSE:
            return self.body
        lists = ("content", "summary") if self.kind == "reasoning" else ("content",)
        body: Object = self.body | {name: [] for name in lists}
        for key, pieces in sorted(self.texts.items()):
            body.setdefault(key[0], []).append(text_part(self.kind, key, "".join(pieces)))
        return body

    def align(self, body: Object) -> bool:
        """Makes a whole form of the item agree with what the agent has had, and says whether it changed."""
        is_changed = False
        for name in ("summary", "content") if self.is_cut else ():
            for place, part in numbered(body.get(name)):
                if (name, place) in self.texts and "text" in part:
                    part["text"], is_changed = "".join(self.texts[name, place]), True
        for key in ("id", "call_id", "name", "arguments") if self.is_done else ("id",):
            if key in body and body[key] != self.body.get(key, body[key]) and not body.get("encrypted_content"):
                body[key], is_changed = self.body[key], True
        return is_changed


class StreamWriter(Writer):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._response: Object | None = None
        self._output: list[_Sent] = []
        self._by_part: dict[int, _Sent] = {}
        self._number = -1  # The last in the sequence.
        self._is_changed = False  # From then on the sequence and the closing snapshot are toolrepair's.

    def forward(self, step: Step) -> bytes:
        return b"".join(frame.raw for frame in self._write(step, frozenset()))

    def close(self, steps: Sequence[Step], endings: Mapping[int, Ending]) -> Iterable[Frame]:
        ending = endings[0]
        calls = {each.part for step in steps for each in step.events if isinstance(each, CallPiece)}
        calls |= {
            each.part for step in steps for each in step.events if isinstance(each, Opened) and _is_call(each.body)
        }
        dropped = (
            ending.dropped_parts if ending.calls is None else ending.dropped_parts | (calls - self._by_part.keys())
        )
        frames: list[Frame] = []
        for step in steps:
            is_end = step.edited().get("type") in ENDS
            frames += self._write_end(step, ending, dropped) if is_end else self._write(step, dropped)
        return frames

    def _write(self, step: Step, dropped: frozenset[int]) -> Iterator[Frame]:
        event = step.edited()
        about = next(
            (each for each in step.events if isinstance(each, Opened | Continued | Closed | Text | CallPiece)), None
        )
        if about is None:
            self._response = self._response or as_dict(event.get("response")) or None
            yield self._numbered(step.frame, event, is_edited=False)
            return
        item = self._by_part.get(about.part)
        if about.part in dropped or (item and item.is_done):
            self._is_changed = True
            return
        if item is None:
            item = self._open(about.part, about.body if isinstance(about, Opened) else {})
            if event["type"] != ADDED:
                yield self._new("output_item.added", {"output_index": item.index, "item": item.so_far})
        yield from self._take_texts(step, event, item)
        if step.cuts and event.get("delta") == "":
            self._is_changed = True
            return
        yield self._numbered(step.frame, event, is_edited=self._align(event, item) or bool(step.cuts))

    def _open(self, part: int, body: Object) -> _Sent:
        role = {"role": "assistant"} if body.get("type") == "message" else {}
        item = _Sent(len(self._output), role | body | {"id": body.get("id") or new_id("item")})
        self._output.append(item)
        self._by_part[part] = item
        return item

    def _take_texts(self, step: Step, event: Object, item: _Sent) -> Iterator[Frame]:
        """Notes the text that the agent gets, and supplies the events that should have brought it."""
        if subject_of(event)[1] == "added" and "part" in event:
            item.texts.setdefault(text_key(event), [])
        for each in step.events:
            if not isinstance(each, Text) or self._by_part.get(each.part) is not item:
                continue
            is_in_item = len(each.path) > 2
            key = (str(each.path[-3]), int(each.path[-2])) if is_in_item else text_key(event)
            text = (step.cuts or {}).get(each.path, each.text)
            item.is_cut |= text != each.text
            at = {"item_id": item.body["id"], "output_index": item.index, "content_index": key[1]}
            if item.kind == "message" and key not in item.texts and (self._is_changed or each.path != ("delta",)):
                yield self._new("content_part.added", at | {"part": text_part(item.kind, key, "")})
            item.texts.setdefault(key, []).append(text)
            if item.kind == "message" and each.path != ("delta",):
                yield self._new("output_text.delta", at | {"delta": text, "logprobs": []})

    def _align(self, event: Object, item: _Sent) -> bool:
        """Says whether the event had to change."""
        place = {"output_index": item.index, "item_id": item.body["id"]}
        moved = {key: value for key, value in place.items() if event.get(key, value) != value}
        event |= moved
        if isinstance(event.get("item"), dict):
            is_edited = item.align(event["item"])
            if event["type"] == DONE:
                item.body, item.is_done = event["item"], True
            return is_edited or bool(moved)
        holder = as_dict(event.get("part", event))
        if item.is_cut and subject_of(event)[1] == "done" and "text" in holder:
            holder["text"] = "".join(item.texts.get(text_key(event), []))
            return True
        return bool(moved)

    def _numbered(self, frame: Frame, event: Object, *, is_edited: bool) -> Frame:
        number = event.get("sequence_number")
        self._is_changed |= is_edited
        if isinstance(number, int):
            self._number = self._number + 1 if self._is_changed or number <= self._number else number
            is_edited |= number != self._number
            event["sequence_number"] = self._number
        return frame.with_event(event) if is_edited else frame

    def _new(self, kind: str, fields: Object) -> Frame:
        self._number += 1
        self._is_changed = True
        return sse({"type": f"response.{kind}", "sequence_number": self._number, **fields}, is_named=True)

    def _write_whole(self, body: Object) -> Iterator[Frame]:
        self._output.append(item := _Sent(len(self._output), body, is_done=True))
        return (self._new(kind, fields) for kind, fields in events_of(body, item.index))

    def _write_end(self, step: Step, ending: Ending, dropped: frozenset[int]) -> Iterator[Frame]:
        event = step.edited()
        response = as_dict(event.get("response"))
        given = dicts(response.get("output"))
        last_forms = {each.part: dict(each.body) for each in step.events if isinstance(each, Closed)}
        for each in step.events:
            if isinstance(each, Opened) and each.part not in dropped and each.body.get("type") == "message":
                item = self._open(each.part, each.body | {"content": []})
                yield self._new("output_item.added", {"output_index": item.index, "item": item.so_far})
            elif isinstance(each, Opened) and each.part not in dropped:
                self._open(each.part, each.body).is_done = True
                yield from (self._new(kind, fields) for kind, fields in events_of(each.body, len(self._output) - 1))
        is_left_open = response.get("status") == "incomplete" and ending.is_empty
        for part, item in self._by_part.items():
            yield from self._take_texts(step, {}, item)
            if not item.is_done and item.kind in PROSE and not is_left_open:
                item.body, item.is_done = item.so_far | last_forms.get(part, {}) | {"id": item.body["id"]}, True
                item.align(item.body)
                yield self._new("output_item.done", {"output_index": item.index, "item": item.body})
            if part in last_forms:
                self._is_changed |= item.align(last_forms[part])
                item.body = last_forms[part]
        for body in _added_to([item.body for item in self._output], ending):
            yield from self._write_whole(body)
        is_edited = self._is_changed or ending.calls is not None or bool(self._output and not given)
        if is_edited:
            response["output"] = [item.body for item in self._output]
            _end_response(response, ending)
        frame = step.frame
        if is_edited and event["type"] == "response.incomplete" and response.get("status") == "completed":
            event["type"] = "response.completed"
            frame = Frame(b"", before=b"event: response.completed\ndata: ", after=b"\n\n")
        yield self._numbered(frame, event, is_edited=is_edited)

    def keep_alive(self, held: Step | None) -> bytes:
        if self._response is None:
            return b""
        # A client may replace its snapshot with this one. The number is repeated, so that later events can keep theirs.
        response = self._response | {"output": [item.so_far for item in self._output]}
        event = {"type": "response.in_progress", "sequence_number": max(self._number, 0), "response": response}
        return sse(event, is_named=True).raw

    def error(self, body: Object) -> bytes:
        failure = {"status": "failed", "error": body["error"] | {"code": body["error"]["type"]}, "output": []}
        return self._new("failed", {"response": (self._response or {}) | failure}).raw


def _is_call(body: Object) -> bool:
    return as_text(body.get("type")) in CALLS
