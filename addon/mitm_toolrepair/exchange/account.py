"""What happened in one exchange, as plain data."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ..common.findings import Asking, Finding, Outcome, Repair, Transcript
from ..common.limits import Limit, LimitExceeded
from ..turn.turn import Turn
from ..wire.inflate import Corrupt


@dataclass
class Account:
    findings: list[Finding] = field(default_factory=list)
    request_repairs: list[Repair] = field(default_factory=list)  # Those that no provider asked for.
    answers: list[tuple[Transcript, Transcript]] = field(default_factory=list)  # Before and after, for each choice.
    asking: Asking = field(default_factory=Asking)

    def add(self, outcome: Outcome, rule: str, hint: str) -> None:
        self.findings.append(Finding(outcome, [Repair(rule, hint)]))

    def give_up(self, error: Exception) -> None:
        if isinstance(error, RecursionError):
            error = LimitExceeded(Limit.NESTING_DEPTH)
        if isinstance(error, LimitExceeded | Corrupt):
            self.add(Outcome.GAVE_UP, "limit" if isinstance(error, LimitExceeded) else "encoding", str(error))
        else:
            self.add(
                Outcome.GAVE_UP, "internal-error", f"toolrepair failed with {type(error).__name__}; please report it"
            )

    def add_unchanged(self, turns: Iterable[Turn]) -> None:
        self.answers = self.answers or [(turn.transcript(), turn.transcript()) for turn in turns]
