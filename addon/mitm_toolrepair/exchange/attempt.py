"""One request to the provider: the bytes of its response, from the head to its fate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from math import inf

from ..arguments.aliases import spelling
from ..common.limits import Limit
from ..request.diagnosis import diagnose
from ..wire.framing import BOM
from ..wire.inflate import CODINGS, Corrupt, Inflater
from .fates import Ask, Broke, Fate, Refused, Unread
from .job import Access, Job
from .reading import Progress, Reading
from .relay import Relay

KEPT_FOR_LAST = 1 << 20  # Bytes of a reply, in case it turns out to have a finding.


class Connection(Enum):
    OPEN = auto()
    ENDED = auto()
    ABORTED = auto()


@dataclass(frozen=True)
class Head:
    status: int
    headers: Mapping[str, str] = field(default_factory=dict)  # With names in lower case.

    @property
    def coding(self) -> str:
        return self.headers.get("content-encoding", "").strip().lower()

    @property
    def is_whole_json(self) -> bool:
        """Whether nothing is gained by streaming it."""
        return "content-length" in self.headers and "json" in self.headers.get("content-type", "")


class Attempt:
    def __init__(self, number: int, ask: Ask, job: Job) -> None:
        self.number = number
        self.ask = ask if job.keeps_bodies else replace(ask, built=replace(ask.built, body=b""))
        self.head = Head(0)
        self.raw = bytearray()  # As it came, for as long as it could still go out that way.
        self.body = bytearray()  # Inflated, if it is an error or is kept.
        self.start = bytearray()  # Of a body, while its framing is unknown.
        self.relay: Relay | None = None
        self.keeps_body = job.keeps_bodies
        self.most_kept = (
            Limit.HELD_BYTES.most if job.keeps_bodies else KEPT_FOR_LAST if job.settings.last != "off" else 0
        )
        self.connection = Connection.OPEN
        self.holds_call_since = inf
        self._job = job
        self._inflater: Inflater | None = None
        self._inflated = 0

    @property
    def unsent(self) -> bytes:
        return bytes(self.relay.unsent if self.relay else self.start)

    @property
    def is_plain(self) -> bool:
        """Whether a chunk needs no inflating."""
        return not self._inflater

    def begin(self, head: Head) -> None:
        self.head = head
        if head.coding not in CODINGS:
            raise Corrupt("the reply has an unknown content encoding")
        self._inflater = Inflater(head.coding) if head.coding else None

    def inflate(self, chunk: bytes) -> Iterator[bytes]:
        """Raises Corrupt or LimitExceeded."""
        for piece in self._inflater.feed(chunk) if self._inflater else [chunk]:
            self._inflated += len(piece)
            Limit.DECOMPRESSED_SIZE.check(self._inflated)
            if len(self.body) < (self.most_kept if self.head.status == 200 else Limit.HELD_BYTES.most):
                self.body += piece
            yield piece

    def read(self, piece: bytes) -> None:
        if self.relay:
            self.relay.feed(piece)
        elif self.head.status == 200:
            self.start += piece
            first = self.start.removeprefix(BOM).lstrip()[:1]
            if first and not BOM.startswith(self.start):
                self.relay = Relay(self._reading(bytes(first)))
                self.relay.feed(bytes(self.start))
                self.start.clear()

    def _reading(self, first: bytes) -> Reading:
        api, request, settings = self._job.original.api, self._job.request, self._job.settings
        if self._job.access is Access.READ:  # The model cannot have been told of a loop.
            request = replace(request, loop=None)
        if renamed := self.ask.built.renamed:
            names = [*settings.aliases, *((spelling("".join(own)), spelling(new)) for new, own in renamed.items())]
            request = replace(request, tools=request.tools.with_names(names), renamed=renamed)
        return Reading(api, request, settings, api.framing(first, request))

    def read_end(self) -> None:
        if self.head.status == 200 and self._inflater and not self._inflater.is_finished:
            raise Corrupt("the compressed reply is cut off")
        if self.relay:
            self.relay.feed_end()

    def conclude(self) -> Fate:
        """When the response has ended, or has sent its closing event or an error."""
        reading = self.relay.reading if self.relay else None
        if reading and reading.is_whole:
            return reading.conclude()
        if reading:
            reading.break_off()
        if reading and reading.progress is Progress.ERRORED:
            return self._refused(reading.error)
        if self.connection is Connection.ABORTED:
            return Broke()
        if self.head.status != 200:
            return self._refused(bytes(self.body))
        return Broke() if self.relay and self.relay.has_events else Unread()

    def _refused(self, error: bytes) -> Refused:
        most = self.ask.built.most_output
        return Refused(diagnose(self.head.status, self.head.headers, error, self._job.original, most))
