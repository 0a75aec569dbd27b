"""What the policy is told about a request and its calls, and the verdict that it gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from ..arguments.tools import FREE_TEXT_FIELD, Tool, Toolbox
from ..common.jsonio import Json, dig, dumps, loads_or
from ..leaks.quotations import Quotations
from .channel import Channel, Remains

TEXT = "text"  # The channel of the answer. Any other holds reasoning.
UNPARSED = "unparsed"  # But for this one, in which a server quotes a call that it could not parse.
_MOST_IDENTICAL_ROUNDS = 20  # Of a loop, before the turn is ended.

Renamed = Mapping[str, tuple[str, str]]  # It maps a new name to the agent's namespace and name.
Texts = dict[Channel, Remains]


class FinishReason(StrEnum):
    """Where a provider gives several, the later one here counts."""

    PLAIN = "stop"
    MALFORMED = "malformed call"
    TOOLS = "tool use"
    LENGTH = "length"
    REFUSED = "refused"  # A filter or an error ended it, so no call is made out of its text.

    def outranks(self, other: "FinishReason | None") -> bool:
        return other is None or list(FinishReason).index(self) > list(FinishReason).index(other)


@dataclass
class Call:
    name: str
    arguments: str  # As it goes on the wire: JSON, or what was meant to be.
    id: str = ""
    namespace: str = ""
    is_free_text: bool = False  # The arguments are one raw string.
    original: Json = field(default=None, compare=False)  # This is the provider's own object.

    @classmethod
    def of(cls, tool: Tool, arguments: dict[str, Json], call_id: str = "") -> "Call":
        values = list(arguments.values())
        is_raw = tool.is_free_text and len(values) == 1 and isinstance(values[0], str)
        return cls(tool.name, values[0] if is_raw else dumps(arguments), call_id, tool.namespace, is_raw)

    @property
    def value(self) -> Json:
        """Gives the arguments, or None if they are not JSON."""
        return {FREE_TEXT_FIELD: self.arguments} if self.is_free_text else loads_or(self.arguments)

    def __str__(self) -> str:
        return f"{self.name} {self.arguments}"


@dataclass(frozen=True)
class Latest:
    """Says how the conversation ends."""

    ask: str = ""  # The user's last message.
    result: str | None = None  # The last of a tool, if one has run since.
    is_prefilled: bool = False  # It ends in the model's own words, and asks it to go on from there.


@dataclass(frozen=True)
class Loop:
    """The conversation ends in the same few turns, with the same results, over and over."""

    repeats: int  # Times and ids in the results may differ.
    identical_repeats: int  # The results are the same byte for byte.
    next_calls: tuple[tuple[str, Json], ...]  # The names and arguments with which it would go on.

    @property
    def is_hopeless(self) -> bool:
        return self.identical_repeats >= _MOST_IDENTICAL_ROUNDS

    def holds(self, call: Call) -> bool:
        return (call.name, call.value) in self.next_calls


class Past:
    """The policy may ask this of the conversation so far. This one is empty."""

    @cached_property
    def quotations(self) -> Quotations:
        return Quotations()

    @cached_property
    def calls(self) -> list[Call]:
        return []

    def has_id(self, call_id: str) -> bool:
        return any(call.id == call_id for call in self.calls)

    @cached_property
    def latest(self) -> Latest:
        return Latest()


@dataclass
class Request:
    model: str = ""
    tools: Toolbox = field(default_factory=Toolbox)
    allowed: frozenset[str] | None = None  # `tool_choice` permits only these names.
    must_call: bool = False
    allows_parallel_calls: bool = True
    choices: int = 1
    wants_json: bool = False
    is_stream: bool = False
    has_stop_sequences: bool = False
    is_first_turn: bool = False
    server_keeps_history: bool = False
    server_stores_reply: bool = False
    previous_response: str = ""  # The id of the stored reply that it goes on from.
    server_runs_tools: bool = False  # Of the kind that may change something.
    loop: Loop | None = None
    past: Past = field(default_factory=Past)
    allowance: int = 0  # The most output tokens that it asks for, if it says.
    flags: tuple[str, ...] = ()  # The beta features that its header asks for.
    renamed: Renamed = field(default_factory=dict)

    def restored(self, call: Call) -> Call:
        """Gives the call in the name and the kind that the agent gave its tool."""
        namespace, name = self.renamed.get(call.name, ("", ""))
        tool = self.tools.find(name, namespace) if name else None
        if tool is None:
            return call
        call = replace(call, name=tool.name, namespace=tool.namespace)
        text = dig(call.value, FREE_TEXT_FIELD) if tool.is_free_text else None
        return replace(call, arguments=text, is_free_text=True) if isinstance(text, str) else call


def joined(texts: Texts, *, reasoning: bool = False) -> str:
    return "".join(str(remains) for channel, remains in texts.items() if (channel.kind != TEXT) == reasoning)


class StallKind(StrEnum):
    EMPTY = "empty"
    NO_CALL = "no-call"
    CUT_OFF = "cut-off"
    UNUSABLE = "unusable"
    CALL_SHAPED = "call-shaped"
    ANNOUNCED = "announced"
    UNANNOUNCED = "unannounced"
    BROKEN = "broken"
    LOOP = "loop"
    RUNAWAY = "runaway"


@dataclass(frozen=True)
class Stall:
    kind: StallKind
    fault: str  # For the model and the user alike, so it quotes nothing that the model wrote.


@dataclass
class Deliver:
    texts: Texts
    calls: list[Call] = field(default_factory=list)  # Those that the agent has not had yet.
    changes_calls: bool = False
    finish_reason: FinishReason | None = None  # If the agent must get another than the provider's.
    notice: str = ""  # What toolrepair has to say to the user.


@dataclass
class Fail:
    """The agent gets an error, so that it tries again."""

    texts: Texts
    notice: str = ""  # For the user, if the reply is delivered after all.


@dataclass
class Abandoned:
    """The agent has the start of a broken call. Only an error keeps it from running that."""

    texts: Texts
    stall: Stall


@dataclass
class Stalled:
    """The answer would stop the agent, so the model may be asked again."""

    stall: Stall
    otherwise: Deliver | Fail
    texts: Texts  # Without the markup that a second answer replaces.
    has_words: bool
    without_repeated: Callable[[Sequence[Call]], Texts] | None = None

    def texts_before(self, calls: Sequence[Call]) -> Texts:
        """Gives what stays of this answer when a second one goes on with these calls."""
        return self.without_repeated(calls) if self.without_repeated else self.texts


Verdict = Deliver | Fail | Abandoned | Stalled
