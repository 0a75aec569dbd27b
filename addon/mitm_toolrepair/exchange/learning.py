"""What one exchange teaches, and whom."""

from collections.abc import Sequence

from ..request.fixes import Cost, Scope
from ..request.recipe import Edit
from ..request.sizes import Seen
from ..turn.verdict import Deliver, StallKind
from ..wire.api import Writer
from .fates import Answered, Tried, Unread, Why, standing
from .job import Job
from .memory import Known
from .plan import MOST_USELESS_QUESTIONS, PAUSE_SECONDS, Decision, Error, PassOn
from .questions import refuses_grammar

_MOST_NOTES = 64


def learn(job: Job, known: Known, tried: Sequence[Tried], decision: Decision, now: float) -> None:
    _learn_fixes(known, tried)
    _count_questions(known, tried, now)
    _learn_drops(job, known, tried)
    known.model.refuses_grammar |= any(map(refuses_grammar, tried))
    conversation = known.conversation
    owed = job.original.note(decision.owed_note) if isinstance(decision, Error) and decision.owed_note else ()
    notes = {note.place: note for note in (*owed, *tried[-1].ask.built.recipe.notes)}
    conversation.notes = tuple(({note.place: note for note in conversation.notes} | notes).values())[-_MOST_NOTES:]
    if isinstance(decision, Error):
        conversation.failures += 1
    elif isinstance(decision, Deliver) and not decision.notice:
        conversation.failures = 0  # Only a good reply ends the row: Claude Code retries a 400 too.
    is_long_fought = len(tried) > 1 or conversation.last_defeat[0] == job.original.length
    if isinstance(decision, PassOn) and is_long_fought and not isinstance(tried[-1].fate, Unread):
        conversation.last_defeat = job.original.length, now
    elif tried[-1].was_accepted:
        conversation.last_defeat = -1, now


def learn_from_writer(job: Job, known: Known, writer: Writer) -> None:
    """The agent's next request may refer to things that only toolrepair has made."""
    known.conversation.add(Edit("loose-item", item_id) for item_id in writer.loose_ids)
    if writer.stored and job.request.server_stores_reply:
        known.model.remember(writer.stored)


def _learn_fixes(known: Known, tried: Sequence[Tried]) -> None:
    """From the first request that the provider took. What only a question needed says nothing of the agent's own."""
    accepted = next((n for n, each in enumerate(tried) if each.was_accepted), None)
    if not accepted or tried[accepted].ask.is_under_grammar:
        return
    first, built = tried[0].ask.built, tried[accepted].ask.built
    new = [edit for edit in built.applied if edit not in first.recipe.edits]
    # Beside a fix that loses something, a harmless one may not have been needed.
    needed_a_loss = any(edit.fix.cost is not Cost.HARMLESS for edit in new)
    for edit in new:
        if edit.scope is Scope.MODEL and not needed_a_loss:
            known.model.add([edit])
        elif edit.scope is not Scope.REQUEST:
            known.conversation.add([edit])
    has_guessed = any(each.ask.why is Why.GUESS for each in tried[: accepted + 1])
    taken_back = [edit for edit in first.applied if edit not in built.recipe.edits]
    known.conversation.withdraw(taken_back)
    if not has_guessed:
        known.model.withdraw(edit for edit in taken_back if edit.scope is not Scope.CONVERSATION)


def _learn_drops(job: Job, known: Known, tried: Sequence[Tried]) -> None:
    model = known.model
    for each in tried:
        has_action = isinstance(each.fate, Answered) and each.fate.has_action
        model.are_tools_checked |= has_action or each.seen in (Seen.ALL, Seen.NO_TOOLS, Seen.ONLY_FUNCTIONS)
        known.conversation.has_had_a_count |= bool(each.usage.input_tokens and job.request.tools)
        model.has_cut_a_prompt |= each.seen is Seen.ONE_WINDOW


def has_helped(tried: Sequence[Tried]) -> bool:
    best = standing(tried)
    return best is not None and best.ask.stall is not None and isinstance(best.fate, Answered)


def _count_questions(known: Known, tried: Sequence[Tried], now: float) -> None:
    """A question that the provider did not answer is not held against its kind."""
    stalls = [each.ask.stall for each in tried if each.ask.stall and isinstance(each.fate, Answered)]
    if not stalls or stalls[0].kind is StallKind.UNANNOUNCED:  # No call is a good answer to that question too.
        return
    model, kind = known.model, stalls[0].kind
    model.useless[kind] = 0 if has_helped(tried) else model.useless[kind] + 1
    if model.useless[kind] >= MOST_USELESS_QUESTIONS:
        model.paused_until[kind] = now + PAUSE_SECONDS
