"""What a reader makes of a provider's reply, in terms that every format shares.

A part is a block, an item or a call, numbered by the reader in the order in which they began.
"""

import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from itertools import pairwise
from operator import add

from ..common.jsonio import Json, Object, as_int, dumps, loads_or
from ..turn.model import Call, FinishReason

Path = tuple[str | int, ...]


@dataclass(slots=True)
class Opened:
    part: int
    body: Object
    is_prose: bool  # It is worth sending only if words come.


@dataclass(slots=True)
class Continued:
    """The frame belongs to this part, and brings no new text."""

    part: int


@dataclass(slots=True)
class Closed:
    part: int
    body: Object  # Its whole form, where the format gives one.


@dataclass(slots=True)
class Text:
    channel: str
    text: str
    path: Path  # To the text, in the frame's object.
    part: int = 0
    position: int = 0  # Among the texts of its part.
    number: Json = None  # Of its event, where the format counts them.


@dataclass(slots=True)
class Signed:
    """The provider has signed or encrypted this reasoning."""

    channels: tuple[str, ...]
    body: Object | None = None  # Its whole form, which goes back with the model's turn.
    part: int = 0


@dataclass(slots=True)
class CallPiece:
    part: int


@dataclass(slots=True)
class Called:
    """This is a call as far as it is known. A later one for the same part replaces it."""

    part: int
    call: Call
    is_marked_incomplete: bool = False


@dataclass(slots=True)
class OtherOutput:
    """This is neither text nor a call that can be repaired. The server may have run it."""


@dataclass(slots=True)
class Finished:
    reason: FinishReason


@dataclass(slots=True)
class Usage:
    input_tokens: int = 0  # Cached ones too.
    output_tokens: int = 0
    cost: float = 0  # Where the provider gives one.

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, astuple(self), astuple(other)))

    def updated(self, later: "Usage") -> "Usage":
        """A stream gives running totals, some at a time. Its first may be an estimate."""
        tokens = later.input_tokens or self.input_tokens, later.output_tokens or self.output_tokens
        return Usage(*tokens, later.cost or self.cost)


@dataclass(frozen=True, slots=True)
class Irregular:
    """The stream breaks its format. With no `rule`, only strict clients would mind."""

    rule: str = ""
    hint: str = ""
    affects_calls: bool = True  # They must be written anew.


@dataclass(slots=True)
class Ended:
    """The stream's closing event has come."""


@dataclass(slots=True)
class Errored:
    """The provider sent an error in place of the rest."""


OfAPart = Opened | Continued | Closed | Text | CallPiece
Event = OfAPart | Signed | Called | OtherOutput | Finished | Usage | Irregular | Ended | Errored

NORMAL_FORM = Irregular()
_ORDER_HINT = "supplied, dropped or renumbered events of a malformed stream"
MISPLACED = Irregular("event-order", _ORDER_HINT, affects_calls=False)
MISPLACED_CALL = Irregular("event-order", _ORDER_HINT)
MISSHAPEN_CALL = Irregular("call-shape", "a call's arguments were no string")

_FINISH_WORDS = {
    FinishReason.MALFORMED: "malformed|unexpected_tool",
    FinishReason.LENGTH: "length|max_.*token|token_limit|context_window",
    FinishReason.REFUSED: "filter|safe|sensitive|moderat|guard|polic|block|prohibit|recit|refus|spii"
    "|error|fail|abort|cancel|time_?out|resource|unexpected|too_many|signature|language|image|other"
    "|pause|compact|queued|progress",
}


def finish_reason_named(reason: str, for_tools: str = "") -> FinishReason:
    """Goes by the kind of word, since servers differ. An unknown one is no refusal."""
    if reason == for_tools:
        return FinishReason.TOOLS
    matching = (named for named, words in _FINISH_WORDS.items() if re.search(words, reason, re.IGNORECASE))
    return next(matching, FinishReason.PLAIN)


def usage_in(usage: Json, input_keys: Sequence[str], output_keys: Sequence[str]) -> list[Event]:
    if not isinstance(usage, dict):
        return []
    input_tokens, output_tokens = (sum(as_int(usage.get(key)) for key in keys) for keys in (input_keys, output_keys))
    cost = usage.get("cost")
    return [Usage(input_tokens, output_tokens, cost if isinstance(cost, int | float) else 0)]


def text_at(holder: Object, path: Path, channel: str, part: int = 0) -> list[Event]:
    """`path` leads to the text, so its last step is the key in `holder`."""
    text = holder.get(str(path[-1]))
    return [Text(channel, text, path, part)] if text and isinstance(text, str) else []


def as_json_text(arguments: Json) -> str:
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else dumps(arguments)


def is_object(text: str) -> bool:
    return isinstance(loads_or(text), dict)


def join_arguments(fragments: list[str]) -> str:
    """Gives the fragments joined, unless only the last is JSON and the others lead up to it."""
    joined = "".join(fragments)
    if len(fragments) < 2 or is_object(joined):
        return joined
    last = fragments[-1]
    is_cumulative = all(later.startswith(earlier) for earlier, later in pairwise(fragments))
    if (is_cumulative or last.startswith(joined.removesuffix(last))) and is_object(last):
        return last
    return joined
