"""How an attempt ended, and the record of it that `plan` reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from ..request.diagnosis import Diagnosis
from ..request.question import Said
from ..request.recipe import Built
from ..request.sizes import Seen
from ..turn.model import Stop
from ..turn.verdict import Stall, Verdict
from ..wire.events import Usage


class Why(Enum):
    """What an attempt is for."""

    FIRST = auto()
    NAMED = auto()  # It has a fix for what an error named.
    UNCHANGED = auto()  # A vague error may pass by itself.
    GUESS = auto()
    QUESTION = auto()  # The last answer would have stopped the agent.
    RETRY = auto()  # The provider failed, in a way that may pass.


@dataclass(frozen=True)
class Ask:
    """Send the provider a request. The last response is over, or no longer wanted."""

    built: Built
    why: Why
    stall: Stall | None = None  # The one that it asks about.
    waits_for_call: bool = False  # None of its answer goes out before it proves to be wanted.
    delay: float = 0

    @property
    def is_under_grammar(self) -> bool:
        return self.built.recipe.has_grammar


@dataclass(frozen=True)
class Answered:
    verdict: Verdict
    stop: Stop | None = None
    said: Said = field(default_factory=Said)
    has_words: bool = False
    has_action: bool = False  # A call that the agent can use, or something else for it to act on.


@dataclass(frozen=True)
class Refused:
    diagnosis: Diagnosis


@dataclass(frozen=True)
class Broke:
    """The connection broke, or the stream ended early."""


@dataclass(frozen=True)
class Unreachable:
    """No connection could be made."""

    reason: str


@dataclass(frozen=True)
class Silent:
    """Nothing has come for too long."""


@dataclass(frozen=True)
class Unread:
    """The provider took the request, and there is nothing to judge in its response."""


Fate = Answered | Refused | Broke | Unreachable | Silent | Unread


@dataclass(frozen=True)
class Tried:
    ask: Ask
    fate: Fate
    is_taken: bool = False  # The agent's reply goes on with this attempt.
    usage: Usage = field(default_factory=Usage)
    ran_tool: bool = False  # The server has run one of its own.
    may_sign: bool = False  # Its reasoning is of a kind that the provider signs at its end.
    seconds: float = 0  # That it took.
    seen: Seen = Seen.UNKNOWN  # Of the request, by the server's count of its tokens.

    @property
    def was_accepted(self) -> bool:
        return isinstance(self.fate, Answered | Unread)


def standing(tried: Sequence[Tried]) -> Tried | None:
    """The attempt that the agent's reply has come to."""
    return next((each for each in reversed(tried) if each.is_taken), None)
