"""The one reply that the agent gets, from however many attempts. It owns the writer."""

from collections.abc import Sequence
from dataclasses import replace

from ..common.findings import Transcript
from ..common.jsonio import dumps_ascii
from ..turn.model import TEXT, Call, Request
from ..turn.native_calls import Stage
from ..turn.verdict import AskAgain, Deliver, Texts, Verdict, joined
from ..wire.api import Api, Ending, Step, Writer
from ..wire.events import Object, Text, Usage
from ..wire.framing import ServerSentEvents, join
from .agent import HEAD, NOTHING, PART_OF_CALL, PROSE, REASONING, WHOLE_CALL, Agent
from .attempt import Attempt
from .reading import Bearing, Entry, Progress
from .relay import Relay

_SHOWS = dict.fromkeys(Bearing, HEAD) | {
    Bearing.REASONING: REASONING,
    Bearing.PROSE: PROSE,
    Bearing.SOUND_CALL: WHOLE_CALL,
}
_BROKE = "toolrepair: the connection to the provider broke; please retry"
_GAP = "\n\n"


class Source:
    """An attempt that the reply is made from."""

    def __init__(self, attempt: Attempt, relay: Relay, writer: Writer, earlier: Transcript | None = None) -> None:
        self.attempt = attempt
        self.relay = relay
        self.writer = writer
        self.is_sequel = earlier is not None  # The writer has had another attempt's frames.
        self.earlier = earlier or Transcript()  # What the agent has of the attempts before it.
        self.verdict: Verdict | None = None  # Once it has answered.
        self.open_call: Call | None = None  # As much as the agent has of one that the model is still writing.
        self.has_calls_ahead = False  # The agent has calls in toolrepair's frames, while the provider's are held.

    def texts_before(self, calls: Sequence[Call]) -> Texts:
        """Gives what stays of it when another attempt goes on with these calls."""
        if isinstance(self.verdict, AskAgain):
            return self.verdict.texts_before(calls)
        return self.verdict.texts if self.verdict else self.relay.reading.turn.settled_texts()

    @property
    def is_as_it_came(self) -> bool:
        """Whether the provider's further bytes would fit what the agent has had."""
        return not (self.is_sequel or self.has_calls_ahead)


class Reply:
    def __init__(self, api: Api, agent: Agent) -> None:
        self.source: Source | None = None
        self.last_text: Entry | None = None  # The last that went out, if it was only text and went as it came.
        self.has_changed_bytes = False
        self._api = api
        self._agent = agent
        self._has_written = False
        self._owes_gap = False  # Between the text that the agent has and the next.

    def is_from(self, attempt: Attempt) -> bool:
        return self.source is not None and self.source.attempt is attempt

    @property
    def has_answer(self) -> bool:
        return self.source is not None and self.source.verdict is not None

    @property
    def has_error_event(self) -> bool:
        """Whether the format tells of a broken connection in an event."""
        return self._has_written and self._api.tells_breaks

    def take(self, attempt: Attempt, relay: Relay, calls: Sequence[Call] = ()) -> Source:
        """Goes on with this attempt. It replaces one that has no text, and of which the agent has had nothing."""
        old, reading = self.source, relay.reading
        if old and old.attempt is attempt:
            return old
        texts = old.texts_before(calls) if old else {}
        if old is None or not (self._has_written or old.is_sequel or joined(texts).strip()):
            self.source = Source(attempt, relay, self._api.writer(reading.request, reading.framing))
            self.source.writer.omits_signed_reasoning = self._is_signed_for_a_note(attempt, relay)
            return self.source
        if type(reading.framing) is not type(old.relay.reading.framing):
            raise ValueError("one reply cannot be both a stream and a body")
        self._send(old, join(old.writer.pause(self._steps(old, texts), old.relay.empty_parts(texts))))
        # A signature holds only after what it was made after, and the agent has the earlier one's reasoning there.
        old.writer.omits_signed_reasoning |= old.relay.reading.is_signed or self._is_signed_for_a_note(attempt, relay)
        earlier = Transcript(old.earlier.reasoning + joined(texts, reasoning=True), self._text(old, texts))
        self.source, self._owes_gap = Source(attempt, relay, old.writer, earlier), bool(earlier.text.strip())
        return self.source

    def forward(self, source: Source, entries: list[Entry]) -> None:
        steps, last = [entry.step for entry in entries], entries[-1]
        output = b"".join(map(source.writer.forward, self._after_gap(steps) if self._owes_gap else steps))
        self._send(source, output, max([entry.bearing for entry in entries]))
        self.has_changed_bytes |= output != b"".join(step.frame.raw for step in steps)
        source.relay.mark_sent(entries)
        is_only_text = len(last.spans) == len(last.step.events) == 1 and last.bearing is not Bearing.NEUTRAL
        is_as_it_came = output.endswith(last.step.frame.raw) and not source.is_sequel
        self.last_text = last if is_only_text and is_as_it_came else None

    def keep_alive(self, current: Attempt) -> None:
        """The head and the opening events, if they still wait, and else what the format has for it."""
        source = self.source or (current.relay and self.take(current, current.relay))
        self._agent.open((source.attempt if source else current).number)
        if not source:  # White space is how a provider keeps a slow body alive.
            self._agent.send(bytes(current.start))
            current.start.clear()
        elif not source.is_sequel and (opening := source.relay.release_opening()):
            self.forward(source, opening)
        else:
            self._send(source, source.writer.keep_alive(source.relay.first_held))

    def send_calls_ahead(self, attempt: Attempt, relay: Relay) -> None:
        """For a call that takes long: those before it, and as much of it as no repair can change."""
        reading, called = relay.reading, relay.reading.calls_so_far()
        natives = reading.turn.natives
        for each in (each for each in called if natives.by_key[each.part].stage is not Stage.SENT):
            is_last = each is called[-1]
            send = natives.send_start if is_last else natives.send_finished
            call = send(each.part, reading.request.restored(each.call))
            if call is None:
                return
            source = self.take(attempt, relay)
            if not source.has_calls_ahead:
                if ready := relay.release_up_to_call():
                    self.forward(source, ready)
                self._send(source, source.writer.keep_alive(relay.first_held))
            source.has_calls_ahead = reading.must_rewrite_calls = True
            self._grow(source, call)
            if not is_last:
                self._end_call(source, call)

    def _grow(self, source: Source, call: Call) -> None:
        had = source.open_call.arguments if source.open_call else None
        source.open_call = call
        if had != call.arguments:
            self._agent.send(source.writer.grow_call(call, had), PART_OF_CALL)

    def _end_call(self, source: Source, call: Call) -> None:
        source.open_call = None
        self._agent.send(source.writer.end_call(call), WHOLE_CALL)

    def closing(self, source: Source, delivery: Deliver, others: Usage) -> tuple[bytes, Transcript]:
        """All that is still held, with the ending; and the whole reply as the agent then has it."""
        relay, turn = source.relay, source.relay.reading.turn
        held_calls = delivery.calls
        if source.open_call:
            begun = next(call for call in held_calls if call.id == source.open_call.id)
            self._grow(source, begun)
            self._end_call(source, begun)
            held_calls = [call for call in held_calls if call is not begun]
        text = self._text(source, delivery.texts)
        notice = _GAP + delivery.notice if delivery.notice and text.strip() else delivery.notice
        steps = self._steps(source, delivery.texts)
        is_rewritten = delivery.changes_calls or relay.reading.must_rewrite_calls
        ending = Ending(held_calls if is_rewritten else None, delivery.stop, notice, others)
        if is_rewritten or any(step.cuts for step in steps):
            ending = replace(ending, dropped_parts=relay.empty_parts(delivery.texts))
        is_whole = relay.reading.progress is not Progress.RAN_AWAY
        output = join(source.writer.close(steps, ending)) + (
            relay.unframed if is_whole and not source.is_sequel else b""
        )
        reasoning = source.earlier.reasoning + joined(delivery.texts, reasoning=True)
        calls = [str(call) for call in (*turn.natives.sent, *delivery.calls)]
        return output, Transcript(reasoning, text + notice, calls, str(delivery.stop or turn.stop or ""))

    def fail(self, attempt: Attempt, error: Object, status: int) -> None:
        """Ends the reply with an error, in the best way that is left."""
        if self._agent.delivered is NOTHING:
            self._agent.open(attempt.number, status=status)
            self._end_with(dumps_ascii(error).encode())
        else:
            self._end_with(self.source.writer.error(error, status) if self.source else b"")

    def fail_in_an_event(self, attempt: Attempt, request: Request, error: Object) -> None:
        self._agent.open(attempt.number, status=200)
        writer = self.source.writer if self.source else self._api.writer(request, ServerSentEvents())
        self._end_with(writer.error(error, 400))

    def break_off(self) -> None:
        source, error = self.source, self._api.error(_BROKE, 503)
        self._end_with(source.writer.error(error, 503) if source and self.has_error_event else b"")

    def _end_with(self, error: bytes) -> None:
        self._agent.send(error)
        if error:
            self._agent.finish()
        else:
            self._agent.break_off()

    def _send(self, source: Source, data: bytes, bearing: Bearing = Bearing.NEUTRAL) -> None:
        if data:
            self._has_written = True
            self._agent.open(source.attempt.number)
            self._agent.send(data, _SHOWS[bearing])

    def _is_signed_for_a_note(self, attempt: Attempt, relay: Relay) -> bool:
        """The agent will never send the history that such reasoning is signed for."""
        has_note = attempt.ask.built.recipe.question is not None
        return has_note and self._api.binds_reasoning and relay.reading.is_signed

    def _steps(self, source: Source, texts: Texts) -> list[Step]:
        steps = source.relay.cut_down(texts)
        return self._after_gap(steps) if self._owes_gap else steps

    def _after_gap(self, steps: list[Step]) -> list[Step]:
        for place, step in enumerate(steps):
            for event in step.events:
                cuts = step.cuts or {}
                if isinstance(event, Text) and event.channel == TEXT and (text := cuts.get(event.path, event.text)):
                    self._owes_gap = False
                    first = Step(step.frame, step.events, {**cuts, event.path: _GAP + text})
                    return [*steps[:place], first, *steps[place + 1 :]]
        return steps

    @staticmethod
    def _text(source: Source, texts: Texts) -> str:
        return _GAP.join(filter(None, (source.earlier.text, joined(texts))))
