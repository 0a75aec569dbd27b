"""How the model is asked again after an answer that would stop the agent, and which answer then counts."""

from collections.abc import Sequence
from dataclasses import replace

from ..common.jsonio import as_dict
from ..request import grammar
from ..request.notes import on_loop
from ..request.question import Question
from ..request.recipe import Recipe, build
from ..turn.model import Stop
from ..turn.verdict import AskAgain, Deliver, Stall, StallKind
from .fates import Answered, Ask, Fate, Refused, Tried, Why, standing
from .job import Job
from .memory import Known

_MOST_QUESTIONS = 2
_FAILED_CALLS = (StallKind.NO_CALL, StallKind.UNUSABLE)
_ASKED_ONCE = (StallKind.ANNOUNCED, StallKind.UNANNOUNCED)  # The reply may well have been finished.
TOKENS_OF_A_CALL = 8  # A reply that shows nothing and cost so many held a call, which the server swallowed.


def plain_recipe(tried: Sequence[Tried]) -> Recipe:
    """The last, with its fixes and without its question."""
    return replace(tried[-1].ask.built.recipe, question=None, has_grammar=False)


def under_grammar(job: Job, known: Known, tried: Sequence[Tried], recipe: Recipe) -> Recipe | None:
    is_ruled_out = known.model.refuses_grammar or any(each.ask.is_under_grammar for each in tried)
    if is_ruled_out or not grammar.can_be_asked(job.original, job.settings):
        return None
    return replace(recipe, has_grammar=True)


def refuses_grammar(attempt: Tried) -> bool:
    fate = attempt.fate
    return attempt.ask.is_under_grammar and isinstance(fate, Refused) and fate.diagnosis.may_be_about_the_request


def _tried_to_call(attempt: Tried) -> bool:
    answer = attempt.fate
    if not (isinstance(answer, Answered) and isinstance(answer.verdict, AskAgain)):
        return False
    if answer.verdict.stall.kind is StallKind.EMPTY:
        return (
            answer.stop is Stop.PLAIN and not answer.said.reasoning and attempt.usage.output_tokens >= TOKENS_OF_A_CALL
        )
    return answer.verdict.stall.kind in _FAILED_CALLS


def _has_room(job: Job, known: Known, tried: Sequence[Tried], stall: Stall) -> bool:
    is_paused = job.began < known.model.paused_until.get(stall.kind, job.began)
    if stall.kind not in job.settings.ask_again or is_paused or job.request.server_keeps_history:
        return False
    asked = [each.ask.stall for each in tried if each.ask.why is Why.QUESTION and not refuses_grammar(each)]
    is_a_guess = any(each and each.kind in _ASKED_ONCE for each in asked)
    spent = [isinstance(each.fate, Answered) and each.fate.stop is Stop.LENGTH for each in tried]
    is_costly = any(spent[:-1])  # One more request may follow a reply that used up its allowance.
    # A model that wrote only its last token has chosen silence: no server has swallowed a call.
    is_chosen_silence = stall.kind is StallKind.EMPTY and any(each.usage.output_tokens == 1 for each in tried)
    has_room = len(asked) < (1 if is_chosen_silence else _MOST_QUESTIONS) and not (is_a_guess or is_costly)
    return has_room and not job.request.past.latest.is_prefilled


def _last_warning(job: Job, recipe: Recipe, stall: Stall) -> Ask | None:
    """For a loop that was long before toolrepair saw it, so that the model has not been told."""
    if recipe.notes or job.request.loop is None:
        return None
    noted = replace(recipe, notes=job.original.note(on_loop(job.request.loop)))
    return Ask(build(job.original, noted), Why.QUESTION, stall, waits_for_call=True)


def next_question(job: Job, known: Known, tried: Sequence[Tried]) -> Ask | None:
    best, last = standing(tried), tried[-1]
    if not (best and isinstance(best.fate, Answered) and isinstance(best.fate.verdict, AskAgain)):
        return None
    # What comes of a grammar is a call or nothing, so the next question is about the answer before it.
    is_silent = last.ask.is_under_grammar and (
        refuses_grammar(last) or (isinstance(last.fate, Answered) and not best.fate.has_words)
    )
    about = tried[-2] if is_silent else last
    answer = about.fate
    if not (isinstance(answer, Answered) and isinstance(answer.verdict, AskAgain)):
        return None
    stall, recipe = answer.verdict.stall, plain_recipe(tried)
    if not _has_room(job, known, tried, stall):
        return None
    if stall.kind is StallKind.LOOP:
        return _last_warning(job, recipe, stall)
    has_shown_words = any(isinstance(each.fate, Answered) and each.fate.has_words for each in tried if each.is_taken)
    must_be_told = stall.kind is StallKind.CUT_OFF and answer.stop is Stop.LENGTH
    if not (has_shown_words or must_be_told or any(each.ask.stall for each in tried)):
        # The user is not shown the same thoughts twice, unless they lead somewhere.
        has_thoughts = any(str(each).strip() for each in answer.verdict.texts.values())
        is_held = has_thoughts and stall.kind is not StallKind.RUNAWAY
        return Ask(build(job.original, recipe), Why.QUESTION, stall, waits_for_call=is_held)
    noted = replace(recipe, question=Question(answer.said, stall.fault))
    if stall.kind in (*_FAILED_CALLS, StallKind.EMPTY) and any(map(_tried_to_call, tried)):
        noted = under_grammar(job, known, tried, noted if has_shown_words else recipe) or noted
    return Ask(build(job.original, noted), Why.QUESTION, stall, waits_for_call=True)


def _has_filler(job: Job, answer: Answered) -> bool:
    """A grammar makes a model fill the fields of a tool that it did not want. Empty content would wipe a file."""
    for call in answer.verdict.calls if isinstance(answer.verdict, Deliver) else ():
        tool, given = job.request.tools.find(call.name, call.namespace), as_dict(call.value)
        if tool and any(given.get(name) == "" for name in tool.required):
            return True
    return False


def is_better(job: Job, tried: Sequence[Tried], ask: Ask, fate: Fate) -> bool:
    """Whether the agent's reply goes on with an attempt of which it has seen nothing yet."""
    if not isinstance(fate, Answered):
        return False
    earlier = [each.fate for each in tried if each.is_taken and isinstance(each.fate, Answered)]
    if not (earlier or ask.waits_for_call):
        return True
    if fate.stop is Stop.REFUSED:
        return False
    if fate.has_action:
        return not (ask.is_under_grammar and _has_filler(job, fate))
    if not (ask.built.recipe.question or ask.is_under_grammar):  # It answers the agent's own request.
        is_first_answer = fate.has_words and not any(each.has_words for each in earlier)
        return is_first_answer or bool(fate.said.reasoning and not ask.waits_for_call)
    # Before any tool has run, words that follow a note have nothing to report, and only answer the note.
    if ask.is_under_grammar or job.request.past.latest.result is None:
        return False
    is_finished = not isinstance(fate.verdict, AskAgain) or fate.verdict.stall.kind is StallKind.ANNOUNCED
    has_first_words = fate.has_words and not any(each.has_words for each in earlier)
    return has_first_words and is_finished and fate.stop is not Stop.LENGTH
