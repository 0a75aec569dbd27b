"""A run of text or reasoning: what of it is held, and what is cut out."""

from bisect import bisect_right
from dataclasses import dataclass

from ..leaks.scanner import Scanner

TEXT = "text"


class Channel:
    def __init__(self, kind: str, scanner: Scanner | None) -> None:
        self.kind = kind  # TEXT, or the name of a field that holds reasoning.
        self.scanner = scanner
        self.is_signed = False  # An edit would make the next request fail.
        self.held_from: int | None = None
        self.text_before = 0  # For reasoning: how much of the answer had come before its last part.
        self._parts: list[str] = []
        self.length = 0
        self._sent = 0
        self._cuts: list[tuple[int, int]] = []

    @property
    def text(self) -> str:
        self._parts[:] = ["".join(self._parts)]
        return self._parts[0]

    def add(self, text: str) -> "Span":
        self._scan(text)
        self._parts.append(text)
        self.length += len(text)
        return Span(self, self.length - len(text), self.length)

    @property
    def latest(self) -> str:
        return self._parts[-1]

    def extend_if_plain(self, span: "Span", text: str) -> bool:
        """Adds text to the last span, which has been released. If it must be held, it must be `add`ed next."""
        self._scan(text)
        if self.held_from is not None:
            return False
        self._parts.append(text)
        self.length = self._sent = span.end = span.end + len(text)
        return True

    def _scan(self, text: str) -> None:
        scanner = self.scanner
        if scanner and scanner.length == self.length and not scanner.pass_if_plain(text):
            scanner.feed(text)
            self.held_from = scanner.held_from

    def cut_out(self, ranges: list[tuple[int, int]]) -> None:
        """White space goes too, where it would be all that is left between two cuts, after the last, or at all."""
        if not ranges or self.is_signed:
            return
        text = self.text
        followers = [start for start, _ in ranges[1:]] + [len(text)]
        ranges = [
            (start, end if text[end:following].strip() else following)
            for (start, end), following in zip(ranges, followers, strict=True)
        ]
        if [end for _, end in ranges] == followers and not text[: ranges[0][0]].strip():
            ranges = [(0, len(text))]
        # What the agent already has stays, so that every copy of the text agrees.
        self._cuts = [(max(start, self._sent), end) for start, end in ranges if end > self._sent]

    def kept(self, start: int = 0, end: int | None = None) -> str:
        text, pieces = self.text, []
        end = len(text) if end is None else end
        for index in range(bisect_right(self._cuts, start, key=lambda cut: cut[1]), len(self._cuts)):
            cut_start, cut_end = self._cuts[index]
            if cut_start >= end:
                break
            pieces.append(text[start:cut_start])
            start = cut_end
        return "".join([*pieces, text[start:end]])

    def release(self, span: "Span") -> str | None:
        """The span's new text, or None if it stays as it came."""
        self._sent = max(self._sent, span.end)
        kept = self.kept(span.start, span.end) if self._cuts else None
        return kept if kept is not None and len(kept) < span.end - span.start else None


@dataclass(slots=True)
class Span:
    """The part of a channel that one event carried."""

    channel: Channel
    start: int
    end: int

    @property
    def is_held(self) -> bool:
        return self.channel.held_from is not None and self.end > self.channel.held_from

    @property
    def kept(self) -> str:
        return self.channel.kept(self.start, self.end)

    def release(self) -> str | None:
        return self.channel.release(self)
