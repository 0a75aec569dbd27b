"""OpenAI Chat Completions."""

import re

from ...common.jsonio import Object, dicts
from ..api import OVERFLOW_CODE, Api, Pieces, Shape
from ..framing import ServerSentEvents, Whole
from .reader import BodyReader, StreamReader
from .request import ChatConversation, read_request, write_sample
from .writer import StreamWriter, WholeWriter

_ARGUMENTS = re.compile(rb'"arguments":\s*(?=")')


def _shape_of(value: Object) -> Shape | None:
    if not isinstance(value.get("choices"), list):
        return None
    is_whole = any("message" in choice and "delta" not in choice for choice in dicts(value["choices"]))
    return Shape.BODY if is_whole else Shape.EVENT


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
    shape_of=_shape_of,
    sample=write_sample,
    url=lambda base, _root, _sample: f"{base}/chat/completions",
)
