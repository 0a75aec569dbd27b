"""`toolrepair explain`: what would be repaired in a saved reply, and why."""

import re
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import urlsplit

from ..arguments.tools import Tool, Toolbox
from ..common.jsonio import loads_or
from ..common.settings import Settings
from ..report.recent import MASKED
from ..report.report import Report
from ..report.story import before_and_after, heading
from ..report.text import Line
from ..request import mending
from ..request.causes import Cause
from ..request.diagnosis import diagnose
from ..wire.http import Head
from .common import Problem, own_settings, show
from .saved import read_replies, read_tools
from .saved_flows import Saved, original_of, replay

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


def _check_understood(saved: Saved, report: Report) -> None:
    if saved.api is None and isinstance(loads_or(saved.body), dict | list | str):
        raise Problem("this is JSON, but no reply, no error and no call to a tool on offer")
    if not (saved.url or report.answers):
        raise Problem("this looks like a reply, but has none of the parts that its format requires")


def _fixes_for(saved: Saved, settings: Settings) -> Iterator[Line]:
    causes = set(diagnose(Head(saved.status), saved.body, original_of(saved, settings)).causes)
    fixes = [fix for fix in mending.allowed(settings) if causes & set(fix.answers)]
    yield from (("plain", f"    {fix.name} would be tried: {fix.hint}") for fix in fixes)
    if not fixes:
        guesses = Cause.VAGUE in causes
        yield "plain", "    It would be sent again, and then with guesses." if guesses else "    No fix can help."


def _explain(saved: Saved, tools: list[Tool], settings: Settings) -> Iterator[Line]:
    request = original_of(saved, settings).request
    is_blind = not tools and saved.request is None
    toolbox = _tools_on_trust(saved, settings) if is_blind else Toolbox(tools) or request.tools
    kind = saved.api.name if saved.api else "model text"
    yield heading(saved.number, saved.time, urlsplit(saved.url).netloc, request.model, kind)
    if not saved.is_original:
        yield "warning", _NOT_ORIGINAL
        return
    if saved.is_masked and saved.report:
        yield from (*before_and_after(saved.report), ("plain", MASKED))
        return
    if not toolbox and saved.status == 200:
        yield "plain", "The request offers no tools, so the reply passes untouched."
        return
    report = replay(saved, settings, toolbox)
    if not (report.findings or saved.is_cancelled):
        _check_understood(saved, report)
    yield from before_and_after(report)
    if saved.status != 200 and saved.request is None:
        yield from _fixes_for(saved, settings)
        return
    if saved.is_cancelled:
        yield "plain", "The agent hung up before the reply had ended."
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
    settings = own_settings(arguments)
    tools = read_tools(arguments.tools) if arguments.tools else []
    for saved in read_replies(arguments.file):
        is_picked = arguments.only in (None, saved.number)
        if is_picked and (not arguments.faults or replay(saved, settings, Toolbox(tools)).findings):
            show([*_explain(saved, tools, settings), ("plain", "")])
    return 0
