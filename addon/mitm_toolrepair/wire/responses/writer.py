"""Writes a Responses reply. Its deltas, its items and its closing snapshot must agree."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import starmap, takewhile

from ...common.jsonio import Json, Object, as_dict, as_text, dicts, dig, dumps, numbered, only, without
from ...turn.model import Call, Request
from ..api import BodyWriter, Ending, Stored, Writer
from ..events import Closed, OfAPart, Opened, Text
from ..framing import Frame, calls_in, join, split_at_end, sse
from .items import ADDED, CALLS, DONE, PROSE, TextKey, call_item, events_of, new_id, subject_of, text_key, text_part

_COMPLETED = b"event: response.completed\ndata: "


def _end_response(response: Object, ending: Ending) -> None:
    if ending.finish_reason and response.get("status") == "incomplete":
        response |= {"status": "completed", "incomplete_details": None}
    ending.add_usage(response.get("usage"), "output_tokens", "total_tokens")
    if "output_text" in response:
        messages = [item for item in response["output"] if item.get("type") == "message"]
        parts = [part for item in messages for part in dicts(item.get("content"))]
        response["output_text"] = "".join(as_text(part.get("text")) for part in parts)


def _is_call(item: Object) -> bool:
    return as_text(item.get("type")) in CALLS


def _is_empty(item: Object) -> bool:
    parts = dicts(item.get("content"))
    return item.get("type") == "message" and all("text" in part and not as_text(part["text"]).strip() for part in parts)


def _new_items(ending: Ending) -> Iterator[Object]:
    if ending.notice:
        content = [text_part("message", ("content", 0), ending.notice)]
        yield {"type": "message", "id": new_id("msg"), "role": "assistant", "status": "completed", "content": content}
    yield from map(call_item, ending.calls or [])


def _with_free_ids(items: Iterable[Object], earlier: Iterable[Object]) -> list[Object]:
    """A server that counts its ids repeats them in a second answer, which the SDK refuses."""
    taken = [item["id"] for item in earlier if "id" in item]
    return [item | {"id": new_id("item")} if item.get("id") in taken else item for item in items]


def _last_reasoning(items: Sequence[Object]) -> list[Object]:
    """A provider refuses a reasoning item that comes back without the item that followed it."""
    return list(takewhile(lambda item: item.get("type") == "reasoning", reversed(items)))


def _loose_ids(kept: Sequence[Object], added: Sequence[Object], ending: Ending) -> list[str]:
    """Gives the ids of our notice, and of reasoning whose call was withheld."""
    notices = [item for item in added if item.get("type") == "message"]
    unpaired = _last_reasoning(kept) if notices and not ending.calls else []
    return [as_text(item.get("id")) for item in (*unpaired, *notices)]


def _stored(agents_id: Json, servers_id: Json, ending: Ending) -> Stored | None:
    made = [call for call in ending.calls or [] if dig(call.original, "call_id") != call.id]
    if agents_id == servers_id and not made:
        return None
    items = (without(call_item(call), "id") for call in made)
    return Stored(as_text(agents_id), as_text(servers_id), tuple(map(dumps, items)))


class WholeWriter(BodyWriter):
    def prose_of(self, body: Object) -> list[Object]:
        kept = [item for item in dicts(body.get("output")) if not (_is_call(item) or _is_empty(item))]
        return kept[: len(kept) - len(_last_reasoning(kept))]

    def edit(self, body: Object, earlier: list[Object], ending: Ending) -> None:
        own = [item for item in dicts(body.get("output")) if ending.calls is None or not _is_call(item)]
        kept = [*earlier, *_with_free_ids((item for item in own if not _is_empty(item)), earlier)]
        added = _with_free_ids(_new_items(ending), kept)
        self.loose_ids += _loose_ids(kept, added, ending)
        self.stored = _stored(body.get("id"), body.get("id"), ending)
        body["output"] = kept + added
        _end_response(body, ending)


@dataclass(eq=False)
class _Sent:
    """Holds an item that the agent has."""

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
        """Gives it as a client would have put it together."""
        if self.is_done or self.kind not in PROSE:
            return self.body
        lists = ("content", "summary") if self.kind == "reasoning" else ("content",)
        body: Object = self.body | {name: [] for name in (*lists, *(name for name, _ in self.texts))}
        for key, pieces in sorted(self.texts.items()):
            body[key[0]].append(text_part(self.kind, key, "".join(pieces)))
        return body

    def align(self, body: Object) -> bool:
        """Makes a whole form agree with what the agent has had, and says whether it changed."""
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
        self._is_changed = False  # From then on we number the events and write the snapshot.
        self._is_continued = False  # An earlier attempt has opened the stream.

    @property
    def _bodies(self) -> list[Object]:
        return [item.body for item in self._output]

    def forward(self, frame: Frame) -> bytes:
        text = frame.only_text
        if text and text.path == ("delta",) and text.part in self._by_part and not self._is_changed:
            is_numbered = type(text.number) is int
            if not is_numbered or text.number > self._number:
                key = "summary" if text.channel == "summary" else "content", text.position
                self._by_part[text.part].texts.setdefault(key, []).append(text.text)
                self._number = text.number if is_numbered else self._number
                return frame.raw
        return b"".join(each.raw for each in self._write(frame, frozenset()))

    def pause(self, frames: Sequence[Frame], dropped_parts: frozenset[int]) -> Iterable[Frame]:
        dropped, (inner, last) = dropped_parts | calls_in(frames), split_at_end(frames)
        written = [each for frame in inner for each in self._write(frame, dropped)]
        written += self._finish_items(last[0] if last else Frame(b""), dropped, is_left_open=False)
        self.loose_ids += [item["id"] for item in _last_reasoning(self._bodies)]
        self._by_part, self._is_changed, self._is_continued = {}, True, self._response is not None
        return written

    def close(self, frames: Sequence[Frame], ending: Ending) -> Iterable[Frame]:
        dropped = ending.dropped_parts
        if ending.calls is not None:
            dropped |= calls_in(frames) - self._by_part.keys()
        inner, last = split_at_end(frames)
        written = [each for frame in inner for each in self._write(frame, dropped)]
        written += self._write_end(last[0] if last else self._own_end(), ending, dropped)
        return [*written, *(each for frame in last[1:] for each in self._write(frame, dropped))]

    def _own_end(self) -> Frame:
        response = (self._response or {}) | {"status": "completed"}
        data = dumps({"type": "response.completed", "sequence_number": 0, "response": response}).encode()
        self._is_changed = True
        return Frame(b"", data, _COMPLETED, b"\n\n")

    def _write(self, frame: Frame, dropped: frozenset[int]) -> Iterator[Frame]:
        event = frame.edited()
        about = next((each for each in frame.events if isinstance(each, OfAPart)), None)
        if about is None:
            if self._is_continued and "response" in event:
                return  # The agent has had its opening events.
            self._response = self._response or as_dict(event.get("response")) or None
            yield self._numbered(frame, event, is_edited=False)
            return
        item = self._by_part.get(about.part)
        if about.part in dropped or (item and item.is_done):
            self._is_changed = True
            return
        if item is None:
            item = self._open(about.part, about.body if isinstance(about, Opened) else {})
            if event["type"] != ADDED:
                yield self._new("output_item.added", {"output_index": item.index, "item": item.so_far})
        yield from self._take_texts(frame, event, item)
        if frame.cuts and event.get("delta") == "":
            self._is_changed = True
            return
        yield self._numbered(frame, event, is_edited=self._align(event, item) or bool(frame.cuts))

    def _open(self, part: int, body: Object) -> _Sent:
        role = {"role": "assistant"} if body.get("type") == "message" else {}
        named = role | body | {"id": body.get("id") or new_id("item")}
        item = _Sent(len(self._output), _with_free_ids([named], self._bodies if self._is_continued else [])[0])
        self._output.append(item)
        self._by_part[part] = item
        return item

    def _take_texts(self, frame: Frame, event: Object, item: _Sent) -> Iterator[Frame]:
        """Notes the text that the agent gets, and supplies any event that should bring it."""
        if subject_of(event)[1] == "added" and "part" in event:
            item.texts.setdefault(text_key(event), [])
        for each in frame.events:
            if not isinstance(each, Text) or self._by_part.get(each.part) is not item:
                continue
            is_in_item = len(each.path) > 2
            key = (str(each.path[-3]), int(each.path[-2])) if is_in_item else text_key(event)
            text = frame.text_of(each)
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

    def _finish_items(self, frame: Frame, dropped: frozenset[int], *, is_left_open: bool) -> Iterator[Frame]:
        """Finishes the items with what only the closing event has brought."""
        last_forms = {each.part: dict(each.body) for each in frame.events if isinstance(each, Closed)}
        for each in frame.events:
            if isinstance(each, Opened) and each.part not in dropped and each.body.get("type") == "message":
                item = self._open(each.part, each.body | {"content": []})
                yield self._new("output_item.added", {"output_index": item.index, "item": item.so_far})
            elif isinstance(each, Opened) and each.part not in dropped:
                self._open(each.part, each.body).is_done = True
                yield from starmap(self._new, events_of(each.body, len(self._output) - 1))
        for part, item in self._by_part.items():
            yield from self._take_texts(frame, {}, item)
            if not item.is_done and item.kind in PROSE and not is_left_open:
                item.body = item.so_far | last_forms.get(part, {}) | only(item.body, "id")
                item.is_done = True
                item.align(item.body)
                yield self._new("output_item.done", {"output_index": item.index, "item": item.body})
            if part in last_forms:
                self._is_changed |= item.align(last_forms[part])
                item.body = last_forms[part]

    def _write_end(self, frame: Frame, ending: Ending, dropped: frozenset[int]) -> Iterator[Frame]:
        event = frame.edited()
        response = as_dict(event.get("response"))
        is_left_open = response.get("status") == "incomplete" and ending.is_empty
        yield from self._finish_items(frame, dropped, is_left_open=is_left_open)
        added = _with_free_ids(_new_items(ending), self._bodies)
        self.loose_ids += _loose_ids(self._bodies, added, ending)
        for body in added:
            self._output.append(item := _Sent(len(self._output), body, is_done=True))
            yield from starmap(self._new, events_of(body, item.index))
        is_edited = self._is_changed or not ending.is_empty or bool(self._output and not dicts(response.get("output")))
        if is_edited:
            servers_id = response.get("id")
            if self._is_continued and self._response:  # OpenAI's SDKs raise on a second id.
                response["id"] = self._response.get("id")
            self.stored = _stored(response.get("id"), servers_id, ending)
            response["output"] = self._bodies
            _end_response(response, ending)
        if is_edited and event["type"] == "response.incomplete" and response.get("status") == "completed":
            event["type"] = "response.completed"
            frame = Frame(b"", before=_COMPLETED, after=b"\n\n")
        yield self._numbered(frame, event, is_edited=is_edited)

    def grow_call(self, call: Call, had: str | None) -> bytes:
        frames = []
        if had is None:
            (body,) = _with_free_ids([call_item(call) | {"status": "in_progress"}], self._bodies)
            self._output.append(_Sent(len(self._output), body))
            frames.append(self._new(*next(events_of(body, len(self._output) - 1))))
        item = self._output[-1]
        item.body = item.body | {CALLS[item.kind]: call.arguments}
        _, (kind, delta), *_ = events_of(item.body, item.index)
        return join([*frames, self._new(kind, delta | {"delta": call.arguments.removeprefix(had or "")})])

    def end_call(self, call: Call) -> bytes:
        item = self._output[-1]
        item.body, item.is_done = item.body | {"status": "completed"}, True
        _, _, *closing = events_of(item.body, item.index)
        return join(starmap(self._new, closing))

    def keep_alive(self, held: Frame | None) -> bytes:
        if self._response is None:
            return b""
        # A client may take this for its snapshot. The number repeats, so later ones can stay.
        response = self._response | {"output": [item.so_far for item in self._output]}
        event = {"type": "response.in_progress", "sequence_number": max(self._number, 0), "response": response}
        return sse(event, is_named=True).raw

    def error(self, body: Object, status: int) -> bytes:
        error = body["error"]
        failure = {"status": "failed", "error": error | {"code": as_text(error["code"]) or error["type"]}, "output": []}
        response = self._response or {"id": new_id("resp"), "object": "response", "model": self.request.model}
        opening = [] if self._response else [self._new("created", {"response": response | {"output": []}})]
        return join([*opening, self._new("failed", {"response": response | failure})])
