"""What an exchange asks of whoever holds the connections."""

from dataclasses import dataclass

from .fates import Ask


@dataclass(frozen=True)
class Open:
    """Send the agent the head of one of the provider's responses."""

    attempt: int
    is_verbatim: bool  # The body follows as it came, so its length and its encoding stand.
    status: int | None = None  # For an error of toolrepair's own: as JSON, or as events under 200.


@dataclass(slots=True)
class Send:
    data: bytes


@dataclass(frozen=True)
class Finish:
    pass


@dataclass(frozen=True)
class Break:
    """End the agent's response so that it cannot pass for a whole one."""


Action = Ask | Open | Send | Finish | Break
