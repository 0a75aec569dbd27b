"""What each format provides: its requests, a reader for each answer, and one writer."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from ..arguments.tools import Tool, Toolbox
from ..common.jsonio import Json, Object, as_text, dicts, dig, dumps
from ..turn.model import Call, FinishReason, Request
from .conversation import Conversation, Declaration
from .events import Event, Usage
from .framing import ArrayItems, Frame, Framing, Lines, ServerSentEvents, Whole

MOST_TOKENS = 1400  # A reasoning model needs about a thousand before it calls.
CALL_ID = "a1b2c3d4e"  # Mistral's templates take only nine letters and digits.
OVERFLOW_CODE = "context_length_exceeded"


class Function(NamedTuple):
    name: str
    description: str
    parameters: Json


class Done(NamedTuple):
    name: str
    arguments: Object
    result: str


@dataclass(frozen=True)
class Sample:
    """Holds a small request, which each format writes in the shape that real agents give it."""

    model: str
    system: str
    ask: str
    tools: Sequence[Function]
    done: Sequence[Done] = ()
    is_stream: bool = True
    other_tools: Sequence[Object] = ()  # Of Codex's kinds.


class Reader(ABC):
    signed_channels: ClassVar[frozenset[str]] = frozenset()  # A signature may follow these.

    @abstractmethod
    def read(self, event: Object) -> Sequence[Event]: ...

    def read_other(self, data: bytes) -> Sequence[Event]:
        """Reads data that is no JSON object."""
        return ()

    def close(self) -> Sequence[Event]:
        """Gives what only the end shows, such as the last form of each call. It changes nothing."""
        return ()


@dataclass
class Ending:
    """The agent gets this at the end of a reply, in place of the provider's or beside it."""

    calls: list[Call] | None = None  # They replace the held calls. None leaves those as they came.
    finish_reason: FinishReason | None = None
    notice: str = ""  # These are toolrepair's own words.
    others: Usage = field(default_factory=Usage)  # This is what the other attempts have cost.
    dropped_parts: frozenset[int] = frozenset()

    @property
    def is_empty(self) -> bool:
        return self == Ending()

    def add_usage(self, usage: Json, *token_keys: str) -> bool:
        """Says whether anything changed. Input tokens stay, since agents compact by them."""
        amounts = dict.fromkeys(token_keys, self.others.output_tokens) | {"cost": self.others.cost}
        present = [key for key in amounts if amounts[key] and isinstance(dig(usage, key), int | float)]
        for key in present:
            usage[key] = round(usage[key] + amounts[key], 12)
        return bool(present)


@dataclass(frozen=True)
class Stored:
    """Says how the response that a server has stored differs from the one that the agent got."""

    agents_id: str
    servers_id: str
    calls: tuple[str, ...]  # Only the agent has these. Each is an item, as JSON.


class Writer(ABC):
    """Writes one reply, from however many answers. A frame that needs no change keeps its bytes."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.loose_ids: list[str] = []  # The server would not take these items back.
        self.stored: Stored | None = None
        self.omits_signed_reasoning = False  # This holds for the answer that is being written.

    def forward(self, frame: Frame) -> bytes:
        """Writes a frame that is not held back."""
        return frame.raw

    @abstractmethod
    def pause(self, frames: Sequence[Frame], dropped_parts: frozenset[int]) -> Iterable[Frame]:
        """Writes the prose of an answer that another goes on from, with no call or ending."""

    @abstractmethod
    def close(self, frames: Sequence[Frame], ending: Ending) -> Iterable[Frame]:
        """Writes the frames that were still held back, with the ending."""

    def keep_alive(self, held: Frame | None) -> bytes:
        """`held` is the first held frame, for a stream of which nothing has gone out."""
        return b""

    def grow_call(self, call: Call, had: str | None) -> bytes:
        """Writes more of a long call. The agent has `had` of its arguments."""
        raise NotImplementedError

    def end_call(self, call: Call) -> bytes:
        """Ends such a call, once the agent has all of its arguments."""
        return b""

    def error(self, body: Object, status: int) -> bytes:
        """Writes what fails an open reply. If that is nothing, the connection is broken."""
        return b""


class BodyWriter(Writer):
    """Writes a reply that is one JSON object, so an earlier answer's prose waits for the end."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._earlier: list[Object] = []

    @abstractmethod
    def prose_of(self, body: Object) -> list[Object]: ...

    @abstractmethod
    def edit(self, body: Object, earlier: list[Object], ending: Ending) -> None: ...

    def pause(self, frames: Sequence[Frame], dropped_parts: frozenset[int]) -> Iterable[Frame]:
        self._earlier += [item for frame in frames for item in self.prose_of(frame.edited())]
        return ()

    def close(self, frames: Sequence[Frame], ending: Ending) -> Iterable[Frame]:
        (frame,) = frames
        if ending.is_empty and not (frame.cuts or self._earlier or self.omits_signed_reasoning):
            return [frame]
        body = frame.edited()
        self.edit(body, self._earlier, ending)
        return [frame.with_event(body)]

    def error(self, body: Object, status: int) -> bytes:
        return b"" if status >= 500 else dumps(body).encode()


def openai_error(message: str, status: int) -> Object:
    kind = {429: "rate_limit_exceeded", 500: "server_error"}.get(min(status, 500), "invalid_request_error")
    return {"error": {"message": message, "type": kind, "code": status}}


def openai_overflow(words: str, prompt: int, window: int) -> Object:
    about = "The input exceeds the context window of this model."
    if prompt > window > 0:
        about = f"This model's maximum context length is {window} tokens. Your messages resulted in {prompt} tokens."
    message = f"{OVERFLOW_CODE}: {about} The server said: {words}"
    return {"error": {"message": message, "type": "invalid_request_error", "code": OVERFLOW_CODE}}


@dataclass(frozen=True)
class Pieces:
    """Finds a streamed call in bytes, for when its format's reader has failed."""

    sign: re.Pattern[bytes]  # It matches in the first event of a call.
    key: re.Pattern[bytes]  # It matches up to the string that holds a piece of the arguments.


@dataclass(frozen=True, kw_only=True, eq=False)
class Api:
    name: str
    title: str
    path: re.Pattern[str]

    read_request: Callable[[Object, str], Request]  # It keeps no hold on the large history.
    conversation: type[Conversation]
    forms: Mapping[type[Framing], tuple[Callable[[], Reader], Callable[[Request], Writer]]]

    error: Callable[[str, int], Object] = openai_error
    overflow: Callable[[str, int, int], Object] = openai_overflow  # It takes the server's words and two counts.
    overflow_mark: str = ""  # Its agents compact their history on this. Empty if none does.
    streams_overflow: bool = False  # An overflow may also come as an event.
    tells_breaks: bool = False  # Its agents retry after an error event, and crash on a break.
    binds_reasoning: bool = False  # A signature holds only after the very same messages.
    id_prefix: str | None = None  # None where calls need no id.
    call_pieces: Pieces | None = None  # None where a call comes whole.
    streamed_keys: tuple[str, ...]  # The texts under these keys come in pieces.

    is_event: Callable[[Object], bool]  # These two judge an object that was pasted from a log.
    is_body: Callable[[Object], bool] = lambda _: False
    sample: Callable[[Sample], Object]
    url: Callable[[str, str, Sample], str]  # It takes the base URL with its version, and without.
    key_headers: tuple[str, ...] = ("authorization",)
    headers: Mapping[str, str] = field(default_factory=dict)  # Every request needs these.

    def framing(self, first_byte: bytes, request: Request) -> Framing:
        """Goes by the body itself, since content types are often wrong."""
        if first_byte == b"{" and request.is_stream and Lines in self.forms:
            return Lines()
        if first_byte == b"[" and request.is_stream and ArrayItems in self.forms:
            return ArrayItems()
        return Whole() if first_byte in (b"{", b"[") else ServerSentEvents()

    def reader(self, framing: type[Framing] = Whole) -> Reader:
        return self.forms.get(framing, self.forms[Whole])[0]()

    def writer(self, request: Request, framing: Framing) -> Writer:
        return self.forms.get(type(framing), self.forms[Whole])[1](request)


def toolbox(declared: Iterable[Declaration], others: Iterable[Tool] = ()) -> Toolbox:
    tools = [Tool(each.name, each.schema, each.namespace, each.is_free_text, each.is_deferred) for each in declared]
    return Toolbox([*tools, *others])


def asks_for_json(output_format: Json) -> bool:
    return as_text(dig(output_format, "type")).startswith("json")


def openai_request(conversation: Conversation, other_tools: Iterable[Tool] = ()) -> Request:
    """Reads what Chat Completions and Responses say in the same way."""
    body = conversation.body
    return Request(
        model=as_text(body.get("model")),
        tools=toolbox(conversation.declarations(), other_tools),
        allows_parallel_calls=body.get("parallel_tool_calls") is not False,
        is_stream=bool(body.get("stream")),
        server_runs_tools=any(tool.get("type") == "mcp" for tool in dicts(body.get("tools"))),
    )
