"""One request of the agent. Each method gives the actions that follow, and none raises: on any fault it fails open."""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto

from ..arguments.aliases import spelling
from ..common.findings import Outcome
from ..common.jsonio import dumps
from ..common.limits import Limit
from ..turn.model import Request
from ..turn.verdict import AskAgain, Fail, Verdict
from ..wire.framing import BOM
from ..wire.inflate import CODINGS, Corrupt, Inflater
from .account import Account
from .actions import Action, Ask
from .attempt import Attempt, Head
from .delivery import Delivery
from .downstream import Downstream, Mode
from .failures import Failures
from .memory import PAUSE_NOTICE
from .provider import Provider
from .reading import Progress, Reading
from .relay import Relay
from .second import Questioning
from .setup import Setup

_KEEP_ALIVE_SECONDS = 1.0
_LINGER_SECONDS = 5.0  # For the end of a response whose closing event has come.
_SILENCE_SECONDS = 3600.0  # Keep-alives count as activity, so mitmproxy's own limit would never come.


class Phase(Enum):
    WAITING = auto()  # For the head of a response.
    SNIFFING = auto()  # For the first byte that shows its framing.
    RELAYING = auto()
    QUESTIONING = auto()  # A later answer is read, and none of it goes out yet.
    REFUSED = auto()  # An error is read.
    PASSING = auto()  # The rest goes out as it comes, inflated.
    VERBATIM = auto()
    OVER = auto()


class Exchange:
    def __init__(self, setup: Setup, request: Request, body: bytes) -> None:
        self.setup = setup
        self.request = request
        self.account = Account()
        self._provider = provider = Provider(setup, request, body, self.account)
        self.attempts = provider.attempts
        self._failures = Failures(setup.memory, provider.source, provider.conversation_key)
        mode = Mode.DEFERRED if self._failures.is_last_chance and provider.may_resend else Mode.PROMPT
        self._agent = Downstream(self.attempts[0], Mode.OBSERVED if setup.settings.observe else mode)
        self._phase = Phase.WAITING
        self._keeps_bodies = setup.keeps_bodies
        self._start = bytearray()  # Of a body, while its framing is unknown.
        self._relay: Relay | None = None
        self._later: Reading | None = None
        self._questioning: Questioning | None = None
        self._now = self._last_input = 0.0

    @property
    def wake_at(self) -> float | None:
        """When `tick` next has something to do."""
        if self._phase is Phase.REFUSED or (self._relay and self._relay.is_holding and not self._is_decided):
            return max(self._agent.last_output + _KEEP_ALIVE_SECONDS, self._now + _KEEP_ALIVE_SECONDS / 4)
        return None

    @property
    def _is_decided(self) -> bool:
        return self._phase in (Phase.PASSING, Phase.VERBATIM, Phase.OVER)

    def begin(self, head: Head, now: float) -> list[Action]:
        self._guarded(lambda: self._begin(head), now)
        return self._agent.take(now)

    def feed(self, chunk: bytes, now: float) -> list[Action]:
        self._now = self._last_input = now
        if self.setup.settings.observe:
            self._agent.echo(chunk)
        try:
            self._feed(chunk)
        except Exception as error:
            self._fail_open(error)
        return self._agent.take(now)

    def end(self, now: float) -> list[Action]:
        self._guarded(self._end, now)
        if self._phase in (Phase.PASSING, Phase.VERBATIM):
            self._finish(b"")
        return self._agent.take(now)

    def abort(self, now: float) -> list[Action]:
        """The connection broke, or could not be made."""
        self._guarded(self._abort, now)
        if self._phase in (Phase.PASSING, Phase.VERBATIM):
            self._break(b"")
        return self._agent.take(now)

    def tick(self, now: float) -> list[Action]:
        reading = self._relay.reading if self._relay and self._phase is Phase.RELAYING else self._later
        has_closed = reading.progress is not Progress.OPEN if reading else self._phase is Phase.REFUSED
        if now - self._last_input >= _LINGER_SECONDS and has_closed and self.attempts[-1].head.status == 200:
            return self.end(now)
        if now - self._last_input >= _SILENCE_SECONDS:
            return self.abort(now)
        self._now = now
        is_due = self.wake_at is not None and now - self._agent.last_output >= _KEEP_ALIVE_SECONDS
        if is_due and self._relay and self._agent.is_open:
            self._agent.send(self._relay.keep_alive())
        return self._agent.take(now)

    def _guarded(self, step: Callable[[], None], now: float) -> None:
        self._now = self._last_input = now
        try:
            step()
        except Exception as error:
            self._fail_open(error)

    # What comes from the provider.

    def _begin(self, head: Head) -> None:
        attempt = self.attempts[-1]
        attempt.head, attempt.inflater = head, Inflater(head.coding)
        if self.setup.settings.observe:
            self._agent.open(is_verbatim=True)
        if head.coding not in CODINGS:
            raise Corrupt("the reply has an unknown content encoding")
        self._phase = Phase.SNIFFING if head.status == 200 else Phase.REFUSED
        if head.status != 200 or self._questioning:
            return
        if not self._agent.is_open:
            self._agent.shown = attempt
        if not self.request.tools:
            self._provider.note_acceptance()
            self._pass_verbatim(attempt)
        elif self.request.is_stream and not head.is_whole_json:
            self._agent.open()

    def _feed(self, chunk: bytes) -> None:
        attempt = self.attempts[-1]
        if self._phase is Phase.VERBATIM:
            self._agent.send(chunk)
            if not self._keeps_bodies:
                return
        elif not self._agent.is_open:
            attempt.raw += chunk
            Limit.HELD_BYTES.check(len(attempt.raw) - len(chunk))
        for piece in attempt.inflate(chunk) if attempt.head.coding else (chunk,):
            if (self._keeps_bodies or self._phase is Phase.REFUSED) and len(attempt.body) < Limit.HELD_BYTES.most:
                attempt.body += piece
            if self._phase is Phase.SNIFFING:
                piece = self._sniff(piece)
            if self._phase is Phase.RELAYING and self._relay:
                self._agent.send(self._relay.feed(piece))
                if self._relay.reading.progress is not Progress.OPEN and not self._questioning:
                    self._close_first(self._relay)
            elif self._phase is Phase.QUESTIONING and self._later:
                self._later.read_all(piece)
            elif self._phase is Phase.PASSING:
                self._agent.send(piece)

    def _sniff(self, piece: bytes) -> bytes:
        """Gives all that has come, once the framing is known."""
        self._start += piece
        start = bytes(self._start)
        first = start.removeprefix(BOM).lstrip()[:1]
        if start.isspace():  # Padding keeps a slow reply alive.
            self._start.clear()
            self._agent.send(start if self._agent.is_open or not self._questioning else b"")
        if not first or BOM.startswith(start):
            return b""
        api, request = self.setup.api, self.request
        if renamed := self._provider.renamed:
            names = [*self.setup.settings.aliases, *((spelling(own), spelling(new)) for new, own in renamed.items())]
            request = replace(request, tools=request.tools.with_names(names), renamed=renamed)
        reading = Reading(api, request, self.setup.settings, api.framing(first, request))
        if self._questioning:
            self._later, self._phase = reading, Phase.QUESTIONING
        else:
            self._relay, self._phase = Relay(reading, api.writer(request, reading.framing)), Phase.RELAYING
        self._start.clear()
        return start

    def _end(self) -> None:
        if self._phase in (Phase.RELAYING, Phase.SNIFFING) and not self.attempts[-1].inflater.is_finished:
            raise Corrupt("the compressed reply is cut off")
        if self._phase is Phase.RELAYING and self._relay:
            self._agent.send(self._relay.feed_end())
            if not self._questioning:
                self._close_first(self._relay)
        if self._phase is Phase.REFUSED:
            self._after_refusal()
        elif self._questioning and not self._is_decided:
            self._question(self._questioning)
        elif self._phase is Phase.SNIFFING:
            self._finish(bytes(self._start))

    def _abort(self) -> None:
        if self._is_decided:
            return
        if self._questioning:
            self._later = None
            self._question(self._questioning)
        elif self._provider.first_refusal and self._phase in (Phase.WAITING, Phase.REFUSED):
            self._pass_refusal()
        else:
            self.account.add(Outcome.CUT_OFF, "broken-reply", "the connection broke before the reply ended")
            self._break(self._without_cut_calls(self._relay) if self._relay else b"")

    # The first answer.

    def _close_first(self, relay: Relay) -> None:
        reading = relay.reading
        if reading.progress is Progress.ERRORED and not relay.has_begun:
            self.attempts[-1].body[:] = relay.unsent
            self._relay, self._phase = None, Phase.REFUSED
            return
        if not reading.is_whole:
            self._pass_broken(relay)
            return
        self._provider.note_acceptance()
        verdicts = reading.conclude()
        first = verdicts.get(0)
        if len(verdicts) == 1 and isinstance(first, AskAgain) and self._provider.may_ask(first.stall.kind, self._now):
            self._questioning = Questioning(first)  # It begins when this response has ended.
        else:
            self._deliver(relay, Delivery.of(verdicts, reading))

    def _pass_broken(self, relay: Relay) -> None:
        if relay.has_begun or relay.reading.turns:
            self.account.add(Outcome.CUT_OFF, "broken-reply", "the reply broke off, and went on as it came")
        kept = self._without_cut_calls(relay)
        if len(kept) < len(relay.unsent) and relay.reading.progress is Progress.OPEN:
            self._break(kept)  # A clean end would look like a finished turn.
        else:
            self._pass(kept)

    def _without_cut_calls(self, relay: Relay) -> bytes:
        cut = relay.reading.unfinished_calls()
        self.account.add_unchanged(relay.reading.turns.values())
        if cut:
            self.account.add(Outcome.CUT_OFF, "withheld", "a call was withheld, so that no agent closes and runs it")
        return relay.without_calls(cut)

    def _deliver(self, relay: Relay, delivery: Delivery) -> None:
        if delivery.is_failure:
            self._fail(relay)
        else:
            self._pass(relay.close(delivery.texts, delivery.endings))
            self._failures.clear()
        self.account.findings += delivery.findings
        self.account.answers = delivery.answers

    def _fail(self, relay: Relay) -> None:
        if self.setup.settings.observe:
            self._phase = Phase.PASSING
            return
        message, status = self._failures.add()
        error = self.setup.api.error(message, status)
        if not self._agent.is_open:
            self._phase = Phase.OVER
            self._agent.answer_instead(status, dumps(error).encode())
        elif event := relay.writer.error(error):
            self._finish(event)
        else:
            self._break(b"")

    # More requests.

    def _ask(self, attempt: Attempt) -> None:
        self._phase, self._later = Phase.WAITING, None
        self._start.clear()
        self._agent.add(Ask(attempt.request))

    def _question(self, questioning: Questioning) -> None:
        """A response has ended: the model is asked again, or the agent gets the best that there is."""
        relay, later = self._relay, self._later
        assert relay
        verdict: Verdict | None = None if questioning.kinds else questioning.first
        if later and later.read_end():
            self._provider.note_acceptance()
            verdict = later.conclude().get(0) or Fail({})
            questioning.weigh(later, verdict, self.account.asking)
        is_stall = isinstance(verdict, AskAgain) and self._provider.may_ask(verdict.stall.kind, self._now)
        if isinstance(verdict, AskAgain) and is_stall and questioning.may_go_on:
            attempt = self._provider.question(verdict, later or relay.reading)
            questioning.kinds.append(verdict.stall.kind)
            self._ask(attempt)
            return
        self._deliver(relay, Delivery.after(questioning, relay.reading))
        kind, has_helped = questioning.first.stall.kind, questioning.best is not None
        self.account.asking.helped = 1 if has_helped else 0
        if self.setup.memory.note_question(self._provider.source, kind, self._now, has_helped=has_helped):
            self.account.add(Outcome.STALLED, "paused", PAUSE_NOTICE.format(kind=kind))
        if self._phase is not Phase.OVER:
            self._finish(b"")

    def _after_refusal(self) -> None:
        if attempt := self._provider.after_refusal():
            self._ask(attempt)
        elif self._questioning:
            self._question(self._questioning)
        else:
            self._pass_refusal()

    def _pass_refusal(self) -> None:
        assert self._provider.first_refusal
        attempt, refusal = self._provider.first_refusal
        self._provider.note_defeat(refusal)
        if self._agent.is_open:
            self._finish(bytes(attempt.body))
        else:
            self._pass_verbatim(attempt)
            self._finish(b"")

    # The ways out.

    def _pass(self, output: bytes) -> None:
        """This goes out, and then whatever else the provider sends."""
        self._phase = Phase.PASSING
        self._agent.stop_deferring()
        if not self._agent.is_open and self._relay and output == self._relay.unsent:
            self._pass_verbatim(self._agent.shown)
        else:
            self._agent.send(output)

    def _pass_verbatim(self, attempt: Attempt) -> None:
        self._phase, self._agent.shown = Phase.VERBATIM, attempt
        self._agent.open(is_verbatim=True)
        self._agent.send(bytes(attempt.raw))
        attempt.raw.clear()

    def _finish(self, data: bytes) -> None:
        self._phase = Phase.OVER
        self._agent.finish(data)

    def _break(self, data: bytes) -> None:
        self._phase = Phase.OVER
        self._agent.break_off(data)

    def _fail_open(self, error: Exception) -> None:
        """The agent gets the provider's first answer."""
        attempt, relay = self.attempts[-1], self._relay
        self.account.give_up(error)
        self._keeps_bodies = False
        if relay:
            self.account.add_unchanged(relay.reading.turns.values())
        if self._phase is Phase.OVER:
            return
        if self.setup.settings.observe or self._phase is Phase.VERBATIM:
            self._phase = Phase.VERBATIM
        elif relay and self._questioning:
            self._finish(relay.without_calls(relay.reading.cut_calls))
        elif self._provider.first_refusal and self._phase in (Phase.WAITING, Phase.REFUSED):
            self._pass_refusal()
        elif not self._agent.is_open and not self._failures.is_last_chance:
            self._pass_verbatim(attempt)
        elif isinstance(error, Corrupt) or attempt.inflated > Limit.DECOMPRESSED_SIZE.most:
            self._break(relay.unsent if relay and self._phase is Phase.RELAYING else b"")
        else:
            self._pass(relay.unsent if relay and self._phase is Phase.RELAYING else bytes(self._start or attempt.body))
