"""One request of the agent. Each method gives the actions that follow, and none raises: on any fault it fails open."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf

from ..request.recipe import Built, Recipe
from ..turn.verdict import Deliver
from .account import Account
from .actions import Action, Send
from .agent import DONE, NOTHING, Agent
from .attempt import Attempt, Connection, Head
from .closing import Closing
from .drops import seen_by
from .fates import Answered, Ask, Fate, Silent, Tried, Unreachable, Unread, Why
from .job import Job
from .learning import learn, learn_from_writer
from .memory import Memory
from .plan import MOST_FAILURES, Error, PassOn, plan
from .questions import is_better
from .reading import Entry, Progress
from .relay import Relay
from .reply import Reply
from .rest import Rest

_OPEN_SECONDS = 3.0  # For so long the head waits for content, so that an error can still be a status.
_KEEP_ALIVE_SECONDS = 1.0
_PATIENCE_SECONDS = 300.0  # For a later attempt that sends nothing, while there is an answer to fall back on.
_BRIDGE_SECONDS = 60.0  # Of keep-alives for a later attempt that has not begun, where there is none.
_LONG_CALL_SECONDS = 2.0  # From the first keep-alive for a call, until it streams.


class Exchange:
    def __init__(self, job: Job, memory: Memory) -> None:
        self.job = job
        self.account = Account()
        self.attempts: list[Attempt] = []
        self._known = memory.recall(job)
        self._tried: list[Tried] = []
        self._agent = Agent()
        self._reply = Reply(job.original.api, self._agent)
        self._closing = Closing(job, self.attempts, self._tried, self._agent, self._reply, self.account)
        self._rest: Rest | None = None  # None until the reply is settled.
        self._flow: tuple[Relay, Entry] | None = None  # While nothing but text comes, for a short cut.
        self._now = self._asked_at = self._last_input = self._last_output = job.began

    def start(self) -> list[Action]:
        try:
            first = plan(self.job, self._known, [], NOTHING)
        except Exception as error:
            self.account.add_fault(error)
            first = Ask(Built(Recipe(), self.job.original.body), Why.FIRST)
        assert isinstance(first, Ask)
        return self._guarded(partial(self._ask, first))

    def begin(self, head: Head, now: float, *, is_sent: bool = False) -> list[Action]:
        """`is_sent`: the agent gets this head at once, whatever follows."""
        if len(self.attempts) == 1:
            self._last_output = now
        return self._hear(partial(self._begin, head, is_sent), now)

    def feed(self, chunk: bytes, now: float) -> list[Action]:
        if self._flow:
            try:
                output = self._flow[0].feed_more_text(chunk, self._flow[1])
            except Exception as error:
                return self._hear(partial(self._fail_open, error), now)
            if output is not None:
                attempt = self.attempts[-1]
                if len(attempt.body) < attempt.most_kept:
                    attempt.body += chunk
                self._now = self._last_input = now
                self._last_output = now if output else self._last_output
                return [Send(output)] if output else []
        return self._hear(partial(self._feed, chunk), now)

    def end(self, now: float) -> list[Action]:
        self.attempts[-1].connection = Connection.ENDED
        return self._hear(self._rest.end if self._rest else self._end, now)

    def abort(self, now: float) -> list[Action]:
        attempt = self.attempts[-1]
        attempt.connection = Connection.ABORTED
        return self._hear(self._rest.abort if self._rest else lambda: self._settle(attempt.conclude()), now)

    def fail_to_connect(self, reason: str, now: float) -> list[Action]:
        self.attempts[-1].connection = Connection.ABORTED
        return self._hear(partial(self._settle, Unreachable(reason)), now)

    def tick(self, now: float) -> list[Action]:
        self._now = now
        return [] if self._rest else self._guarded(self._tick)

    def leave(self) -> None:
        """The agent has hung up."""
        if not self._rest and self._agent.delivered is not DONE:
            self.account.add_requests(self.attempts, self._tried)

    def _hear(self, step: Callable[[], None], now: float) -> list[Action]:
        self._now = self._last_input = now
        return self._guarded(step)

    def _guarded(self, step: Callable[[], None]) -> list[Action]:
        self._flow = None
        self._try(step)
        actions, self._agent.actions = self._agent.actions, []
        if actions and not isinstance(actions[0], Ask):
            self._last_output = self._now
        return actions

    def _try(self, step: Callable[[], None]) -> None:
        if self._agent.delivered is DONE:
            return
        try:
            step()
        except Exception as error:
            self._fail_open(error)

    def _fail_open(self, error: Exception) -> None:
        self.account.add_fault(error)
        if self._agent.delivered is DONE:
            return
        if self._rest:
            self._agent.break_off()
        else:
            self._rest = self._closing.fail_open(error)

    # Time.

    @property
    def wake_at(self) -> float:
        """When `tick` next has something to do."""
        if (self._flow and not self._flow[0].unsent) or self._rest or self._agent.delivered is DONE:
            return inf
        return min(self._keep_alive_at, self._gives_up_at)

    @property
    def _gives_up_at(self) -> float:
        return self._last_input + _PATIENCE_SECONDS if self._reply.has_answer else inf

    @property
    def _keep_alive_at(self) -> float:
        """Only while the provider is alive, so that the agent's own timeout still works."""
        attempt, reply = self.attempts[-1], self._reply
        at = self._last_output + (_OPEN_SECONDS if self._agent.delivered is NOTHING else _KEEP_ALIVE_SECONDS)
        is_streamed = self.job.request.is_stream and not attempt.head.is_whole_json
        if not (is_streamed or attempt.start) or (attempt.ask.waits_for_call and not reply.source):
            return inf
        is_holding = attempt.relay.is_holding if attempt.relay else attempt.head.status == 200
        is_busy = is_holding and self._last_input >= self._last_output
        is_bridging = reply.source and not attempt.relay and at < self._last_input + _BRIDGE_SECONDS
        return at if is_busy or is_bridging or reply.has_answer else inf

    def _tick(self) -> None:
        if self._now >= self._gives_up_at:
            self._settle(Silent())
        elif self._now >= self._keep_alive_at:
            self._last_output = self._now
            self._show_long_call(self.attempts[-1])
            if not self._agent.actions:
                self._reply.keep_alive(self.attempts[-1])

    def _show_long_call(self, attempt: Attempt) -> None:
        """If such calls keep ending in errors, they are held again, so that the reply can say why."""
        may_stream = self.job.original.api.streams_arguments and self._known.conversation.failures < MOST_FAILURES
        if may_stream and attempt.relay and attempt.relay.is_at_a_call:
            attempt.holds_call_since = min(attempt.holds_call_since, self._now)
            if self._now >= attempt.holds_call_since + _LONG_CALL_SECONDS:
                self._reply.send_calls_ahead(attempt, attempt.relay)

    # What comes from the provider.

    def _begin(self, head: Head, is_sent: bool) -> None:
        self.attempts[-1].begin(head)
        if head.status == 200 and (not self.job.request.tools or self.job.request.choices > 1):
            self._settle(Unread())
        if is_sent:
            self._agent.open(0)

    def _feed(self, chunk: bytes) -> None:
        attempt = self.attempts[-1]
        if self._rest:
            self._rest.feed(chunk)
            return
        if self._agent.delivered is NOTHING:
            attempt.raw += chunk
        for piece in attempt.inflate(chunk):
            if attempt is self.attempts[-1]:  # A fault in one piece must not lose the rest of the chunk.
                self._try(partial(self._rest.take, piece) if self._rest else partial(self._read, attempt, piece))

    def _read(self, attempt: Attempt, piece: bytes) -> None:
        self._flow = None
        attempt.read(piece)
        self._release()

    def _release(self) -> None:
        attempt = self.attempts[-1]
        relay = attempt.relay
        if relay is None:
            return
        relay.reading.look_for_runaway()
        if not (attempt.ask.waits_for_call or relay.reading.turn.has_run_away) and (ready := relay.release()):
            self._reply.forward(self._reply.take(attempt, relay), ready)
        if relay.reading.progress is not Progress.OPEN:
            self._settle(attempt.conclude())
        elif (last := self._reply.last_text) and self._reply.is_from(attempt) and not relay.unsent:
            self._flow = (relay, last) if attempt.is_plain else None

    def _end(self) -> None:
        attempt = self.attempts[-1]
        attempt.read_end()
        self._settle(attempt.conclude())

    # What follows an attempt.

    def _ask(self, ask: Ask) -> None:
        self.attempts.append(Attempt(len(self.attempts), ask, self.job))
        self._asked_at = self._now + ask.delay
        self._agent.actions.append(ask)

    def _record(self, attempt: Attempt, fate: Fate) -> None:
        relay = attempt.relay
        is_taken = self._reply.is_from(attempt) or is_better(self.job, self._tried, attempt.ask, fate)
        if is_taken and relay and isinstance(fate, Answered):
            calls = fate.verdict.calls if isinstance(fate.verdict, Deliver) else []
            self._reply.take(attempt, relay, calls).verdict = fate.verdict
        tried = Tried(attempt.ask, fate, is_taken, seconds=self._now - self._asked_at)
        if relay:
            reading = relay.reading
            tried = replace(
                tried, usage=reading.usage, ran_tool=reading.turn.has_other_output, may_sign=reading.may_sign
            )
        self._tried.append(replace(tried, seen=seen_by(self.job, self._known, tried)))

    def _settle(self, fate: Fate) -> None:
        self._record(self.attempts[-1], fate)
        decision = plan(self.job, self._known, self._tried, self._agent.delivered)
        if isinstance(decision, Ask):
            self._ask(decision)
            return
        paused = dict(self._known.model.paused_until)
        learn(self.job, self._known, self._tried, decision, self._now)
        self.account.add_requests(self.attempts, self._tried)
        self.account.add_drops(self._tried)
        match decision:
            case Deliver():
                self._rest = self._closing.deliver(decision)
                assert self._reply.source
                learn_from_writer(self.job, self._known, self._reply.source.writer)
            case PassOn(number):
                self._rest = self._closing.pass_on(self.attempts[number], self._known)
            case Error():
                self._closing.fail(decision)
        for kind, _ in self._known.model.paused_until.items() - paused.items():
            self.account.add_pause(kind)
