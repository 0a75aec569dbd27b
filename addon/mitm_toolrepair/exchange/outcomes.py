"""Why a request is sent to the provider, and how it can end."""

from dataclasses import dataclass
from enum import Enum, auto

from ..request.diagnosis import Diagnosis
from ..request.recipe import Built
from ..turn.verdict import Stall, Verdict


class Purpose(Enum):
    FIRST = auto()
    FIX = auto()  # It has a fix for what an error named.
    UNCHANGED = auto()  # A vague error may pass by itself.
    GUESS = auto()
    QUESTION = auto()  # The last answer would have stopped the agent.
    RETRY = auto()  # The provider failed, in a way that may pass.


@dataclass(frozen=True)
class Ask:
    """This request is to be sent. The last response is over, or no longer wanted."""

    built: Built
    purpose: Purpose
    stall: Stall | None = None  # The one that it asks about.
    is_buffered: bool = False  # None of its answer goes out before it proves to be wanted.
    delay: float = 0

    @property
    def uses_json_schema(self) -> bool:
        return self.built.recipe.uses_json_schema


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


AttemptOutcome = Verdict | Refused | Broke | Unreachable | Silent | Unread
