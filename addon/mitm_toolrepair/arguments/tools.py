"""The tools that a request offers, and which of them a name means."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..common.jsonio import Json
from .aliases import Group, spelling
from .judge import Node
from .schema import Schema

FREE_TEXT_FIELD = "input"
FREE_TEXT_SCHEMA = {
    "type": "object",
    "properties": {FREE_TEXT_FIELD: {"type": "string"}},
    "required": [FREE_TEXT_FIELD],
}

# Taken off one after another. There is no fuzzy match: `queue_look` is not `queue_lock`.
_DEBRIS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"""^(?:[\s"'`]|<[^<>=]{0,40}[>=]|\[[A-Z_]+\]|call:|\w+=)+""",
        r"""[\s"'`<>(\[{].*""",
        r"[:!]\d+$",
        r"^(?:(?:functions?|tools?|default_api)[.:/]|functions_)+",
        r"\.call$",
    )
]
_PREFIX = "functions."
_SQUASHED_ID = re.compile(r"functions(.+?)(\d{1,9})")  # `functions.read:3`, with its punctuation lost or changed.
_LONGEST_NAME = 500


@dataclass
class Tool:
    name: str
    parameters: Json = None
    namespace: str = ""
    is_free_text: bool = False  # It takes one raw string, not JSON.
    is_deferred: bool = False  # It is loaded mid-conversation, and OpenAI then calls it in a namespace of its own name.

    @classmethod
    def unlisted(cls, written_name: str) -> "Tool":
        """A tool that is known only by the name that a model wrote."""
        return cls(written_name.removeprefix(_PREFIX).partition(":")[0])

    @cached_property
    def schema(self) -> Schema:
        return Schema(FREE_TEXT_SCHEMA if self.is_free_text else self.parameters)

    @cached_property
    def fields(self) -> dict[str, Node]:
        return self.schema.fields(self.schema.root)

    @cached_property
    def required(self) -> list[str]:
        """The fields that every form of a call must have."""
        first, *others = self.schema.branches(self.schema.root)
        return [name for name in dict.fromkeys(first["required"]) if all(name in each["required"] for each in others)]

    @property
    def names(self) -> list[str]:
        return [self.name, *(f"{self.namespace}{joint}{self.name}" for joint in (".", "__", "") if self.namespace)]


def _readings(name: str) -> Iterator[str]:
    yield name
    for debris in _DEBRIS:
        yield (name := debris.sub("", name))
    yield name[: (name + name).find(name, 1)]  # A server may join a name that was sent in every delta.


class Toolbox:
    """`other_names` are groups of names for one tool, from the user or from a mended request."""

    def __init__(self, tools: Iterable[Tool] = (), other_names: Sequence[Group] = ()) -> None:
        self._by_name = {(tool.namespace, tool.name): tool for tool in tools if tool.name}
        self._other_names = other_names
        self.tools = list(self._by_name.values())

    def __bool__(self) -> bool:
        return bool(self.tools)

    def with_names(self, other_names: Sequence[Group]) -> "Toolbox":
        return Toolbox(self.tools, other_names) if other_names else self

    @cached_property
    def _by_spelling(self) -> dict[str, list[Tool]]:
        index: dict[str, list[Tool]] = {}
        for tool in self.tools:
            for word in set(map(spelling, tool.names)):
                index.setdefault(word, []).append(tool)
        for group in self._other_names:
            if named := [tool for word in group for tool in index.get(word, [])]:
                index = dict.fromkeys(group, named) | index
        return index

    @cached_property
    def _spellings(self) -> list[str]:
        return sorted(self._by_spelling)

    def named(self, name: str) -> Tool | None:
        """The tool that has exactly this name."""
        return self._by_name.get(("", name)) or next(
            (t for t in self._by_spelling.get(spelling(name), []) if t.name == name), None
        )

    def find(self, name: str, namespace: str = "") -> Tool | None:
        """The one tool that the name means, whatever its case, prefix or trailing markup."""
        if exact := self._by_name.get((namespace, name)):
            return exact
        name = name[:_LONGEST_NAME]
        for reading in dict.fromkeys(_readings(name)):
            alike = self._by_spelling.get(spelling(reading), [])
            alike = [tool for tool in alike if tool.namespace == namespace] or alike
            if alike := [tool for tool in alike if reading in tool.names] or alike:
                return alike[0] if len(alike) == 1 else None
        return self._in_squashed_id(name)

    def _in_squashed_id(self, name: str) -> Tool | None:
        """A tool's own name may end in digits, so each place for the counter is tried."""
        squashed = _SQUASHED_ID.fullmatch(name)
        if not squashed:
            return None
        stem, digits = squashed.groups()
        words = [spelling(stem + digits[:kept]) for kept in range(len(digits))]
        alike = [tool for word in words for tool in self._by_spelling.get(word, [])]
        return alike[0] if len(alike) == 1 else None

    @property
    def initials(self) -> set[str]:
        """The characters with which a name could begin."""
        return {form for word in (_PREFIX, *self._spellings) for form in (word[:1], word[:1].upper())}

    def could_begin(self, start: str) -> bool:
        if _PREFIX.startswith(start[: len(_PREFIX)]):
            return True
        word = spelling(start)
        at = bisect_left(self._spellings, word)
        return bool(word) and at < len(self._spellings) and self._spellings[at].startswith(word)
