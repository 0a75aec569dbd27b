"""Recognises a reply that repeats itself without end."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from ..common.settings import Settings
from ..words.cues import ends_of, says
from ..words.meanings import Cue
from .channel import Channel, Range
from .model import TEXT, Call, Request
from .verdict import StallKind

# So many characters must be one passage over and over. An answer may hold a grid or a table; reasoning has no such use.
_IN_ANSWER, _IN_REASONING = 12_000, 8_000
_FEWEST_REPEATS = 4
_IN_A_FENCE = 10 * _IN_ANSWER  # Data is regular by nature.
_MOST_COPIES = 2  # Of one call, in a reply that was cut off.
_FEWEST_STALE_CALLS = 200  # In a row, none of which is new, before a reply is taken to have no end.


def _repetition(text: str, size: int) -> Range | None:
    """Gives all but the first copy of a passage that fills the last `size` characters."""
    tail = text[-size:]
    period = tail.find(tail[: size // 2], 1)
    if len(tail) < size or not 0 < period <= size // _FEWEST_REPEATS or tail[period:] != tail[:-period]:
        return None
    start = len(text) - size
    while start and text[start - 1] == text[start - 1 + period]:
        start -= 1
    return start + period, len(text)


class Runaways:
    def __init__(self, request: Request, settings: Settings) -> None:
        self.found: dict[Channel, Range] = {}
        self.has_endless_calls = False
        self.next_look_at_calls = _FEWEST_STALE_CALLS + 2  # The first and the unfinished last do not count.
        self._request = request
        self._is_on = StallKind.RUNAWAY in settings.ask_again

    @cached_property
    def _was_asked_for(self) -> bool:
        return says(ends_of(self._request.past.latest.ask), Cue.REPEATS)

    def look_at(self, channel: Channel) -> None:
        # Each look joins the text, so the gaps must grow for the sum to be linear.
        channel.next_look = channel.length + max(channel.length // 16, 1000)
        size = _IN_ANSWER if channel.kind == TEXT else _IN_REASONING
        if not self._is_on or channel.length < size or channel.scanner is None:
            return
        is_in_a_call = channel.scanner.undecided > size // 2
        cut = None if is_in_a_call else _repetition(channel.text, size)
        if cut is None:
            return
        if channel.kind == TEXT and (self._was_asked_for or (cut[1] - cut[0] < _IN_A_FENCE and channel.is_in_fence())):
            return
        self.found[channel] = cut

    def look_at_calls(self, finished: Sequence[Call]) -> None:
        self.next_look_at_calls += self.next_look_at_calls // 2
        written = list(map(str, finished))
        is_stale = set(written[-_FEWEST_STALE_CALLS:]) <= set(written[:-_FEWEST_STALE_CALLS])
        self.has_endless_calls = is_stale and self.are_copies(finished)

    def are_copies(self, calls: Sequence[Call]) -> bool:
        """Judges the calls of a reply that was cut off. One that ended normally means all its calls."""
        if not self._is_on or len(calls) <= _MOST_COPIES:
            return False
        return max(Counter(map(str, calls)).values()) > _MOST_COPIES and not self._was_asked_for
