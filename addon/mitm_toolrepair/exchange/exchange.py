"""One request of the agent, told from top to bottom: plan, attempt, read, deliver.

No event loop runs the coroutine. Whoever holds the connections calls `resume` with each event, then empties the
`outbox`, and sends the request that `take_ask` gives.
"""

from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from enum import Enum, auto
from math import inf
from types import coroutine

from ..common.findings import Repair
from ..common.limits import Limit, LimitExceeded
from ..request.recipe import Built, Recipe
from ..turn.model import Deliver, StallKind, Verdict
from ..wire.events import Usage
from ..wire.http import Corrupt, Head
from .answer import Unreadable
from .attempt import Ask, Attempt, AttemptOutcome, Broke, Connection, Purpose, Unreachable, Unread
from .job import Job, Memory
from .learning import learn, learn_from_writer, seen_by
from .plan import MOST_FAILURES, Error, LastStep, Overflow, PassOn, plan
from .questions import is_better
from .reply import End, Opening, Outbox, Reply
from .salvage import Salvage

NEVER = inf
_OPEN_SECONDS = 3.0  # The head waits so long for content, so that an error can be a status.
_KEEP_ALIVE_SECONDS = 1.0
_PATIENCE_SECONDS = 300.0  # With an answer in hand, a later attempt may be silent so long.
_BRIDGE_SECONDS = 60.0  # With none, the agent is kept waiting so long for it to begin.
_LONG_CALL_SECONDS = 2.0  # A call begins to stream so long after its first keep-alive.


class Signal(Enum):
    END = auto()  # The provider's response has ended.
    WAKEUP = auto()  # The time may have come that `wake_at` gave.


_WAKEUP = Signal.WAKEUP
Event = Head | bytes | Signal | Broke | Unreachable


class Exchange:
    def __init__(self, job: Job, memory: Memory) -> None:
        self.job = job
        self.known = memory.recall(job)
        self.outbox = self._outbox = Outbox()  # An observer shows the agent another.
        self.reply = Reply(job, self._outbox)
        self.ask: Ask | None = None  # This request waits to be sent.
        self.attempts: list[Attempt] = []
        self.last_step: LastStep | None = None
        self.paused: StallKind | None = None  # This exchange has paused the questions of this kind.
        self.faults: list[Repair] = []  # These are the limits and the bugs that made it give up.
        self.salvage: Salvage | None = None
        self._now = self._last_input = self._last_output = job.began
        self._calls_held_since: dict[int, float] = {}  # The key is the attempt's number.
        self._is_settled = False  # From then on, bytes are only passed on.
        self._story: Coroutine[None, Event | None, None] | None = None

    # For whoever holds the connections. None of these raises.

    def start(self) -> None:
        self._story = self._run()
        self._story.send(None)

    def take_ask(self) -> Ask | None:
        ask, self.ask = self.ask, None
        return ask

    def resume(self, event: Event, now: float) -> None:
        if self._story is None or self.ask:  # Its last response is no longer wanted.
            return
        self._now = now
        try:
            self._story.send(event)
        except StopIteration:
            self._story = None
        except Exception as fault:  # Not even the provider's own bytes can be passed on.
            self._story = None
            self._note(fault)
            self._outbox.close(End.BROKEN)
        if self._outbox.data:
            self._last_output = now

    @property
    def wake_at(self) -> float:
        attempt = self.attempts[-1]
        if self._is_settled or (self.reply.source is attempt and not attempt.answer.unsent):
            return NEVER
        return min(self._keep_alive_at(attempt), self._give_up_at)

    def close(self) -> None:
        """Ends the exchange where it stands, as when the agent has hung up."""
        if self._story:
            self._story.close()
        self._story = None

    # The story.

    async def _run(self) -> None:
        try:
            while isinstance(step := self._plan(), Ask):
                await self._attempt(step)
            self.paused = learn(self.job, self.known, self.attempts, step, self._now)
            self._end(step)
        except Exception as fault:
            self._note(fault)
            await self._fail_open(fault)
        await self._copy_rest(self.attempts[-1])

    def _plan(self) -> Ask | LastStep:
        try:
            return plan(self.job, self.known, self.attempts, self.reply)
        except Exception as fault:
            if self.attempts:
                raise
            self._note(fault)
            return Ask(Built(Recipe(), self.job.original.body), Purpose.FIRST)

    async def _attempt(self, ask: Ask) -> None:
        if self.attempts and self.attempts[-1].connection is Connection.OPEN:
            self.attempts[-1].connection = Connection.CANCELLED
        attempt, sent_at = Attempt(len(self.attempts), ask, self.job), self._now + ask.delay
        self.attempts.append(attempt)
        self.ask = ask
        attempt.outcome = outcome = await self._read(attempt)
        attempt.seconds = self._now - sent_at
        attempt.seen = seen_by(self.job, self.known, attempt)
        attempt.is_taken = self.reply.source is attempt or is_better(self.job, self.attempts)
        if attempt.is_taken and isinstance(outcome, Verdict):
            self.reply.go_on_with(attempt, outcome.calls if isinstance(outcome, Deliver) else ())

    async def _read(self, attempt: Attempt) -> AttemptOutcome:
        """Reads the response until its outcome is known, and forwards what nothing holds back."""
        head = await self._receive(attempt)
        if not isinstance(head, Head):
            return head if isinstance(head, Unreachable) else Broke()
        if attempt.number == 0:
            self._last_output = self._now
        attempt.begin(head)
        if head.status == 200 and not self.job.is_repairable:
            return Unread()
        answer, reply = attempt.answer, self.reply
        while answer.stop is None:
            chunk = await self._receive(attempt)
            if type(chunk) is not bytes:
                break
            if not reply.outbox.opening:
                attempt.raw += chunk
            data = attempt.decompress(chunk)
            if head.status == 200:
                answer.feed(data)
            if not attempt.ask.is_buffered and (frames := answer.release()):
                reply.forward(attempt, frames)
        return attempt.conclude()

    def _end(self, step: LastStep) -> None:
        self.last_step, self._is_settled = step, True
        match step:
            case Deliver():
                self.reply.deliver(step, self._cost_of_others())
                learn_from_writer(self.job, self.known, self.reply.writer)
            case PassOn(attempt):
                self.reply.pass_on(attempt)
            case Overflow(attempt, diagnosis):
                self.reply.tell_overflow(attempt, diagnosis)
            case Error(message, status):
                self.reply.fail(self.attempts[-1], message, status)

    def _cost_of_others(self) -> Usage:
        others = sum((each.answer.usage for each in self.attempts if each is not self.reply.source), Usage())
        # A reply that stands as it came keeps its bytes, unless they would understate a price.
        is_joined = sum(each.is_taken for each in self.attempts) > 1
        return others if is_joined or others.cost else Usage()

    async def _copy_rest(self, attempt: Attempt) -> None:
        """Passes on whatever the provider sends after the point at which the reply was settled."""
        while self._outbox.opening and not self._outbox.end:
            chunk = await self._receive(attempt)
            if not isinstance(chunk, bytes):
                self._outbox.close(End.FINISHED if chunk is Signal.END else End.BROKEN)
            elif not self._outbox.opening.is_verbatim:
                self._outbox.send(attempt.decompress(chunk))
            else:
                self._outbox.send(chunk)
                if self.job.keeps_bodies:
                    with suppress(Corrupt, LimitExceeded):
                        attempt.decompress(chunk)

    # While the provider is silent.

    @coroutine
    def _receive(self, attempt: Attempt) -> Generator[None, Event, Event]:
        """Waits for the provider, and keeps the agent from timing out meanwhile."""
        while (event := (yield)) is _WAKEUP:
            if self._now < self.wake_at:
                continue
            if self._now >= self._give_up_at:
                event = Broke()
                break
            self._last_output = self._now
            self._show_life(attempt)
        self._last_input = self._now
        if type(event) is not bytes and not isinstance(event, Head):
            attempt.connection = Connection.ENDED if event is Signal.END else Connection.BROKEN
        return event

    def _show_life(self, attempt: Attempt) -> None:
        # If long calls keep ending in errors, they are held back, so the reply can say why.
        may_stream = self.job.original.api.call_pieces and self.known.conversation.failures < MOST_FAILURES
        if may_stream and attempt.answer.is_at_a_call:
            held_since = self._calls_held_since.setdefault(attempt.number, self._now)
            if self._now >= held_since + _LONG_CALL_SECONDS:
                self.reply.send_calls_ahead(attempt)
        if not self._outbox.data:
            self.reply.keep_alive(attempt)

    @property
    def _give_up_at(self) -> float:
        return self._last_input + _PATIENCE_SECONDS if self.reply.has_fallback else NEVER

    def _keep_alive_at(self, attempt: Attempt) -> float:
        """One goes out only while the provider lives, so that the agent's timeout still works."""
        reply, answer = self.reply, attempt.answer
        at = self._last_output + (_KEEP_ALIVE_SECONDS if reply.is_open else _OPEN_SECONDS)
        is_streamed = self.job.request.is_stream and not attempt.head.is_whole_json
        has_only_white_space = answer.framing is None and bool(answer.unsent)
        if not (is_streamed or has_only_white_space):
            return NEVER
        if attempt.ask.is_buffered and reply.source is None:
            return NEVER
        if reply.has_fallback:
            return at
        if reply.source and answer.framing is None and at < self._last_input + _BRIDGE_SECONDS:
            return at
        if attempt.head.status != 200 or (answer.framing and not answer.is_holding):
            return NEVER
        return at if self._last_input >= self._last_output else NEVER

    # After a limit or a bug.

    def _note(self, fault: Exception) -> None:
        if isinstance(fault, RecursionError):
            fault = LimitExceeded(Limit.NESTING_DEPTH)
        if isinstance(fault, LimitExceeded):
            self.faults.append(Repair("limit", str(fault)))
        elif isinstance(fault, Corrupt | Unreadable):
            self.faults.append(Repair("encoding", str(fault)))
        else:
            hint = f"toolrepair failed with {type(fault).__name__}; please report it"
            self.faults.append(Repair("internal-error", hint))

    async def _fail_open(self, fault: Exception) -> None:
        """Gives the agent the provider's own bytes, as far as they fit what it has had."""
        reply, outbox, self._is_settled = self.reply, self._outbox, True
        attempt = reply.source or self.attempts[-1]
        is_corrupt = attempt is self.attempts[-1] and isinstance(fault, Corrupt)
        if not reply.is_open and (attempt.head.status != 200 or is_corrupt):
            reply.send_rest(attempt, bytes(attempt.answer.unsent))
            return
        if outbox.end or not reply.can_go_on_as_it_came(attempt):
            outbox.close(End.BROKEN)
            return
        self.salvage = salvage = Salvage(self.job.original.api.call_pieces)
        outbox.open(Opening(attempt.number))
        outbox.send(salvage.feed(bytes(attempt.answer.unsent)))
        while attempt.connection is Connection.OPEN and not is_corrupt:
            if isinstance(chunk := await self._receive(attempt), bytes):
                outbox.send(salvage.feed(attempt.decompress(chunk)))
        outbox.send(salvage.rest())
        is_broken = is_corrupt or salvage.has_cut_off_call or attempt.connection is Connection.BROKEN
        outbox.close(End.BROKEN if is_broken else End.FINISHED)


def drive(exchange: Exchange, provider: Callable[[Ask], tuple[Head, bytes]]) -> None:
    """Runs an exchange whose responses come whole, such as a saved one."""
    exchange.start()
    while ask := exchange.take_ask():
        for event in (*provider(ask), Signal.END):
            exchange.resume(event, 0)


class Observed(Exchange):
    """The agent gets the provider's bytes. The job must not allow a second request."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, Memory())
        self.outbox = Outbox()

    def resume(self, event: Event, now: float) -> None:
        if event is Signal.WAKEUP:
            return
        super().resume(event, now)
        self._outbox.take()
        if isinstance(event, Head):
            self.outbox.open(Opening(0, is_verbatim=True))
        elif isinstance(event, bytes):
            self.outbox.send(event)
        else:
            self.outbox.close(End.FINISHED if event is Signal.END else End.BROKEN)

    @property
    def wake_at(self) -> float:
        return NEVER
