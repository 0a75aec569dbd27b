"""What outlives an exchange, until the proxy stops."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..common.recent import Recent
from ..request.mending import Lesson
from ..turn.verdict import StallKind

_MOST_USELESS = 3
_PAUSE_SECONDS = 600
PAUSE_NOTICE = (
    f"{_MOST_USELESS} questions in a row did not help, so `{{kind}}` is paused for {_PAUSE_SECONDS // 60} minutes"
)


class Source(NamedTuple):
    """A model at an endpoint."""

    endpoint: str
    model: str


@dataclass
class Memory:
    lessons: Recent[Lesson] = field(default_factory=Recent)
    _useless: Recent[int] = field(default_factory=Recent)
    _paused_until: Recent[float] = field(default_factory=Recent)
    _failures: Recent[dict[Hashable, int]] = field(default_factory=Recent)

    def is_paused(self, source: Source, kind: StallKind, now: float) -> bool:
        return now < self._paused_until.get((source, kind), float("-inf"))

    def note_question(self, source: Source, kind: StallKind, now: float, *, has_helped: bool) -> bool:
        """Says whether this kind of question is paused from now on."""
        in_a_row = 0 if has_helped else self._useless.get((source, kind), 0) + 1
        self._useless.put((source, kind), in_a_row)
        if in_a_row >= _MOST_USELESS:
            self._paused_until.put((source, kind), now + _PAUSE_SECONDS)
        return in_a_row >= _MOST_USELESS

    def has_failures(self, source: Source) -> bool:
        return bool(self._failures.get(source, {}))

    def failures(self, source: Source, conversation: Hashable) -> int:
        """How often in a row the agent has been told to try again."""
        return self._failures.get(source, {}).get(conversation, 0)

    def set_failures(self, source: Source, conversation: Hashable, count: int) -> None:
        others = [(key, n) for key, n in self._failures.get(source, {}).items() if key != conversation][-16:]
        self._failures.put(source, dict([*others, (conversation, count)] if count else others))
