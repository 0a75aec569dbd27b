"""Reads one successful response: its frames go to the format's reader, and its events to the turn."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto

from ..common.settings import Settings
from ..request.question import Said
from ..turn.channel import Span
from ..turn.model import TEXT, Request
from ..turn.turn import Turn
from ..turn.verdict import AskAgain, Deliver, StallKind, joined
from ..wire import events as wire
from ..wire.api import Api, Step
from ..wire.events import Event, Object, Text, Usage
from ..wire.framing import Frame, Framing
from .fates import Answered


class Bearing(IntEnum):
    """What a frame means for holding it. Where it has several events, the last here counts."""

    NEUTRAL = auto()  # It goes with its neighbours.
    OPENING = auto()  # It opens a part, and waits to see whether words come.
    REASONING = auto()
    PROSE = auto()
    SOUND_CALL = auto()
    CALL = auto()
    CLOSING = auto()


class Progress(Enum):
    OPEN = auto()
    ENDED = auto()
    ERRORED = auto()
    RAN_AWAY = auto()  # The rest is not wanted.


@dataclass(slots=True)
class Entry:
    step: Step
    bearing: Bearing = Bearing.NEUTRAL
    spans: list[tuple[Text, Span]] = field(default_factory=list)

    @property
    def calls(self) -> set[int]:
        return {event.part for event in self.step.events if isinstance(event, wire.CallPiece | wire.Called)}

    @property
    def parts(self) -> set[int]:
        """Those that it opens, closes or holds a call of."""
        about = wire.Opened | wire.Continued | wire.Closed
        return self.calls | {event.part for event in self.step.events if isinstance(event, about)}


class Reading:
    def __init__(self, api: Api, request: Request, settings: Settings, framing: Framing) -> None:
        self.framing = framing
        self.request = request
        self.turn = Turn(request, settings, api.id_prefix)
        self.progress = Progress.OPEN
        self.usage = Usage()
        self.error = b""  # The event that holds it.
        self.signed_parts: set[int] = set()
        self.must_rewrite_calls = False
        self._signed: list[Object] = []
        self.reader = api.reader(request, framing)

    @property
    def is_whole(self) -> bool:
        """Whether the provider has said that the answer is finished."""
        return self.progress in (Progress.ENDED, Progress.RAN_AWAY) or (
            self.progress is Progress.OPEN and self.turn.stop is not None
        )

    @property
    def is_signed(self) -> bool:
        return bool(self.signed_parts)

    @property
    def may_sign(self) -> bool:
        kinds = {channel.kind for channel in self.turn.channels}
        return bool(self.signed_parts or kinds & self.reader.signed_channels)

    def look_for_runaway(self) -> None:
        if self.progress is Progress.OPEN and self.turn.stop is None:
            self.turn.look_for_runaway(lambda: {each.part: each.call for each in self.calls_so_far()})
            self.progress = Progress.RAN_AWAY if self.turn.has_run_away else Progress.OPEN

    def calls_so_far(self) -> list[wire.Called]:
        return [event for event in self.reader.close() if isinstance(event, wire.Called)]

    def read(self, frame: Frame) -> Entry:
        if self.progress is not Progress.OPEN:
            return Entry(Step(frame, ()))
        parsed = frame.event
        events = self.reader.read_other(frame.data) if parsed is None else self.reader.read(parsed)
        entry = Entry(Step(frame, events))
        for event in events:
            if type(event) is Text:
                entry.spans.append((event, self.turn.add_text(event.channel, event.text)))
                if event.text.isspace():
                    continue
                bearing = Bearing.PROSE if event.channel == TEXT else Bearing.REASONING
            else:
                bearing = self._take(event)
            entry.bearing = max(entry.bearing, bearing)
            if isinstance(event, wire.Errored):
                self.error = frame.data
        return entry

    def conclude(self) -> Answered:
        self._take_all(self.calls_so_far() if self.progress is Progress.RAN_AWAY else self.reader.close())
        turn = self.turn
        verdict, written = turn.conclude(), turn.transcript()
        is_stall = isinstance(verdict, AskAgain)
        # What was cut off may have filled the context already.
        is_cut_off = isinstance(verdict, AskAgain) and verdict.stall.kind is StallKind.CUT_OFF
        said = Said(joined(verdict.texts) if is_cut_off else written.text, written.reasoning, tuple(self._signed))
        if turn.has_run_away:
            said = Said()
        has_words = verdict.has_words if isinstance(verdict, AskAgain) else bool(joined(verdict.texts).strip())
        has_call = isinstance(verdict, Deliver) and bool(verdict.calls or turn.natives.sent)
        return Answered(verdict, turn.stop, said if is_stall else Said(), has_words, has_call or turn.has_other_output)

    def break_off(self) -> None:
        """For a response that has no end: takes its calls as far as they have come."""
        self._take_all(self.calls_so_far())

    def _take_all(self, events: Iterable[Event]) -> None:
        for event in events:
            self._take(event)

    def _take(self, event: Event) -> Bearing:
        turn = self.turn
        match event:
            case wire.CallPiece(part):
                turn.begin_call(part)
                return Bearing.CALL
            case wire.Called(part, call, is_marked_incomplete):
                restored = self.request.restored(call)
                self.must_rewrite_calls |= restored != call
                turn.set_call(part, restored, is_marked_incomplete=is_marked_incomplete)
                return Bearing.CALL
            case wire.Opened(is_prose=is_prose):
                return Bearing.OPENING if is_prose else Bearing.REASONING
            case wire.Signed(channels, body, part):
                for channel in channels:
                    turn.sign(channel)
                self.signed_parts.add(part)
                if body:
                    self._signed.append(body)
            case wire.OtherOutput():
                turn.has_other_output = True
                return Bearing.PROSE
            case wire.Stopped(stop):
                turn.set_stop(stop)
                return Bearing.CLOSING
            case Usage():
                self.usage = self.usage.updated(event)
                turn.output_tokens = self.usage.output_tokens
            case wire.Irregular(rule, hint, affects_calls):
                self.must_rewrite_calls |= affects_calls
                if rule:
                    turn.note(rule, hint)
            case wire.Ended():
                self.progress = Progress.ENDED
                return Bearing.CLOSING
            case wire.Errored():
                self.progress = Progress.ERRORED
                return Bearing.CLOSING
        return Bearing.NEUTRAL
