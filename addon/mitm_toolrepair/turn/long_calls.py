"""The start of a call that the model is still writing, as far as no repair can change it, and the rest that follows."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from ..arguments.tools import Tool
from ..arguments.value_rules import says_no_value
from ..common.jsonio import Json, dumps, loads_or
from .model import Call

_CHARACTERS = (
    r"""(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u(?![dD][89abAB])[0-9a-fA-F]{4}|\\u[0-9a-fA-F]{4}\\u[0-9a-fA-F]{4})*+"""
)
_KEY = re.compile(rf'\s*[{{,](\s*("{_CHARACTERS}")\s*:\s*)')
_OPEN_STRING = re.compile(f'"{_CHARACTERS}')
_SHORTEST = 100  # An open string of this length is text, and no word for "nothing".
_DECODER = json.JSONDecoder()


def _is_settled(tool: Tool, key: str, value: Json) -> bool:
    """No rule touches a value that its own field accepts, unless it is empty or has members."""
    if key not in tool.fields or says_no_value(value):
        return False
    has_members = any(isinstance(each, dict) for each in (value if isinstance(value, list) else [value]))
    return not has_members and tool.schema.accepts(value, tool.fields[key])


def _takes_any_text(tool: Tool, key: str) -> bool:
    branches = tool.schema.branches(tool.fields[key]) if key in tool.fields else []
    return any("string" in each.get("type", ()) and not each.keys() & {"enum", "matches"} for each in branches)


def _settled_members(text: str, tool: Tool) -> Iterator[str]:
    """As they are written. The others wait for the end of the call."""
    at = 0
    while member := _KEY.match(text, at):
        key, start = json.loads(member[2]), member.end()
        try:
            value, at = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            at = len(text)
        if text[at:].lstrip().startswith(","):
            yield from [text[member.start(1) : at]] if _is_settled(tool, key, value) else []
            continue
        string = _OPEN_STRING.match(text, start)
        if string and len(string[0]) > _SHORTEST and _takes_any_text(tool, key):
            yield member[1] + string[0]
        return


def settled_start(call: Call, tool: Tool) -> str:
    """It only grows as the call does. It is never whole JSON, and is empty while there is little to show."""
    start = call.arguments if call.is_free_text else "{" + ",".join(_settled_members(call.arguments, tool))
    return start if len(start) > _SHORTEST and call.is_free_text == tool.is_free_text else ""


def continued(start: Call, whole: Call) -> Call | None:
    """Gives the whole call, written so that it goes on from the start that the agent has. None if it cannot be."""
    value, text = whole.value, whole.arguments
    if (start.name, start.is_free_text) != (whole.name, whole.is_free_text) or not isinstance(value, dict):
        return None
    if text.startswith(start.arguments):
        return replace(start, arguments=text)
    is_open = loads_or(start.arguments + "}") is None
    sent = loads_or(start.arguments + ('"}' if is_open else "}"))
    if not (isinstance(sent, dict) and sent.keys() <= value.keys()):
        return None
    last = next(reversed(sent))
    rest = ""
    if is_open and isinstance(value[last], str):
        rest = dumps(value[last][len(sent[last]) :]).removeprefix('"')
    others = "".join(f",{dumps(key)}:{dumps(item)}" for key, item in value.items() if key not in sent)
    text = f"{start.arguments}{rest}{others}}}"
    return replace(start, arguments=text) if loads_or(text) == value else None
