"""What an exchange is given: its job, and what earlier exchanges have learnt."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import lru_cache

from ..arguments.aliases import spelling
from ..common.settings import Settings
from ..request.loops import Note
from ..request.original import Original
from ..request.recipe import Edit
from ..turn.model import Renamed, Request, StallKind
from ..wire.api import Stored

_MOST_MODELS = 256
_MOST_CONVERSATIONS = 1024
_MOST_EDITS = 64
_MOST_STORED = 256


class Access(Enum):
    READ = auto()  # It is signed, or it has been sent already.
    EDIT = auto()  # It can go out only once.
    RESEND = auto()


class Client(Enum):
    """These agents need treating in a way of their own."""

    CODEX = auto()  # It sees an overflow only in an event.
    PI = auto()  # Both send their request over HTTP when a WebSocket is refused.
    OTHER = auto()

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> "Client":
        name = (headers.get("originator") or headers.get("user-agent", "")).lower()
        if name.startswith("codex"):
            return cls.CODEX
        return cls.PI if name.partition(" ")[0] == "pi" else cls.OTHER


@dataclass(frozen=True)
class Job:
    original: Original
    settings: Settings
    endpoint: str = ""  # The same for streamed requests as for others.
    access: Access = Access.RESEND
    began: float = 0
    keeps_bodies: bool = False
    client: Client = Client.OTHER

    @property
    def request(self) -> Request:
        return self.original.request

    @property
    def is_repairable(self) -> bool:
        return bool(self.request.tools) and self.request.choices <= 1

    @property
    def needs_overflow_event(self) -> bool:
        """OpenAI's SDKs raise on the status and not on the event, and Codex does the reverse."""
        return self.client is Client.CODEX and self.original.api.streams_overflow and self.request.is_stream

    def request_as_sent(self, renamed: Renamed) -> Request:
        """Gives the request as the model saw it, with any new names that a fix gave its tools."""
        request = self.request
        if self.access is Access.READ:  # The model cannot have been told of a loop.
            request = replace(request, loop=None)
        if not renamed:
            return request
        pairs = [(spelling("".join(own)), spelling(new)) for new, own in renamed.items()]
        names = [*self.settings.aliases, *pairs]
        return replace(request, tools=request.tools.with_names(names), renamed=renamed)


@dataclass
class Lessons:
    edits: list[Edit] = field(default_factory=list)
    withdrawn: list[Edit] = field(default_factory=list)  # The provider does not take these.

    def add(self, edits: Iterable[Edit]) -> None:
        self.edits = list(dict.fromkeys([*self.edits, *edits]))[-_MOST_EDITS:]
        self.withdrawn = [edit for edit in self.withdrawn if edit not in self.edits]

    def withdraw(self, edits: Iterable[Edit]) -> None:
        self.withdrawn = list(dict.fromkeys([*self.withdrawn, *edits]))[-_MOST_EDITS:]
        self.edits = [edit for edit in self.edits if edit not in self.withdrawn]


@dataclass
class OfModel(Lessons):
    useless: Counter[StallKind] = field(default_factory=Counter)  # It counts questions in a row.
    paused_until: dict[StallKind, float] = field(default_factory=dict)
    json_schema_failures: int = 0  # In a row.
    are_tools_checked: bool = False  # It is known whether they reach the model.
    has_cut_a_prompt: bool = False
    stored: dict[str, Stored] = field(default_factory=dict)  # The key is the agent's id.

    def remember(self, stored: Stored) -> None:
        self.stored[stored.agents_id] = stored
        if len(self.stored) > _MOST_STORED:
            del self.stored[next(iter(self.stored))]


@dataclass
class OfConversation(Lessons):
    failures: int = 0  # How often in a row the agent has been told to try again.
    last_defeat: tuple[int, float] = (-1, 0)  # A request of this length stayed refused then.
    has_had_a_count: bool = False  # Of its prompt's tokens. Later ones say no more about its tools.
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Known:
    model: OfModel = field(default_factory=OfModel)
    conversation: OfConversation = field(default_factory=OfConversation)


class Memory:
    """It forgets what has gone unused for longest."""

    def __init__(self) -> None:
        self._models = lru_cache(_MOST_MODELS)(lambda _: OfModel())
        self._conversations = lru_cache(_MOST_CONVERSATIONS)(lambda _: OfConversation())

    def recall(self, job: Job) -> Known:
        source = job.endpoint, job.request.model
        conversation = self._conversations((source, job.original.conversation_key))
        if job.request.is_first_turn:  # A user who has cured the server often begins anew.
            conversation.edits, conversation.withdrawn = [], []
        return Known(self._models(source), conversation)
