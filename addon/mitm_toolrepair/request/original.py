"""The agent's own request, and how much of it a server's count of tokens shows."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import chain, islice, takewhile
from typing import Self

from ..common.jsonio import as_dict, as_text, dig, peek
from ..common.settings import Settings
from ..leaks.quotations import Quotations
from ..turn.model import Call, Latest, Past, Request, StallKind
from ..wire.api import Api
from ..wire.conversation import ASSISTANT, TOOL, Conversation, Declaration, PartKind, words_of_the_user
from ..wire.events import as_json_text
from ..wire.formats import api_of_body
from .loops import Note, at_the_end, find_loop

_WRITTEN_AS_IT_IS = re.compile(r"[\w.:-]+", re.ASCII)
_CHANGES_EACH_TIME = "x-anthropic-billing-header"  # Claude Code's, at the top of its system prompt.
# Tokenizers split text in this way before they look words up, so each piece is at least one token.
_PIECE = re.compile(r"[^\w\n]?[^\W\d]+|\d{1,3}| ?[^\w\s]+")
_FEWEST_TOOL_TOKENS = 150  # Fewer are lost in the error of the estimate.
_TEMPLATE_TOKENS = 100
_WINDOW_STEP = 1024
_SLACK_BELOW, _SLACK_ABOVE = 8, 32  # Ollama keeps half a window, and some of the first tokens.


class _Past(Past):
    """It reads the body anew each time, since a parsed history takes much more memory."""

    def __init__(self, body: bytes, conversation: Callable[[], Conversation]) -> None:
        self._body = body
        self._conversation = conversation

    @cached_property
    def quotations(self) -> Quotations:
        conversation = self._conversation  # A hold on `self` would make a cycle round the body.
        return Quotations(lambda: conversation().said())

    @cached_property
    def calls(self) -> list[Call]:
        parts = self._conversation().parts(PartKind.CALL)
        return [Call(part.name, as_json_text(part.arguments), part.id) for part in parts]

    def has_id(self, call_id: str) -> bool:
        is_surely_new = _WRITTEN_AS_IT_IS.fullmatch(call_id) and call_id.encode() not in self._body
        return not is_surely_new and super().has_id(call_id)

    @cached_property
    def latest(self) -> Latest:
        newest_first = self._conversation().messages[::-1]
        since = takewhile(lambda message: not words_of_the_user(message), newest_first)
        return Latest(
            ask=next(filter(None, map(words_of_the_user, newest_first)), ""),
            result=next((message.parts[0].text for message in since if message.role == TOOL), None),
            is_prefilled=not newest_first or newest_first[0].role == ASSISTANT,
        )


@dataclass(frozen=True)
class Original:
    api: Api
    body: bytes
    request: Request
    conversation_key: int = 0
    length: int = 0  # Of its history.
    body_api: Api | None = None  # Its body is in this format, and its path in `api`.

    @classmethod
    def read(cls, api: Api, body: bytes, path: str, settings: Settings, flags: str = "") -> Self:
        """`flags` is the `anthropic-beta` header."""
        parsed = as_dict(peek(body))
        request, conversation = api.read_request(parsed, path), api.conversation(parsed)
        request.tools = request.tools.with_names(settings.aliases)
        request.past = _Past(body, lambda: api.conversation(as_dict(peek(body))))
        request.must_call, request.allowance = conversation.forced is not None, conversation.allowance
        request.flags = tuple(flags.replace(",", " ").split())
        if StallKind.LOOP in settings.ask_again and request.tools and not request.server_keeps_history:
            request.loop = find_loop(conversation)
        opening = (part.text for message in conversation.opening() for part in message.parts)
        key = hash(tuple(text for text in opening if not text.startswith(_CHANGES_EACH_TIME)))
        request.is_first_turn = not (request.server_keeps_history or conversation.has_model_turn)
        return cls(api, body, request, key, len(conversation.history), api_of_body(parsed, api))

    def conversation(self) -> Conversation:
        return self.api.conversation(as_dict(peek(self.body)))

    def note(self, text: str) -> tuple[Note, ...]:
        return () if self.request.server_keeps_history else at_the_end(self.conversation(), text)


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
