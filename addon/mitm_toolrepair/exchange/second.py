"""Judges the answers to a question that toolrepair has asked, and joins the best to the first."""

from dataclasses import dataclass, field

from ..common.findings import UNFIXED, Asking, Finding, Outcome, Repair
from ..leaks.ledger import FAILED_CALLS
from ..turn.model import Call, Stop
from ..turn.verdict import AskAgain, Deliver, StallKind, Verdict, joined
from ..wire.events import Object
from .reading import Reading

_MOST_QUESTIONS = 2


def _is_replaced(finding: Finding) -> bool:
    return finding.outcome in (*UNFIXED, Outcome.FAILED) or finding.rules[0] in FAILED_CALLS


@dataclass
class Taken:
    """What the agent gets of a later answer."""

    calls: list[Call]
    text: str
    seals: list[Object]
    findings: list[Finding]


@dataclass
class Questioning:
    first: AskAgain
    kinds: list[StallKind] = field(default_factory=list)  # Of each question so far.
    best: Taken | None = None
    output_tokens: int = 0

    @property
    def may_go_on(self) -> bool:
        """A broken or empty answer is asked for twice, and an announcement once."""
        return len(self.kinds) < _MOST_QUESTIONS and StallKind.ANNOUNCED not in self.kinds

    def weigh(self, reading: Reading, verdict: Verdict, cost: Asking) -> None:
        cost.add(Asking(0, 0, reading.input_tokens, reading.output_tokens))
        self.output_tokens += reading.output_tokens
        is_announcement = isinstance(verdict, AskAgain) and verdict.stall.kind is StallKind.ANNOUNCED
        delivery = verdict.otherwise if isinstance(verdict, AskAgain) and is_announcement else verdict
        turn = reading.turn()
        if not isinstance(delivery, Deliver) or turn.stop is Stop.REFUSED:
            return
        text = "" if self.first.has_words else joined(delivery.texts)
        if delivery.calls or (text.strip() and turn.stop is not Stop.LENGTH and not turn.has_other_output):
            earlier_text = self.best.text if self.best else ""
            seals = reading.seals if delivery.calls else []
            self.best = Taken(delivery.calls, earlier_text or (text if text.strip() else ""), seals, reading.findings)

    def findings(self, of_first: list[Finding]) -> list[Finding]:
        """What was wrong with a reply that has been replaced is told as the reason, and is no longer a failure."""
        stall = Repair(str(self.first.stall.kind), self.first.stall.fault)
        if self.best is None:
            return [*of_first, Finding(Outcome.STALLED, [stall])]
        faults = [each for each in of_first if _is_replaced(each)]
        reasons = [fault.repairs[0] for fault in faults]
        tool, before = (faults[0].tool, faults[0].before) if faults else ("", "")
        rescue = Finding(Outcome.RESCUED, [*reasons, stall], tool, before, "\n".join(map(str, self.best.calls)))
        return [*(each for each in of_first if each not in faults), rescue, *self.best.findings]
