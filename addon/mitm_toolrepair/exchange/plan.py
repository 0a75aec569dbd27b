"""Chooses each attempt, and how the exchange ends. It holds the only budget."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ..request import mending
from ..request.causes import Cause
from ..request.diagnosis import Diagnosis
from ..request.fixes.base import Scope
from ..request.loops import Note, belonging_to, on_loop, one_for_each_place
from ..request.recipe import Builder, Edit, Recipe, build
from ..turn.model import Abandoned, Deliver, FinishReason, Stalled, StallKind, Verdict
from ..wire.framing import Content
from ..wire.http import Head
from . import questions
from .attempt import Ask, Attempt, Broke, Purpose, Refused, Unreachable, last_taken
from .job import Access, Job, Known
from .reply import Reply

MOST_REQUESTS = 5
MOST_USELESS_QUESTIONS = 3  # In a row, before their kind is paused.
PAUSE_SECONDS = 600
_RETRY_DELAYS = (0.5, 2.0)
_QUICK_FAILURE_SECONDS = 10  # After a slower one, a second try could outlast the agent's patience.
MOST_FAILURES = 2  # In a row, that the agent is told to retry. It would go on for ever.
_AGENT_RETRY_SECONDS = 120  # For so long, the same request again is the agent's own retry.

# One agent retries only if the message has these words.
_RETRY = "toolrepair: the model stopped for tool use but sent no whole call (500 server error); please retry"
_ABANDONED = "toolrepair: a long tool call was cut off or broken, and must not run (500 server error); please retry"
_GIVE_UP = "toolrepair: the model keeps stopping for tool use without a whole call. Try another model or provider."


@dataclass(frozen=True)
class PassOn:
    """The agent gets one attempt's response as it came: an error, or a reply that broke."""

    attempt: Attempt


@dataclass(frozen=True)
class Overflow:
    """The conversation is too long, and the agent is told so in the words that it compacts on."""

    attempt: Attempt
    diagnosis: Diagnosis


@dataclass(frozen=True)
class Error:
    """The agent gets an error of toolrepair's own."""

    message: str
    status: int
    owed_note: str = ""  # What the model is told when the agent tries again.


LastStep = Deliver | PassOn | Overflow | Error


def plan(job: Job, known: Known, attempts: Sequence[Attempt], reply: Reply) -> Ask | LastStep:
    if not attempts:
        return Ask(build(job.original, _first_recipe(job, known)), Purpose.FIRST)
    may_have_run_a_tool = attempts[-1].answer.turn.has_other_output
    if job.access is Access.RESEND and len(attempts) < MOST_REQUESTS and not may_have_run_a_tool:
        for ask in _further(job, known, attempts, reply):
            return ask
    return _last_step(job, known, attempts, reply)


def _first_recipe(job: Job, known: Known) -> Recipe:
    if job.access is Access.READ:
        return Recipe()
    model, conversation, fixes = known.model, known.conversation, mending.allowed(job.settings)
    usual = [edit for edit in mending.edits_ahead(job.settings, job.request.model) if edit not in model.withdrawn]
    edits = [edit for edit in (*usual, *model.edits) if edit not in conversation.withdrawn] + conversation.edits
    if stored := model.stored.get(job.request.previous_response):
        edits.append(Edit("stored-response", stored, Scope.REQUEST))
    return Recipe(notes=_notes(job, known)).plus(edit for edit in edits if edit.fix in fixes)


def _notes(job: Job, known: Known) -> tuple[Note, ...]:
    notes, loop = known.conversation.notes, job.request.loop
    earlier = belonging_to(job.original.conversation(), notes) if notes else ()
    if loop is None or loop.is_hopeless:
        return earlier
    return one_for_each_place(*job.original.note(on_loop(loop)), *earlier)


def _further(job: Job, known: Known, attempts: Sequence[Attempt], reply: Reply) -> Iterator[Ask]:
    last = attempts[-1]
    has_shown_some = last.is_taken and reply.content >= Content.REASONING
    if isinstance(last.outcome, Refused) and not (has_shown_some or last.ask.uses_json_schema):
        yield from mends(job, known, attempts)
    if reply.content < Content.CALL and (ask := questions.next_question(job, known, attempts)):
        yield ask
    yield from _retries(job, known, attempts, reply)


# After a refusal.


def mends(job: Job, known: Known, attempts: Sequence[Attempt]) -> Iterator[Ask]:
    """Yields the requests that may cure the last attempt's refusal, the surest first."""
    last = attempts[-1]
    assert isinstance(last.outcome, Refused)
    diagnosis, sent, before = last.outcome.diagnosis, last.ask.built, attempts[-2:][0].outcome
    builder = Builder(job.original, sent.recipe.notes)
    if len(attempts) == MOST_REQUESTS - 1 and isinstance(before, Refused):
        lasting = set(diagnosis.causes) & set(before.diagnosis.causes)
        yield from _new(builder, attempts, mending.last_resorts(job.settings, sent.recipe, lasting), Purpose.FIX)
    yield from _new(builder, attempts, mending.named(job.original, job.settings, sent.recipe, diagnosis), Purpose.FIX)
    is_on_a_question = last.ask.stall is not None  # With an answer in hand, no guess is worth it.
    may_guess = job.settings.rewrites and not (is_on_a_question or job.request.server_keeps_history)
    if not (diagnosis.invites_guessing and may_guess) or _is_retry(job, known):
        return
    if not any(each.ask.purpose is Purpose.UNCHANGED for each in attempts):
        yield replace(last.ask, built=builder.build(sent.recipe), purpose=Purpose.UNCHANGED, delay=0)
    first = attempts[0].ask.built.recipe
    sure = []
    for earlier, ask in pairwise(each.ask for each in attempts):
        if ask.purpose is Purpose.FIX:
            sure += [edit for edit in ask.built.applied if edit not in earlier.built.recipe.edits]
    ladder = list(mending.guesses(builder, job.settings, first, sure))
    climbed = ladder.index(sent.recipe) + 1 if sent.recipe in ladder else 0
    yield from _new(builder, attempts, ladder[climbed:], Purpose.GUESS)


def _new(builder: Builder, attempts: Sequence[Attempt], recipes: Iterable[Recipe], purpose: Purpose) -> Iterator[Ask]:
    """Yields those that make a request which the provider has not had."""
    for recipe in recipes:
        if all(recipe != each.ask.built.recipe for each in attempts):
            built = builder.build(recipe)
            if all(built.digest != each.ask.built.digest for each in attempts):
                yield replace(attempts[-1].ask, built=built, purpose=purpose, delay=0)


def _is_retry(job: Job, known: Known) -> bool:
    length, time = known.conversation.last_defeat
    return length == job.original.length and job.began < time + _AGENT_RETRY_SECONDS


# After a failure of the provider's own.


def _retries(job: Job, known: Known, attempts: Sequence[Attempt], reply: Reply) -> Iterator[Ask]:
    last, request = attempts[-1], job.request
    if not (isinstance(last.outcome, Broke) or (isinstance(last.outcome, Refused) and last.outcome.diagnosis.may_pass)):
        return
    if reply.has_fallback or StallKind.BROKEN not in job.settings.ask_again:
        return
    if reply.content >= Content.PROSE:
        return
    if reply.content is Content.REASONING and any(each.answer.may_sign for each in attempts):
        return
    if request.server_keeps_history or request.server_runs_tools:  # A second request may repeat the first's effects.
        return
    count = sum(each.ask.purpose is Purpose.RETRY for each in attempts)
    if count == len(_RETRY_DELAYS) or last.seconds > _QUICK_FAILURE_SECONDS or _is_retry(job, known):
        return
    recipe = questions.plain_recipe(attempts)
    if not (isinstance(last.outcome, Refused) and last.outcome.diagnosis.causes[0] is Cause.PARSER):
        yield Ask(build(job.original, recipe), Purpose.RETRY, delay=_RETRY_DELAYS[count])
    elif count and (constrained := questions.with_json_schema(job, known, attempts, recipe)):
        yield Ask(build(job.original, constrained), Purpose.RETRY, is_buffered=True)
    else:
        yield Ask(build(job.original, recipe), Purpose.RETRY)


# When nothing more is sent.


def _last_step(job: Job, known: Known, attempts: Sequence[Attempt], reply: Reply) -> LastStep:
    best, last = last_taken(attempts), attempts[-1]
    if best is None or not isinstance(best.outcome, Verdict):
        failed = _attempt_to_pass_on(attempts)
        if isinstance(failed.outcome, Refused) and _hides_overflow(job, failed.head, failed.outcome.diagnosis, reply):
            return Overflow(failed, failed.outcome.diagnosis)
        return PassOn(failed)
    if isinstance(best.outcome, Abandoned):
        return Error(_ABANDONED, 502, best.outcome.stall.fault)
    fallback = best.outcome.otherwise if isinstance(best.outcome, Stalled) else best.outcome
    if isinstance(fallback, Deliver):
        return fallback
    plain_stop = Deliver(fallback.texts, changes_calls=True, finish_reason=FinishReason.PLAIN)
    has_since_stopped = last is not best and last.is_answered and last.answer.turn.finish_reason is FinishReason.PLAIN
    if has_since_stopped and not fallback.notice:
        return plain_stop
    if known.conversation.failures < MOST_FAILURES:
        return Error(_RETRY, 502)
    if not reply.is_open:
        return Error(_GIVE_UP, 400)
    return replace(plain_stop, notice=fallback.notice or f"[{_GIVE_UP}]")


def _attempt_to_pass_on(attempts: Sequence[Attempt]) -> Attempt:
    """If every fix failed, the first complaint counts, since it is about what the agent sent."""
    last = attempts[-1]
    refused = {each: each.outcome.diagnosis for each in attempts if isinstance(each.outcome, Refused)}
    if last.is_taken:
        return last
    if last.ask.uses_json_schema or (refused and isinstance(last.outcome, Broke | Unreachable)):
        return [each for each in refused if not each.ask.uses_json_schema][-1]
    complaints = [each for each, diagnosis in refused.items() if diagnosis.is_about_form]
    return complaints[0] if last in complaints else last


def _hides_overflow(job: Job, head: Head, diagnosis: Diagnosis, reply: Reply) -> bool:
    """Says whether the agent would miss, in the provider's own error, that it must compact."""
    api = job.original.api
    if Cause.OVERFLOW not in diagnosis.causes or not api.overflow_mark or not job.settings.rewrites:
        return False
    if api.overflow_mark not in diagnosis.text:
        return True
    if reply.is_open or (api.streams_overflow and head.status == 200):
        return False
    return job.needs_overflow_event or head.status != 400
