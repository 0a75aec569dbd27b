"""A memory that cannot grow without end."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")

_MOST_ENTRIES = 256


class Recent(Generic[Value]):
    """Forgets what has gone unused for longest."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, Value] = {}

    def get(self, key: Hashable, default: Value) -> Value:
        if key in self._entries:
            self._entries[key] = self._entries.pop(key)
        return self._entries.get(key, default)

    def put(self, key: Hashable, value: Value) -> None:
        self._entries.pop(key, None)
        self._entries[key] = value
        if len(self._entries) > _MOST_ENTRIES:
            del self._entries[next(iter(self._entries))]
