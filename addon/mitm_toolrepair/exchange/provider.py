"""The provider's side of an exchange: which requests go out, and what is learnt from their fate."""

from dataclasses import replace

from ..common.findings import Finding, Outcome, Repair
from ..request.follow_up import follow_up, may_follow
from ..request.mending import Lesson, Mending
from ..request.refusal import Refusal
from ..turn.model import Request
from ..turn.verdict import AskAgain, StallKind, joined
from ..wire.conversation import USER
from .account import Account
from .attempt import Attempt
from .memory import Source
from .reading import Reading
from .setup import Access, Setup

MOST_ATTEMPTS = 4


class Provider:
    def __init__(self, setup: Setup, request: Request, body: bytes, account: Account) -> None:
        self.source = Source(setup.endpoint, request.model)
        self.first_refusal: tuple[Attempt, Refusal] | None = None
        self._setup = setup
        self._request = request
        self._account = account
        self._mending = self._begin_mending(body)
        self._first = self._mending.latest
        account.request_repairs = self._first.repairs(ahead=True)
        self.attempts = [Attempt(0, body if setup.settings.observe else self._first.body)]

    def _begin_mending(self, body: bytes) -> Mending:
        setup = self._setup
        if setup.access is not Access.READ:
            try:
                lesson = setup.memory.lessons.get(self.source, Lesson())
                return Mending(setup.api, body, self._request, setup.settings, lesson)
            except Exception as error:
                self._account.give_up(error)
        return Mending(setup.api, body, self._request, replace(setup.settings, rewrites=frozenset()), Lesson())

    @property
    def renamed(self) -> dict[str, str]:
        return self._mending.latest.renamed

    @property
    def may_resend(self) -> bool:
        has_room = len(self.attempts) < MOST_ATTEMPTS
        return self._setup.access is Access.RESEND and not self._setup.settings.observe and has_room

    def conversation_key(self) -> int:
        """By its beginning, since an agent may add to the end when it tries again."""
        return hash(next((each.text for each in self._mending.conversation().messages if each.role == USER), ""))

    def may_ask(self, kind: StallKind, now: float) -> bool:
        setup, request = self._setup, self._request
        is_wanted = kind in setup.settings.ask_again and not setup.memory.is_paused(self.source, kind, now)
        is_possible = self.may_resend and request.choices == 1 and not request.server_keeps_history
        return is_wanted and is_possible and may_follow(self._mending.conversation())

    def question(self, verdict: AskAgain, reading: Reading) -> Attempt:
        written = reading.turn().transcript()
        # What was cut off may have filled the context already.
        text = joined(verdict.texts) if verdict.stall.kind is StallKind.CUT_OFF else written.text
        conversation = self._mending.conversation()
        self._mending.with_follow_up(follow_up(conversation, verdict.stall, text, written.reasoning, reading.seals))
        self._account.asking.times += 1
        return self._next_attempt()

    def after_refusal(self) -> Attempt | None:
        """The mended request, if there is one to send."""
        attempt = self.attempts[-1]
        refusal = Refusal.of(attempt.head.status, bytes(attempt.body))
        self.first_refusal = self.first_refusal or (attempt, refusal)
        is_mended = len(self.attempts) < MOST_ATTEMPTS and self._mending.after(refusal)
        return self._next_attempt() if is_mended and self.may_resend else None

    def _next_attempt(self) -> Attempt:
        self.attempts.append(Attempt(len(self.attempts), self._mending.latest.body))
        return self.attempts[-1]

    def note_acceptance(self) -> None:
        built, account = self._mending.latest, self._account
        finding = Finding(Outcome.MENDED, built.repairs(ahead=False))
        if self.first_refusal:
            _, refusal = self.first_refusal
            self._setup.memory.lessons.put(self.source, self._mending.lesson())
            account.request_repairs = built.repairs(ahead=True)
            repairs = finding.repairs or [Repair("as-sent", "took back what had been applied ahead")]
            finding = Finding(Outcome.MENDED, repairs, before=refusal.text, status=refusal.status)
        if finding.repairs:
            account.findings = [finding, *(each for each in account.findings if each.outcome is not Outcome.MENDED)]

    def note_defeat(self, refusal: Refusal) -> None:
        verb = "did not help" if len(self.attempts) > 1 else "would be tried"
        added = [] if self._mending.latest is self._first else self._mending.latest.repairs(ahead=False)
        tried = [Repair(each.rule, f"{verb}: {each.hint}") for each in added]
        answer = "an error" if refusal.status == 200 else refusal.status
        repairs = [*tried, Repair("provider-error", f"the provider answered with {answer}")]
        self._account.findings.append(Finding(Outcome.REFUSED, repairs, before=refusal.text, status=refusal.status))
