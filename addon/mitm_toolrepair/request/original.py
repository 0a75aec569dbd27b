"""The agent's own request."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Self

from ..common.jsonio import as_dict, peek
from ..common.settings import Settings
from ..leaks.quotations import Quotations
from ..turn.model import Call, Latest, Past, Request
from ..turn.verdict import StallKind
from ..wire.api import Api
from ..wire.conversation import ASSISTANT, TOOL, Conversation, PartKind, words_of_the_user
from ..wire.events import as_json_text
from ..wire.formats import api_of_body
from .loops import find_loop
from .notes import Note, at_the_end

_WRITTEN_AS_IT_IS = re.compile(r"[\w.:-]+", re.ASCII)
_CHANGES_EACH_TIME = "x-anthropic-billing-header"  # Claude Code's, at the top of its system prompt.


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
