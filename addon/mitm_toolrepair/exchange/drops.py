"""Notices when a server answers 200, and seems to have dropped the tools or the start of the prompt."""

from ..request.sizes import Seen, is_a_window, what_was_seen
from .fates import Answered, Tried
from .job import Job
from .memory import Known

_BYTES_PER_TOKEN = 5  # A request with fewer has lost nothing, and need not be read again.


def seen_by(job: Job, known: Known, attempt: Tried) -> Seen:
    model, fate, count = known.model, attempt.fate, attempt.usage.input_tokens
    if not (isinstance(fate, Answered) and count) or job.request.server_keeps_history:
        return Seen.UNKNOWN
    if count * _BYTES_PER_TOKEN > len(job.original.body):
        return Seen.UNKNOWN
    if is_a_window(count):
        return Seen.UNKNOWN if model.has_cut_a_prompt else what_was_seen(job.original, count)
    if model.are_tools_checked or fate.has_action or known.conversation.has_had_a_count or attempt.ask.built.applied:
        return Seen.UNKNOWN
    return what_was_seen(job.original, count)
