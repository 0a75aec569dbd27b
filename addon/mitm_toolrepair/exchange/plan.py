"""Chooses every attempt, and how the exchange ends. It changes nothing, and it holds the only budget."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ..request import mending
from ..request.causes import Cause
from ..request.fixes import Scope
from ..request.notes import Note, belonging_to, on_loop
from ..request.recipe import Builder, Edit, Recipe, build
from ..turn.model import Stop
from ..turn.verdict import Abandon, AskAgain, Deliver, Fail, StallKind
from . import questions
from .agent import HEAD, NOTHING, PROSE, REASONING, Delivered
from .fates import Answered, Ask, Broke, Refused, Tried, Unreachable, Why, standing
from .job import Access, Job
from .memory import Known

MOST_REQUESTS = 5
MOST_USELESS_QUESTIONS = 3  # In a row, before their kind is paused.
PAUSE_SECONDS = 600
_RETRY_DELAYS = (0.5, 2.0)
_QUICK_FAILURE_SECONDS = 10  # After a slower one, a second try could outlast the agent's patience.
MOST_FAILURES = 2  # In a row, that the agent is told to retry. It would go on for ever.
_DEFEAT_SECONDS = 120  # For so long, the same request again is the agent's own retry.

# One agent retries only if the message has these words.
_RETRY = "toolrepair: the model stopped for tool use but sent no whole call (500 server error); please retry"
_ABANDONED = "toolrepair: a long tool call was cut off or broken, and must not run (500 server error); please retry"
_GIVE_UP = "toolrepair: the model keeps stopping for tool use without a whole call. Try another model or provider."


@dataclass(frozen=True)
class PassOn:
    """The agent gets one attempt's response as it came: an error, or a reply that broke."""

    attempt: int


@dataclass(frozen=True)
class Error:
    """toolrepair's own."""

    message: str
    status: int
    owed_note: str = ""  # What the model is told when the agent tries again.


Decision = Ask | Deliver | PassOn | Error


def plan(job: Job, known: Known, tried: Sequence[Tried], delivered: Delivered) -> Decision:
    if not tried:
        return Ask(build(job.original, _first_recipe(job, known)), Why.FIRST)
    has_room = job.access is Access.RESEND and len(tried) < MOST_REQUESTS and not tried[-1].ran_tool
    ask = next(_further(job, known, tried, delivered), None) if has_room else None
    return ask or _ending(known, tried, delivered)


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
    return tuple({note.place: note for note in (*job.original.note(on_loop(loop)), *earlier)}.values())


def _further(job: Job, known: Known, tried: Sequence[Tried], delivered: Delivered) -> Iterator[Ask]:
    last = tried[-1]
    has_shown_some = last.is_taken and delivered not in (NOTHING, HEAD)
    if isinstance(last.fate, Refused) and not (has_shown_some or last.ask.is_under_grammar):
        yield from mends(job, known, tried)
    if delivered <= PROSE and (ask := questions.next_question(job, known, tried)):
        yield ask
    yield from _retries(job, known, tried, delivered)


# After a refusal.


def mends(job: Job, known: Known, tried: Sequence[Tried]) -> Iterator[Ask]:
    """For an exchange whose last attempt was refused."""
    last = tried[-1]
    assert isinstance(last.fate, Refused)
    diagnosis, sent, builder = last.fate.diagnosis, last.ask.built, Builder(job.original, last.ask.built.recipe.notes)
    yield from _new(builder, tried, mending.named(job.original, job.settings, sent.recipe, diagnosis), Why.NAMED)
    is_on_a_question = last.ask.stall is not None  # There is an answer already, and no guess is worth its risk.
    may_guess = job.settings.rewrites and not (is_on_a_question or job.request.server_keeps_history)
    if not (diagnosis.invites_guessing and may_guess) or _is_retry(job, known):
        return
    if not any(each.ask.why is Why.UNCHANGED for each in tried):
        yield replace(last.ask, built=builder.build(sent.recipe), why=Why.UNCHANGED, delay=0)
    first = tried[0].ask.built.recipe
    sure = [
        edit
        for before, each in pairwise(tried)
        for edit in each.ask.built.applied
        if each.ask.why is Why.NAMED and edit not in before.ask.built.recipe.edits
    ]
    ladder = list(mending.guesses(builder, job.settings, first, sure))
    climbed = ladder.index(sent.recipe) + 1 if sent.recipe in ladder else 0
    yield from _new(builder, tried, ladder[climbed:], Why.GUESS)


def _new(builder: Builder, tried: Sequence[Tried], recipes: Iterable[Recipe], why: Why) -> Iterator[Ask]:
    """Those that make a request which the provider has not had."""
    for recipe in recipes:
        if all(recipe != each.ask.built.recipe for each in tried):
            built = builder.build(recipe)
            if all(built.digest != each.ask.built.digest for each in tried):
                yield replace(tried[-1].ask, built=built, why=why, delay=0)


def _is_retry(job: Job, known: Known) -> bool:
    length, time = known.conversation.last_defeat
    return length == job.original.length and job.began < time + _DEFEAT_SECONDS


# After a failure of the provider's own.


def _retries(job: Job, known: Known, tried: Sequence[Tried], delivered: Delivered) -> Iterator[Ask]:
    last, request = tried[-1], job.request
    if not (isinstance(last.fate, Broke) or (isinstance(last.fate, Refused) and last.fate.diagnosis.may_pass)):
        return
    has_answer = any(each.is_taken and isinstance(each.fate, Answered) for each in tried)
    is_in_the_way = delivered > REASONING or (delivered is REASONING and any(each.may_sign for each in tried))
    may_have_effects = request.server_keeps_history or request.server_runs_tools
    if has_answer or is_in_the_way or may_have_effects or StallKind.BROKEN not in job.settings.ask_again:
        return
    count = sum(each.ask.why is Why.RETRY for each in tried)
    if count == len(_RETRY_DELAYS) or last.seconds > _QUICK_FAILURE_SECONDS or _is_retry(job, known):
        return
    recipe = questions.plain_recipe(tried)
    if not (isinstance(last.fate, Refused) and last.fate.diagnosis.causes[0] is Cause.PARSER):
        yield Ask(build(job.original, recipe), Why.RETRY, delay=_RETRY_DELAYS[count])
    elif count and (constrained := questions.under_grammar(job, known, tried, recipe)):
        yield Ask(build(job.original, constrained), Why.RETRY, waits_for_call=True)
    else:
        yield Ask(build(job.original, recipe), Why.RETRY)


# When nothing more is tried.


def _ending(known: Known, tried: Sequence[Tried], delivered: Delivered) -> Decision:
    best = standing(tried)
    if best is None or not isinstance(best.fate, Answered):
        return PassOn(_telling(tried))
    verdict = best.fate.verdict
    if isinstance(verdict, Abandon):
        return Error(_ABANDONED, 502, verdict.stall.fault)
    fallback = verdict.otherwise if isinstance(verdict, AskAgain) else verdict
    if not isinstance(fallback, Fail):
        return fallback
    last = tried[-1].fate
    is_finished = tried[-1] is not best and isinstance(last, Answered) and last.stop is Stop.PLAIN
    if is_finished and not fallback.notice:
        return Deliver(fallback.texts, changes_calls=True, stop=Stop.PLAIN)
    if known.conversation.failures < MOST_FAILURES:
        return Error(_RETRY, 502)
    if delivered is NOTHING:
        return Error(_GIVE_UP, 400)
    return Deliver(fallback.texts, changes_calls=True, stop=Stop.PLAIN, notice=fallback.notice or f"[{_GIVE_UP}]")


def _telling(tried: Sequence[Tried]) -> int:
    """The attempt whose end matters. A complaint about form is told of the agent's own request."""
    last = tried[-1]
    errors = {n: each.fate.diagnosis for n, each in enumerate(tried) if isinstance(each.fate, Refused)}
    if last.is_taken:
        return len(tried) - 1
    if last.ask.is_under_grammar or (errors and isinstance(last.fate, Broke | Unreachable)):
        return max(n for n in errors if not tried[n].ask.is_under_grammar)
    complaints = [n for n, diagnosis in errors.items() if diagnosis.is_about_form]
    return complaints[0] if len(tried) - 1 in complaints else len(tried) - 1
