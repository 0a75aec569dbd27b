"""What was found in a reply, as plain data. The console, the flow's comment and the log are all made from it."""

from dataclasses import dataclass, field
from enum import StrEnum


class Outcome(StrEnum):
    RECOVERED = "recovered"  # Markup became a call.
    REPAIRED = "repaired"  # A native call, or the stream round it, was mended.
    STRIPPED = "stripped"  # Markup was removed, and gave no call.
    LEFT = "left"  # Markup stayed text; the rule is the gate that stopped it.
    UNREPAIRABLE = "unrepairable"
    CUT_OFF = "cut-off"
    FAILED = "failed"  # The reply was turned into an error, so that the agent retries.
    GAVE_UP = "gave-up"  # A limit or an error in toolrepair: the reply passed on as it came.


FIXED = frozenset({Outcome.RECOVERED, Outcome.REPAIRED, Outcome.STRIPPED, Outcome.FAILED})
UNFIXED = frozenset({Outcome.UNREPAIRABLE, Outcome.CUT_OFF, Outcome.GAVE_UP})


@dataclass(frozen=True)
class Repair:
    """One use of a rule. Only `rule` is free of text from the model."""

    rule: str
    hint: str
    path: str = ""


@dataclass
class Finding:
    outcome: Outcome
    repairs: list[Repair]
    tool: str = ""
    before: str = ""
    after: str = ""

    @property
    def rules(self) -> list[str]:
        return list(dict.fromkeys(repair.rule for repair in self.repairs))


@dataclass
class Transcript:
    """A reply as a person would read it."""

    reasoning: str = ""
    text: str = ""
    calls: list[str] = field(default_factory=list)
    stop: str = ""
