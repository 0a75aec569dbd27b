"""What follows when a server answers 200, and has dropped the tools or the start of the prompt."""

from collections.abc import Sequence

from ..request import mending
from ..request.fixes import Scope
from ..request.recipe import Edit, build
from ..request.sizes import Seen, is_a_window, what_was_seen
from ..turn.model import Stop
from .fates import Answered, Ask, Tried, Why
from .job import Job
from .memory import Known

IN_PROMPT = Edit("tools-in-prompt", scope=Scope.MODEL)
_BYTES_PER_TOKEN = 5  # A request with fewer has lost nothing, and need not be read again.


def seen_by(job: Job, known: Known, attempt: Tried) -> Seen:
    model, fate, count = known.model, attempt.fate, attempt.usage.input_tokens
    if not (isinstance(fate, Answered) and count) or job.request.server_keeps_history:
        return Seen.UNKNOWN
    if attempt.ask.why is Why.UNSEEN_TOOLS:
        return what_was_seen(job.original, count)
    if count * _BYTES_PER_TOKEN > len(job.original.body):
        return Seen.UNKNOWN
    has_tools = model.are_tools_checked or fate.has_action or IN_PROMPT in attempt.ask.built.applied
    is_known = model.has_cut_a_prompt if is_a_window(count) else has_tools or known.conversation.has_had_a_count
    return Seen.UNKNOWN if is_known else what_was_seen(job.original, count)


def with_tools_in_prompt(job: Job, tried: Sequence[Tried]) -> Ask | None:
    """The count for this request is the proof, and its call is the one that the model could not make."""
    last, request = tried[-1], job.request
    is_refusal = isinstance(last.fate, Answered) and last.fate.stop is Stop.REFUSED
    if last.seen is not Seen.NO_TOOLS or last.ask.stall or is_refusal or request.allowed == frozenset():
        return None
    if last.ask.why is Why.UNSEEN_TOOLS or IN_PROMPT.fix not in mending.allowed(job.settings):
        return None
    return Ask(build(job.original, last.ask.built.recipe.plus([IN_PROMPT])), Why.UNSEEN_TOOLS, waits_for_call=True)


def has_dropped_tools(tried: Sequence[Tried]) -> bool:
    """Whether the count grew to fit once the tools were in the prompt."""
    return any(each.ask.why is Why.UNSEEN_TOOLS and each.seen in (Seen.ALL, Seen.ONE_WINDOW) for each in tried)
