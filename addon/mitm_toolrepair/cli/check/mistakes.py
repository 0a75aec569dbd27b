"""What is wrong with the URL, the key or the model's name, which no repair should paper over."""

import ssl
from difflib import get_close_matches
from urllib.parse import urlsplit

from ...proxy.variables import port_of
from ...request.causes import Cause
from ...request.diagnosis import Diagnosis
from . import cures
from .findings import Checked
from .results import Result, Status, answered
from .server import Listing, NoAnswer

_MOST_MODELS = 8
_USUAL_PORTS = "Start the server, or name its port: Ollama has 11434, llama-server 8080, LM Studio 1234 and vLLM 8000."


def _mistake(word: str, detail: str, cure: str) -> Result:
    return Result(Status.SERVER, word, detail, cure)


def _on_offer(models: list[str], wanted: str = "") -> str:
    ordered = list(dict.fromkeys([*get_close_matches(wanted, models, _MOST_MODELS, 0.3), *models]))
    more = f", and {len(ordered) - _MOST_MODELS} more" if len(ordered) > _MOST_MODELS else ""
    return "Name one with --model." + (f" On offer: {', '.join(ordered[:_MOST_MODELS])}{more}." if models else "")


def not_reached(url: str, error: NoAnswer) -> Result:
    parts = urlsplit(url)
    port = port_of(parts)
    if isinstance(error.__cause__, ConnectionRefusedError):
        return _mistake("down", f"Nothing listens on port {port} of {parts.hostname}.", _USUAL_PORTS)
    if isinstance(error.__cause__, ssl.SSLCertVerificationError):
        cure = "If the server has a private CA, name its certificate in SSL_CERT_FILE."
    else:
        cure = "Check the host, the port, and whether it takes http or https."
    return _mistake("no answer", f"{parts.hostname}, port {port}, gave no answer: {error}.", cure)


def wrong_url(given: str, base: str) -> Result:
    return _mistake("url", f"There is no API at {given}.", f"Use {base}")


def no_api(url: str, model: str, listing: Listing) -> Result:
    """`listing` is what the given URL answered when it was asked for its models."""
    if listing.moved_to:
        return _mistake("url", f"The server redirects {url} elsewhere.", f"If you trust it, use {listing.moved_to}")
    if listing.status in (401, 403):
        return _mistake("key", answered(listing.status, listing.words), cures.FOR_KEY)
    if listing.status >= 500:
        return _mistake("not ready", answered(listing.status, listing.words), cures.FOR_FAILURE)
    if model:
        return _mistake("url", f"There is no API at or near {url}.", "Give the server's base URL.")
    return _mistake("model", "The server lists no model.", "Check the URL, load a model, or name one with --model.")


def of_key_or_model(checked: Checked, listing: Listing, errors: list[Diagnosis]) -> list[Result]:
    on_offer = _on_offer(listing.models, checked.model)
    if not checked.model:
        return [_mistake("model", "The server has several models.", on_offer)]
    if any(row.was_answered for row in checked.rows):
        return []
    if errors:
        detail = answered(errors[0].status, errors[0].message)
        is_key = errors[0].causes[0] is Cause.ACCOUNT
        return [_mistake("key", detail, cures.FOR_KEY) if is_key else _mistake("model", detail, on_offer)]
    if listing.models and not {checked.model, f"{checked.model}:latest"} & set(listing.models):
        return [_mistake("model", f"The server does not list {checked.model}.", on_offer)]
    return []
