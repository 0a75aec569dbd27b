"""Ollama's `/api/chat`. A body and a line have the same form."""

import re

from ..api import Api, Shape
from ..framing import Lines, Whole
from .reply import OllamaBodyWriter, OllamaReader, StreamWriter
from .request import OllamaConversation, read_request, write_sample

OLLAMA = Api(
    name="ollama",
    title="Ollama",
    path=re.compile(r"/api/chat\Z"),
    read_request=read_request,
    conversation=OllamaConversation,
    body_reader=OllamaReader,
    stream_reader=OllamaReader,
    writers={Whole: OllamaBodyWriter, Lines: StreamWriter},
    error=lambda message, _status: {"error": message},
    streamed_keys=("content", "thinking"),
    shape_of=lambda value: Shape.EVENT if {"done", "message"} <= value.keys() else None,
    sample=write_sample,
    url=lambda _base, root, _sample: f"{root}/api/chat",
)
