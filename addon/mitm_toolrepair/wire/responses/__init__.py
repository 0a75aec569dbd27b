"""OpenAI Responses."""

import re

from ...common.jsonio import as_text
from ..api import OVERFLOW_CODE, Api, Pieces
from ..framing import ServerSentEvents, Whole
from .reader import BodyReader, StreamReader
from .request import ResponsesConversation, read_request, write_sample
from .writer import StreamWriter, WholeWriter

RESPONSES = Api(
    name="responses",
    title="Responses",
    path=re.compile(r"/responses\Z"),
    read_request=read_request,
    conversation=ResponsesConversation,
    forms={Whole: (BodyReader, WholeWriter), ServerSentEvents: (StreamReader, StreamWriter)},
    overflow_mark=OVERFLOW_CODE,
    streams_overflow=True,
    id_prefix="call_",
    call_pieces=Pieces(
        sign=re.compile(rb'"arguments":\s*"|arguments\.delta|"type":\s*"function_call"'),
        key=re.compile(rb'^(?=.*arguments\.delta).*?"delta":\s*|"arguments":\s*'),
    ),
    streamed_keys=("text", "delta", "arguments"),
    is_event=lambda value: as_text(value.get("type")).startswith("response."),
    is_body=lambda value: value.get("object") == "response" or isinstance(value.get("output"), list),
    sample=write_sample,
    url=lambda base, _root, _sample: f"{base}/responses",
)
