"""The verdict on an answer: it can be delivered, it has failed, or it would stop the agent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from .channel import Channel, Remains
from .model import TEXT, Call, FinishReason

Texts = dict[Channel, Remains]


def joined(texts: Texts, *, reasoning: bool = False) -> str:
    return "".join(str(remains) for channel, remains in texts.items() if (channel.kind != TEXT) == reasoning)


class StallKind(StrEnum):
    """A reply can stop an agent in these ways."""

    EMPTY = "empty"
    NO_CALL = "no-call"
    CUT_OFF = "cut-off"
    UNUSABLE = "unusable"
    CALL_SHAPED = "call-shaped"
    ANNOUNCED = "announced"
    UNANNOUNCED = "unannounced"
    BROKEN = "broken"
    LOOP = "loop"
    RUNAWAY = "runaway"


@dataclass(frozen=True)
class Stall:
    kind: StallKind
    fault: str  # For the model and the user alike, so it quotes nothing that the model wrote.


@dataclass
class Deliver:
    texts: Texts
    calls: list[Call] = field(default_factory=list)  # Those that the agent has not had yet.
    changes_calls: bool = False
    finish_reason: FinishReason | None = None  # If the agent must get another than the provider's.
    notice: str = ""  # What toolrepair has to say to the user.


@dataclass
class Fail:
    """The agent gets an error, so that it tries again."""

    texts: Texts
    notice: str = ""  # For the user, if the reply is delivered after all.


@dataclass
class Abandoned:
    """The agent has the start of a broken call. Only an error keeps it from running that."""

    texts: Texts
    stall: Stall


@dataclass
class Stalled:
    """The answer would stop the agent, so the model may be asked again."""

    stall: Stall
    otherwise: Deliver | Fail
    texts: Texts  # Without the markup that a second answer replaces.
    has_words: bool
    without_repeated: Callable[[Sequence[Call]], Texts] | None = None

    def texts_before(self, calls: Sequence[Call]) -> Texts:
        """Gives what stays of this answer when a second one goes on with these calls."""
        return self.without_repeated(calls) if self.without_repeated else self.texts


Verdict = Deliver | Fail | Abandoned | Stalled
