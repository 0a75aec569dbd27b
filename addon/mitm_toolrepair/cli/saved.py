"""Reads replies and tools from files as people save them."""

import codecs
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from ..arguments.tools import Tool
from ..common.jsonio import Json, as_dict, as_list, as_text, dicts, encode, loads, loads_or
from ..common.limits import Limit, LimitExceeded
from ..wire.api import Api
from ..wire.formats import APIS
from ..wire.inflate import Corrupt, inflate
from .common import Problem
from .saved_flows import Saved, from_flows, from_har

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (b"\xff\xfe", "utf-16"),
    (b"\xfe\xff", "utf-16"),
)
_HEADERS = re.compile(rb"\s*HTTP/[\d.]+ (\d{3})[^\r\n]*(?:(?:\r\n|\r(?!\n)|\n)[^\r\n]+)*(?:\r\n|\r|\n){1,2}")
_STREAM_START = re.compile(rb"\s*(?::|(?:data|event|id|retry):)")
# From a bug report: after a comment, or in a fence.
_PASTED_BODY = re.compile(rb"(?:\s*+(?:```|#|//|\$ )[^\n]*+\n)++(.*?)(?:```\s*+)?", re.DOTALL)
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_TOOL_LISTS = ("tools", "input", "function", "custom", "functionDeclarations", "function_declarations", "result")


def read_input(name: str) -> tuple[bytes, str]:
    """The bytes, and the name to give them in a message."""
    return (sys.stdin.buffer.read(), "standard input") if name == "-" else (Path(name).read_bytes(), name)


def _api_of(data: bytes) -> Api | None:
    return next((api for api in APIS.values() if re.search(api.signature, data)), None)


def encoding_of(start: bytes) -> str:
    if named := next((name for bom, name in _BOMS if start.startswith(bom)), None):
        return named
    return "utf-16-le" if start[1:2] == b"\0" else "utf-16-be" if start[:1] == b"\0" else "utf-8-sig"


def _as_utf8(data: bytes, name: str) -> bytes:
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        raise Problem(f"{name} is not UTF-8 or UTF-16 text (see byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise Problem(f"{name} holds NUL bytes, so it is not text")
    return encode(text)


def read_replies(data: bytes, name: str) -> list[Saved]:
    try:
        if re.match(rb"\d+:\d+:\w+;", data):
            return _with_replies(list(from_flows(data, name)), name)
        if data.startswith(b"\x1f\x8b"):
            data = inflate(data, "gzip", Limit.DECOMPRESSED_SIZE)
        data = _without_headers(data if data.startswith(b"HTTP/") else _as_utf8(data, name), name)
    except (Corrupt, LimitExceeded) as error:
        raise Problem(f"{name}: {error}") from None
    data = _as_utf8(data, name)
    if not data.strip():
        raise Problem(f"{name} is empty")
    if (pasted := _PASTED_BODY.fullmatch(data)) and _api_of(pasted[1]):
        data = pasted[1]
    whole = loads_or(data)
    if entries := as_dict(as_dict(whole).get("log")):
        return _with_replies(list(from_har(entries, name)), name)
    return [_from_body(data, whole, name)]


def _without_headers(data: bytes, name: str) -> bytes:
    """`curl -i` writes one set of headers for each hop."""
    status = b"200"
    while headers := _HEADERS.match(data):
        data, status = data[headers.end() :], headers[1]
    if status != b"200":
        raise Problem(f"{name} holds an HTTP {status.decode()} response, not a reply")
    return inflate(data, "gzip", Limit.DECOMPRESSED_SIZE) if data.startswith(b"\x1f\x8b") else data


def _from_body(data: bytes, whole: Json, name: str) -> Saved:
    is_json = data.lstrip()[:1] in b"{["
    api = _api_of(data)
    if api and (is_json or _STREAM_START.match(data)):
        if is_json and whole is None and api.name != "ollama":
            raise Problem(f"{name} looks like a reply ({api.name}), but {_json_fault(data)}")
        return Saved(data, api)
    if is_json and whole is None and re.search(rb'"(?:entries|creator)":', data):
        raise Problem(f"{name} looks like a HAR file, but {_json_fault(data)}")
    if as_dict(whole).keys() & {"error", "messages", "contents"}:
        raise Problem(f"{name} holds {'an error' if 'error' in whole else 'a request'}, not a reply")
    if re.match(rb"\s*(?:data|event): ", data):
        raise Problem(f"{name} is an event stream, but in none of the formats: {', '.join(APIS)}")
    # Pasted text has the line ends of the editor, not of the model.
    return Saved(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))


def _json_fault(data: bytes) -> str:
    try:
        loads(data)
    except ValueError as error:
        return f"its JSON is broken or cut off: {error}"
    return "it has an unexpected shape"


def _with_replies(replies: list[Saved], name: str) -> list[Saved]:
    if not replies:
        raise Problem(f"{name} holds no reply from a model, or was saved without response bodies")
    return replies


def read_tools(data: bytes, name: str) -> list[Tool]:
    """From a list in any API's form, an MCP listing, or a whole request."""
    data = _as_utf8(data, name)
    if (source := loads_or(data)) is None:
        raise Problem(f"{name} should list tools, but {_json_fault(data)}")
    if not (tools := list(_tools_in(source, ""))):
        raise Problem(f"{name} lists no tools; each needs a name, and its schema under parameters or input_schema")
    return tools


def _tools_in(source: Json, namespace: str) -> Iterator[Tool]:
    for item in dicts(as_list(source) or [source]):
        name, kind = as_text(item.get("name")), item.get("type")
        if name and kind in (None, "function", "custom"):
            schema = next((item[key] for key in _SCHEMA_KEYS if key in item), None)
            yield Tool(
                name, schema, as_text(item.get("namespace")) or namespace, is_free_text=kind == "custom" and not schema
            )
        else:
            for key in _TOOL_LISTS:
                yield from _tools_in(item.get(key), name if kind == "namespace" else namespace)
