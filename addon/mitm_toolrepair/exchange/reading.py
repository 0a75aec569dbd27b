"""Reads one successful response: its frames go to the format's reader, and its events to the turns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from ..common.findings import Finding
from ..common.settings import Settings
from ..turn.channel import Span
from ..turn.model import Request
from ..turn.turn import Turn
from ..turn.verdict import Verdict
from ..wire import events as wire
from ..wire.api import Api, Step
from ..wire.events import Event, Object, Text
from ..wire.framing import Frame, Framing


class Weight(Enum):
    """What a step means for holding. Where it has several events, the last here counts."""

    NEUTRAL = 0  # It goes with its neighbours.
    PRELUDE = 1  # It opens a part, and waits to see whether words come.
    SUBSTANCE = 2
    CALL = 3
    CLOSING = 4


class Progress(Enum):
    OPEN = auto()
    ENDED = auto()
    ERRORED = auto()


@dataclass(slots=True)
class Entry:
    step: Step
    weight: Weight = Weight.NEUTRAL
    spans: list[tuple[Text, Span]] = field(default_factory=list)

    @property
    def calls(self) -> set[int]:
        return {event.part for event in self.step.events if isinstance(event, wire.CallPiece | wire.Called)}


class Reading:
    def __init__(self, api: Api, request: Request, settings: Settings, framing: Framing) -> None:
        self.framing = framing
        self.progress = Progress.OPEN
        self.turns: dict[int, Turn] = {}
        self.seals: list[Object] = []
        self.input_tokens = 0
        self.output_tokens = 0
        self.must_rewrite_calls = False
        self._reader = api.reader(request, framing)
        self._new_turn = partial(Turn, request, settings, api.id_prefix)

    @property
    def findings(self) -> list[Finding]:
        return [finding for turn in self.turns.values() for finding in turn.findings]

    @property
    def is_whole(self) -> bool:
        """Whether the provider has said that the answer is finished."""
        has_stopped = bool(self.turns) and all(turn.stop for turn in self.turns.values())
        return self.progress is Progress.ENDED or (self.progress is Progress.OPEN and has_stopped)

    def turn(self, choice: int = 0) -> Turn:
        if choice not in self.turns:
            self.turns[choice] = self._new_turn()
        return self.turns[choice]

    def read(self, frame: Frame) -> Entry:
        if self.progress is not Progress.OPEN:
            return Entry(Step(frame, ()))
        parsed = frame.event
        events = self._reader.read_other(frame.data) if parsed is None else self._reader.read(parsed)
        entry = Entry(Step(frame, events))
        for event in events:
            if isinstance(event, Text):
                entry.spans.append((event, self.turn(event.choice).add_text(event.channel, event.text)))
                weight = Weight.NEUTRAL if event.text.isspace() else Weight.SUBSTANCE
            else:
                weight = self._take(event)
            if entry.weight is Weight.NEUTRAL or weight.value > entry.weight.value:
                entry.weight = weight
        return entry

    def read_all(self, data: bytes) -> None:
        """For an answer of which no frame goes to the agent."""
        for frame in self.framing.feed(data):
            self.read(frame)

    def read_end(self) -> bool:
        """The same at the end of the response. Says whether the answer is whole."""
        for frame in self.framing.close():
            self.read(frame)
        return self.is_whole

    @property
    def cut_calls(self) -> set[int]:
        """Those that have been withheld."""
        return {part for turn in self.turns.values() for part in turn.withheld}

    def conclude(self) -> dict[int, Verdict]:
        self._take_all(self._reader.close())
        return {choice: turn.conclude() for choice, turn in (self.turns or {0: self.turn()}).items()}

    def unfinished_calls(self) -> set[int]:
        """For a response that broke off."""
        self._take_all([event for event in self._reader.close() if isinstance(event, wire.Called)])
        return {part for turn in self.turns.values() for part in turn.unfinished_calls()}

    def _take_all(self, events: Sequence[Event]) -> None:
        for event in events:
            self._take(event)

    def _take(self, event: Event) -> Weight:
        match event:
            case wire.CallPiece(part, choice):
                self.turn(choice).begin_call(part)
                return Weight.CALL
            case wire.Called(part, call, choice, is_marked_incomplete):
                self.turn(choice).set_call(part, call, is_marked_incomplete=is_marked_incomplete)
                return Weight.CALL
            case wire.Opened(is_prose=is_prose):
                return Weight.PRELUDE if is_prose else Weight.SUBSTANCE
            case wire.Signed(channels, body, choice):
                for channel in channels:
                    self.turn(choice).sign(channel)
                self.seals += [body] if body else []
                return Weight.SUBSTANCE
            case wire.OtherOutput(choice):
                self.turn(choice).has_other_output = True
            case wire.Stopped(stop, choice):
                self.turn(choice).set_stop(stop)
                return Weight.CLOSING
            case wire.Counted(input_tokens, output_tokens):
                self.input_tokens = max(self.input_tokens, input_tokens)
                self.output_tokens = max(self.output_tokens, output_tokens)
            case wire.Irregular(rule, hint, affects_calls):
                self.must_rewrite_calls |= affects_calls
                if rule:
                    self.turn(next(iter(self.turns), 0)).note(rule, hint)
            case wire.Ended():
                self.progress = Progress.ENDED
                return Weight.CLOSING
            case wire.Errored():
                self.progress = Progress.ERRORED
                return Weight.CLOSING
        return Weight.NEUTRAL
