"""Cuts a body into frames that keep their bytes: events, lines, items or one whole."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from types import UnionType
from typing import Protocol

from ..common.jsonio import Json, Object, as_dict, dumps, loads_or
from ..turn.channel import Span
from .events import Called, CallPiece, Closed, Continued, Ended, Errored, Event, Opened, Path, Text

BOM = b"\xef\xbb\xbf"
_CR, _LF = b"\r\n"  # `in` finds a number at once, but makes and drops an exception for bytes.
_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_ONLY_A_NAME = re.compile(rb"event: .*\n")
_JSON_STRUCTURE = re.compile(rb'[{}"]')
_STRING_REST = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)


class Content(IntEnum):
    """Says what a frame brings. Where it brings several things, the last one here counts."""

    NOTHING = auto()  # It goes with its neighbours.
    OPENING = auto()  # It opens a part, and waits to see whether words come.
    REASONING = auto()
    PROSE = auto()
    CALL = auto()
    CLOSING = auto()


# A look-up in an enum's class is slow, and these are needed for every frame.
NOTHING, OPENING, REASONING, PROSE, CALL, CLOSING = Content


@dataclass(slots=True)
class Frame:
    """Holds one event of a stream, or a whole JSON body, with the bytes that it came in."""

    raw: bytes
    data: bytes = b""
    before: bytes = b""  # With `after`, what surrounds the data when it is written anew.
    after: bytes = b""
    is_unfinished: bool = False  # The body ended before its terminator.
    events: Sequence[Event] = ()  # What the format's reader made of it.
    content: Content = NOTHING
    spans: Sequence[Span] = ()  # Where each of its texts lies in its channel.
    cuts: Mapping[Path, str] | None = None  # The agent gets these in place of the provider's.

    @property
    def event(self) -> Object:
        return as_dict(loads_or(self.data)) if self.data else {}

    @property
    def calls(self) -> set[int]:
        return {event.part for event in self.events if isinstance(event, CallPiece | Called)}

    @property
    def texts(self) -> list[Text]:
        return [event for event in self.events if isinstance(event, Text)]

    @property
    def only_text(self) -> Text | None:
        """Gives the text of a frame that brings one, uncut, and nothing else."""
        event = self.events[0] if len(self.events) == 1 else None
        return event if type(event) is Text and not self.cuts else None

    @property
    def parts(self) -> set[int]:
        """Gives the parts that it opens, closes or holds a call of."""
        return self.calls | {event.part for event in self.events if isinstance(event, Opened | Continued | Closed)}

    @property
    def has_held_text(self) -> bool:
        return any(channel.held_from is not None and end > channel.held_from for channel, _, end in self.spans)

    def has(self, kind: type | UnionType) -> bool:
        return any(isinstance(event, kind) for event in self.events)

    def text_of(self, text: Text) -> str:
        return self.cuts.get(text.path, text.text) if self.cuts else text.text

    def edited(self) -> Object:
        """Gives its object with the cuts made. Only its bytes are held, to save memory."""
        event = self.event
        for (*steps, key), text in (self.cuts or {}).items():
            holder: Json = event
            for step in steps:
                holder = holder[step]
            holder[key] = text
        return event

    def with_event(self, event: Object) -> "Frame":
        return Frame(self.before + dumps(event).encode() + self.after)


def calls_in(frames: Iterable[Frame]) -> set[int]:
    return {part for frame in frames for part in frame.calls}


def split_at_end(frames: Sequence[Frame]) -> tuple[Sequence[Frame], Sequence[Frame]]:
    """Parts the frames before the closing event, or an error, from the rest."""
    end = next((n for n, frame in enumerate(frames) if frame.has(Ended | Errored)), len(frames))
    return frames[:end], frames[end:]


def sse(event: Object, *, is_named: bool = False) -> Frame:
    name = f"event: {event['type']}\n" if is_named else ""
    return Frame(f"{name}data: {dumps(event)}\n\n".encode())


def join(frames: Iterable[Frame]) -> bytes:
    """A frame that the body ended in gets its terminator, if another follows."""
    listed = list(frames)
    whole = [frame.raw + frame.after if frame.is_unfinished else frame.raw for frame in listed[:-1]]
    return b"".join(whole + [frame.raw for frame in listed[-1:]])


class Framing(Protocol):
    def feed(self, chunk: bytes) -> list[Frame]: ...

    def close(self) -> list[Frame]: ...


class Whole:
    def __init__(self) -> None:
        self._body = bytearray()

    def feed(self, chunk: bytes) -> list[Frame]:
        self._body += chunk
        return []

    def close(self) -> list[Frame]:
        body = bytes(self._body)
        return [Frame(body, body)]


class Lines:
    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, chunk: bytes) -> list[Frame]:
        *lines, rest = chunk.split(b"\n")
        if lines and self._rest:
            lines[0], self._rest = bytes(self._rest) + lines[0], bytearray()
        self._rest += rest
        return [Frame(line + b"\n", line, b"", b"\n") for line in lines]

    def close(self) -> list[Frame]:
        rest = bytes(self._rest)
        return [Frame(rest, rest, after=b"\n", is_unfinished=True)] if rest else []


class ServerSentEvents:
    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, chunk: bytes) -> list[Frame]:
        rest = self._rest
        if not rest and _CR not in chunk:  # Most streams allow `split`, which is quicker.
            *events, unfinished = chunk.split(b"\n\n")
            rest += unfinished
            frames = []
            for event in events:
                name, sign, data = event.partition(b"data: ")
                if sign and _LF not in data and (not name or _ONLY_A_NAME.fullmatch(name)):
                    frames.append(Frame(event + b"\n\n", data, name + sign, b"\n\n"))
                else:
                    frames.append(self._frame(event + b"\n\n"))
            return frames
        searched = max(len(rest) - 3, 0)
        rest += chunk
        frames, start = [], 0
        for blank in _BLANK_LINE.finditer(rest, searched):
            if blank.end() == len(rest) and blank[0] == b"\r\n\r":
                break  # Its LF is on the way.
            frames.append(self._frame(bytes(rest[start : blank.end()])))
            start = blank.end()
        self._rest = rest[start:] if start else rest
        return frames

    def close(self) -> list[Frame]:
        if not self._rest:
            return []
        frame = self._frame(bytes(self._rest))
        frame.is_unfinished = True
        return [frame]

    @staticmethod
    def _frame(raw: bytes) -> Frame:
        data, others = [], []
        for line in raw.splitlines():
            name, _, value = line.removeprefix(BOM).partition(b":")
            if name == b"data":
                data.append(value.removeprefix(b" "))
            elif line:
                others.append(line + b"\n")
        return Frame(raw, b"\n".join(data), b"".join(others) + b"data: ", b"\n\n")


class ArrayItems:
    """Each frame is one object, with the bracket or the comma before it."""

    def __init__(self) -> None:
        self._rest = bytearray()
        self._at = 0
        self._depth = 0
        self._in_string = False

    def feed(self, chunk: bytes) -> list[Frame]:
        self._rest += chunk
        frames = []
        while (end := self._end_of_item()) is not None:
            raw = bytes(self._rest[:end])
            del self._rest[:end]
            self._at = 0
            before, brace, item = raw.partition(b"{")
            frames.append(Frame(raw, brace + item, before))
        return frames

    def _end_of_item(self) -> int | None:
        while True:
            if self._in_string:
                self._at = _STRING_REST.match(self._rest, self._at).end()  # type: ignore[union-attr]
                if self._rest[self._at : self._at + 1] != b'"':
                    return None
                self._at, self._in_string = self._at + 1, False
            found = _JSON_STRUCTURE.search(self._rest, self._at)
            self._at = found.end() if found else len(self._rest)
            if not found:
                return None
            self._in_string = found[0] == b'"'
            self._depth += (found[0] == b"{") - (found[0] == b"}" and self._depth > 0)
            if found[0] == b"}" and self._depth == 0:
                return self._at

    def close(self) -> list[Frame]:
        return [Frame(bytes(self._rest))] if self._rest else []
