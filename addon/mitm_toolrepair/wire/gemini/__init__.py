"""Gemini `generateContent` and `streamGenerateContent`. A body and an event have the same form.

With a Google login, Gemini CLI wraps each request in `request`, and gets each reply in `response`.
"""

from typing import ClassVar

from ...turn.model import Request
from ..api import Api, Reader, Writer
from ..conversation import Conversation
from ..events import Object
from ..framing import ArrayItems, Framing, Lines, Whole
from .reader import GeminiReader
from .request import PATH, GeminiConversation, read_request
from .writer import ArrayWriter, GeminiBodyWriter, StreamWriter


class Gemini(Api):
    name = "gemini"
    tells_breaks = True
    json_stream: ClassVar[dict[bytes, type[Lines | ArrayItems]]] = {b"[": ArrayItems}

    def serves(self, path: str) -> bool:
        return bool(PATH.search(path))

    def request(self, body: Object, path: str) -> Request:
        return read_request(body, path)

    def conversation(self, body: Object) -> Conversation:
        return GeminiConversation(body)

    def reader(self, request: Request, framing: Framing) -> Reader:
        return GeminiReader(request)

    def writer(self, request: Request, framing: Framing) -> Writer:
        if isinstance(framing, Whole):
            return GeminiBodyWriter(request)
        return ArrayWriter(request) if isinstance(framing, ArrayItems) else StreamWriter(request)
