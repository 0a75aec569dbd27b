"""The body of a successful response, in frames. Each is held back while it is undecided."""

from collections import deque
from dataclasses import replace
from enum import Enum, auto
from itertools import takewhile

from ..common.jsonio import Object, loads
from ..common.limits import Limit, LimitExceeded
from ..request.recipe import Question
from ..turn.model import TEXT, Call, Deliver, Renamed, Stalled, StallKind, Texts, Verdict, joined
from ..turn.turn import Sent, Turn
from ..wire import events as wire
from ..wire.events import Event, Text, Usage
from ..wire.framing import BOM, CALL, CLOSING, NOTHING, OPENING, PROSE, REASONING, Content, Frame, Framing, calls_in
from .job import Job

_HELD_BYTES = Limit.HELD_BYTES


class Unreadable(Exception):
    pass


class Stop(Enum):
    """Says why no more of an answer is read."""

    CLOSED = auto()  # Its closing event has come.
    ERRORED = auto()
    RAN_AWAY = auto()  # It repeats itself, so the rest is not wanted.


class Answer:
    def __init__(self, job: Job, renamed: Renamed) -> None:
        self._api = job.original.api
        self.request = job.request_as_sent(renamed)
        self.turn = Turn(self.request, job.settings, self._api.id_prefix)
        self.stop: Stop | None = None
        self.framing: Framing | None = None  # The first byte that is not white space decides it.
        self.unsent = bytearray()  # Nothing has gone out yet for these bytes of the provider's.
        self.has_events = False
        self.has_released = False
        self.must_rewrite_calls = False
        self.usage = Usage()
        self.signed_parts: set[int] = set()
        # `conclude` fills in these.
        self.question = Question()  # The model is asked this about a stall.
        self.has_words = False
        self.has_action = False  # It has a usable call, or something else to act on.
        self._reader = self._api.reader()
        self._signed: list[Object] = []
        self._waiting: list[Frame] = []  # These precede `_held`, and wait for content.
        self._held: deque[Frame] = deque()

    # Reading.

    def feed(self, data: bytes) -> None:
        """If this raises, all that has not gone out is still in `unsent`."""
        self.unsent += data
        if len(self.unsent) > _HELD_BYTES.most:
            raise LimitExceeded(_HELD_BYTES)
        if self.framing is None:
            first = bytes(self.unsent.removeprefix(BOM).lstrip()[:1])
            if not first or BOM.startswith(self.unsent):
                return
            self.framing, data = self._api.framing(first, self.request), bytes(self.unsent)
            self._reader = self._api.reader(type(self.framing))
        for frame in self.framing.feed(data):
            self._read(frame)
        turn = self.turn
        if turn.finish_reason is None and self.stop is None and turn.look_for_runaway(self.calls_so_far):
            self.stop = Stop.RAN_AWAY

    def feed_end(self) -> None:
        for frame in self.framing.close() if self.framing else ():
            self._read(frame)

    def _read(self, frame: Frame) -> None:
        try:
            parsed = loads(frame.data)
        except ValueError:
            parsed = None
        if self.stop is None:
            frame.events = self._reader.read(parsed) if type(parsed) is dict else self._reader.read_other(frame.data)
        for event in frame.events:
            self.has_events = True
            if type(event) is Text:
                frame.spans = (*frame.spans, self.turn.add_text(event.channel, event.text))
                content = PROSE if event.channel == TEXT else REASONING
                if event.text.isspace():
                    content = NOTHING
            else:
                content = self._take(event)
            if content > frame.content:
                frame.content = content
        if parsed is None and self._held and frame.data.lstrip().startswith(b"{") and b'"' in frame.data:
            raise Unreadable("an event cannot be read, and may have carried a part of what is held")
        self._held.append(frame)

    def _take(self, event: Event) -> Content:
        turn = self.turn
        match event:
            case wire.CallPiece():
                turn.begin_call(event.part)
                return CALL
            case wire.Called():
                restored = self.request.restored(event.call)
                self.must_rewrite_calls |= restored != event.call
                turn.set_call(event.part, restored, is_marked_incomplete=event.is_marked_incomplete)
                return CALL
            case Usage():
                self.usage = self.usage.updated(event)
                turn.output_tokens = self.usage.output_tokens
            case wire.Opened():
                return OPENING if event.is_prose else REASONING
            case wire.Signed(channels, body, part):
                for channel in channels:
                    turn.sign(channel)
                self.signed_parts.add(part)
                if body:
                    self._signed.append(body)
            case wire.OtherOutput():
                turn.has_other_output = True
                return PROSE
            case wire.Irregular(rule, hint, affects_calls):
                self.must_rewrite_calls |= affects_calls
                if rule:
                    turn.note(rule, hint)
            case wire.Finished(reason):
                turn.finish(reason)
                return CLOSING
            case wire.Ended():
                self.stop = Stop.CLOSED
                return CLOSING
            case wire.Errored():
                self.stop = Stop.ERRORED
                return CLOSING
        return NOTHING

    def _called(self) -> list[wire.Called]:
        return [event for event in self._reader.close() if isinstance(event, wire.Called)]

    def calls_so_far(self) -> dict[int, Call]:
        return {each.part: self.request.restored(each.call) for each in self._called()}

    @property
    def error(self) -> bytes:
        return next((frame.data for frame in self._held if frame.has(wire.Errored)), b"")

    @property
    def may_sign(self) -> bool:
        """Says whether its reasoning is of a kind that the provider signs at its end."""
        kinds = {channel.kind for channel in self.turn.channels}
        return bool(self.signed_parts or kinds & self._reader.signed_channels)

    # Holding back.

    @property
    def is_holding(self) -> bool:
        return bool(self._held or self._waiting)

    @property
    def held(self) -> list[Frame]:
        return [*self._waiting, *self._held]

    def release(self) -> list[Frame]:
        ready: list[Frame] = []
        if self.stop is Stop.RAN_AWAY:
            return ready
        held, waiting = self._held, self._waiting
        while held and (frame := held[0]).content is not CLOSING:
            for channel, _, end in frame.spans:
                if channel.held_from is not None and end > channel.held_from:
                    return ready
            if frame.content is CALL:
                count = self._length_of_sound_call()
                if not count:
                    break
                waiting += [held.popleft() for _ in range(count)]
            else:
                must_wait = frame.content is OPENING or waiting or not self.has_released
                waiting.append(held.popleft())
                if frame.content <= OPENING and must_wait:
                    continue
            ready += waiting
            waiting.clear()
            self.has_released = True
        return ready

    def _length_of_sound_call(self) -> int:
        """Agents start on a call at once, so a whole one that needs no repair does not wait."""
        natives = self.turn.natives
        part = min(self._held[0].calls)
        if self.must_rewrite_calls or not natives.is_new(part):
            return 0
        for count, frame in enumerate(self._held, 1):
            if frame.content is CLOSING or frame.calls - {part} or frame.has_held_text:
                return 0
            if frame.has(wire.Called):
                return count if natives.send_if_sound(part, self.turn.finish_reason) else 0
        return 0

    def release_opening(self) -> list[Frame]:
        """Takes out the events that open the stream, although no content has come."""
        ready = list(takewhile(lambda frame: frame.content is not OPENING, self._waiting))
        del self._waiting[: len(ready)]
        self.has_released |= any(frame.data for frame in ready)
        return ready

    @property
    def is_at_a_call(self) -> bool:
        """Says whether a call is held back, with no words held beside it."""
        for frame in self._held:
            if frame.has_held_text and any(text.text.strip() for text in frame.texts):
                return False
        return next((frame.content for frame in self._held if frame.content >= CALL), None) is CALL

    def release_up_to_call(self) -> list[Frame]:
        """The call goes out in toolrepair's own frames, so the provider's must be replaced."""
        self.must_rewrite_calls = self.has_released = True
        ready, self._waiting = self._waiting, []
        while self._held[0].content < CALL:
            ready.append(self._held.popleft())
        return ready

    def release_white_space(self) -> bytes:
        """A provider sends it to keep a slow body alive."""
        space, self.unsent = bytes(self.unsent), bytearray()
        return space

    def mark_sent(self, size: int) -> None:
        del self.unsent[:size]

    # The end.

    @property
    def is_whole(self) -> bool:
        """Says whether the model has finished, or has said all that is wanted of it."""
        if self.stop is None:
            return self.turn.finish_reason is not None
        return self.stop is not Stop.ERRORED

    def break_off(self) -> None:
        """Takes the calls of an answer that has no end, as far as they have come."""
        for event in self._called():
            self._take(event)

    def conclude(self) -> Verdict:
        for event in self._called() if self.stop is Stop.RAN_AWAY else self._reader.close():
            self._take(event)
        turn = self.turn
        verdict = turn.conclude(self._sent())
        self.has_words = verdict.has_words if isinstance(verdict, Stalled) else bool(joined(verdict.texts).strip())
        has_call = isinstance(verdict, Deliver) and bool(verdict.calls or turn.natives.sent)
        self.has_action = has_call or turn.has_other_output
        if isinstance(verdict, Stalled) and turn.has_run_away:
            self.question = Question(verdict.stall.fault)
        elif isinstance(verdict, Stalled):
            written = turn.transcript()
            # What was cut off may have filled the context already.
            text = joined(verdict.texts) if verdict.stall.kind is StallKind.CUT_OFF else written.text
            self.question = Question(verdict.stall.fault, text, written.reasoning, tuple(self._signed))
        return verdict

    def _sent(self) -> Sent:
        first_held = {channel: start for frame in self.held[::-1] for channel, start, _ in frame.spans[::-1]}
        return {channel: first_held.get(channel, channel.length) for channel in self.turn.channels}

    def settled_texts(self) -> Texts:
        return self.turn.settled_texts(self._sent())

    @property
    def unframed(self) -> bytes:
        """Gives what has come after the last whole frame."""
        return bytes(self.unsent[sum(len(frame.raw) for frame in self.held) :])

    def cut_down(self, texts: Texts) -> list[Frame]:
        frames = []
        for frame in self.held:
            left = [texts[channel].between(start, end) for channel, start, end in frame.spans]
            cuts = {text.path: rest for text, rest in zip(frame.texts, left, strict=True) if rest != text.text}
            frames.append(replace(frame, cuts=cuts) if cuts else frame)
        return frames

    def empty_parts(self, frames: list[Frame]) -> frozenset[int]:
        """Gives the parts of prose that open here, and have neither words nor a signature."""
        events = (event for frame in frames for event in frame.events)
        opened = {event.part for event in events if isinstance(event, wire.Opened) and event.is_prose}
        worded = {text.part for frame in frames for text in frame.texts if frame.text_of(text).strip()}
        return frozenset(opened - worded - self.signed_parts)

    def without_unfinished_calls(self) -> bytes:
        """Gives all that is unsent, but for the frames that hold or repeat a cut-off call."""
        unfinished = self.turn.natives.unfinished()
        if not unfinished:
            return bytes(self.unsent)
        dropped = calls_in(frame for frame in self.held if frame.calls & unfinished)
        return b"".join(frame.raw for frame in self.held if not frame.parts & dropped)
