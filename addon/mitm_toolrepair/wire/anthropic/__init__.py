"""Anthropic Messages, also as Vertex serves it."""

from ...turn.model import Request
from ..api import Api, Reader, Writer
from ..conversation import Conversation
from ..events import Object
from ..framing import Framing, Whole
from .reader import BodyReader, StreamReader
from .request import VERTEX_PATH, AnthropicConversation, read_request
from .writer import AnthropicBodyWriter, StreamWriter


class Anthropic(Api):
    name = "anthropic"
    id_prefix = "toolu_"
    overflow_mark = "prompt is too long"
    streams_arguments = True
    binds_reasoning = True

    def serves(self, path: str) -> bool:
        return path.endswith("/messages") or bool(VERTEX_PATH.search(path))

    def request(self, body: Object, path: str) -> Request:
        return read_request(body, path)

    def conversation(self, body: Object) -> Conversation:
        return AnthropicConversation(body)

    def reader(self, request: Request, framing: Framing) -> Reader:
        return BodyReader(request) if isinstance(framing, Whole) else StreamReader(request)

    def writer(self, request: Request, framing: Framing) -> Writer:
        return AnthropicBodyWriter(request) if isinstance(framing, Whole) else StreamWriter(request)

    def overflow(self, words: str, prompt: int, window: int) -> Object:
        counts = f": {prompt} tokens > {window} maximum" if prompt > window > 0 else ""
        return self.error(f"{self.overflow_mark}{counts}. The server said: {words}", 400)

    def error(self, message: str, status: int) -> Object:
        kind = "api_error" if status >= 500 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": message}}
