"""The error for a reply that promises a call and has none. Agents retry it for ever, so the third on is final."""

from collections.abc import Callable
from functools import cached_property

from .memory import Memory, Source

_MOST_RETRIES = 2
# One agent retries only if the message has these words.
_RETRY = "toolrepair: the model stopped for tool use but sent no whole call (500 server error); please retry"
_GIVE_UP = "toolrepair: the model keeps stopping for tool use without a whole call. Try another model or provider."


class Failures:
    """Those of one conversation."""

    def __init__(self, memory: Memory, source: Source, find_key: Callable[[], int]) -> None:
        self._memory = memory
        self._source = source
        self._find_key = find_key
        self._so_far = memory.failures(source, self._key) if memory.has_failures(source) else 0

    @cached_property
    def _key(self) -> int:
        return self._find_key()

    @property
    def is_last_chance(self) -> bool:
        return self._so_far >= _MOST_RETRIES

    def clear(self) -> None:
        if self._so_far:
            self._memory.set_failures(self._source, self._key, 0)

    def add(self) -> tuple[str, int]:
        """The message and the status for the agent. Only a good reply ends the row: Claude Code retries a 400 too."""
        self._memory.set_failures(self._source, self._key, self._so_far + 1)
        return (_GIVE_UP, 400) if self.is_last_chance else (_RETRY, 502)
