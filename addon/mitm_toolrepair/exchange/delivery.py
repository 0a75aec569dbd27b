"""What the agent gets at the end of a reply, and what is reported of it."""

from dataclasses import dataclass, field
from typing import Self

from ..common.findings import Finding, Transcript
from ..turn.model import Stop
from ..turn.turn import Turn
from ..turn.verdict import AskAgain, Fail, Texts, Verdict, joined
from ..wire.api import Ending
from .reading import Reading
from .second import Questioning


@dataclass
class Delivery:
    findings: list[Finding]
    texts: Texts = field(default_factory=dict)
    endings: dict[int, Ending] = field(default_factory=dict)
    answers: list[tuple[Transcript, Transcript]] = field(default_factory=list)
    is_failure: bool = False

    @classmethod
    def of(cls, verdicts: dict[int, Verdict], reading: Reading) -> Self:
        """With no second answer."""
        delivery, failures = cls(reading.findings), 0
        for choice, verdict in verdicts.items():
            if isinstance(verdict, AskAgain):
                delivery.findings, verdict = Questioning(verdict).findings(delivery.findings), verdict.otherwise
            if isinstance(verdict, Fail):
                failures += 1
                ending = Ending([], Stop.PLAIN)  # For one choice of several, which cannot fail alone.
            else:
                ending = Ending(
                    verdict.calls if verdict.changes_calls or reading.must_rewrite_calls else None, verdict.stop
                )
            delivery._add(choice, reading.turn(choice), verdict.texts, ending)
        delivery.is_failure = failures == len(verdicts)
        for _, after in delivery.answers if delivery.is_failure else ():
            after.stop = "error"
        return delivery

    @classmethod
    def after(cls, questioning: Questioning, reading: Reading) -> Self:
        if (taken := questioning.best) is None:
            return cls.of({0: questioning.first}, reading)
        delivery, stop = cls(questioning.findings(reading.findings)), Stop.TOOLS if taken.calls else Stop.PLAIN
        ending = Ending(taken.calls, stop, taken.seals, taken.text, questioning.output_tokens)
        delivery._add(0, reading.turn(), questioning.first.texts, ending)
        return delivery

    def _add(self, choice: int, turn: Turn, texts: Texts, ending: Ending) -> None:
        self.texts |= texts
        self.endings[choice] = ending
        before = turn.transcript()
        calls = before.calls if ending.calls is None else [str(call) for call in (*turn.sent_calls, *ending.calls)]
        text, stop = joined(texts) + ending.text, str(ending.stop or before.stop)
        self.answers.append((before, Transcript(joined(texts, reasoning=True), text, calls, stop)))
