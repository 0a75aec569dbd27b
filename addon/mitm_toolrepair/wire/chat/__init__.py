"""OpenAI Chat Completions."""

import re

from ...common.jsonio import dicts
from ..api import OVERFLOW_CODE, Api, Pieces
from ..framing import ServerSentEvents, Whole
from .reader import BodyReader, StreamReader
from .request import ChatConversation, read_request, write_sample
from .writer import StreamWriter, WholeWriter

_ARGUMENTS = re.compile(rb'"arguments":\s*(?=")')


CHAT = Api(
    name="chat",
    title="Chat",
    path=re.compile(r"/(?:chat/completions|chatcompletion_v2)\Z"),
    read_request=read_request,
    conversation=ChatConversation,
    forms={Whole: (BodyReader, WholeWriter), ServerSentEvents: (StreamReader, StreamWriter)},
    overflow_mark=OVERFLOW_CODE,
    id_prefix="call_",
    call_pieces=Pieces(sign=_ARGUMENTS, key=_ARGUMENTS),
    streamed_keys=("content", "text", "arguments", "reasoning", "reasoning_content"),
    is_event=lambda value: isinstance(value.get("choices"), list),
    is_body=lambda value: any("message" in each and "delta" not in each for each in dicts(value.get("choices"))),
    sample=write_sample,
    url=lambda base, _root, _sample: f"{base}/chat/completions",
)
