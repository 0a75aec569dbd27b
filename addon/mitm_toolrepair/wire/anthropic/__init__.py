"""Anthropic Messages, also as Vertex serves it."""

import re

from ...common.jsonio import Object, as_text
from ..api import Api, Pieces
from ..framing import ServerSentEvents, Whole
from .reader import BodyReader, StreamReader
from .request import VERTEX_PATH, AnthropicConversation, read_request, write_sample
from .writer import StreamWriter, WholeWriter

_OVERFLOW = "prompt is too long"


def _error(message: str, status: int) -> Object:
    kind = {429: "rate_limit_error", 500: "api_error"}.get(min(status, 500), "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def _overflow(words: str, prompt: int, window: int) -> Object:
    counts = f": {prompt} tokens > {window} maximum" if prompt > window > 0 else ""
    return _error(f"{_OVERFLOW}{counts}. The server said: {words}", 400)


ANTHROPIC = Api(
    name="anthropic",
    title="Messages",
    path=re.compile(rf"/messages\Z|{VERTEX_PATH.pattern}"),
    read_request=read_request,
    conversation=AnthropicConversation,
    forms={Whole: (BodyReader, WholeWriter), ServerSentEvents: (StreamReader, StreamWriter)},
    error=_error,
    overflow=_overflow,
    overflow_mark=_OVERFLOW,
    binds_reasoning=True,
    id_prefix="toolu_",
    call_pieces=Pieces(
        sign=re.compile(rb'"partial_json":|"type":\s*"tool_use"'), key=re.compile(rb'"partial_json":\s*')
    ),
    streamed_keys=("text", "thinking", "partial_json"),
    is_event=lambda value: as_text(value.get("type")).startswith(("message_", "content_block_")),
    sample=write_sample,
    url=lambda base, _root, _sample: f"{base}/messages",
    key_headers=("authorization", "x-api-key"),
    headers={"anthropic-version": "2023-06-01"},
)
