"""The one reply that the agent gets. Nothing else knows what the agent has had."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from ..common.findings import Transcript
from ..common.jsonio import Object, as_dict
from ..request.diagnosis import Diagnosis
from ..turn.model import TEXT, Call, Deliver, Stalled, Texts, Verdict, joined
from ..wire.api import Ending
from ..wire.events import Usage
from ..wire.framing import Content, Frame, ServerSentEvents, join
from .answer import Answer, Stop
from .attempt import Attempt, Connection, Refused, Unreachable, Unread
from .job import Job

_BROKE = "toolrepair: the connection to the provider broke; please retry"
_GAP = "\n\n"  # It parts one answer's text from the next.


@dataclass(frozen=True)
class Opening:
    """The agent gets the head of one of the provider's responses."""

    attempt: int
    is_verbatim: bool = False  # The body follows as it came, so its length and its encoding stand.
    status: int | None = None  # This is set for an error of toolrepair's own.


class End(Enum):
    FINISHED = auto()
    BROKEN = auto()  # The response must not pass for a whole one.


class Outbox:
    def __init__(self) -> None:
        self.opening: Opening | None = None
        self.data = b""
        self.end: End | None = None

    def open(self, opening: Opening) -> None:
        self.opening = self.opening or opening

    def send(self, data: bytes) -> None:
        if not self.end:
            self.data += data

    def close(self, end: End) -> None:
        self.end = self.end or end

    def take(self) -> bytes:
        data, self.data = self.data, b""
        return data


class Reply:
    def __init__(self, job: Job, outbox: Outbox) -> None:
        self.outbox = outbox
        self.source: Attempt | None = None  # The reply is being made from this attempt.
        self.content = Content.NOTHING  # The agent has had nothing weightier than this.
        self.writer = job.original.api.writer(job.request, ServerSentEvents())
        self.has_changed_bytes = False
        self.has_calls_ahead = False  # Calls went out in our frames, ahead of the provider's.
        self.transcript: Transcript | None = None  # This is the whole reply, once it is delivered.
        self._job = job
        self._api = job.original.api
        self._earlier: Transcript | None = None  # The agent has this of earlier attempts.
        self._open_call: Call | None = None  # The agent has this much of a long call.
        self._has_written = False
        self._owes_gap = False

    @property
    def is_open(self) -> bool:
        """Says whether the head is out, so that the status can no longer change."""
        return self.outbox.opening is not None

    @property
    def has_fallback(self) -> bool:
        """Says whether it has a whole answer, in case no better one comes."""
        return self.source is not None and self.source.is_answered

    def can_go_on_as_it_came(self, attempt: Attempt) -> bool:
        """Says whether the attempt's own further bytes would fit what the agent has had."""
        if attempt.head.status != 200:
            return not self.is_open
        return self.source is None or (self.source is attempt and not (self._earlier or self.has_calls_ahead))

    # While answers come.

    def go_on_with(self, attempt: Attempt, calls: Sequence[Call] = ()) -> None:
        """Makes the attempt the source. An earlier one stays if it has text, or has shown any."""
        old, answer = self.source, attempt.answer
        if old is attempt:
            return
        assert answer.framing
        texts = _what_stays(old, calls) if old else {}
        if old is None or not (self._has_written or self._earlier or joined(texts).strip()):
            self.writer = self._api.writer(answer.request, answer.framing)
        elif type(answer.framing) is not type(old.answer.framing):
            raise ValueError("one reply cannot be both a stream and a body")
        else:
            self._pause(old, texts)
        # Such reasoning is signed for a history with our note, which the agent never sends.
        if attempt.ask.built.recipe.question and self._api.binds_reasoning and answer.signed_parts:
            self.writer.omits_signed_reasoning = True
        self.source = attempt

    def _pause(self, old: Attempt, texts: Texts) -> None:
        frames = self._after_gap(old.answer.cut_down(texts))
        self._write(old, join(self.writer.pause(frames, old.answer.empty_parts(frames))))
        # A signature holds only in its place, and the earlier reasoning stands there.
        self.writer.omits_signed_reasoning |= bool(old.answer.signed_parts)
        self._earlier = self._so_far(texts)
        self._owes_gap = bool(self._earlier.text.strip())

    def forward(self, attempt: Attempt, frames: list[Frame]) -> None:
        if self.source is not attempt:
            self.go_on_with(attempt)
        written, size, content = [], 0, self.content
        for frame in self._after_gap(frames) if self._owes_gap else frames:
            written.append(data := self.writer.forward(frame))
            size += len(frame.raw)
            if data != frame.raw:
                self.has_changed_bytes = True
            if data and frame.content > content:
                content = frame.content
        self._write(attempt, b"".join(written), content)
        attempt.answer.mark_sent(size)

    def keep_alive(self, current: Attempt) -> None:
        """Sends the head and the opening events if they still wait, or else a keep-alive."""
        if self.source is None and current.answer.framing:
            self.go_on_with(current)
        source = self.source or current
        self.outbox.open(Opening(source.number))
        if self.source is None:
            self.outbox.send(current.answer.release_white_space())
        elif not self._earlier and (opening := source.answer.release_opening()):
            self.forward(source, opening)
        else:
            self._write(source, self.writer.keep_alive(_first_held(source.answer)))

    def send_calls_ahead(self, attempt: Attempt) -> None:
        """Sends the calls before a long one, and as much of that as no repair can change."""
        answer = attempt.answer
        for call, is_whole in answer.turn.natives.send_ahead(answer.calls_so_far()):
            if not self.has_calls_ahead:
                self.forward(attempt, answer.release_up_to_call())
                self._write(attempt, self.writer.keep_alive(_first_held(answer)))
                self.has_calls_ahead = True
            self._grow_call(attempt, call, is_whole=is_whole)

    def _grow_call(self, attempt: Attempt, call: Call, *, is_whole: bool) -> None:
        had = self._open_call.arguments if self._open_call else None
        if had != call.arguments:
            self._write(attempt, self.writer.grow_call(call, had), Content.CALL)
        if is_whole:
            self._write(attempt, self.writer.end_call(call))
        self._open_call = None if is_whole else call

    # The ways to end.

    def deliver(self, delivery: Deliver, others: Usage) -> None:
        """Sends all that is held back, and the ending. The other attempts have cost `others`."""
        assert self.source
        source, answer, turn = self.source, self.source.answer, self.source.answer.turn
        calls = delivery.calls
        if self._open_call:
            begun = next(call for call in calls if call.id == self._open_call.id)
            self._grow_call(source, begun, is_whole=True)
            calls = [call for call in calls if call is not begun]
        whole = self._so_far(delivery.texts)
        notice = _GAP + delivery.notice if delivery.notice and whole.text.strip() else delivery.notice
        frames = self._after_gap(answer.cut_down(delivery.texts))
        ending = Ending(finish_reason=delivery.finish_reason, notice=notice, others=others)
        if delivery.changes_calls or answer.must_rewrite_calls:
            ending.calls = calls
        if ending.calls is not None or any(frame.cuts for frame in frames):
            ending.dropped_parts = answer.empty_parts(frames)
        output = join(self.writer.close(frames, ending))
        if answer.stop is not Stop.RAN_AWAY and not self._earlier:
            output += answer.unframed
        whole.text += notice
        whole.calls = [str(call) for call in (*turn.natives.sent, *delivery.calls)]
        whole.stop = str(delivery.finish_reason or turn.finish_reason or "")
        self.transcript = whole
        self.has_changed_bytes |= output != answer.unsent
        self.send_rest(source, output)

    def pass_on(self, attempt: Attempt) -> None:
        """Gives the agent an error or a broken answer as it came, but for any cut-off call."""
        outcome, answer = attempt.outcome, attempt.answer
        output = answer.without_unfinished_calls()
        fits = not self.is_open or self.can_go_on_as_it_came(attempt)
        # After a call that was withheld, a clean end would look like a finished turn.
        ended_cleanly = attempt.connection is Connection.ENDED and not answer.turn.natives.unfinished()
        if fits and (isinstance(outcome, Refused | Unread) or ended_cleanly):
            self.send_rest(attempt, output)
        elif isinstance(outcome, Refused):
            self.fail(attempt, outcome.diagnosis.message, max(outcome.diagnosis.status, 400), outcome.diagnosis.labels)
        elif fits and attempt.head.status == 200 and self._job.request.is_stream:
            self.outbox.open(Opening(attempt.number))
            self.outbox.send(output.removesuffix(answer.unframed) if self._tells_breaks else output)
            self._break_off()
        elif self.is_open:
            self._break_off()
        else:  # Else mitmproxy would answer with a page of HTML.
            self.fail(attempt, f"toolrepair: {no_answer(self._job, attempt)}", 502)

    def send_rest(self, attempt: Attempt, output: bytes) -> None:
        """Sends `output` for the attempt's unsent bytes, and stays open if more should follow."""
        is_complete = attempt.connection in (Connection.OPEN, Connection.ENDED)
        is_verbatim = not self.is_open and is_complete and output == attempt.answer.unsent
        self.outbox.open(Opening(attempt.number, is_verbatim))
        self.outbox.send(bytes(attempt.raw) if is_verbatim else output)
        attempt.raw.clear()
        # A reset after a whole later answer must not undo the rescue.
        is_rescue = attempt.number > 0 and attempt.is_answered and not is_verbatim
        if is_rescue or attempt.answer.stop is Stop.RAN_AWAY or attempt.connection is not Connection.OPEN:
            self.outbox.close(End.FINISHED)

    def fail(self, attempt: Attempt, message: str, status: int, labels: Mapping[str, str] | None = None) -> None:
        error = self._api.error(message, status)
        as_dict(error["error"]).update(labels or {})
        self._fail(attempt, error, status)

    def tell_overflow(self, attempt: Attempt, diagnosis: Diagnosis) -> None:
        error = self._api.overflow(diagnosis.message, diagnosis.counts.prompt, diagnosis.counts.window)
        if self._job.needs_overflow_event:
            self.outbox.open(Opening(attempt.number, status=200))
            self._end_with(self.writer.error(error, 400))
        else:
            self._fail(attempt, error, 400)

    def _fail(self, attempt: Attempt, error: Object, status: int) -> None:
        if self.is_open:
            self._end_with(self.writer.error(error, status) if self.source else b"")
        else:
            self.outbox.open(Opening(attempt.number, status=status))
            self._end_with(json.dumps(error).encode())

    @property
    def _tells_breaks(self) -> bool:
        return self._has_written and self._api.tells_breaks

    def _break_off(self) -> None:
        self._end_with(self.writer.error(self._api.error(_BROKE, 503), 503) if self._tells_breaks else b"")

    def _end_with(self, error: bytes) -> None:
        self.outbox.send(error)
        self.outbox.close(End.FINISHED if error else End.BROKEN)

    def _write(self, attempt: Attempt, data: bytes, content: Content = Content.NOTHING) -> None:
        if not data:
            return
        if not self._has_written:
            self._has_written = True
            self.outbox.open(Opening(attempt.number))
        self.outbox.data += data
        if content > self.content:
            self.content = content

    def _after_gap(self, frames: list[Frame]) -> list[Frame]:
        for place, frame in enumerate(frames if self._owes_gap else ()):
            for text in frame.texts:
                if text.channel == TEXT and frame.text_of(text):
                    self._owes_gap = False
                    cuts = {**(frame.cuts or {}), text.path: _GAP + frame.text_of(text)}
                    return [*frames[:place], replace(frame, cuts=cuts), *frames[place + 1 :]]
        return frames

    def _so_far(self, texts: Texts) -> Transcript:
        earlier = self._earlier or Transcript()
        text = _GAP.join(filter(None, (earlier.text, joined(texts))))
        return Transcript(earlier.reasoning + joined(texts, reasoning=True), text)


def no_answer(job: Job, attempt: Attempt) -> str:
    server = job.endpoint.partition("/")[0]
    if isinstance(attempt.outcome, Unreachable):
        reason = " ".join(attempt.outcome.reason.split())[:200]
        if "certificate verify" in reason.lower():
            return f"the certificate of {server} is not trusted; name its CA in SSL_CERT_FILE ({reason})"
        return f"could not reach {server}; is the server running? ({reason})"
    return f"the connection to {server} broke before its answer (500 server error); please retry"


def _what_stays(attempt: Attempt, calls: Sequence[Call]) -> Texts:
    """Gives what the agent keeps of an attempt, when another goes on with these calls."""
    if isinstance(attempt.outcome, Stalled):
        return attempt.outcome.texts_before(calls)
    if isinstance(attempt.outcome, Verdict):
        return attempt.outcome.texts
    return attempt.answer.settled_texts()


def _first_held(answer: Answer) -> Frame | None:
    return next((frame for frame in answer.held if frame.data), None)
