"""One request to the provider: why it is sent, its response, and how it ends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from ..common.limits import Limit
from ..request.diagnosis import Diagnosis, diagnose
from ..request.original import Seen
from ..request.recipe import Built
from ..turn.model import Stall, Verdict
from ..wire.http import Head, Inflater
from .answer import Answer, Stop
from .job import Job


class Purpose(Enum):
    FIRST = auto()
    FIX = auto()  # It has a fix for what an error named.
    UNCHANGED = auto()  # A vague error may pass by itself.
    GUESS = auto()
    QUESTION = auto()  # The last answer would have stopped the agent.
    RETRY = auto()  # The provider failed, in a way that may pass.


@dataclass(frozen=True)
class Ask:
    """This request is to be sent. The last response is over, or no longer wanted."""

    built: Built
    purpose: Purpose
    stall: Stall | None = None  # The one that it asks about.
    is_buffered: bool = False  # None of its answer goes out before it proves to be wanted.
    delay: float = 0

    @property
    def uses_json_schema(self) -> bool:
        return self.built.recipe.uses_json_schema


@dataclass(frozen=True)
class Refused:
    diagnosis: Diagnosis


@dataclass(frozen=True)
class Broke:
    """The connection broke, the stream ended early, or nothing has come for too long."""


@dataclass(frozen=True)
class Unreachable:
    reason: str


@dataclass(frozen=True)
class Unread:
    """The provider took the request, and there is nothing to judge in its response."""


AttemptOutcome = Verdict | Refused | Broke | Unreachable | Unread


KEPT_FOR_LAST = 1 << 20  # So much of a response is kept, in case it has a finding.


class Connection(Enum):
    OPEN = auto()
    ENDED = auto()
    BROKEN = auto()
    CANCELLED = auto()


class Attempt:
    def __init__(self, number: int, ask: Ask, job: Job) -> None:
        self.number = number
        self.ask = ask if job.keeps_bodies else replace(ask, built=replace(ask.built, body=b""))
        self.connection = Connection.OPEN
        self.head = Head(0)
        self.raw = bytearray()  # The body is kept as it came while it could go out so.
        self.body = bytearray()  # This is the decompressed body, as far as it is kept.
        self.answer = Answer(job, ask.built.renamed)
        # The exchange fills in these when the attempt is over.
        self.outcome: AttemptOutcome | None = None
        self.is_taken = False  # The agent's reply has gone on with it.
        self.seconds = 0.0
        self.seen = Seen.UNKNOWN  # How much of the request the server's count of tokens shows.
        self._job = job
        self._most_kept = 0 if job.settings.last == "off" else KEPT_FOR_LAST
        self._inflater: Inflater | None = None

    @property
    def is_answered(self) -> bool:
        return isinstance(self.outcome, Verdict)

    @property
    def was_accepted(self) -> bool:
        return isinstance(self.outcome, Verdict | Unread)

    def begin(self, head: Head) -> None:
        self.head = head
        if head.status != 200 or self._job.keeps_bodies:
            self._most_kept = Limit.HELD_BYTES.most
        if coding := head.headers.get("content-encoding"):
            self._inflater = Inflater(coding, Limit.DECOMPRESSED_SIZE)

    def decompress(self, chunk: bytes) -> bytes:
        if self._inflater:
            chunk = self._inflater.feed(chunk)
        if len(self.body) < self._most_kept:
            self.body += chunk
        return chunk

    def conclude(self) -> AttemptOutcome:
        """Judges a response that has ended, or has sent its closing event or an error."""
        answer = self.answer
        if self.connection is Connection.ENDED and self.head.status == 200:
            if self._inflater:
                self._inflater.close()
            answer.feed_end()
        if answer.is_whole:
            return answer.conclude()
        answer.break_off()
        if answer.stop is Stop.ERRORED:
            return self._refused(answer.error)
        if self.connection is Connection.BROKEN:
            return Broke()
        if self.head.status != 200:
            return self._refused(bytes(self.body))
        return Broke() if answer.has_events else Unread()

    def _refused(self, error: bytes) -> Refused:
        return Refused(diagnose(self.head, error, self._job.original, self.ask.built.most_output))


def last_taken(attempts: Sequence[Attempt]) -> Attempt | None:
    return next((each for each in reversed(attempts) if each.is_taken), None)
