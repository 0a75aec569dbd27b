"""What a fix is, and how one is declared."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import Enum, Flag, auto
from functools import partial
from typing import Any

from ...common.settings import Patterns, Settings
from ...turn.model import Request
from ...wire.conversation import Conversation
from ..causes import Cause
from ..diagnosis import Diagnosis


@dataclass(frozen=True)
class Case:
    conversation: Conversation  # The fix edits it in place.
    request: Request  # This is as the agent sent it.
    target: Any = None  # For a fix that changes only what an error has pointed to.


class Cost(Enum):
    HARMLESS = auto()  # It loses nothing that the model needs.
    LOSSY = auto()  # It changes what the model is told, or suits one provider and breaks another.
    LAST_RESORT = auto()  # Lossy, and tried only if the others have not helped.


class Reach(Enum):
    """Says what a fix may change."""

    SETTINGS = auto()  # Tools, parameters and headers.
    HISTORY = auto()
    BOTH = auto()
    JSON = auto()  # Any part, in the format's own terms.


class Scope(Enum):
    """Says for whom a fix that has worked is applied from then on."""

    MODEL = auto()  # At this endpoint.
    CONVERSATION = auto()
    REQUEST = auto()  # The next one needs another.
    AHEAD = auto()  # The settings ask for it, so there is nothing to learn.


class Guess(Flag):
    """Guesses go in rounds. Providers that demand reasoning are lax about fields."""

    HARMLESS = auto()
    STRICT = auto()
    LAX = auto()


Apply = Callable[[Case], None]
NO_ROUND = Guess(0)
LOSSY_ROUNDS = Guess.STRICT | Guess.LAX
EVERY_ROUND = Guess.HARMLESS | LOSSY_ROUNDS


@dataclass(frozen=True)
class Fix:
    name: str
    apply: Apply
    answers: tuple[Cause, ...]
    cost: Cost
    reach: Reach
    widest_scope: Scope = Scope.MODEL
    aim: Callable[[Diagnosis, Case], Iterable[Hashable]] | None = None  # It finds the targets.
    rivals: tuple[str, ...] = ()  # It takes their place.
    guessed_in: Guess = NO_ROUND
    guessed_for: str = ""  # A pattern for the models; empty for all.
    guessed_at: Callable[[Case], Iterable[Hashable]] = lambda _: [None]
    ahead_for: Callable[[Settings], Patterns] = lambda _: ()  # These models get it unasked.
    suits: Callable[[Settings], bool] = lambda _: True
    logged_as: str = ""

    @property
    def hint(self) -> str:
        """Users are shown the function's docstring."""
        sentence = self.apply.__doc__ or self.name
        return sentence[0].lower() + sentence[1:].removesuffix(".")

    @property
    def scope(self) -> Scope:
        """A lossy fix is tried anew in each conversation, since the server may be cured."""
        if self.widest_scope is Scope.MODEL and self.cost is not Cost.HARMLESS:
            return Scope.CONVERSATION
        return self.widest_scope


class Fixes(list[Fix]):
    """Holds a module's fixes in order. Its decorators take a name, causes and other fields."""

    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self.harmless = partial(self._declare, Cost.HARMLESS)
        self.lossy = partial(self._declare, Cost.LOSSY)
        self.last_resort = partial(self._declare, Cost.LAST_RESORT)

    def _declare(self, cost: Cost, name: str, *answers: Cause, **others: Any) -> Callable[[Apply], Apply]:
        def add(apply: Apply) -> Apply:
            self.append(Fix(name, apply, answers, cost, others.pop("reach", self._reach), **others))
            return apply

        return add
