"""The frames of one response on their way to the agent. Each keeps its bytes, and is held while it is undecided."""

from collections import deque
from itertools import takewhile

from ..common.jsonio import peek
from ..common.limits import Limit
from ..turn.verdict import Texts
from ..wire.api import Step
from ..wire.events import Called, Opened, Text
from ..wire.framing import Frame
from .reading import Bearing, Entry, Reading


class Unreadable(Exception):
    pass


class Relay:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.unsent = bytearray()  # The provider's bytes that nothing has gone out for.
        self.has_events = False
        self.has_begun = False  # The agent has had one of them.
        self._held: deque[Entry] = deque()
        self._waiting: list[Entry] = []  # These come before `_held`, and wait only for content.

    @property
    def is_holding(self) -> bool:
        return bool(self._held or self._waiting)

    @property
    def first_held(self) -> Step | None:
        return next((entry.step for entry in (*self._waiting, *self._held) if entry.step.frame.data), None)

    def feed(self, data: bytes) -> None:
        """If it raises, all that has not gone out is still in `unsent`."""
        self.unsent += data
        Limit.HELD_BYTES.check(len(self.unsent))
        self._read(self.reading.framing.feed(data))

    def feed_more_text(self, chunk: bytes, last: Entry) -> bytes | None:
        """A short cut for `feed` and `release`, while all since `last` has been more of its text, to go as it came.

        It gives the bytes that count as sent, or None if the chunk is anything but one such event.
        """
        frame, (text, span) = last.step.frame, last.spans[0]
        data = chunk[len(frame.before) : -len(frame.after)]
        if frame.before + data + frame.after != chunk or b"\n" in data:
            return None
        more = self.reading.reader.more_text(peek(data), text)
        if not more or span.channel.length >= span.channel.next_look:
            return None
        self.unsent += chunk
        span = self.reading.turn.add_text(text.channel, more)
        if span.channel.held_from is None:
            self._held.clear()
            span.channel.sent, output = span.end, bytes(self.unsent)
            self.unsent.clear()
            return output
        Limit.HELD_BYTES.check(len(self.unsent))
        text = Text(text.channel, more, text.path, text.part)
        self._held.append(
            Entry(Step(Frame(chunk, data, frame.before, frame.after), [text]), last.bearing, [(text, span)])
        )
        if self._held[0].spans[0][1].is_held:
            return b""
        self.mark_sent(ready := self.release())
        return b"".join(entry.step.frame.raw for entry in ready)

    def feed_end(self) -> None:
        self._read(self.reading.framing.close())

    def _read(self, frames: list[Frame]) -> None:
        for frame in frames:
            entry = self.reading.read(frame)
            if entry.step.events:
                self.has_events = True
            elif self._held and _is_broken_object(frame):
                raise Unreadable("an event cannot be read, and may have carried a part of what is held")
            self._held.append(entry)

    def release(self) -> list[Entry]:
        """Takes out the entries that nothing holds any more."""
        ready: list[Entry] = []
        held = self._held
        while held and held[0].bearing is not Bearing.CLOSING:
            entry = held[0]
            if any(span.is_held for _, span in entry.spans):
                break
            if entry.bearing is Bearing.CALL and not self._let_sound_call_go():
                break
            held.popleft()
            is_content = entry.bearing > Bearing.OPENING
            if is_content or (entry.bearing is Bearing.NEUTRAL and not self._waiting and (self.has_begun or ready)):
                ready += [*self._waiting, entry]
                self._waiting.clear()
            else:
                self._waiting.append(entry)
        return ready

    def release_opening(self) -> list[Entry]:
        """Takes out the events that open the reply, although no content has come."""
        count = next((n for n, each in enumerate(self._waiting) if each.bearing is Bearing.OPENING), len(self._waiting))
        ready, self._waiting = self._waiting[:count], self._waiting[count:]
        return ready

    @property
    def is_at_a_call(self) -> bool:
        """Whether a call is held, with no words before it."""
        before = list(takewhile(lambda entry: entry.bearing < Bearing.CALL, self._held))
        has_words = any(text.text.strip() for entry in self._held for text, span in entry.spans if span.is_held)
        return not has_words and len(before) < len(self._held) and self._held[len(before)].bearing is Bearing.CALL

    def release_up_to_call(self) -> list[Entry]:
        ready, self._waiting = self._waiting, []
        while self._held[0].bearing < Bearing.CALL:
            ready.append(self._held.popleft())
        return ready

    def mark_sent(self, entries: list[Entry]) -> None:
        for entry in entries:
            del self.unsent[: len(entry.step.frame.raw)]
            self.has_begun = self.has_begun or bool(entry.step.frame.data)
            for _, span in entry.spans:
                span.channel.sent = span.end

    def _let_sound_call_go(self) -> bool:
        """Agents start on a call as soon as they have it, so one that nothing waits before need not wait either."""
        part = min(self._held[0].calls)
        if self.reading.must_rewrite_calls or not self.reading.turn.natives.is_offered(part):
            return False
        run = []
        for entry in self._held:
            if entry.bearing is Bearing.CLOSING or entry.calls - {part} or any(span.is_held for _, span in entry.spans):
                return False
            run.append(entry)
            if any(isinstance(event, Called) for event in entry.step.events):
                break
        if not self.reading.turn.natives.send_if_sound(part, self.reading.turn.stop):
            return False
        for entry in run:
            entry.bearing = Bearing.SOUND_CALL
        return True

    # The end of the response.

    @property
    def entries(self) -> list[Entry]:
        return [*self._waiting, *self._held]

    @property
    def unframed(self) -> bytes:
        """What has come after the last whole frame."""
        return bytes(self.unsent[sum(len(entry.step.frame.raw) for entry in self.entries) :])

    def cut_down(self, texts: Texts) -> list[Step]:
        """The held steps, with only what is left of their texts."""
        steps = []
        for entry in self.entries:
            kept = {text.path: texts[span.channel].between(span.start, span.end) for text, span in entry.spans}
            cuts = {text.path: kept[text.path] for text, _ in entry.spans if kept[text.path] != text.text}
            steps.append(Step(entry.step.frame, entry.step.events, cuts))
        return steps

    def empty_parts(self, texts: Texts) -> frozenset[int]:
        """The parts of prose that the agent has had nothing of, and that have no words left and no signature."""
        entries = self.entries
        events = (event for entry in entries for event in entry.step.events)
        opened = {event.part for event in events if isinstance(event, Opened) and event.is_prose}
        worded = {
            text.part
            for entry in entries
            for text, span in entry.spans
            if texts[span.channel].between(span.start, span.end).strip()
        }
        return frozenset(opened - worded - self.reading.signed_parts)

    def without_calls(self, parts: set[int]) -> bytes:
        """All that is held, as it came, but for the frames of these calls and any that repeats them."""
        if not parts:
            return bytes(self.unsent)
        shared = {part for entry in self.entries if entry.calls & parts for part in entry.calls}
        return b"".join(entry.step.frame.raw for entry in self.entries if not entry.parts & shared)


def _is_broken_object(frame: Frame) -> bool:
    return frame.data.lstrip().startswith(b"{") and b'"' in frame.data and frame.event is None
