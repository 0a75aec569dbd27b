"""The HTTP response that the agent gets. The exchange fills it, and whoever holds the connection empties it."""

from dataclasses import dataclass
from enum import Enum, auto


@dataclass(frozen=True)
class Opening:
    """The agent gets the head of one of the provider's responses."""

    attempt: int
    is_verbatim: bool = False  # The body follows as it came, so its length and its encoding stand.
    status: int | None = None  # This is set for an error of toolrepair's own: as JSON, or as events under 200.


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
