"""What outlives an exchange, until the proxy stops."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from ..request.notes import Note
from ..request.recipe import Edit
from ..turn.verdict import StallKind
from ..wire.api import Stored
from .job import Job

_MOST_MODELS = 256
_MOST_CONVERSATIONS = 1024
_MOST_EDITS = 64
_MOST_STORED = 256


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
    """Holds what is known of one model at one endpoint."""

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
