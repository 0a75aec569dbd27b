"""What each wire format provides: a request, a reader for each reply, and one writer for the agent."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from ..common.jsonio import Json
from ..turn.model import Call, Request, Stop
from .conversation import Conversation
from .events import Event, Object, Path
from .framing import ArrayItems, Frame, Framing, Lines, ServerSentEvents, Whole


@dataclass(slots=True)
class Step:
    """A frame, and what the reader made of it."""

    frame: Frame
    events: Sequence[Event]
    cuts: Mapping[Path, str] | None = None  # The texts that change.

    def edited(self) -> Object:
        """The frame's object with the cuts made. It is parsed anew, since its bytes take far less memory to hold."""
        event = self.frame.event or {}
        for (*steps, key), text in (self.cuts or {}).items():
            holder: Json = event
            for step in steps:
                holder = holder[step]
            holder[key] = text
        return event


@dataclass
class Ending:
    """What the agent gets at the end of one choice, in place of what the provider sent or beside it."""

    calls: list[Call] | None = None  # They replace all calls that are still held. None leaves those as they came.
    stop: Stop | None = None
    seals: list[Object] = field(default_factory=list)  # The signed reasoning of a second answer.
    text: str = ""
    more_tokens: int = 0
    dropped_parts: frozenset[int] = frozenset()  # No words are left in them.

    @property
    def is_empty(self) -> bool:
        return self.calls is None and not (self.stop or self.text or self.dropped_parts)


class Reader(ABC):
    def __init__(self, request: Request) -> None:
        self.request = request

    @abstractmethod
    def read(self, event: Object) -> Sequence[Event]: ...

    def read_other(self, data: bytes) -> Sequence[Event]:
        """Data that is no JSON object."""
        return ()

    def close(self) -> Sequence[Event]:
        """What only the end shows, such as the last form of each call."""
        return ()


class Writer(ABC):
    """It knows what the agent has been sent, and outlives the reply that it began with."""

    def __init__(self, request: Request) -> None:
        self.request = request

    def forward(self, step: Step) -> bytes:
        """A step that nothing holds."""
        return step.frame.raw

    @abstractmethod
    def close(self, steps: Sequence[Step], endings: Mapping[int, Ending]) -> Iterable[Frame]:
        """The steps that were still held, with the ending of each choice."""

    def keep_alive(self, held: Step | None) -> bytes:
        """`held` is the first step that waits, for a stream of which nothing has gone out yet."""
        return b""

    def error(self, body: Object) -> bytes:
        """The event that fails the stream. Without one, the connection is broken."""
        return b""


class Api(ABC):
    name: ClassVar[str]
    signature: ClassVar[bytes]  # A pattern that only this format's replies have.
    id_prefix: ClassVar[str | None] = None  # None where calls need no id.
    json_stream: ClassVar[dict[bytes, type[Lines | ArrayItems]]] = {}  # By the first byte of the body.

    @abstractmethod
    def serves(self, path: str) -> bool: ...

    @abstractmethod
    def request(self, body: Object, path: str) -> Request: ...

    @abstractmethod
    def conversation(self, body: Object) -> Conversation:
        """It edits `body` in place."""

    @abstractmethod
    def reader(self, request: Request, framing: Framing) -> Reader: ...

    @abstractmethod
    def writer(self, request: Request, framing: Framing) -> Writer: ...

    def framing(self, first: bytes, request: Request) -> Framing:
        """Chosen by the body itself, since content types are often wrong."""
        if request.is_stream and first in self.json_stream:
            return self.json_stream[first]()
        return Whole() if first in (b"{", b"[") else ServerSentEvents()

    def error(self, message: str, status: int) -> Object:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "code": status}}


def add_tokens(usage: Json, more: int, *keys: str) -> bool:
    """Says whether anything changed."""
    present = [key for key in keys if isinstance(usage, dict) and isinstance(usage.get(key), int)] if more else []
    for key in present:
        usage[key] += more
    return bool(present)
