"""When the exchange must act although the provider has sent nothing."""

from math import inf

from .attempt import Attempt
from .job import Job
from .reply import Reply

NEVER = inf
_OPEN_SECONDS = 3.0  # The head waits so long for content, so that an error can be a status.
_KEEP_ALIVE_SECONDS = 1.0
_PATIENCE_SECONDS = 300.0  # With an answer in hand, a later attempt may be silent so long.
_BRIDGE_SECONDS = 60.0  # With none, the agent is kept waiting so long for it to begin.
_LONG_CALL_SECONDS = 2.0  # A call begins to stream so long after its first keep-alive.


class Timers:
    def __init__(self, job: Job, reply: Reply) -> None:
        self.now = self.last_input = self.last_output = job.began
        self._is_stream = job.request.is_stream
        self._reply = reply
        self._calls_held_since: dict[int, float] = {}  # By attempt.

    def wake_at(self, attempt: Attempt) -> float:
        if self._reply.source is attempt and not attempt.answer.unsent:
            return NEVER
        return min(self.keep_alive_at(attempt), self.give_up_at)

    @property
    def give_up_at(self) -> float:
        return self.last_input + _PATIENCE_SECONDS if self._reply.has_fallback else NEVER

    def keep_alive_at(self, attempt: Attempt) -> float:
        """One goes out only while the provider lives, so that the agent's timeout still works."""
        reply, answer = self._reply, attempt.answer
        at = self.last_output + (_KEEP_ALIVE_SECONDS if reply.is_open else _OPEN_SECONDS)
        is_streamed = self._is_stream and not attempt.head.is_whole_json
        has_only_white_space = answer.framing is None and bool(answer.unsent)
        if not (is_streamed or has_only_white_space):
            return NEVER
        if attempt.ask.is_buffered and reply.source is None:
            return NEVER
        if reply.has_fallback:
            return at
        if reply.source and answer.framing is None and at < self.last_input + _BRIDGE_SECONDS:
            return at
        if attempt.head.status != 200 or (answer.framing and not answer.is_holding):
            return NEVER
        return at if self.last_input >= self.last_output else NEVER

    def has_held_call_too_long(self, attempt: Attempt) -> bool:
        return self.now >= self._calls_held_since.setdefault(attempt.number, self.now) + _LONG_CALL_SECONDS
