"""What happened in one exchange, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from ..common.findings import FIXED, UNFIXED, Asking, Finding, Outcome, Repair, Transcript
from ..common.limits import Limit, LimitExceeded
from ..leaks.ledger import FAILED_CALLS, Gate
from ..request.diagnosis import Diagnosis
from ..request.fixes import Scope
from ..request.recipe import Edit
from ..request.sizes import Seen
from ..turn.model import Stop
from ..turn.verdict import AskAgain, Stall, StallKind
from ..wire.inflate import Corrupt
from .attempt import Attempt
from .fates import Answered, Refused, Tried, Why, standing
from .learning import has_helped
from .plan import MOST_USELESS_QUESTIONS, PAUSE_SECONDS
from .relay import Unreadable

_PAUSED = (
    f"{MOST_USELESS_QUESTIONS} questions in a row did not help, so `{{}}` is paused for {PAUSE_SECONDS // 60} minutes"
)
_DROPS = {
    Seen.ONE_WINDOW: (
        "prompt-cut",
        "the server cut the prompt to {:,} tokens, so the model misses most of it. Raise its window: "
        "OLLAMA_CONTEXT_LENGTH=65536 for `ollama serve`, or Context Length in LM Studio",
    ),
    Seen.NO_TOOLS: (
        "tools-dropped",
        "the server counted {:,} tokens, too few for the tools. If the model never calls one, try `toolrepair check`, "
        "and name the model in toolrepair_prompt_tools_models",
    ),
    Seen.ONLY_FUNCTIONS: (
        "tools-skipped",
        "the server counted {:,} tokens, so it seems to skip namespaces and custom tools, and to show the model only "
        "plain functions; `toolrepair check` tries it",
    ),
}


def _is_for_the_model(edit: Edit) -> bool:
    return edit.scope is Scope.AHEAD and not edit.fix.answers


def _is_replaced(finding: Finding) -> bool:
    return finding.outcome in (*UNFIXED, Outcome.FAILED) or finding.rules[-1] in (*FAILED_CALLS, Gate.UNANNOUNCED)


def _reason(stall: Stall) -> Repair:
    return Repair(str(stall.kind), stall.fault)


def _findings_of(attempt: Attempt) -> list[Finding]:
    return attempt.relay.reading.turn.findings if attempt.relay else []


@dataclass
class Account:
    findings: list[Finding] = field(default_factory=list)
    request_repairs: list[Repair] = field(default_factory=list)  # Those that no provider asked for.
    answer: tuple[Transcript, Transcript] | None = None  # As the provider first sent it, and as the agent got it.
    asking: Asking = field(default_factory=Asking)

    def add(self, outcome: Outcome, rule: str, hint: str) -> None:
        self.findings.append(Finding(outcome, [Repair(rule, hint)]))

    def add_fault(self, error: Exception) -> None:
        if isinstance(error, RecursionError):
            error = LimitExceeded(Limit.NESTING_DEPTH)
        if isinstance(error, LimitExceeded | Corrupt | Unreadable):
            self.add(Outcome.GAVE_UP, "limit" if isinstance(error, LimitExceeded) else "encoding", str(error))
        else:
            hint = f"toolrepair failed with {type(error).__name__}; please report it"
            self.add(Outcome.GAVE_UP, "internal-error", hint)

    def add_requests(self, attempts: Sequence[Attempt], tried: Sequence[Tried]) -> None:
        """What was changed in the request that the provider took, and what the further ones cost."""
        answers = [each for each in tried if each.usage.output_tokens or isinstance(each.fate, Answered)]
        self.asking = Asking(
            times=len(attempts) - 1,
            helped=int(has_helped(tried) or any(each.was_accepted and not each.ask.stall for each in tried[1:])),
            input_tokens=sum(each.usage.input_tokens for each in answers[1:]),
            output_tokens=sum(each.usage.output_tokens for each in answers[1:]),
        )
        taken = standing(tried) or next((each for each in tried if each.was_accepted), None)
        applied = (taken.ask if taken else attempts[0].ask).built.applied
        self.request_repairs = [edit.repair for edit in applied if _is_for_the_model(edit)]
        repairs = [edit.repair for edit in applied if not _is_for_the_model(edit)]
        if attempts[0].ask.built.recipe.notes:
            self.request_repairs.append(Repair("note", "kept toolrepair's note to the model in its place"))
        first = tried[0].fate if tried else None
        failures = [before.fate for before, each in pairwise(tried) if each.ask.why is Why.RETRY]
        if taken and taken.was_accepted and failures:
            error = failures[0].diagnosis if isinstance(failures[0], Refused) else None
            hint = "the provider failed" if error else "the connection broke"
            reason = Repair(StallKind.BROKEN.value, f"{hint}, and a later request was answered")
            text, status = (error.text, error.status) if error else ("", 0)
            self.findings.append(Finding(Outcome.RESCUED, [reason], before=text, status=status))
        if taken and isinstance(first, Refused) and first not in failures:
            is_same = taken.ask.built.applied == tried[0].ask.built.applied
            hint = "sent the same request again" if is_same else "took back what had been applied ahead"
            repairs = repairs if repairs and not is_same else [Repair("as-sent", hint)]
            self.findings.append(
                Finding(Outcome.MENDED, repairs, before=first.diagnosis.text, status=attempts[0].head.status)
            )
        elif taken and repairs:
            self.findings.append(Finding(Outcome.MENDED, repairs))

    def add_answers(self, attempts: Sequence[Attempt], tried: Sequence[Tried], after: Transcript) -> None:
        """What was wrong with an answer that another has replaced is told as the reason, and is no longer a failure."""
        *replaced, last = (number for number, each in enumerate(tried) if each.is_taken)
        for number in replaced:
            findings, fate = _findings_of(attempts[number]), tried[number].fate
            faults = [each for each in findings if _is_replaced(each)]
            self.findings += [each for each in findings if each not in faults]
            if isinstance(fate, Answered) and isinstance(fate.verdict, AskAgain):
                reasons = [*(fault.repairs[0] for fault in faults), _reason(fate.verdict.stall)]
                tool, before = (faults[0].tool, faults[0].before) if faults else ("", "")
                self.findings.append(Finding(Outcome.RESCUED, reasons, tool, before, "\n".join(after.calls)))
        own = _findings_of(attempts[last])
        is_plain = after.stop == Stop.PLAIN  # The failure that its answer called for was not needed.
        self.findings += [
            replace(each, outcome=Outcome.REPAIRED) if each.outcome is Outcome.FAILED and is_plain else each
            for each in own
        ]
        fate = tried[last].fate
        stall = fate.verdict.stall if isinstance(fate, Answered) and isinstance(fate.verdict, AskAgain) else None
        if stall and stall.kind is not StallKind.UNANNOUNCED:  # Markup that was only shown stops no agent.
            self.findings.append(Finding(Outcome.STALLED, [_reason(stall)]))
        first = attempts[(*replaced, last)[0]].relay
        self.answer = (first.reading.turn.transcript() if first else Transcript()), after

    def add_rewrite(self, *, is_for_a_long_call: bool) -> None:
        """Tells of changed bytes that no other finding accounts for."""
        if is_for_a_long_call:
            self.add(Outcome.REWRITTEN, "long-call", "streamed a call that took long, ahead of the reply's end")
        elif not any(
            each.outcome in (*FIXED, *UNFIXED) and each.outcome is not Outcome.MENDED for each in self.findings
        ):
            self.add(Outcome.REWRITTEN, "usual-form", "wrote the reply in the form that every client reads")

    def add_unchanged(self, attempt: Attempt) -> None:
        if attempt.relay and attempt.relay.has_events and not self.answer:
            self.answer = attempt.relay.reading.turn.transcript(), attempt.relay.reading.turn.transcript()

    def add_refusal(self, attempt: Attempt, refused: Refused, edits: Sequence[Edit], verb: str) -> None:
        """`edits` are those that did not help, or that would be tried."""
        diagnosis, status = refused.diagnosis, attempt.head.status
        tried = [Repair(edit.repair.rule, f"{verb}: {edit.repair.hint}", edit.repair.path) for edit in edits]
        answer = "an error" if status == 200 else status
        error = Repair("provider-error", f"the provider answered with {answer}, and objects to {diagnosis.causes[0]}")
        self.findings.append(Finding(Outcome.REFUSED, [*tried, error], before=diagnosis.text, status=status))

    def add_drops(self, tried: Sequence[Tried]) -> None:
        for seen, count in {each.seen: each.usage.input_tokens for each in tried}.items():
            if seen in _DROPS:
                rule, hint = _DROPS[seen]
                self.add(Outcome.CUT_OFF, rule, hint.format(count))

    def add_overflow(self, diagnosis: Diagnosis) -> None:
        repair = Repair(
            "overflow", "the conversation is too long, and the agent was told so in the words that it compacts on"
        )
        self.findings.append(Finding(Outcome.FAILED, [repair], before=diagnosis.text, status=diagnosis.status))

    def add_withheld_call(self) -> None:
        self.add(Outcome.CUT_OFF, "withheld", "a call was withheld, so that no agent closes and runs it")

    def add_pause(self, kind: str) -> None:
        self.add(Outcome.STALLED, "paused", _PAUSED.format(kind))
