"""Chooses every attempt, and how the exchange ends. It changes nothing, and it holds the only budget."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ..request import mending
from ..request.question import Question
from ..request.recipe import Builder, Recipe, build
from ..turn.model import Stop
from ..turn.verdict import AskAgain, Deliver, Fail, StallKind
from .agent import HEAD, NOTHING, PROSE, Delivered
from .fates import Answered, Ask, Fate, Refused, Tried, Why, standing
from .job import Access, Job
from .memory import Known

MOST_REQUESTS = 5
MOST_USELESS_QUESTIONS = 3  # In a row, before their kind is paused.
PAUSE_SECONDS = 600
_MOST_QUESTIONS = {StallKind.ANNOUNCED: 1}
_USUAL_QUESTIONS = 2
_MOST_FAILURES = 2  # In a row, that the agent is told to retry. It would go on for ever.
_DEFEAT_SECONDS = 120  # For so long, the same request again is the agent's own retry.

# One agent retries only if the message has these words.
_RETRY = "toolrepair: the model stopped for tool use but sent no whole call (500 server error); please retry"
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
    return Recipe().plus(edit for edit in edits if edit.fix in fixes)


def _further(job: Job, known: Known, tried: Sequence[Tried], delivered: Delivered) -> Iterator[Ask]:
    last = tried[-1]
    has_shown_some = last.is_taken and delivered not in (NOTHING, HEAD)
    if isinstance(last.fate, Answered):
        yield from _questions(job, known, tried, delivered)
    elif isinstance(last.fate, Refused) and not has_shown_some:
        yield from mends(job, known, tried)


# After a refusal.


def mends(job: Job, known: Known, tried: Sequence[Tried]) -> Iterator[Ask]:
    """For an exchange whose last attempt was refused."""
    last = tried[-1]
    assert isinstance(last.fate, Refused)
    diagnosis, sent, builder = last.fate.diagnosis, last.ask.built, Builder(job.original)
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


# After an answer that would stop the agent.


def _questions(job: Job, known: Known, tried: Sequence[Tried], delivered: Delivered) -> Iterator[Ask]:
    best, last = standing(tried), tried[-1].fate
    if not (best and isinstance(best.fate, Answered) and isinstance(last, Answered)) or delivered > PROSE:
        return
    if not (isinstance(best.fate.verdict, AskAgain) and isinstance(last.verdict, AskAgain)):
        return
    stall = last.verdict.stall
    is_paused = job.began < known.model.paused_until.get(stall.kind, job.began)
    if stall.kind not in job.settings.ask_again or is_paused or job.request.server_keeps_history:
        return
    asked = [each.ask.stall.kind for each in tried if each.ask.why is Why.QUESTION and each.ask.stall]
    most = min(_MOST_QUESTIONS.get(kind, _USUAL_QUESTIONS) for kind in asked or [stall.kind])
    if len(asked) < most and not job.request.past.latest.is_prefilled:
        recipe = replace(tried[-1].ask.built.recipe, question=Question(last.said, stall.fault))
        yield Ask(build(job.original, recipe), Why.QUESTION, stall, waits_for_call=True)


def is_better(job: Job, tried: Sequence[Tried], ask: Ask, fate: Fate) -> bool:
    """Whether the agent's reply goes on with an attempt of which it has seen nothing yet."""
    if not isinstance(fate, Answered):
        return False
    earlier = [each.fate for each in tried if each.is_taken and isinstance(each.fate, Answered)]
    if not earlier:
        return True
    if fate.stop is Stop.REFUSED:
        return False
    if fate.has_action:
        return True
    is_finished = not isinstance(fate.verdict, AskAgain) or fate.verdict.stall.kind is StallKind.ANNOUNCED
    has_first_words = fate.has_words and not any(each.has_words for each in earlier)
    return has_first_words and is_finished and fate.stop is not Stop.LENGTH


# When nothing more is tried.


def _ending(known: Known, tried: Sequence[Tried], delivered: Delivered) -> Decision:
    best = standing(tried)
    if best is None or not isinstance(best.fate, Answered):
        return PassOn(_telling(tried))
    verdict = best.fate.verdict
    fallback = verdict.otherwise if isinstance(verdict, AskAgain) else verdict
    if not isinstance(fallback, Fail):
        return fallback
    if known.conversation.failures < _MOST_FAILURES:
        return Error(_RETRY, 502)
    if delivered is NOTHING:
        return Error(_GIVE_UP, 400)
    return Deliver(fallback.texts, changes_calls=True, stop=Stop.PLAIN, notice=f"[{_GIVE_UP}]")


def _telling(tried: Sequence[Tried]) -> int:
    """The attempt whose end matters. A complaint about form is told of the agent's own request."""
    fates = [each.fate for each in tried]
    complaints = [n for n, fate in enumerate(fates) if isinstance(fate, Refused) and fate.diagnosis.is_about_form]
    return complaints[0] if len(tried) - 1 in complaints and not tried[-1].is_taken else len(tried) - 1
