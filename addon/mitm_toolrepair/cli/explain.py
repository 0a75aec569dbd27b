"""`toolrepair explain`: what would be repaired in a saved reply, and why."""

import re
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace

from ..arguments.tools import Tool, Toolbox
from ..common.settings import Settings
from ..report.story import before_and_after
from ..report.text import Line, printable
from .common import Problem
from .given import Given
from .replay import original_of, replay
from .saved import read_input, read_replies, read_tools
from .saved_flows import Saved
from .terminal import show

_NAME_IN_JSON = re.compile(r"""\A\s*\[?\s*\{\s*["'](?:name|tool|function)["']\s*:\s*["']([\w.-]+)""")
_UNCHECKED = (
    "No tools were given, so each name was taken on trust and no argument was checked against a schema. "
    "Add --tools FILE."
)
_NOT_ORIGINAL = (
    "toolrepair changed this reply, and a HAR file holds only what the agent got, so what the provider sent is lost. "
    "Save flows with -w FILE to keep both."
)


def _tools_on_trust(saved: Saved, settings: Settings) -> Toolbox:
    first_look = replay(saved, replace(settings, unknown_tools="recover"), Toolbox([Tool("?")]))
    names = [each.tool for each in first_look.findings] + _NAME_IN_JSON.findall(saved.body.decode(errors="replace"))
    return Toolbox(map(Tool.unlisted, [*filter(None, names)] or ["?"]))


def _explain(saved: Saved, tools: list[Tool], settings: Settings) -> Iterator[Line]:
    request = original_of(saved, settings).request
    is_blind = not tools and saved.request is None
    toolbox = _tools_on_trust(saved, settings) if is_blind else Toolbox(tools) or request.tools
    about = [saved.host, request.model, saved.api.name if saved.api else "model text"]
    yield "label", "== " + ", ".join(printable(part, 100) for part in about if part)
    if not saved.is_original:
        yield "warning", _NOT_ORIGINAL
        return
    if not toolbox and saved.status == 200:
        yield "plain", "The request offers no tools, so the reply passes untouched."
        return
    yield from before_and_after(replay(saved, settings, toolbox))
    for number, later in enumerate(saved.later, 2):
        yield "label", f"-- request {number}, which toolrepair sent"
        if later.status:
            yield from before_and_after(replay(later, settings, toolbox))
        else:
            yield "plain", "It got no answer."
    if saved.later and saved.report:
        yield "label", "-- in the end"
        yield from before_and_after(saved.report)
    if is_blind:
        yield "warning", _UNCHECKED
    elif saved.request is None:
        yield "plain", "Without the request, tool_choice and quotations from it were not checked."


def main(arguments: Namespace) -> int:
    if foreign := [setting.partition("=")[0] for setting in arguments.set if not setting.startswith("toolrepair")]:
        raise Problem(f"there is no option {foreign[0]!r} for explain", 2)
    settings = Given.of(arguments).settings()
    tools = read_tools(*read_input(arguments.tools)) if arguments.tools else []
    for number, saved in enumerate(read_replies(*read_input(arguments.file))):
        if number:
            show([("plain", "")])
        show(_explain(saved, tools, settings))
    return 0
