"""Reads replies and tools from files as people save them, or paste them from a log."""

import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ..arguments.tools import Tool
from ..common.jsonio import (
    Json,
    Object,
    as_dict,
    as_int,
    as_list,
    as_text,
    dicts,
    dig,
    dumps,
    encode,
    loads,
    objects_in,
)
from ..common.limits import Limit
from ..wire.formats import APIS
from ..wire.framing import Lines
from .common import Problem
from .saved_flows import Saved, from_flows, from_har, from_last

_STATUS = re.compile(r"(?:HTTP/[\d.]+|[Ee]rror(?: code)?:?|[Ss]tatus(?: code)?:?) ([2-5]\d\d)\b")
# Outside the objects that were read, these show one that could not be.
_OF_A_REPLY = re.compile(
    r"""["'](?:choices|delta|candidates|(?:finish|stop|done)_reason)\\*["']\s*:|\b(?:finish|stop|done)_reason[=:]"""
    r"""|\bdata: ?\{"""
)
_NO_MODELS_TEXT = re.compile(
    r"""(?P<a_piece_of_JSON_or_of_a_program>["']role\\*["']\s*:|\b(?:role|content)=["']|\A\s*"(?:content|text)"\s*:|>\\n<)"""
    r"|(?P<a_web_page>\A\s*<(?i:!doctype|html))|(?P<a_traceback>\ATraceback \()|(?P<an_event_stream>^(?:data|event): )"
    r"|(?P<an_HTTP_exchange>^[<>] HTTP/|\A\s*curl )",
    re.MULTILINE,
)
_HEADERS = re.compile(r"\A(?:\s*HTTP/[\d.]+ \d{3}.*(?:\n.+)*\n\n)+")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_TOOL_LISTS = ("tools", "input", "function", "custom", "functionDeclarations", "function_declarations", "result")


class Shape(Enum):
    """Says what a JSON object is, when it is found outside its exchange."""

    BODY = auto()
    EVENT = auto()
    ERROR = auto()
    REQUEST = auto()


@dataclass
class _Piece:
    kind: Shape
    api: str
    objects: list[Object]


def _piece(value: Object) -> _Piece | None:
    for api in APIS.values():
        if api.is_body(value):
            return _Piece(Shape.BODY, api.name, [value])
        if api.is_event(value):
            return _Piece(Shape.EVENT, api.name, [value])
    keys = value.keys()
    if keys & {"messages", "contents"} or {"model", "input"} <= keys:
        return _Piece(Shape.REQUEST, "", [value])
    if value.get("error") or "detail" in keys or value.get("object") == "error":
        return _Piece(Shape.ERROR, "chat", [value])
    return _inner_piece(value)


def _inner_piece(value: Object) -> _Piece | None:
    """Gives a part of a reply, as `jq` or a logger picks it out."""
    if value.get("role") == "assistant" and isinstance(value.get("content"), list):
        return _Piece(Shape.BODY, "anthropic", [{"type": "message", "stop_reason": "end_turn"} | value])
    if value.get("role") == "assistant" or ("tool_calls" in value and "content" in value):
        return _Piece(Shape.BODY, "chat", [{"choices": [{"message": value, "finish_reason": "stop"}]}])
    if "finish_reason" in value or isinstance(value.get("delta"), dict):
        return _piece({"choices": [value]})
    if value.get("role") == "model":
        return _piece({"candidates": [{"content": value, "finishReason": "STOP"}]})
    return None


def _pieces_in(value: Json) -> Iterator[_Piece]:
    if isinstance(value, dict) and (piece := _piece(value)):
        yield piece
    elif isinstance(value, str):
        yield from (piece for found in objects_in(value) for piece in _pieces_in(found.value))
    else:
        yield from (piece for item in [*as_dict(value).values(), *as_list(value)] for piece in _pieces_in(item))


def _ends_a_reply(event: Object) -> bool:
    has_finished = any(each.get("finishReason") for each in dicts(event.get("candidates")))
    return has_finished or bool(event.get("done")) or event.get("type") in ("message_stop", "response.completed")


def _joined(pieces: list[_Piece]) -> list[_Piece]:
    """Gives the events of each stream as one piece."""
    joined: list[_Piece] = []
    has_stopped = False
    for piece in pieces:
        last, choices = joined[-1] if joined else None, dicts(piece.objects[0].get("choices"))
        begins_anew = has_stopped and any(dig(each, "delta", "role") for each in choices)
        is_same = last and last.kind is piece.kind is Shape.EVENT and last.api == piece.api and not begins_anew
        if last and is_same and not _ends_a_reply(last.objects[-1]):
            last.objects += piece.objects
        else:
            joined.append(piece)
            has_stopped = False
        has_stopped |= any(each.get("finish_reason") for each in choices)
    return joined


def _as_saved(piece: _Piece, request: bytes | None, text: str) -> Saved:
    """`text` is what stood round the objects."""
    api, lines = APIS[piece.api], [f"{dumps(each)}\n" for each in piece.objects]
    if piece.kind is Shape.EVENT and Lines not in api.forms:
        end = ["[DONE]\n"] if piece.api == "chat" and "[DONE]" in text else []
        lines = [f"data: {line}\n" for line in lines + end]
    saved = Saved(encode("".join(lines)), api, request)
    if piece.kind is Shape.ERROR:
        error = as_dict(piece.objects[0].get("error"))
        given = [*map(int, _STATUS.findall(text)), as_int(error.get("code"))]
        saved.status = next((status for status in given if 400 <= status < 600), 400)
    return saved


def replies_in(text: str, name: str) -> list[Saved]:
    pieces, rest, at = [], [], 0
    for start, end, value in objects_in(text):
        if {"version", "findings"} <= value.keys():
            raise Problem(f"{name} is a repair log, which holds no replies; use toolrepair report")
        if inside := list(_pieces_in(value)):
            pieces += inside
            rest += [text[at:start].removesuffix("data: "), "\n" * text.count("\n", start, end)]
            at = end
    outside = "".join([*rest, text[at:]])
    if broken := _OF_A_REPLY.search(outside):
        line = outside.count("\n", 0, broken.start()) + 1
        fault = "is cut off, shortened or not JSON; give it as it was sent"
        raise Problem(f"{name} has a reply at line {line} that {fault}")
    requests = [encode(dumps(piece.objects[0])) for piece in pieces if piece.kind is Shape.REQUEST]
    if replies := _joined([piece for piece in pieces if piece.kind is not Shape.REQUEST]):
        request = requests[0] if len(requests) == 1 else None
        return [_as_saved(piece, request, outside) for piece in replies]
    if requests:
        raise Problem(f"{name} holds a request, not a reply")
    return [_as_models_text(text, name)]


def _as_models_text(text: str, name: str) -> Saved:
    headers, body = "".join(_HEADERS.findall(text)), _HEADERS.sub("", text)
    if (statuses := _STATUS.findall(headers)) and int(statuses[-1]) >= 400:
        return Saved(encode(body), APIS["chat"], status=int(statuses[-1]))
    if other := _NO_MODELS_TEXT.search(body):
        raise Problem(f"{name} holds {str(other.lastgroup).replace('_', ' ')}, with no reply that can be read")
    if not body.strip():
        raise Problem(f"{name} is empty")
    return Saved(encode(body))


def _name(path: str) -> str:
    return "standard input" if path == "-" else path


@contextmanager
def opened(path: str) -> Iterator[io.BufferedReader]:
    with ExitStack() as files:
        file: Any = sys.stdin.buffer if path == "-" else files.enter_context(open(path, "rb"))
        try:
            if file.peek(2).startswith(b"\x1f\x8b"):
                file = gzip.GzipFile(fileobj=file)
            yield file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise Problem(f"{_name(path)} is a damaged gzip file: {error}") from None


def as_text_file(file: io.BufferedReader, errors: str = "strict") -> io.TextIOWrapper:
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors)


def _whole_text(file: io.BufferedReader, name: str) -> str:
    most = Limit.DECOMPRESSED_SIZE.most
    try:
        text = as_text_file(file).read(most + 1)
    except UnicodeError:
        raise Problem(f"{name} is not UTF-8 or UTF-16 text; save it as UTF-8") from None
    if len(text) > most:
        raise Problem(f"{name} is over {most >> 20} MiB, which only a flow file or a log may be")
    if "\0" in text:
        raise Problem(f"{name} holds NUL bytes, so it is not text")
    return text


def _in_text(text: str, name: str) -> Iterator[Saved]:
    if not re.match(r'\s*\{\s*"log"\s*:\s*\{', text):
        return iter(replies_in(text, name))
    return from_har(as_dict(_json(text, f"{name} looks like a HAR file")["log"]), name)


def read_replies(path: str) -> Iterator[Saved]:
    if path == "last" and not os.path.isfile(path):
        yield from from_last()
        return
    name, number = _name(path), 0
    with opened(path) as file:
        is_flows = re.match(rb"\d+:\d+:\w+;", file.peek(40))
        replies = from_flows(file, name) if is_flows else _in_text(_whole_text(file, name), name)
        for number, saved in enumerate(replies, 1):
            saved.number = number
            yield saved
    if not number:
        raise Problem(f"{name} holds no reply from a model, or was saved without response bodies")


def _json(text: str, about: str) -> Json:
    try:
        return loads(text)
    except ValueError as error:
        raise Problem(f"{about}, but its JSON is broken or cut off: {error}") from None


def read_tools(path: str) -> list[Tool]:
    """Reads a list in any API's form, an MCP listing, or a whole request."""
    name = _name(path)
    with opened(path) as file:
        source = _json(_whole_text(file, name), f"{name} should list tools")
    if not (tools := list(_tools_in(source, ""))):
        raise Problem(f"{name} lists no tools; each needs a name, and its schema under parameters or input_schema")
    return tools


def _tools_in(source: Json, namespace: str) -> Iterator[Tool]:
    for item in dicts(as_list(source) or [source]):
        name, kind = as_text(item.get("name")), item.get("type")
        if name and kind in (None, "function", "custom"):
            schema = next((item[key] for key in _SCHEMA_KEYS if key in item), None)
            own_namespace = as_text(item.get("namespace")) or namespace
            yield Tool(name, schema, own_namespace, is_free_text=kind == "custom" and not schema)
        else:
            for key in _TOOL_LISTS:
                yield from _tools_in(item.get(key), name if kind == "namespace" else namespace)
