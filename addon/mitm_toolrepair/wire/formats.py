"""The table of wire formats."""

from ..common.jsonio import Object
from .anthropic import ANTHROPIC
from .api import Api
from .chat import CHAT
from .gemini import GEMINI
from .ollama import OLLAMA
from .responses import RESPONSES

# Where a body fits several formats, the first one names it.
APIS: dict[str, Api] = {api.name: api for api in (CHAT, ANTHROPIC, RESPONSES, GEMINI, OLLAMA)}
STREAMED_KEYS = frozenset(key for api in APIS.values() for key in api.streamed_keys)


def plain_path(path: str) -> str:
    return path.partition("?")[0].rstrip("/").replace("%3A", ":")


def api_for(path: str) -> Api | None:
    return next((api for api in APIS.values() if api.path.search(plain_path(path))), None)


def api_of_body(body: Object, expected: Api) -> Api | None:
    """Gives the format that a request's body is in, or None if it is not for a model.

    Several formats have `messages`, so the tools decide between them, and then the path.
    """
    fitting = [api for api in (expected, *APIS.values()) if api.conversation(body).has_history]
    for api in fitting:
        if any(tool.name and tool.schema for tool in api.conversation(body).declarations()):
            return api
    return fitting[0] if fitting else None
