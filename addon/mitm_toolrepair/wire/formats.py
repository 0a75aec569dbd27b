"""The table of wire formats."""

from .anthropic import Anthropic
from .api import Api
from .chat import Chat
from .events import Object
from .gemini import Gemini
from .ollama import Ollama
from .responses import Responses

# Where a body fits several formats, the first one names it.
APIS: dict[str, Api] = {api.name: api for api in (Chat(), Responses(), Anthropic(), Gemini(), Ollama())}


def plain_path(path: str) -> str:
    return path.partition("?")[0].rstrip("/").replace("%3A", ":")


def api_for(path: str) -> Api | None:
    return next((api for api in APIS.values() if api.serves(plain_path(path))), None)


def _reads_tools(api: Api, body: Object) -> bool:
    return any(tool.name and tool.schema for tool in api.conversation(body).declarations())


def api_of_body(body: Object, expected: Api) -> Api | None:
    """Gives the format that a request's body is in, or None if it is not for a model.

    Several formats have `messages`, so the tools decide between them, and then the path.
    """
    fitting = [api for api in (expected, *APIS.values()) if api.conversation(body).has_history]
    if not fitting:
        return None
    return next((api for api in fitting if _reads_tools(api, body)), fitting[0])
