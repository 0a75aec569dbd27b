"""Ollama's `/api/chat`. A body and a line have the same form."""

from typing import ClassVar

from ...turn.model import Request
from ..api import Api, Reader, Writer
from ..conversation import Conversation
from ..events import Object
from ..framing import ArrayItems, Framing, Lines
from .reader import OllamaReader
from .request import OllamaConversation, read_request
from .writer import OllamaBodyWriter, StreamWriter


class Ollama(Api):
    name = "ollama"
    json_stream: ClassVar[dict[bytes, type[Lines | ArrayItems]]] = {b"{": Lines}

    def serves(self, path: str) -> bool:
        return path.endswith("/api/chat")

    def request(self, body: Object, path: str) -> Request:
        return read_request(body)

    def conversation(self, body: Object) -> Conversation:
        return OllamaConversation(body)

    def reader(self, request: Request, framing: Framing) -> Reader:
        return OllamaReader(request)

    def writer(self, request: Request, framing: Framing) -> Writer:
        return StreamWriter(request) if isinstance(framing, Lines) else OllamaBodyWriter(request)

    def error(self, message: str, status: int) -> Object:
        return {"error": message}
