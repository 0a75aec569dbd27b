"""The tools that a request offers, and which of them a name means."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from ..jsonio import Json
from .aliases import spelling
from .schema import Node, Schema

FREE_TEXT_FIELD = "input"
_FREE_TEXT = {"type": "object", "properties": {FREE_TEXT_FIELD: {"type": "string"}}, "required": [FREE_TEXT_FIELD]}

# Taken off one after another. There is no fuzzy match: `queue_look` is not `queue_lock`.
_DEBRIS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"""^(?:[\s"'`]|<[^<>=]{0,40}[>=]|\[TOOL_CALLS\]|to=|call:|function=)+""",
        r"""[\s"'`<>(\[{].*""",
        r"[:!]\d+$",
        r"^(?:(?:functions?|tools?|default_api)[.:/]|functions_)+",
        r"\.call$",
    )
]
_COUNTED_ID = re.compile(r"functions_(.+)_\d+")
_LONGEST_NAME = 500


@dataclass
class Tool:
    name: str
    parameters: Json = None
    namespace: str = ""
    is_free_text: bool = False  # It takes one raw string, not JSON.

    @classmethod
    def unlisted(cls, written_name: str) -> "Tool":
        """A tool that is known only by the name that a model wrote."""
        return cls(written_name.removeprefix("functions.").partition(":")[0])

    @cached_property
    def schema(self) -> Schema:
        return Schema(_FREE_TEXT if self.is_free_text else self.parameters)

    @cached_property
    def fields(self) -> dict[str, Node]:
        self.schema.resume()
        return self.schema.fields(self.schema.root)

    @cached_property
    def required(self) -> list[str]:
        """The fields that every form of a call must have."""
        self.schema.resume()
        first, *others = self.schema.branches(self.schema.root)
        return [name for name in dict.fromkeys(first["required"]) if all(name in each["required"] for each in others)]

    @property
    def names(self) -> list[str]:
        return [self.name, *(f"{self.namespace}{joint}{self.name}" for joint in (".", "__", "") if self.namespace)]


def _readings(name: str) -> Iterator[str]:
    yield name
    counted = _COUNTED_ID.fullmatch(name)
    for debris in _DEBRIS:
        yield (name := debris.sub("", name))
    if counted:
        yield counted[1]
    yield name[: (name + name).find(name, 1)]  # A server may join a name that was sent in every delta.


class Toolbox:
    def __init__(self, tools: Iterable[Tool] = ()) -> None:
        self.tools = list({(tool.namespace, tool.name): tool for tool in tools if tool.name}.values())

    def __bool__(self) -> bool:
        return bool(self.tools)

    @cached_property
    def _by_spelling(self) -> dict[str, list[Tool]]:
        index: dict[str, list[Tool]] = {}
        for tool in self.tools:
            for word in set(map(spelling, tool.names)):
                index.setdefault(word, []).append(tool)
        return index

    @cached_property
    def _initials(self) -> set[str]:
        return {name[0].lower() for tool in self.tools for name in tool.names}

    def find(self, name: str, namespace: str = "") -> Tool | None:
        """The one tool that the name means, whatever its case, prefix or trailing markup."""
        for reading in dict.fromkeys(_readings(name[:_LONGEST_NAME])):
            alike = self._by_spelling.get(spelling(reading), [])
            alike = [tool for tool in alike if tool.namespace == namespace] or alike
            if alike := [tool for tool in alike if reading in tool.names] or alike:
                return alike[0] if len(alike) == 1 else None
        return None

    def could_begin(self, start: str) -> bool:
        if start[:1].lower() not in self._initials:
            return False
        word = spelling(start)
        return any(name.startswith(word) for name in self._by_spelling)
