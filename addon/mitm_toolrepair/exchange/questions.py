"""How the model is asked again after a stall, and which answer then counts."""

from collections.abc import Sequence
from dataclasses import replace

from ..common.jsonio import as_dict
from ..request.causes import Cause
from ..request.loops import on_loop
from ..request.recipe import Recipe, build, takes_json_schema
from ..turn.model import Deliver, FinishReason, Stall, Stalled, StallKind
from .attempt import Ask, Attempt, Purpose, Refused, last_taken
from .job import Job, Known

_MOST_QUESTIONS = 2
MOST_SCHEMA_FAILURES = 2  # In a row. One 5xx may pass.
_FAILED_CALLS = (StallKind.NO_CALL, StallKind.UNUSABLE)
_ASKED_ONCE = (StallKind.ANNOUNCED, StallKind.UNANNOUNCED, StallKind.CALL_SHAPED)  # The reply may well be finished.
TOKENS_OF_A_CALL = 8  # An empty reply that cost so many held a call, which was swallowed.


def plain_recipe(attempts: Sequence[Attempt]) -> Recipe:
    """Gives the last recipe, with its fixes and without its question."""
    return replace(attempts[-1].ask.built.recipe, question=None, uses_json_schema=False)


def with_json_schema(job: Job, known: Known, attempts: Sequence[Attempt], recipe: Recipe) -> Recipe | None:
    if known.model.json_schema_failures >= MOST_SCHEMA_FAILURES:
        return None
    if any(each.ask.uses_json_schema for each in attempts) or not takes_json_schema(job.original, job.settings):
        return None
    return replace(recipe, uses_json_schema=True)


def failed_with_json_schema(attempt: Attempt) -> bool:
    """Says whether the schema may be why the attempt got no answer."""
    if not (attempt.ask.uses_json_schema and isinstance(attempt.outcome, Refused)):
        return False
    error = attempt.outcome.diagnosis
    return error.is_about_form or error.causes[0] is Cause.UNKNOWN or (error.status >= 500 and not error.says_wait)


def _tried_to_call(attempt: Attempt) -> bool:
    if not isinstance(attempt.outcome, Stalled):
        return False
    kind, answer = attempt.outcome.stall.kind, attempt.answer
    if kind is StallKind.EMPTY and answer.turn.finish_reason is FinishReason.PLAIN and not answer.question.reasoning:
        return answer.usage.output_tokens >= TOKENS_OF_A_CALL
    return kind in _FAILED_CALLS


def _may_ask(job: Job, known: Known, attempts: Sequence[Attempt], stall: Stall) -> bool:
    request = job.request
    if stall.kind not in job.settings.ask_again or request.server_keeps_history or request.past.latest.is_prefilled:
        return False
    if job.began < known.model.paused_until.get(stall.kind, job.began):
        return False
    asks = [each.ask for each in attempts if not failed_with_json_schema(each)]
    questions = [ask for ask in asks if ask.purpose is Purpose.QUESTION]
    if any(each.stall and each.stall.kind in _ASKED_ONCE for each in questions):
        return False
    # Only one more request may follow an answer that used up its allowance.
    if any(each.is_answered and each.answer.turn.finish_reason is FinishReason.LENGTH for each in attempts[:-1]):
        return False
    # A model that wrote only its last token has chosen silence: no server has swallowed a call.
    if stall.kind is StallKind.EMPTY and any(each.answer.usage.output_tokens == 1 for each in attempts):
        return not questions
    return len(questions) < _MOST_QUESTIONS


def _last_warning(job: Job, recipe: Recipe, stall: Stall) -> Ask | None:
    """Tells the model of a loop that was long before toolrepair saw it."""
    if recipe.notes or job.request.loop is None:
        return None
    noted = replace(recipe, notes=job.original.note(on_loop(job.request.loop)))
    return Ask(build(job.original, noted), Purpose.QUESTION, stall, is_buffered=True)


def next_question(job: Job, known: Known, attempts: Sequence[Attempt]) -> Ask | None:
    best, about = last_taken(attempts), attempts[-1]
    if best is None or not isinstance(best.outcome, Stalled):
        return None
    # A JSON schema gives a call or nothing, so the next question is about the answer before.
    gave_nothing = about.ask.uses_json_schema and about.is_answered and not best.answer.has_words
    if gave_nothing or failed_with_json_schema(about):
        about = attempts[-2]
    if not isinstance(about.outcome, Stalled) or not _may_ask(job, known, attempts, about.outcome.stall):
        return None
    stall, recipe = about.outcome.stall, plain_recipe(attempts)
    if stall.kind is StallKind.LOOP:
        return _last_warning(job, recipe, stall)
    has_shown_words = any(each.answer.has_words for each in attempts if each.is_taken)
    ran_out_in_a_call = stall.kind is StallKind.CUT_OFF and about.answer.turn.finish_reason is FinishReason.LENGTH
    if not (has_shown_words or ran_out_in_a_call or any(each.ask.stall for each in attempts)):
        # The user is not shown the same thoughts twice, unless they lead somewhere.
        has_thoughts = any(str(each).strip() for each in about.outcome.texts.values())
        is_buffered = has_thoughts and stall.kind is not StallKind.RUNAWAY
        return Ask(build(job.original, recipe), Purpose.QUESTION, stall, is_buffered=is_buffered)
    noted = replace(recipe, question=about.answer.question)
    if stall.kind in (*_FAILED_CALLS, StallKind.EMPTY) and any(map(_tried_to_call, attempts)):
        noted = with_json_schema(job, known, attempts, noted if has_shown_words else recipe) or noted
    return Ask(build(job.original, noted), Purpose.QUESTION, stall, is_buffered=True)


def _has_filler(job: Job, attempt: Attempt) -> bool:
    """A JSON schema makes a model fill in a tool that it did not want, which could wipe a file."""
    for call in attempt.outcome.calls if isinstance(attempt.outcome, Deliver) else ():
        tool, given = job.request.tools.find(call.name, call.namespace), as_dict(call.value)
        if tool and any(given.get(name) == "" for name in tool.required):
            return True
    return False


def is_better(job: Job, attempts: Sequence[Attempt]) -> bool:
    """Says whether the reply goes on with the last attempt, which has shown nothing yet."""
    last = attempts[-1]
    ask, answer = last.ask, last.answer
    earlier = [each.answer for each in attempts[:-1] if each.is_taken and each.is_answered]
    if not last.is_answered:
        return False
    if not (earlier or ask.is_buffered):
        return True
    if answer.turn.finish_reason is FinishReason.REFUSED:
        return False
    if answer.has_action:
        return not (ask.uses_json_schema and _has_filler(job, last))
    if ask.uses_json_schema:
        return False
    has_first_words = answer.has_words and not any(each.has_words for each in earlier)
    if not ask.built.recipe.question:  # It answers the agent's own request.
        return has_first_words or bool(answer.question.reasoning and not ask.is_buffered)
    if job.request.past.latest.result is None:  # With no tool run, words only answer the note.
        return False
    if isinstance(last.outcome, Stalled) and last.outcome.stall.kind is not StallKind.ANNOUNCED:
        return False
    return has_first_words and answer.turn.finish_reason is not FinishReason.LENGTH
