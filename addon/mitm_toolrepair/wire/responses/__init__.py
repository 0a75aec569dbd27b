"""OpenAI Responses."""

from ...turn.model import Request
from ..api import OVERFLOW_CODE, Api, Reader, Writer
from ..conversation import Conversation
from ..events import Object
from ..framing import Framing, Whole
from .reader import BodyReader, StreamReader
from .request import ResponsesConversation, read_request
from .writer import ResponsesBodyWriter, StreamWriter


class Responses(Api):
    name = "responses"
    id_prefix = "call_"
    overflow_mark = OVERFLOW_CODE
    streams_overflow = True
    streams_arguments = True

    def serves(self, path: str) -> bool:
        return path.endswith("/responses")

    def request(self, body: Object, path: str) -> Request:
        return read_request(body)

    def conversation(self, body: Object) -> Conversation:
        return ResponsesConversation(body)

    def reader(self, request: Request, framing: Framing) -> Reader:
        return BodyReader(request) if isinstance(framing, Whole) else StreamReader(request)

    def writer(self, request: Request, framing: Framing) -> Writer:
        return ResponsesBodyWriter(request) if isinstance(framing, Whole) else StreamWriter(request)
