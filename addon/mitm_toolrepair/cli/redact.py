"""Takes the prompt out of a request, and out of a response that repeats it."""

import json
import re

from ..common.jsonio import Json, dumps, strings_in
from ..wire.events import Object

_PLACEHOLDER = "[left out]"
_SHORTEST_ECHO = 12
# Only these keep their strings, so that a field that toolrepair does not know cannot carry anything out.
_DECLARATIONS = frozenset({"tools", "tool_choice", "toolConfig", "tool_config", "response_format"})
_STRUCTURE = frozenset(
    {"model", "role", "type", "name", "namespace", "id", "call_id", "tool_call_id", "tool_use_id", "status", "effort"}
    | {"reasoning_effort", "anthropic_version", "responseMimeType", "include"}
)
_PAYLOADS = frozenset({"input", "args", "arguments", "response", "metadata", "client_metadata", "labels"})
_ECHOED_FIELD = re.compile(
    rb'("(?:instructions|user|user_id|safety_identifier|prompt_cache_key)":\s*)"(?:[^"\\]|\\.)*+"'
)
_SERVER_SECRETS = frozenset({"headers", "authorization", "authorization_token", "server_url", "url"})


def _declared(value: Json) -> Json:
    """A remote tool's declaration can hold the credentials of its server."""
    if isinstance(value, list):
        return list(map(_declared, value))
    if not isinstance(value, dict) or "properties" in value:
        return value
    return {key: _PLACEHOLDER if key in _SERVER_SECRETS else _declared(item) for key, item in value.items()}


def _emptied(value: Json, key: str, is_top: bool = False) -> Json:
    if key in _DECLARATIONS:
        return _declared(value)
    if key in _PAYLOADS and not (is_top and key == "input"):
        return {} if isinstance(value, dict) else "{}" if key == "arguments" else _PLACEHOLDER
    if isinstance(value, dict):
        return {name: _emptied(item, name, is_top=not key) for name, item in value.items()}
    if isinstance(value, list):
        return [_emptied(item, "item" if key == "input" else key) for item in value]
    return _PLACEHOLDER if isinstance(value, str) and value and key not in _STRUCTURE else value


def without_prompt(request: Object) -> Json:
    """The same messages, calls and tools, with a placeholder for all that was said."""
    return _emptied(request, "")


def without_prompt_in(body: bytes, request: Object) -> bytes:
    """A Responses reply repeats the instructions and the user's ids, and an error can quote any message."""
    kept = set(strings_in(without_prompt(request)))
    said = {text for text in strings_in(request) if text not in kept}
    for text in sorted(said, key=len, reverse=True):
        for written in _spellings(text):
            body = body.replace(written, _PLACEHOLDER.encode()) if len(text) >= _SHORTEST_ECHO else body
    return _ECHOED_FIELD.sub(rb'\1"%b"' % _PLACEHOLDER.encode(), body)


def _spellings(text: str) -> set[bytes]:
    """As it stands inside a JSON string, whichever way the server escapes."""
    plain = dumps(text)[1:-1]
    as_go = re.sub("[<>&]", lambda sign: f"\\u{ord(sign[0]):04x}", plain)
    return {each.encode(errors="surrogatepass") for each in (text, plain, as_go, json.dumps(text)[1:-1])}
