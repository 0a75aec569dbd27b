"""What was found in an exchange, as plain data. Every report is made from it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self


class Outcome(StrEnum):
    RECOVERED = "recovered"  # Markup became a call.
    REPAIRED = "repaired"  # A native call, or the stream round it, was mended.
    REWRITTEN = "rewritten"  # The agent got the same words and calls in other events.
    STRIPPED = "stripped"  # Markup was removed, and gave no call.
    LEFT = "left"  # Markup stayed text; the rule is the gate that stopped it.
    UNREPAIRABLE = "unrepairable"
    CUT_OFF = "cut-off"
    FAILED = "failed"  # The reply was turned into an error.
    GAVE_UP = "gave-up"  # A limit or an error in toolrepair: the reply passed on as it came.
    MENDED = "mended"  # The request was changed, and the provider took it.
    REFUSED = "refused"  # The provider's error went to the agent.
    RESCUED = "rescued"  # The reply would have stopped the agent, and a second answer was taken.
    STALLED = "stalled"  # The same, but there was no better answer, or none was asked for.


FIXED = frozenset(
    {Outcome.RECOVERED, Outcome.REPAIRED, Outcome.STRIPPED, Outcome.FAILED, Outcome.MENDED, Outcome.RESCUED}
)
UNFIXED = frozenset({Outcome.UNREPAIRABLE, Outcome.CUT_OFF, Outcome.GAVE_UP, Outcome.REFUSED, Outcome.STALLED})
# With these fixes the agent is worse off than it knows, so the user is warned.
COSTLY_FIXES = frozenset({"server-tools", "too-many-tools", "thinking-disabled", "history-as-text"})


@dataclass(frozen=True)
class Repair:
    """Holds one use of a rule. Only `rule` is free of text from the model."""

    rule: str
    hint: str
    path: str = ""
    was: str = field(default="", compare=False)  # The field's old name, if it has a new one.


@dataclass
class Finding:
    outcome: Outcome
    repairs: list[Repair]
    tool: str = ""
    before: str = ""
    after: str = ""
    status: int = 0  # With which the provider refused the request.

    @classmethod
    def of(cls, outcome: Outcome, rule: str, hint: str) -> Self:
        return cls(outcome, [Repair(rule, hint)])

    @property
    def is_routine(self) -> bool:
        """Says whether it is no news: a fix that was learnt before, or a change of form."""
        return self.outcome is Outcome.REWRITTEN or (self.outcome is Outcome.MENDED and not self.status)

    @property
    def rules(self) -> list[str]:
        return list(dict.fromkeys(repair.rule for repair in self.repairs))


@dataclass
class Transcript:
    reasoning: str = ""
    text: str = ""
    calls: list[str] = field(default_factory=list)
    stop: str = ""


@dataclass
class Asking:
    """Holds what the further requests cost."""

    times: int = 0
    helped: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def add(self, other: "Asking") -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)

    def __str__(self) -> str:
        tokens = f"{self.input_tokens:,} input and {self.output_tokens:,} output tokens more"
        return f"asked again {self.times}, helped {self.helped}, {tokens}"
