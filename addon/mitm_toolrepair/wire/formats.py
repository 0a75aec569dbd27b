"""The table of wire formats."""

from .anthropic import Anthropic
from .api import Api
from .chat import Chat
from .gemini import Gemini
from .ollama import Ollama
from .responses import Responses

# In the order in which a saved body is tried against their signatures.
APIS: dict[str, Api] = {api.name: api for api in (Responses(), Anthropic(), Gemini(), Chat(), Ollama())}


def plain_path(path: str) -> str:
    return path.partition("?")[0].rstrip("/").replace("%3A", ":")


def api_for(path: str) -> Api | None:
    return next((api for api in APIS.values() if api.serves(plain_path(path))), None)
