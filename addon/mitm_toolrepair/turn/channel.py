"""A run of text or reasoning: what of it is held, and what is cut out."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from ..common.limits import LimitExceeded
from ..leaks.scanner import Scanner

Range = tuple[int, int]


class Channel:
    def __init__(self, kind: str, scanner: Scanner | None) -> None:
        self.kind = kind
        self.scanner = scanner
        self.is_signed = False  # An edit would make the next request fail.
        self.held_from: int | None = None
        self.text_before = 0  # For reasoning: how much of the answer had come before its last part.
        self.limit = ""  # The one that its scanner has met.
        self.length = 0
        self.next_look = 0  # The length at which it is next searched for endless repetition.
        self._parts: list[str] = []

    @property
    def text(self) -> str:
        self._parts[:] = ["".join(self._parts)]
        return self._parts[0]

    def add(self, text: str) -> "Span":
        if self.scanner:
            try:
                self.scanner.feed(text)
                self.held_from = self.scanner.held_from
            except LimitExceeded as error:
                self._give_up(error)
        self._parts.append(text)
        start, self.length = self.length, self.length + len(text)
        return self, start, self.length

    def close(self, *, is_cut_short: bool = False) -> None:
        if self.scanner:
            try:
                self.scanner.close(is_cut_short=is_cut_short)
            except LimitExceeded as error:
                self._give_up(error)

    def is_in_fence(self) -> bool:
        if self.scanner:
            try:
                return self.scanner.is_in_fence()
            except LimitExceeded as error:
                self._give_up(error)
        return False

    def _give_up(self, error: LimitExceeded) -> None:
        """This text flows on as it came. The reply's calls are still checked."""
        self.scanner, self.held_from, self.limit = None, None, str(error)

    def without(self, ranges: Sequence[Range], sent: int) -> "Remains":
        """Cuts out the ranges, and white space that would be left alone between them."""
        text = self.text
        if not ranges or self.is_signed:
            return Remains(text, [])
        followers = [start for start, _ in ranges[1:]] + [len(text)]
        ranges = [
            (start, end if text[end:following].strip() else following)
            for (start, end), following in zip(ranges, followers, strict=True)
        ]
        if [end for _, end in ranges] == followers and not text[: ranges[0][0]].strip():
            ranges = [(0, len(text))]
        # What the agent already has stays, so that every copy of the text agrees.
        return Remains(text, [(max(start, sent), end) for start, end in ranges if end > sent])


@dataclass
class Remains:
    text: str
    cuts: list[Range]

    def between(self, start: int, end: int) -> str:
        pieces = []
        for index in range(bisect_right(self.cuts, start, key=lambda cut: cut[1]), len(self.cuts)):
            cut_start, cut_end = self.cuts[index]
            if cut_start >= end:
                break
            pieces.append(self.text[start:cut_start])
            start = cut_end
        return "".join([*pieces, self.text[start:end]])

    def __str__(self) -> str:
        return self.between(0, len(self.text))


Span = tuple[Channel, int, int]  # One event carried the text from this start to this end.
