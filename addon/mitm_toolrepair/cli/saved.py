"""Reads replies and tools from files as people save them."""

import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from ..arguments.tools import Tool
from ..common.jsonio import Json, as_dict, as_list, as_text, dicts, dumps, loads, only
from ..common.limits import Limit
from ..report import recent
from ..report.masking import MASK
from ..wire.api import Function, Sample
from ..wire.formats import APIS
from .common import Problem
from .pasted import replies_in
from .saved_flows import Saved, from_flows, from_har

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_TOOL_LISTS = ("tools", "input", "function", "custom", "functionDeclarations", "function_declarations", "result")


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


def _kept() -> Iterator[Saved]:
    if not (everything := list(recent.read_all())):
        raise Problem(recent.NOTHING_KEPT)
    for kept in everything:
        report = kept.report
        tools = [Function(name, "", schema or {"type": "object"}) for name, schema in kept.tools.items()]
        request = APIS[report.api].sample(Sample(report.model, "", MASK, tools, is_stream=kept.is_stream))
        saved = Saved(kept.body.encode(), APIS[report.api], dumps(request).encode(), has_own_request=False)
        shared = only(vars(kept), "number", "url", "time", "key_header", "report", "is_masked")
        yield replace(saved, status=report.status, request_id=report.request_id, **shared)


def read_replies(path: str) -> Iterator[Saved]:
    if path == "last" and not os.path.isfile(path):
        yield from _kept()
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
