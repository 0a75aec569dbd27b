"""What a fix is, and how one is declared."""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ...common.settings import Settings
from ...turn.model import Request
from ...wire.conversation import Conversation
from ..causes import Cause
from ..diagnosis import Diagnosis


@dataclass(frozen=True)
class Case:
    """A fix is given this."""

    conversation: Conversation  # The fix edits it in place.
    request: Request  # This is as the agent sent it.
    target: Any = None  # For a fix that changes only what an error has pointed to.


class Cost(Enum):
    HARMLESS = auto()  # It loses nothing that the model needs.
    LOSSY = auto()  # It changes what the model is told, or suits one provider and breaks another.
    LAST_RESORT = auto()  # Lossy, and tried only if the others have not helped.


class Reach(Enum):
    """Says what a fix may change."""

    SETTINGS = auto()  # Tools and parameters.
    HISTORY = auto()
    BOTH = auto()
    JSON = auto()  # Any part, in the format's own terms.
    HEADERS = auto()


class Scope(Enum):
    """Says for whom a fix that has worked is applied from then on."""

    MODEL = auto()  # At this endpoint.
    CONVERSATION = auto()
    REQUEST = auto()  # The next one needs another.
    AHEAD = auto()  # The settings ask for it, so there is nothing to learn.


class Guess(Enum):
    """Guesses go in rounds. Providers that demand reasoning are lax about fields, and the others are strict."""

    HARMLESS = auto()
    STRICT = auto()
    LAX = auto()


LOSSY_ROUNDS = (Guess.STRICT, Guess.LAX)
EVERY_ROUND = tuple(Guess)


@dataclass(frozen=True)
class Fix:
    name: str
    apply: Callable[[Case], None]
    answers: tuple[Cause, ...] = ()
    cost: Cost = Cost.HARMLESS
    reach: Reach = Reach.SETTINGS
    widest_scope: Scope = Scope.MODEL
    aim: Callable[[Diagnosis, Case], Iterable[Hashable]] | None = None  # Finds the targets of one that takes them.
    rivals: tuple[str, ...] = ()  # It takes their place.
    guessed_in: tuple[Guess, ...] = ()
    guessed_for: str = ""  # A pattern for the models; empty for all.
    guessed_at: Callable[[Case], Iterable[Hashable]] = lambda _: [None]
    is_ahead: Callable[[Settings, str], bool] = lambda _settings, _model: False
    suits: Callable[[Settings], bool] = lambda _: True
    logged_as: str = ""

    @property
    def hint(self) -> str:
        """Users are shown the function's docstring."""
        sentence = self.apply.__doc__ or self.name
        return sentence[0].lower() + sentence[1:].removesuffix(".")

    @property
    def scope(self) -> Scope:
        """A fix that loses something is tried anew in each conversation, since the server may have been cured."""
        if self.widest_scope is Scope.MODEL and self.cost is not Cost.HARMLESS:
            return Scope.CONVERSATION
        return self.widest_scope

    def is_guessed(self, guess: Guess, model: str) -> bool:
        return guess in self.guessed_in and bool(re.search(self.guessed_for, model, re.IGNORECASE))


def _declaring(cost: Cost) -> Callable[..., Callable[[Callable[[Case], None]], Fix]]:
    def declare(name: str, *answers: Cause, **others: Any) -> Callable[[Callable[[Case], None]], Fix]:
        return lambda apply: Fix(name, apply, answers, cost, **others)

    return declare


# Each makes a `Fix` of a function. They take its name, the causes that it answers, and its other fields.
harmless, lossy, last_resort = _declaring(Cost.HARMLESS), _declaring(Cost.LOSSY), _declaring(Cost.LAST_RESORT)
