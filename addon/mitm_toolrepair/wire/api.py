"""What each wire format provides: a request, a reader for each reply, and one writer for the agent."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from ..common.jsonio import Json, as_dict, dumps
from ..turn.model import Call, Request, Stop
from .conversation import Conversation
from .events import Called, CallPiece, Event, Object, Path, Text, Usage
from .framing import ArrayItems, Frame, Framing, Lines, ServerSentEvents, Whole

OVERFLOW_CODE = "context_length_exceeded"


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


def call_parts(steps: Iterable[Step]) -> set[int]:
    return {event.part for step in steps for event in step.events if isinstance(event, CallPiece | Called)}


@dataclass
class Ending:
    """What the agent gets at the end of a reply, in place of what the provider sent or beside it."""

    calls: list[Call] | None = None  # They replace all calls that are still held. None leaves those as they came.
    stop: Stop | None = None
    notice: str = ""  # toolrepair's own words.
    others: Usage = field(default_factory=Usage)  # What the other attempts have cost.
    dropped_parts: frozenset[int] = frozenset()

    @property
    def is_empty(self) -> bool:
        return self == Ending()

    def add_usage(self, usage: Json, *token_keys: str) -> bool:
        """Says whether anything changed. Input tokens are not summed, since agents compact their history by them."""
        amounts = dict.fromkeys(token_keys, self.others.output_tokens) | {"cost": self.others.cost}
        present = [key for key in amounts if amounts[key] and isinstance(as_dict(usage).get(key), int | float)]
        for key in present:
            usage[key] = round(usage[key] + amounts[key], 12)
        return bool(present)


@dataclass(frozen=True)
class Stored:
    """How the response that a server has stored differs from the one that the agent got."""

    agents_id: str
    servers_id: str
    calls: tuple[str, ...]  # The agent has these, and the server does not. Each is an item, as JSON.


class Reader(ABC):
    signed_channels: ClassVar[frozenset[str]] = frozenset()  # A signature may follow their reasoning.

    def __init__(self, request: Request) -> None:
        self.request = request

    @abstractmethod
    def read(self, event: Object) -> Sequence[Event]: ...

    def more_text(self, event: Json, last: Text) -> str:
        """A short cut for most of a stream: the event's text, if it only goes on from `last`. It changes nothing."""
        return ""

    def read_other(self, data: bytes) -> Sequence[Event]:
        """Data that is no JSON object."""
        return ()

    def close(self) -> Sequence[Event]:
        """What only the end shows, such as the last form of each call. It changes nothing."""
        return ()


class Writer(ABC):
    """It knows what the agent has been sent, and outlives the attempt that it began with."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.loose_ids: list[str] = []  # Of items that the agent has, and that the server would not take back.
        self.stored: Stored | None = None
        self.omits_signed_reasoning = False  # That of the attempt which is being written.

    def forward(self, step: Step) -> bytes:
        """A step that nothing holds."""
        return step.frame.raw

    @abstractmethod
    def pause(self, steps: Sequence[Step], dropped_parts: frozenset[int]) -> Iterable[Frame]:
        """The held steps of an attempt that another goes on from: their prose, with no call and no ending."""

    @abstractmethod
    def close(self, steps: Sequence[Step], ending: Ending) -> Iterable[Frame]:
        """The steps that were still held, with the ending."""

    def keep_alive(self, held: Step | None) -> bytes:
        """`held` is the first step that waits, for a stream of which nothing has gone out yet."""
        return b""

    def grow_call(self, call: Call, had: str | None) -> bytes:
        """More of a call that goes ahead of the reply's end. `had` is what the agent has of its arguments."""
        raise NotImplementedError

    def end_call(self, call: Call) -> bytes:
        """Once the agent has all of its arguments."""
        return b""

    def error(self, body: Object, status: int) -> bytes:
        """What fails a response whose head is out. Without it, the connection is broken."""
        return b""


class BodyWriter(Writer):
    """For a reply that is one JSON object. Nothing goes out before the end, so an earlier attempt's prose waits."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._earlier: list[Object] = []

    @abstractmethod
    def prose_of(self, body: Object, dropped_parts: frozenset[int]) -> list[Object]: ...

    @abstractmethod
    def edit(self, body: Object, earlier: list[Object], ending: Ending) -> None: ...

    def pause(self, steps: Sequence[Step], dropped_parts: frozenset[int]) -> Iterable[Frame]:
        self._earlier += [item for step in steps for item in self.prose_of(step.edited(), dropped_parts)]
        return ()

    def close(self, steps: Sequence[Step], ending: Ending) -> Iterable[Frame]:
        (step,) = steps
        if ending.is_empty and not (step.cuts or self._earlier or self.omits_signed_reasoning):
            return [step.frame]
        body = step.edited()
        self.edit(body, self._earlier, ending)
        return [step.frame.with_event(body)]

    def error(self, body: Object, status: int) -> bytes:
        return b"" if status >= 500 else dumps(body).encode()


class Api(ABC):
    name: ClassVar[str]
    id_prefix: ClassVar[str | None] = None  # None where calls need no id.
    json_stream: ClassVar[dict[bytes, type[Lines | ArrayItems]]] = {}  # By the first byte of the body.
    overflow_mark: ClassVar[str] = ""  # What shows an overflow to its agents. Empty if none compacts on one.
    streams_overflow: ClassVar[bool] = False  # An overflow may also come as an event.
    streams_arguments: ClassVar[bool] = False  # A call comes in pieces.
    tells_breaks: ClassVar[bool] = False  # Its agents retry after an error event, and crash on a broken connection.
    binds_reasoning: ClassVar[bool] = False  # A signature holds only after the very messages that it was made after.

    @abstractmethod
    def serves(self, path: str) -> bool: ...

    @abstractmethod
    def request(self, body: Object, path: str) -> Request:
        """What it gives keeps no hold on the history, which would stay in memory for as long as the reply takes."""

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

    def overflow(self, words: str, prompt: int, window: int) -> Object:
        """An error on which the format's agents compact their history, with the server's own words."""
        counts = f"This model's maximum context length is {window} tokens. Your messages resulted in {prompt} tokens."
        about = counts if prompt > window > 0 else "The input exceeds the context window of this model."
        message = f"{OVERFLOW_CODE}: {about} The server said: {words}"
        return {"error": {"message": message, "type": "invalid_request_error", "code": OVERFLOW_CODE}}

    def error(self, message: str, status: int) -> Object:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "code": status}}
