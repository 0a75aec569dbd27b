"""Passes the first answer on to the agent. A frame keeps its bytes: it is held while undecided, and then released."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace

from ..common.limits import Limit
from ..turn.verdict import Texts
from ..wire.api import Ending, Writer
from ..wire.events import Called, Opened, Text
from ..wire.framing import Frame, join
from .reading import Entry, Progress, Reading, Weight

_WAITS = (Weight.CALL, Weight.CLOSING)


class Relay:
    def __init__(self, reading: Reading, writer: Writer) -> None:
        self.reading = reading
        self.writer = writer
        self.has_begun = False  # The agent has had an event.
        self._unsent = bytearray()  # The provider's bytes that nothing has gone out for.
        self._held: deque[Entry] = deque()
        self._cleared: list[Entry] = []  # These come before `_held`, and wait only for words.

    @property
    def is_holding(self) -> bool:
        return bool(self._held or self._cleared)

    @property
    def unsent(self) -> bytes:
        return bytes(self._unsent)

    def feed(self, data: bytes) -> bytes:
        """If it raises, all that has not gone out is still in `unsent`."""
        self._unsent += data
        Limit.HELD_BYTES.check(len(self._unsent))
        return self._take(self.reading.framing.feed(data))

    def feed_end(self) -> bytes:
        return self._take(self.reading.framing.close())

    def _take(self, frames: list[Frame]) -> bytes:
        ready: list[Entry] = []
        for frame in frames:
            entry = self.reading.read(frame)
            if not entry.step.events and self._held and _is_broken_object(frame):
                self.reading.progress = Progress.ERRORED  # It may have carried a part of what is held.
            self._held.append(entry)
            if entry.weight is Weight.CALL:
                self._let_sound_call_go(entry)
            self._release(ready)
        output, used = [], 0
        for entry in ready:
            output.append(self.writer.forward(entry.step))
            used += len(entry.step.frame.raw)
            for _, span in entry.spans:
                span.channel.sent = span.end
            self.has_begun = self.has_begun or bool(entry.step.frame.data)
        del self._unsent[:used]
        return b"".join(output)

    def _release(self, ready: list[Entry]) -> None:
        held = self._held
        while held and self.reading.progress is Progress.OPEN and held[0].weight not in _WAITS:
            entry = held[0]
            for _, span in entry.spans:
                if span.is_held:
                    return
            held.popleft()
            if entry.weight is Weight.PRELUDE or (self._cleared and entry.weight is Weight.NEUTRAL):
                self._cleared.append(entry)
            elif self._cleared:
                ready += [*self._cleared, entry]
                self._cleared.clear()
            else:
                ready.append(entry)

    def _let_sound_call_go(self, entry: Entry) -> None:
        """Agents start on a call as soon as they have it, so one that nothing waits before need not wait either."""
        called = [event for event in entry.step.events if isinstance(event, Called)]
        if len(called) != 1 or self.reading.must_rewrite_calls:
            return
        part = called[0].part
        is_alone = all(
            each.weight is not Weight.CLOSING
            and each.calls <= {part}
            and not any(span.is_held for _, span in each.spans)
            for each in self._held
        )
        if is_alone and self.reading.turn(called[0].choice).send_if_sound(part):
            for each in self._held:
                each.weight = Weight.SUBSTANCE

    def keep_alive(self) -> bytes:
        first = next(iter(self._cleared or self._held), None)
        return self.writer.keep_alive(first.step if first else None)

    def close(self, texts: Texts, endings: Mapping[int, Ending]) -> bytes:
        """All that is held, cut down to `texts`, with the endings, and whatever came after."""
        entries = [*self._cleared, *self._held]
        worded: set[int] = set()
        for entry in entries:
            cuts = {}
            for text, span in entry.spans:
                kept = texts[span.channel].between(span.start, span.end)
                if len(kept) < len(text.text):
                    cuts[text.path] = kept
                if kept.strip() or span.channel.is_signed:
                    worded.add(text.part)
            entry.step.cuts = cuts
        if any(entry.step.cuts for entry in entries) or any(each.calls is not None for each in endings.values()):
            dropped = frozenset(_empty_parts(entries) - worded)
            endings = {choice: replace(ending, dropped_parts=dropped) for choice, ending in endings.items()}
        output = join(self.writer.close([entry.step for entry in entries], endings))
        return output + self._unsent[sum(len(entry.step.frame.raw) for entry in entries) :]

    def without_calls(self, parts: set[int]) -> bytes:
        """All that is held, as it came, but for the frames of these calls."""
        if not parts:
            return self.unsent
        entries = [*self._cleared, *self._held]
        shared = {part for entry in entries if entry.calls & parts for part in entry.calls}
        # A closing event could hold a copy of the call.
        kept = [entry for entry in entries if not entry.calls & shared and not _repeats_calls(entry, shared)]
        return b"".join(entry.step.frame.raw for entry in kept)


def _is_broken_object(frame: Frame) -> bool:
    return frame.data.lstrip().startswith(b"{") and b'"' in frame.data and frame.event is None


def _repeats_calls(entry: Entry, parts: set[int]) -> bool:
    return any(not isinstance(event, Text) and getattr(event, "part", None) in parts for event in entry.step.events)


def _empty_parts(entries: list[Entry]) -> set[int]:
    """The parts of prose that the agent has had nothing of, and that hold no seal."""
    opened = {
        event.part for entry in entries for event in entry.step.events if isinstance(event, Opened) and event.is_prose
    }
    sealed = [entry for entry in entries if entry.weight is Weight.SUBSTANCE and not entry.spans]
    return opened - {getattr(event, "part", None) for entry in sealed for event in entry.step.events}
