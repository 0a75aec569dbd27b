"""One request of the agent, told from top to bottom: plan, attempt, read, deliver.

No event loop runs the coroutine. Whoever holds the connections calls `resume` with each event, then empties the
`outbox`, and sends the request that `take_ask` gives.
"""

from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from enum import Enum, auto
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
from .timers import NEVER, Timers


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
        self._timers = Timers(job, self.reply)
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
        self._timers.now = now
        try:
            self._story.send(event)
        except StopIteration:
            self._story = None
        if self._outbox.data:
            self._timers.last_output = now

    @property
    def wake_at(self) -> float:
        return NEVER if self._is_settled else self._timers.wake_at(self.attempts[-1])

    def close(self) -> None:
        """Ends the exchange where it stands, as when the agent has hung up."""
        if self._story:
            self._story.close()
        self._story = None

    # The story.

    async def _run(self) -> None:
        try:
            await self._repair()
        except Exception as fault:  # Not even the provider's own bytes can be passed on.
            self._note(fault)
            self._outbox.close(End.BROKEN)

    async def _repair(self) -> None:
        try:
            while isinstance(step := self._plan(), Ask):
                await self._attempt(step)
            self.paused = learn(self.job, self.known, self.attempts, step, self._timers.now)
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
        attempt, sent_at = Attempt(len(self.attempts), ask, self.job), self._timers.now + ask.delay
        self.attempts.append(attempt)
        self.ask = ask
        attempt.outcome = outcome = await self._read(attempt)
        attempt.seconds = self._timers.now - sent_at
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
            self._timers.last_output = self._timers.now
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

    @coroutine
    def _receive(self, attempt: Attempt) -> Generator[None, Event, Event]:
        """Waits for the provider, and keeps the agent from timing out meanwhile."""
        timers = self._timers
        while (event := (yield)) is _WAKEUP:
            if timers.now < self.wake_at:
                continue
            if timers.now >= timers.give_up_at:
                event = Broke()
                break
            timers.last_output = timers.now
            self._show_life(attempt)
        timers.last_input = timers.now
        if type(event) is not bytes and not isinstance(event, Head):
            attempt.connection = Connection.ENDED if event is Signal.END else Connection.BROKEN
        return event

    def _show_life(self, attempt: Attempt) -> None:
        # If long calls keep ending in errors, they are held back, so the reply can say why.
        may_stream = self.job.original.api.call_pieces and self.known.conversation.failures < MOST_FAILURES
        if may_stream and attempt.answer.is_at_a_call and self._timers.has_held_call_too_long(attempt):
            self.reply.send_calls_ahead(attempt)
        if not self._outbox.data:
            self.reply.keep_alive(attempt)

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
