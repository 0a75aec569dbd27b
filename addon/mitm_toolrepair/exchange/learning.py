"""What one exchange teaches, and whom."""

from collections.abc import Sequence

from ..request.fixes.base import Cost, Scope
from ..request.loops import one_for_each_place
from ..request.original import Seen, is_a_window, what_was_seen
from ..request.recipe import Edit
from ..turn.model import Deliver, StallKind
from ..wire.api import Writer
from .attempt import Attempt, Purpose, Unread, last_taken
from .job import Job, Known
from .plan import MOST_USELESS_QUESTIONS, PAUSE_SECONDS, Error, LastStep, Overflow, PassOn
from .questions import MOST_SCHEMA_FAILURES, failed_with_json_schema

_MOST_NOTES = 64
_BYTES_PER_TOKEN = 5  # A request with fewer has lost nothing, and need not be read again.


def learn(job: Job, known: Known, attempts: Sequence[Attempt], step: LastStep, now: float) -> StallKind | None:
    """Gives the kind of question that is paused from now on, if there is one."""
    _learn_fixes(known, attempts)
    _learn_drops(job, known, attempts)
    for attempt in attempts:
        if failed_with_json_schema(attempt):
            known.model.json_schema_failures += 1 if attempt.head.status >= 500 else MOST_SCHEMA_FAILURES
        elif attempt.ask.uses_json_schema and attempt.is_answered:
            known.model.json_schema_failures = 0
    conversation, last = known.conversation, attempts[-1]
    owed = job.original.note(step.owed_note) if isinstance(step, Error) and step.owed_note else ()
    notes = one_for_each_place(*conversation.notes, *owed, *last.ask.built.recipe.notes)
    conversation.notes = notes[-_MOST_NOTES:]
    if isinstance(step, Error):
        conversation.failures += 1
    elif isinstance(step, Deliver) and not step.notice:
        conversation.failures = 0  # Only a good reply ends the row: Claude Code retries a 400 too.
    was_tried_again = len(attempts) > 1 or conversation.last_defeat[0] == job.original.length
    if isinstance(step, PassOn | Overflow) and was_tried_again and not isinstance(last.outcome, Unread):
        conversation.last_defeat = job.original.length, now
    elif last.was_accepted:
        conversation.last_defeat = -1, now
    return _count_questions(known, attempts, now)


def seen_by(job: Job, known: Known, attempt: Attempt) -> Seen:
    """Notices a server that answers 200, but drops the tools or the start of the prompt."""
    model, count = known.model, attempt.answer.usage.input_tokens
    if not (attempt.is_answered and count) or job.request.server_keeps_history:
        return Seen.UNKNOWN
    if count * _BYTES_PER_TOKEN > len(job.original.body):
        return Seen.UNKNOWN
    if is_a_window(count):
        return Seen.UNKNOWN if model.has_cut_a_prompt else what_was_seen(job.original, count)
    if model.are_tools_checked or known.conversation.has_had_a_count:
        return Seen.UNKNOWN
    if attempt.answer.has_action or attempt.ask.built.applied:
        return Seen.UNKNOWN
    return what_was_seen(job.original, count)


def learn_from_writer(job: Job, known: Known, writer: Writer) -> None:
    """The agent's next request may refer to things that only toolrepair has made."""
    known.conversation.add(Edit("loose-item", item_id) for item_id in writer.loose_ids)
    if writer.stored and job.request.server_stores_reply:
        known.model.remember(writer.stored)


def _learn_fixes(known: Known, attempts: Sequence[Attempt]) -> None:
    """Learns from the first request that the provider took."""
    accepted = next((n for n, each in enumerate(attempts) if each.was_accepted), None)
    if accepted is None or accepted == 0:  # A request that works at once teaches nothing.
        return
    first, built = attempts[0].ask.built, attempts[accepted].ask.built
    new = [edit for edit in built.applied if edit not in first.recipe.edits]
    # Beside a fix that loses something, a harmless one may not have been needed.
    needed_a_loss = any(edit.fix.cost is not Cost.HARMLESS for edit in new)
    for edit in new:
        if edit.scope is Scope.MODEL and not needed_a_loss:
            known.model.add([edit])
        elif edit.scope is not Scope.REQUEST:
            known.conversation.add([edit])
    has_guessed = any(each.ask.purpose is Purpose.GUESS for each in attempts[: accepted + 1])
    taken_back = [edit for edit in first.applied if edit not in built.recipe.edits]
    known.conversation.withdraw(taken_back)
    if not has_guessed:
        known.model.withdraw(edit for edit in taken_back if edit.scope is not Scope.CONVERSATION)


def _learn_drops(job: Job, known: Known, attempts: Sequence[Attempt]) -> None:
    model = known.model
    for each in attempts:
        if each.answer.has_action or each.seen in (Seen.ALL, Seen.NO_TOOLS, Seen.ONLY_FUNCTIONS):
            model.are_tools_checked = True
        known.conversation.has_had_a_count |= bool(each.answer.usage.input_tokens and job.request.tools)
        model.has_cut_a_prompt |= each.seen is Seen.ONE_WINDOW


def has_helped(attempts: Sequence[Attempt]) -> bool:
    best = last_taken(attempts)
    return best is not None and best.ask.stall is not None and best.is_answered


def _count_questions(known: Known, attempts: Sequence[Attempt], now: float) -> StallKind | None:
    """A question that the provider did not answer is not held against its kind."""
    stalls = [each.ask.stall for each in attempts if each.ask.stall and each.is_answered]
    if not stalls or stalls[0].kind is StallKind.UNANNOUNCED:  # No call is a good answer too.
        return None
    model, kind = known.model, stalls[0].kind
    model.useless[kind] = 0 if has_helped(attempts) else model.useless[kind] + 1
    if model.useless[kind] < MOST_USELESS_QUESTIONS:
        return None
    model.paused_until[kind] = now + PAUSE_SECONDS
    return kind
