"""Picks the wire format of a request, and rewrites what the model cannot cope with."""

from ..arguments.anchors import remove_anchors
from ..findings import Repair
from ..ids import has_own_form, map_history
from ..settings import Settings
from ..turn.model import Request
from .anthropic import Anthropic
from .api import Api
from .chat import Chat
from .framing import Event
from .gemini import Gemini
from .ollama import Ollama
from .responses import Responses

APIS: dict[str, Api] = {api.name: api for api in (Chat(), Anthropic(), Responses(), Gemini(), Ollama())}


def api_for(path: str) -> Api | None:
    path = path.partition("?")[0].rstrip("/").replace("%3A", ":")
    return next((api for api in APIS.values() if api.serves(path)), None)


def _has_anchor_trouble(request: Request, settings: Settings) -> bool:
    return "anchors" in settings.rewrites and any(pattern.search(request.model) for pattern in settings.anchor_models)


def _has_id_trouble(request: Request, settings: Settings) -> bool:
    return "ids" in settings.rewrites and has_own_form(request.model) and not request.server_keeps_history


def may_rewrite(request: Request, settings: Settings) -> bool:
    return _has_anchor_trouble(request, settings) or _has_id_trouble(request, settings)


def rewrite(api: Api, body: Event, request: Request, settings: Settings) -> list[Repair]:
    """Edits `body`, which must be a copy: replies are checked against what the agent sent."""
    repairs = []
    if _has_anchor_trouble(request, settings) and sum(map(remove_anchors, api.schemas(body))):
        repairs.append(Repair("schema-anchors", "removed regex anchors from the request's schemas"))
    if _has_id_trouble(request, settings) and map_history(request.model, api.history(body)):
        repairs.append(Repair("history-ids", "gave the call ids in the history the model's own form"))
    return repairs
