"""Works out the report on an exchange from its attempts and its reply. It changes nothing."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from ..common.findings import FIXED, UNFIXED, Asking, Finding, Outcome, Repair, Transcript
from ..exchange.attempt import Attempt, Purpose, Refused, Unreachable, Unread, last_taken
from ..exchange.exchange import Exchange
from ..exchange.job import Access, Job
from ..exchange.learning import has_helped
from ..exchange.plan import MOST_USELESS_QUESTIONS, PAUSE_SECONDS, Error, Overflow, PassOn, mends
from ..exchange.reply import Reply, no_answer
from ..leaks.ledger import FAILED_CALLS, Gate
from ..request.diagnosis import Diagnosis
from ..request.fixes.base import Scope
from ..request.original import Seen
from ..request.recipe import Edit
from ..turn.model import FinishReason, Stall, Stalled, StallKind
from .report import Report

_PAUSED = "{} questions in a row did not help, so `{}` is paused for {} minutes"
_OVERFLOW = "the conversation is too long, and the agent was told so in the words that it compacts on"
_STATELESS = (
    "has no stored response for previous_response_id. Have the agent send its whole history; in VS Code, set "
    "zeroDataRetentionEnabled for the model"
)
_WITHHELD = "a call was withheld, so that no agent closes and runs it"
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


def report_on(exchange: Exchange, host: str = "", port: int = 0) -> Report:
    job, attempts = exchange.job, exchange.attempts
    taken = last_taken(attempts) or next((each for each in attempts if each.was_accepted), None)
    findings = [Finding(Outcome.GAVE_UP, [fault]) for fault in exchange.faults]
    findings += [*(_about_requests(attempts, taken) if taken else ()), *_about_drops(attempts)]
    answer = _before_and_after(exchange)
    findings += _about_last_step(exchange, answer[1] if answer else Transcript())
    if exchange.salvage and exchange.salvage.has_cut_off_call:
        findings.append(Finding.of(Outcome.CUT_OFF, "withheld", _WITHHELD))
    if exchange.reply.transcript:
        findings += _about_changed_bytes(exchange.reply, findings)
    if exchange.paused:
        hint = _PAUSED.format(MOST_USELESS_QUESTIONS, exchange.paused, PAUSE_SECONDS // 60)
        findings.append(Finding.of(Outcome.STALLED, "paused", hint))
    request_repairs = [edit.repair for edit in (taken or attempts[0]).ask.built.applied if _is_for_the_model(edit)]
    if attempts[0].ask.built.recipe.notes:
        request_repairs.append(Repair("note", "kept toolrepair's note to the model in its place"))
    return Report(
        host=host,
        model=job.request.model,
        api=job.original.api.name,
        findings=findings,
        request_repairs=request_repairs,
        answers=[answer] if answer else [],
        offered=sorted({each.tool for each in findings if job.request.tools.named(each.tool)}),
        is_observed=job.settings.observe,
        status=attempts[0].head.status,
        request_id=attempts[0].head.request_id,
        asking=_asking(attempts),
        port=port,
    )


def _is_for_the_model(edit: Edit) -> bool:
    """Says whether no provider asked for the edit."""
    return edit.scope is Scope.AHEAD and not edit.fix.answers


def _asking(attempts: Sequence[Attempt]) -> Asking:
    usages = [each.answer.usage for each in attempts if each.answer.usage.output_tokens or each.is_answered]
    cures = [each for each in attempts[1:] if each.was_accepted and not each.ask.stall]
    return Asking(
        times=len(attempts) - 1,
        helped=len(cures) + int(has_helped(attempts)),
        input_tokens=sum(usage.input_tokens for usage in usages[1:]),
        output_tokens=sum(usage.output_tokens for usage in usages[1:]),
    )


def _before_and_after(exchange: Exchange) -> tuple[Transcript, Transcript] | None:
    """Gives the reply as the provider first sent it, and as the agent got it."""
    step, reply = exchange.last_step, exchange.reply
    after = Transcript(stop="error") if isinstance(step, Error) else reply.transcript
    if after:
        return next(each for each in exchange.attempts if each.is_taken).answer.turn.transcript(), after
    passed = reply.source or exchange.attempts[-1] if exchange.faults else None
    if isinstance(step, PassOn) and not _is_refusal(step.attempt):
        passed = step.attempt
    if passed is None or not passed.answer.has_events:
        return None
    return passed.answer.turn.transcript(), passed.answer.turn.transcript()


def _about_requests(attempts: Sequence[Attempt], taken: Attempt) -> Iterator[Finding]:
    """Tells what it took to get a request that the provider answered."""
    first = attempts[0]
    failed = [before for before, each in pairwise(attempts) if each.ask.purpose is Purpose.RETRY]
    if failed and taken.was_accepted:
        error = failed[0].outcome.diagnosis if isinstance(failed[0].outcome, Refused) else None
        hint = "the provider failed" if error else "the connection broke"
        rescue = Finding.of(Outcome.RESCUED, StallKind.BROKEN.value, f"{hint}, and a later request was answered")
        yield replace(rescue, before=error.text, status=error.status) if error else rescue
    repairs = [edit.repair for edit in taken.ask.built.applied if not _is_for_the_model(edit)]
    if isinstance(first.outcome, Refused) and first not in failed and first is not taken:
        if taken.ask.built.applied == first.ask.built.applied:
            repairs = [Repair("as-sent", "sent the same request again")]
        repairs = repairs or [Repair("as-sent", "took back what had been applied ahead")]
        yield Finding(Outcome.MENDED, repairs, before=first.outcome.diagnosis.text, status=first.head.status)
    elif repairs:
        yield Finding(Outcome.MENDED, repairs)


def _about_drops(attempts: Sequence[Attempt]) -> Iterator[Finding]:
    for seen, count in {each.seen: each.answer.usage.input_tokens for each in attempts}.items():
        if seen in _DROPS:
            rule, hint = _DROPS[seen]
            yield Finding.of(Outcome.CUT_OFF, rule, hint.format(count))


def _about_last_step(exchange: Exchange, after: Transcript) -> Iterator[Finding]:
    step = exchange.last_step
    if isinstance(step, Error) or exchange.reply.transcript:
        yield from _about_answers([each for each in exchange.attempts if each.is_taken], after)
    elif isinstance(step, Overflow):
        error = step.diagnosis
        yield Finding(Outcome.FAILED, [Repair("overflow", _OVERFLOW)], before=error.text, status=error.status)
    elif isinstance(step, PassOn):
        attempt = step.attempt
        if isinstance(attempt.outcome, Refused) and _is_refusal(attempt):
            yield _about_refusal(exchange, attempt, attempt.outcome.diagnosis)
        elif isinstance(attempt.outcome, Unreachable):
            yield Finding.of(Outcome.REFUSED, "unreachable", no_answer(exchange.job, attempt))
        elif not isinstance(attempt.outcome, Unread):
            yield Finding.of(Outcome.CUT_OFF, "broken-reply", "the reply broke off before its end")
        if attempt.answer.turn.natives.unfinished():
            yield Finding.of(Outcome.CUT_OFF, "withheld", _WITHHELD)


def _is_refusal(attempt: Attempt) -> bool:
    """An error that follows the start of an answer is told as a broken reply."""
    return isinstance(attempt.outcome, Refused) and not attempt.answer.has_released


def _objection(job: Job, diagnosis: Diagnosis) -> str:
    previous = job.request.previous_response
    if previous and (previous in diagnosis.text or re.search("previous.response", diagnosis.text, re.IGNORECASE)):
        return _STATELESS
    if diagnosis.status == 404 and "/v1/v1/" in job.endpoint:
        return "the path has /v1 twice; take it off the end of the agent's base URL"
    return f"objects to {diagnosis.causes[0]}"


def _about_refusal(exchange: Exchange, attempt: Attempt, diagnosis: Diagnosis) -> Finding:
    attempts = exchange.attempts
    if exchange.job.access is Access.RESEND:
        verb, edits = "did not help", attempts[-1].ask.built.applied
    else:
        asks = (ask for ask in mends(exchange.job, exchange.known, attempts) if ask.purpose is not Purpose.UNCHANGED)
        verb, edits = "would be tried", next((ask.built.applied for ask in asks), ())
    new = [edit.repair for edit in edits if edit not in attempts[0].ask.built.applied]
    tried = [Repair(each.rule, f"{verb}: {each.hint}", each.path) for each in new]
    answer = "an error" if attempt.head.status == 200 else attempt.head.status
    error = Repair("provider-error", f"the provider answered with {answer}, and {_objection(exchange.job, diagnosis)}")
    return Finding(Outcome.REFUSED, [*tried, error], before=diagnosis.text, status=attempt.head.status)


def _reason(stall: Stall) -> Repair:
    return Repair(str(stall.kind), stall.fault)


def _is_failure(finding: Finding) -> bool:
    return finding.outcome in (*UNFIXED, Outcome.FAILED) or finding.rules[-1] in (*FAILED_CALLS, Gate.UNANNOUNCED)


def _about_answers(taken: Sequence[Attempt], after: Transcript) -> Iterator[Finding]:
    """A fault of an answer that was replaced is told as the reason, and not as a failure."""
    *replaced, last = taken
    for attempt in replaced:
        findings = attempt.answer.turn.findings
        failures = [each for each in findings if _is_failure(each)]
        yield from (each for each in findings if each not in failures)
        if isinstance(attempt.outcome, Stalled):
            reasons = [*(each.repairs[0] for each in failures), _reason(attempt.outcome.stall)]
            tool, before = (failures[0].tool, failures[0].before) if failures else ("", "")
            yield Finding(Outcome.RESCUED, reasons, tool, before, "\n".join(after.calls))
    for finding in last.answer.turn.findings:
        was_not_needed = finding.outcome is Outcome.FAILED and after.stop == FinishReason.PLAIN
        yield replace(finding, outcome=Outcome.REPAIRED) if was_not_needed else finding
    # Markup that was only shown stops no agent.
    if isinstance(last.outcome, Stalled) and last.outcome.stall.kind is not StallKind.UNANNOUNCED:
        yield Finding(Outcome.STALLED, [_reason(last.outcome.stall)])


def _about_changed_bytes(reply: Reply, findings: Sequence[Finding]) -> list[Finding]:
    """Tells of those that no other finding accounts for."""
    if not reply.has_changed_bytes:
        return []
    if reply.has_calls_ahead:
        return [Finding.of(Outcome.REWRITTEN, "long-call", "streamed a call that took long, ahead of the reply's end")]
    if {each.outcome for each in findings} & (FIXED | UNFIXED) - {Outcome.MENDED}:
        return []
    return [Finding.of(Outcome.REWRITTEN, "usual-form", "wrote the reply in the form that every client reads")]
