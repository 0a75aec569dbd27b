"""Carries out the decision that ends an exchange. Each way out gives what becomes of the provider's further bytes."""

from dataclasses import dataclass

from ..common.findings import Outcome, Transcript
from ..request.causes import Cause
from ..request.diagnosis import Diagnosis
from ..request.recipe import Edit
from ..turn.verdict import Deliver
from ..wire.events import Usage
from ..wire.inflate import Corrupt
from .account import Account
from .agent import NOTHING, Agent
from .attempt import Attempt, Connection
from .fates import Answered, Fate, Refused, Tried, Unreachable, Unread, Why
from .job import Access, Client, Job
from .memory import Known
from .plan import Error, mends
from .reading import Progress
from .reply import Reply
from .rest import Inflated, Rest, Salvaged, Verbatim


@dataclass
class Closing:
    job: Job
    attempts: list[Attempt]
    tried: list[Tried]
    agent: Agent
    reply: Reply
    account: Account

    def deliver(self, delivery: Deliver) -> Rest:
        source = self.reply.source
        assert source
        number = source.attempt.number
        others = sum((each.usage for n, each in enumerate(self.tried) if n != number), Usage())
        is_first = not any(each.is_taken for each in self.tried[:number])
        # A reply that stands as it came keeps its bytes, unless they would understate a price.
        output, after = self.reply.closing(source, delivery, Usage() if is_first and not others.cost else others)
        self.account.add_answers(self.attempts, self.tried, after)
        if self.reply.has_changed_bytes or output != source.attempt.unsent:
            self.account.add_rewrite(is_for_a_long_call=source.has_calls_ahead)
        return self._send(source.attempt, output)

    def fail(self, error: Error) -> None:
        self.account.add_answers(self.attempts, self.tried, Transcript(stop="error"))
        self.reply.fail(self.attempts[-1], self.job.original.api.error(error.message, error.status), error.status)

    def pass_on(self, attempt: Attempt, known: Known) -> Rest | None:
        fate, relay, reply, agent = self.tried[attempt.number].fate, attempt.relay, self.reply, self.agent
        if isinstance(fate, Refused) and self._is_untold_overflow(attempt, fate.diagnosis):
            self._tell_overflow(attempt, fate.diagnosis)
            return None
        cut = relay.reading.turn.natives.unfinished() if relay else set()
        self._account_for(attempt, known)
        if cut:
            self.account.add_withheld_call()
        output = relay.without_calls(cut) if relay else attempt.unsent
        is_own_stream = reply.source is None or (reply.is_from(attempt) and reply.source.is_as_it_came)
        fits = agent.delivered is NOTHING or (attempt.head.status == 200 and is_own_stream)
        # After a call that was withheld, a clean end would look like a finished turn.
        if fits and (isinstance(fate, Refused | Unread) or (attempt.connection is Connection.ENDED and not cut)):
            return self._send(attempt, output)
        if isinstance(fate, Refused):
            status = max(fate.diagnosis.status, 400)
            reply.fail(attempt, self.job.original.api.error(fate.diagnosis.message, status), status)
            return None
        if fits and attempt.head.status == 200 and self.job.request.is_stream:
            agent.open(attempt.number)
            agent.send(output.removesuffix(relay.unframed) if relay and reply.has_error_event else output)
        if agent.delivered is NOTHING:  # Else mitmproxy would answer with a page of HTML.
            reply.fail(attempt, self.job.original.api.error(f"toolrepair: {self._no_answer(fate)}", 502), 502)
        else:
            reply.break_off()
        return None

    def _is_untold_overflow(self, attempt: Attempt, diagnosis: Diagnosis) -> bool:
        """Whether the agent would not see that it has to compact its history."""
        api = self.job.original.api
        if Cause.OVERFLOW not in diagnosis.causes or not api.overflow_mark or not self.job.settings.rewrites:
            return False
        if api.overflow_mark not in diagnosis.text:
            return True
        if self.agent.delivered is not NOTHING or (api.streams_overflow and attempt.head.status == 200):
            return False
        return self._needs_overflow_event or attempt.head.status != 400

    @property
    def _needs_overflow_event(self) -> bool:
        """OpenAI's SDKs raise on the status and not on the event, and Codex does the reverse."""
        job = self.job
        return job.client is Client.CODEX and job.original.api.streams_overflow and job.request.is_stream

    def _tell_overflow(self, attempt: Attempt, diagnosis: Diagnosis) -> None:
        api, request = self.job.original.api, self.job.request
        error = api.overflow(diagnosis.message, diagnosis.counts.prompt, diagnosis.counts.window)
        self.account.add_overflow(diagnosis)
        if self._needs_overflow_event:
            self.reply.fail_in_an_event(attempt, request, error)
        else:
            self.reply.fail(attempt, error, 400)

    def _account_for(self, attempt: Attempt, known: Known) -> None:
        fate, relay = self.tried[attempt.number].fate, attempt.relay
        if isinstance(fate, Refused) and not (relay and relay.has_begun and relay.has_events):
            if self.job.access is Access.RESEND:
                self.account.add_refusal(attempt, fate, self._new(self.tried[-1].ask.built.applied), "did not help")
            else:
                asks = (ask for ask in mends(self.job, known, self.tried) if ask.why is not Why.UNCHANGED)
                edits = next((ask.built.applied for ask in asks), ())
                self.account.add_refusal(attempt, fate, self._new(edits), "would be tried")
        elif isinstance(fate, Unreachable):
            self.account.add(Outcome.REFUSED, "unreachable", self._no_answer(fate))
        elif not isinstance(fate, Unread):
            self.account.add(Outcome.CUT_OFF, "broken-reply", "the reply broke off before its end")
            self.account.add_unchanged(attempt)

    def _no_answer(self, fate: Fate) -> str:
        server = self.job.endpoint.partition("/")[0]
        if isinstance(fate, Unreachable):
            return f"could not reach {server}; is the server running? ({' '.join(fate.reason.split())[:200]})"
        return f"the connection to {server} broke before its answer (500 server error); please retry"

    def _new(self, edits: tuple[Edit, ...]) -> list[Edit]:
        return [edit for edit in edits if edit not in self.tried[0].ask.built.applied]

    def _send(self, attempt: Attempt, output: bytes) -> Rest:
        agent = self.agent
        is_going_on = attempt is self.attempts[-1] and attempt.connection is Connection.OPEN
        is_complete = is_going_on or attempt.connection is Connection.ENDED
        is_verbatim = agent.delivered is NOTHING and is_complete and output == attempt.unsent
        agent.open(attempt.number, is_verbatim=is_verbatim)
        agent.send(bytes(attempt.raw) if is_verbatim else output)
        attempt.raw.clear()
        # A reset after a whole later answer must not undo the rescue.
        is_rescue = attempt.number > 0 and isinstance(self.tried[-1].fate, Answered) and not is_verbatim
        has_run_away = attempt.relay is not None and attempt.relay.reading.progress is Progress.RAN_AWAY
        if is_rescue or has_run_away or not is_going_on:
            agent.finish()
        return Verbatim(attempt, agent) if is_verbatim else Inflated(attempt, agent)

    def fail_open(self, error: Exception) -> Rest | None:
        """After a limit or a fault, the agent gets the provider's own bytes, as far as they fit what it has had."""
        agent, current, source = self.agent, self.attempts[-1], self.reply.source
        attempt = source.attempt if source else current
        self.account.add_unchanged(attempt)
        is_corrupt = attempt is current and isinstance(error, Corrupt)
        if agent.delivered is NOTHING and (attempt.head.status != 200 or is_corrupt):
            return self._send(attempt, attempt.unsent)
        if attempt.head.status != 200 or (source and not source.is_as_it_came):
            agent.break_off()
            return None
        rest = Salvaged(attempt, agent, self.account)
        agent.open(attempt.number)
        rest.take(attempt.unsent)
        if is_corrupt or attempt.connection is Connection.ABORTED:
            rest.abort()
        elif attempt is not current or attempt.connection is Connection.ENDED:
            rest.end()
        return rest
