"""Bounds on what one request or reply may cost. Past one, it passes on as it came."""

from enum import Enum


class Limit(Enum):
    REQUEST_SIZE = 32 << 20, "bytes"
    HELD_BYTES = 64 << 20, "bytes"
    DECOMPRESSED_SIZE = 128 << 20, "bytes"
    LEAKED_BLOCKS = 1000, "blocks"
    NESTING_DEPTH = 64, "levels"
    SCANNING_EFFORT = 100_000, "steps"  # For the text or the reasoning of one reply.
    VALIDATION_EFFORT = 40_000, "steps"  # For one tool.

    def __init__(self, most: int, unit: str) -> None:
        self.most = most
        self.unit = unit

    def check(self, amount: float) -> None:
        if amount > self.most:
            raise LimitExceeded(self)


class Effort:
    """Work is counted, not timed, so that a busy machine gives the same result."""

    def __init__(self, limit: Limit) -> None:
        self._limit = limit
        self._steps = 0

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        self._limit.check(self._steps)


class LimitExceeded(Exception):
    def __init__(self, limit: Limit) -> None:
        super().__init__(f"over the limit on {limit.name.lower().replace('_', ' ')} ({limit.most:,} {limit.unit})")
