"""One view of a request's history and tools, in which a fix can edit any format."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from itertools import takewhile
from typing import ClassVar

from ..common.jsonio import Json, Object, as_dict, as_int, as_list, as_text, dicts, strings_in

SYSTEM, DEVELOPER, USER, ASSISTANT, TOOL = "system", "developer", "user", "assistant", "tool"
_GROUP_KEYS = ("tools", "functionDeclarations", "function_declarations")
# Agents add these to the user's side of the conversation.
_FROM_THE_AGENT = re.compile(r"(?s)<(system-reminder|environment_context|environment_details)>.*?(?:</\1>|\Z)")


class PartKind(Enum):
    TEXT = auto()
    THOUGHT = auto()
    CALL = auto()
    RESULT = auto()
    OTHER = auto()  # Such as an image. It is only ever moved.


@dataclass(slots=True)
class Part:
    """`raw` is the agent's own object, and is empty for a new part. Writing lays the fields over it.

    A fix replaces a part, and never edits it: that is how a change is noticed.
    """

    kind: PartKind
    text: str = ""
    id: str = ""
    name: str = ""
    arguments: Json = None
    signature: str = ""
    attachments: tuple["Part", ...] = ()  # What a result holds beside its text.
    raw: Object = field(default_factory=dict)
    is_error: bool = False  # For a result.


@dataclass(slots=True)
class Message:
    """A result is always a message of its own, whatever the format."""

    role: str
    parts: list[Part]
    raw: Object = field(default_factory=dict)
    is_preamble: bool = False  # It is the system prompt, which some formats keep apart.
    as_read: tuple[object, ...] = ()  # Its `state`, if `raw` alone is enough to write it.

    @property
    def state(self) -> tuple[object, ...]:
        return self.role, *self.parts

    def of(self, kind: PartKind) -> list[Part]:
        return [part for part in self.parts if part.kind is kind]

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.of(PartKind.TEXT))


def said(role: str, text: str) -> Message:
    return Message(role, [Part(PartKind.TEXT, text)])


def words_of_the_user(message: Message) -> str:
    return _FROM_THE_AGENT.sub("", message.text).strip() if message.role == USER else ""


@dataclass
class Declaration:
    """Holds a tool that the agent runs, edited in place."""

    holder: Object
    schema_key: str
    namespace: str = ""
    is_free_text: bool = False
    is_deferred: bool = False

    @property
    def name(self) -> str:
        return as_text(self.holder.get("name"))

    @property
    def full_name(self) -> str:
        return ".".join(filter(None, (self.namespace, self.name)))

    @property
    def schema(self) -> Json:
        return self.holder.get(self.schema_key)


class Conversation(ABC):
    history_key: ClassVar[str] = "messages"
    history_pointers: ClassVar[tuple[str, ...]] = ()  # They lead to a history on the server.
    # Without one of these, it would be another request.
    essential_fields: ClassVar[frozenset[str]] = frozenset({"model", "tools", "tool_choice", "stream", "text"})
    # These limit what is spent, where data goes, or what may be done with it.
    user_limits: ClassVar[frozenset[str]] = frozenset(
        {"service_tier", "serviceTier", "max_price", "zdr", "data_collection", "prompt_cache_retention"}
    )
    has_call_ids: ClassVar[bool] = True
    has_text_arguments: ClassVar[bool] = False  # A past call's arguments are a string of JSON.
    takes_bare_thoughts: ClassVar[bool] = False  # Reasoning needs no signature to be sent back.
    needs_every_thought: ClassVar[bool] = False  # Turns with no call need reasoning too.
    takes_json_schema: ClassVar[bool] = False  # A server can keep an answer to a schema.
    signs_calls: ClassVar[bool] = False
    full_schema_key: ClassVar[str] = ""  # Where the usual key takes only a subset of JSON Schema.
    renamed_fields: ClassVar[dict[str, str]] = {}  # Parameters that servers know under two names.
    optional_fields: ClassVar[tuple[str, ...]] = ()  # Parameters that do not change the answer.
    preamble_keys: ClassVar[tuple[str, ...]] = ()  # Where the system prompt stands apart.
    thinking_fields: ClassVar[tuple[tuple[str, ...], ...]] = ()  # They ask the model to think.
    text_item: ClassVar[Object] = {"type": "text"}  # In a user's content, without its text.
    tool_fields: ClassVar[tuple[str, ...]] = ("tools", "tool_choice", "parallel_tool_calls")

    def __init__(self, body: Object) -> None:
        self.body = body
        self.renamed: dict[str, tuple[str, str]] = {}  # It maps each new name to the agent's.
        self.flags: list[str] = []  # The beta features that its header asks for.

    @property
    def allowance(self) -> int:
        return max((as_int(holder.get(key)) for holder, key in self._allowances()), default=0)

    def lower_allowance(self, most: int) -> None:
        for holder, key in self._allowances():
            if as_int(holder.get(key)) > most:
                holder[key] = most

    def _allowances(self) -> list[tuple[Object, str]]:
        return [(self.body, key) for key in ("max_tokens", "max_completion_tokens", "max_output_tokens")]

    @cached_property
    def messages(self) -> list[Message]:
        return list(self._read_messages())

    def save(self) -> None:
        """Writes the messages back, if anything has looked at them."""
        if "messages" in vars(self):
            self._write_messages(self.messages)
            self.forget_messages()

    def forget_messages(self) -> None:
        vars(self).pop("messages", None)

    def opening(self) -> Iterator[Message]:
        """Gives what comes before the model's first turn, and reads no further."""
        return takewhile(lambda message: message.role in (SYSTEM, DEVELOPER, USER), self._read_messages())

    @property
    def has_model_turn(self) -> bool:
        return any(message.role == ASSISTANT for message in self._read_messages())

    @property
    def history(self) -> list[Json]:
        return as_list(self.body.get(self.history_key))

    @property
    def has_history(self) -> bool:
        """Says whether the body holds a conversation in this format's shape."""
        return any("role" in as_dict(item) for item in self.history)

    def excerpt(self, start: int, end: int | None = None) -> "Conversation":
        """Gives some items of the history alone, since reading a long one takes time."""
        return type(self)({self.history_key: self.history[start:end]})

    def said(self) -> list[str]:
        """Gives every string from the system, a user or a tool."""
        contents = [each.get("content") for each in dicts(self.body.get("messages")) if each.get("role") != ASSISTANT]
        return strings_in([self.body.get("system"), contents])

    def parts(self, kind: PartKind) -> Iterator[Part]:
        return (part for message in self.messages for part in message.of(kind))

    @abstractmethod
    def _read_messages(self) -> Iterable[Message]: ...

    @abstractmethod
    def _write_messages(self, messages: list[Message]) -> None: ...

    @abstractmethod
    def declarations(self) -> list[Declaration]: ...

    def output_schemas(self) -> list[Json]:
        return []

    @property
    def forced(self) -> str | None:
        """Gives the tool that must be called: empty for any, and None if the model may choose."""
        choice = self.body.get("tool_choice")
        return "" if choice in ("required", "any") else name_of(as_dict(choice)) or None

    def force(self, name: str | None) -> None:
        """Sets what `forced` gives. A tool that is named must have been forced before."""
        choice = as_dict(self.body.get("tool_choice"))
        if name:
            as_dict(choice.get("function") or choice.get("custom") or choice)["name"] = name
        else:
            self.body["tool_choice"] = "auto" if name is None else "required"

    def answer_by(self, schema: Object) -> None:
        """Has the server keep the answer to a schema, if the format `takes_json_schema`."""
        raise NotImplementedError

    def use_only_functions(self) -> None:  # noqa: B027
        """Declares tools of any other kind or shape as functions, in the history too."""

    def server_tools(self) -> list[Object]:
        """Gives the tools that only the provider could run."""
        return []

    def keep_only(self, name: str) -> None:
        self.body["tools"] = [tool for tool in dicts(self.body.get("tools")) if name_of(tool) == name]

    def drop_tools(self, names: Container[str]) -> None:
        """A group that loses all its tools goes with them."""

        def remaining(tools: Json) -> list[Object]:
            kept = []
            for tool in dicts(tools):
                members = {key: remaining(tool[key]) for key in _GROUP_KEYS if key in tool}
                if all(members.values()) and (members or name_of(tool) not in names):
                    kept.append(tool | members)
            return kept

        self.body["tools"] = remaining(self.body.get("tools"))

    def stop_thinking(self) -> None:  # noqa: B027
        """Turns thinking off for this request."""

    def thoughts_to_return(self, reasoning: str, signed: Sequence[Object]) -> list[Part]:
        """Gives what of a reply's reasoning must go back with its text."""
        return []

    def without_reasoning_links(self, parts: list[Part]) -> list[Part]:
        """Takes out whatever would make the server look for reasoning that has gone."""
        return parts

    def remove_tools(self) -> None:
        for key in self.tool_fields:
            self.body.pop(key, None)


def name_of(tool: Object) -> str:
    return as_text(as_dict(tool.get("function") or tool.get("custom") or tool).get("name"))
