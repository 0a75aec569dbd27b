"""What the policy is told about a request and its calls."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from ..arguments.tools import Tool, Toolbox
from ..jsonio import Json, dumps
from ..leaks.quotations import Quotations


class Stop(StrEnum):
    PLAIN = "stop"
    TOOLS = "tool use"
    LENGTH = "length"
    REFUSED = "refused"  # A filter or an error ended it, so no call is made out of its text.
    FAILURE = "error, so that the agent retries"  # Only toolrepair gives this one.


@dataclass
class Request:
    model: str = ""
    tools: Toolbox = field(default_factory=Toolbox)
    allowed: frozenset[str] | None = None  # The names that `tool_choice` permits, if it restricts them.
    wants_json: bool = False
    is_stream: bool = False
    server_keeps_history: bool = False
    quotations: Quotations = field(default_factory=Quotations)
    used_ids: Callable[[], Iterable[str]] = tuple


@dataclass
class Call:
    name: str
    arguments: str  # As it goes on the wire: JSON, or what was meant to be.
    id: str = ""
    namespace: str = ""
    is_free_text: bool = False  # The arguments are one raw string.

    @classmethod
    def of(cls, tool: Tool, arguments: dict[str, Json], call_id: str = "") -> "Call":
        values = list(arguments.values())
        is_raw = tool.is_free_text and len(values) == 1 and isinstance(values[0], str)
        return cls(tool.name, values[0] if is_raw else dumps(arguments), call_id, tool.namespace, is_raw)

    def __str__(self) -> str:
        return f"{self.name} {self.arguments}"


@dataclass(eq=False)
class Native:
    """A call that the provider sent as one. It is held until `becomes` says what the agent gets in its place."""

    call: Call
    becomes: list[Call] | None = None

    @property
    def is_held(self) -> bool:
        return self.becomes is None

    @property
    def is_changed(self) -> bool:
        return self.becomes is not None and self.becomes != [self.call]
