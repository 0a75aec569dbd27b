"""What each wire format must provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, Protocol

from ..ids import IdField
from ..jsonio import Json, as_dict, as_text, dumps, loads_or
from ..settings import Settings
from ..turn.channel import Span
from ..turn.model import Request
from ..turn.turn import Turn
from .framing import ArrayItems, Event, Frame, Framing, Lines, ServerSentEvents, Whole

EMPTY_TOOL_STOP = "toolrepair: the provider stopped for tool use but sent no call (500 server error); please retry"

TextField = tuple[dict[str, Json], str, str]  # An object, the key of text in it, and the kind of that text.


class Hold(Protocol):
    """Something that an event waits for."""

    @property
    def is_held(self) -> bool: ...


@dataclass
class Counter:
    """The sequence number, in a format whose events have one."""

    last: int = -1


class Reply(ABC):
    """One reply. Each event is read as it comes, and written, in order, once nothing holds it."""

    id_prefix: ClassVar[str | None] = "call_"
    counter: Counter | None = None

    def __init__(self, request: Request, settings: Settings) -> None:
        self.turns: dict[int, Turn] = {}
        self.is_over = False  # The closing event has come.
        self.has_error = False  # The provider sent an error, so what is held goes on as it came.
        self.must_break = False  # The agent must get a 5xx, or a broken connection.
        self._request = request
        self._settings = settings

    def turn_at(self, index: Json) -> Turn:
        key = index if isinstance(index, int) else 0
        if key not in self.turns:
            self.turns[key] = Turn(self._request, self._settings, self.id_prefix)
        return self.turns[key]

    @cached_property
    def turn(self) -> Turn:
        return self.turn_at(0)

    @abstractmethod
    def read(self, event: Event) -> Sequence[Hold]: ...

    def read_other(self, data: bytes) -> None:  # noqa: B027
        """Reads data that is no JSON object, in a format that has any."""

    @abstractmethod
    def write(self, frame: Frame, event: Event, holds: Sequence[Hold]) -> Iterable[Frame]: ...

    def write_other(self, frame: Frame) -> Iterable[Frame]:
        return (frame,)

    @property
    def is_whole(self) -> bool:
        """Whether the provider has said that the answer is finished."""
        return self.is_over

    def conclude(self) -> None:
        for turn in self.turns.values():
            turn.conclude()

    def missing_end(self) -> Iterable[Frame]:
        """The closing events that a whole answer lacked."""
        return ()

    def keep_alive(self) -> bytes:
        return b""


class Api(ABC):
    name: ClassVar[str]
    json_stream: ClassVar[dict[bytes, type[Lines | ArrayItems]]] = {}  # By the first byte of the body.

    @abstractmethod
    def serves(self, path: str) -> bool: ...

    @abstractmethod
    def request(self, body: Event, path: str) -> Request: ...

    @abstractmethod
    def schemas(self, body: Event) -> Iterable[Json]:
        """The request's own schema objects, of tools and of the output."""

    def history(self, body: Event) -> Iterable[IdField]:
        return ()

    def used_ids(self, body: Event) -> list[str]:
        return [field.id for field in self.history(body)]

    @abstractmethod
    def reply(self, request: Request, settings: Settings, framing: Framing) -> Reply: ...

    def framing(self, first: bytes, request: Request) -> Framing:
        """Chosen by the body itself, since content types are often wrong."""
        if request.is_stream and first in self.json_stream:
            return self.json_stream[first]()
        return Whole() if first in (b"{", b"[") else ServerSentEvents()

    def error(self) -> Event:
        return {"error": {"message": EMPTY_TOOL_STOP, "type": "server_error", "code": 502}}


def id_fields(holder: Event, key: str, tool: Json = None) -> Iterator[IdField]:
    if isinstance(holder.get(key), str):
        yield IdField(holder, key, tool)


def as_json_text(arguments: Json) -> str:
    return arguments if isinstance(arguments, str) else "" if arguments is None else dumps(arguments)


def is_object(text: str) -> bool:
    return isinstance(loads_or(text), dict)


def join_arguments(fragments: list[str]) -> str:
    """The fragments joined, unless only the last is JSON and the others lead up to it."""
    joined = "".join(fragments)
    if len(fragments) < 2 or is_object(joined):
        return joined
    last = fragments[-1]
    is_cumulative = all(later.startswith(earlier) for earlier, later in pairwise(fragments))
    return last if (is_cumulative or last.startswith(joined.removesuffix(last))) and is_object(last) else joined


def asks_for_json(output_format: Json) -> bool:
    return as_text(as_dict(output_format).get("type")).startswith("json")


def add_texts(turn: Turn, fields: Iterable[TextField]) -> list[Span]:
    return [turn.add(kind, holder[key]) for holder, key, kind in fields]


def apply_cuts(fields: Iterable[TextField], holds: Sequence[Hold]) -> bool:
    """Writes what is left of each span into the field that it came from, and says whether any changed."""
    edits = [hold.release() for hold in holds if isinstance(hold, Span)]
    if edits.count(None) == len(edits):
        return False
    for (holder, key, _), text in zip(list(fields), edits, strict=True):
        if text is not None:
            holder[key] = text
    return True


def text_fields(holder: Event, key: str, kind: str) -> list[TextField]:
    value = holder.get(key)
    return [(holder, key, kind)] if value and isinstance(value, str) else []
