"""One request to the provider, and the bytes of its response."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..common.limits import Limit
from ..wire.inflate import Inflater


@dataclass(frozen=True)
class Head:
    status: int
    coding: str = ""
    is_whole_json: bool = False  # It has a length and a JSON type, so nothing is gained by streaming it.


@dataclass
class Attempt:
    number: int
    request: bytes
    head: Head = Head(0)
    raw: bytearray = field(default_factory=bytearray)  # As it came, for as long as it could still go out that way.
    body: bytearray = field(default_factory=bytearray)  # Inflated, if it is kept.
    inflater: Inflater = field(default_factory=lambda: Inflater(""))
    inflated: int = 0

    def inflate(self, chunk: bytes) -> Iterator[bytes]:
        """Raises Corrupt or LimitExceeded."""
        for piece in self.inflater.feed(chunk):
            self.inflated += len(piece)
            Limit.DECOMPRESSED_SIZE.check(self.inflated)
            yield piece
