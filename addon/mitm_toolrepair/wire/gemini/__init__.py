"""Gemini `generateContent` and `streamGenerateContent`. A body and an event have the same form.

With a Google login, Gemini CLI wraps each request in `request`, and gets each reply in `response`.
"""

from urllib.parse import quote

from ..api import Api, Sample
from ..framing import ArrayItems, ServerSentEvents, Whole
from .reply import ArrayWriter, GeminiReader, StreamWriter, WholeWriter
from .request import PATH, GeminiConversation, read_request, write_sample


def _url(_base: str, root: str, sample: Sample) -> str:
    method = "streamGenerateContent?alt=sse" if sample.is_stream else "generateContent"
    return f"{root}/v1beta/models/{quote(sample.model.removeprefix('models/'), safe='')}:{method}"


GEMINI = Api(
    name="gemini",
    title="Gemini",
    path=PATH,
    read_request=read_request,
    conversation=GeminiConversation,
    forms={
        Whole: (GeminiReader, WholeWriter),
        ServerSentEvents: (GeminiReader, StreamWriter),
        ArrayItems: (GeminiReader, ArrayWriter),
    },
    tells_breaks=True,
    streamed_keys=("text",),
    is_event=lambda value: "candidates" in value,
    sample=write_sample,
    url=_url,
    key_headers=("x-goog-api-key",),
)
