"""`toolrepair explain`: the engine, run over a saved reply."""

import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..arguments.tools import Tool, Toolbox
from ..jsonio import as_dict, dumps
from ..reports import Line, Report, printable
from ..settings import Settings
from ..turn.model import Request
from ..wire.engine import Engine
from ..wire.requests import APIS
from .common import Given, Problem
from .saved import Saved, read_replies, read_tools
from .terminal import show

_NAME_IN_JSON = re.compile(r"""\A\s*\[?\s*\{\s*["'](?:name|tool|function)["']\s*:\s*["']([\w.-]+)""")
_UNCHECKED = (
    "No tools were given, so each name was taken on trust and no argument was checked against a schema. "
    "Add --tools FILE."
)


def run_engine(saved: Saved, request: Request, settings: Settings) -> Report:
    body = saved.body
    if saved.api is None:
        message = {"role": "assistant", "content": body.decode(errors="surrogatepass")}
        body = dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
    is_lines = b'"done"' in body.lstrip().partition(b"\n")[0]
    engine = Engine(
        saved.api or APIS["chat"], replace(request, is_stream=is_lines or body.lstrip()[:1] == b"["), settings
    )
    engine.feed(body)
    engine.close()
    return Report.of(engine, saved.host)


def _explain(saved: Saved, tools: list[Tool], settings: Settings) -> Iterator[Line]:
    request = saved.api.request(as_dict(saved.request), saved.path) if saved.api else Request()
    request.tools = Toolbox(tools) or request.tools
    is_blind = not request.tools and saved.request is None
    if is_blind:
        first_look = run_engine(saved, request, replace(settings, unknown_tools="recover"))
        names = [each.tool for each in first_look.findings] + _NAME_IN_JSON.findall(saved.body.decode(errors="replace"))
        request.tools = Toolbox(map(Tool.unlisted, names))
    about = [saved.host, request.model, saved.api.name if saved.api else "model text"]
    yield "label", "== " + ", ".join(printable(part, 100) for part in about if part)
    if not request.tools and not is_blind:
        yield "plain", "The request offers no tools, so the reply passes untouched."
        return
    yield from run_engine(saved, request, settings).before_and_after()
    if is_blind:
        yield "warning", _UNCHECKED
    elif saved.request is None:
        yield "plain", "Without the request, tool_choice and quotations from it were not checked."


def _read(name: str) -> tuple[bytes, str]:
    return (sys.stdin.buffer.read(), "standard input") if name == "-" else (Path(name).read_bytes(), name)


def main(arguments: Namespace) -> int:
    given = Given.of(arguments)
    if foreign := [name for name in given.values if not name.startswith("toolrepair")]:
        raise Problem(f"there is no option {foreign[0]!r} for explain", 2)
    settings = given.settings()
    tools = read_tools(*_read(arguments.tools)) if arguments.tools else []
    for number, saved in enumerate(read_replies(*_read(arguments.file))):
        show([("plain", "")] * bool(number))
        show(_explain(saved, tools, settings))
    return 0
