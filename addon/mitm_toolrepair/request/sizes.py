"""Compares a request with the server's count of its tokens, to find what was dropped."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import chain, islice

from ..common.jsonio import as_dict, as_text, dig
from ..wire.conversation import Declaration, PartKind
from .original import Original

# Tokenizers split text in this way before they look words up, so each piece is at least one token.
_PIECE = re.compile(r"[^\w\n]?[^\W\d]+|\d{1,3}| ?[^\w\s]+")
_FEWEST_TOOL_TOKENS = 150  # Fewer are lost in the error of the estimate.
_TEMPLATE_TOKENS = 100
_WINDOW_STEP = 1024
_SLACK_BELOW, _SLACK_ABOVE = 8, 32  # Ollama keeps half a window, and some of the first tokens.


class Seen(Enum):
    ALL = auto()
    NO_TOOLS = auto()  # The count is what the messages alone would give.
    ONLY_FUNCTIONS = auto()  # It has room for plain functions, and for no other kind of tool.
    ONE_WINDOW = auto()  # It is far too small, and as large as windows are.
    UNKNOWN = auto()  # Some servers leave out what was cached.


def is_a_window(count: int) -> bool:
    return count > _WINDOW_STEP and (count + _SLACK_BELOW) % _WINDOW_STEP <= _SLACK_BELOW + _SLACK_ABOVE


def _fewest_tokens(texts: Iterable[str], enough: int) -> int:
    return sum(1 for _ in islice(chain.from_iterable(map(_PIECE.finditer, texts)), enough))


def _descriptions(tools: Iterable[Declaration]) -> Iterator[str]:
    for tool in tools:
        for node in (tool.holder, *as_dict(dig(tool.schema, "properties")).values()):
            yield as_text(dig(node, "description"))


def what_was_seen(original: Original, count: int) -> Seen:
    conversation = original.conversation()
    tools = [tool for tool in conversation.declarations() if not (tool.is_deferred or tool.holder.get("defer_loading"))]
    texts = [part.text for kind in (PartKind.TEXT, PartKind.RESULT) for part in conversation.parts(kind)]
    enough = 2 * count + _FEWEST_TOOL_TOKENS  # Counting on could not change the answer.
    of_texts, of_tools = _fewest_tokens(texts, enough), _fewest_tokens(_descriptions(tools), enough)
    if count >= of_texts + of_tools:
        return Seen.ALL if of_tools >= _FEWEST_TOOL_TOKENS else Seen.UNKNOWN
    if is_a_window(count):
        return Seen.ONE_WINDOW
    if of_tools < _FEWEST_TOOL_TOKENS or count < 0.9 * of_texts:
        return Seen.UNKNOWN
    functions = [tool for tool in tools if not (tool.namespace or tool.is_free_text)]
    if functions and count >= of_texts + _fewest_tokens(_descriptions(functions), enough):
        return Seen.ONLY_FUNCTIONS
    return Seen.NO_TOOLS if count <= sum(map(len, texts)) / 2 + _TEMPLATE_TOKENS else Seen.UNKNOWN
