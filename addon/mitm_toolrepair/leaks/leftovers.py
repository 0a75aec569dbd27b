"""Markup that a server's parser left inside a native call."""

import re

from ..arguments.failures import Incomplete, Malformed
from ..arguments.tools import Tool, Toolbox
from ..common.jsonio import Json
from . import blocks
from .cursor import Cursor
from .markers import MARKERS, Marker, Role
from .shapes import CallReader
from .values import own_closers

_TRAILING_CLOSERS = re.compile(r"(?<=})(?:\s*+<[/|｜][^<>\s]{1,40}>){1,8}+\s*+\Z")
_MOST_TAGS_TRIED = 64


def _plainest(markers: list[Marker]) -> str:
    return next((marker.spelt for marker in markers if marker.spelt), "")


# Any family's wrapper will do, to stand for the one that the parser took.
_OPENER, _CLOSER = (_plainest([each for each in MARKERS if each.role is role]) for role in (Role.WRAP, Role.CLOSE))


def _arguments_in(text: str, tool: Tool) -> dict[str, Json] | None:
    """Gives the arguments, if the text is one call without its wrapper."""
    closer = _CLOSER if text.rstrip().endswith((">", "}", ")")) else ""
    cursor = Cursor(_OPENER + text + closer, final=True)
    try:
        block = blocks.marked(CallReader(cursor, Toolbox([tool])))
    except (Incomplete, Malformed):
        return None
    arguments = block.calls[0].arguments
    if len(block.calls) == 1 and isinstance(arguments, dict) and cursor.skip_space().at_end:
        return arguments
    return None


def arguments_in_name(name: str, tool: Tool) -> dict[str, Json] | None:
    return _arguments_in(name, tool) if re.search("[<({]", name) else None


def arguments_as_tags(text: str, tool: Tool) -> dict[str, Json] | None:
    return _arguments_in(tool.name + text, tool) if text.lstrip().startswith("<") else None


def without_closers(text: str) -> str:
    return _TRAILING_CLOSERS.sub("", text) if text.rstrip().endswith(">") else text


def split_swallowed(arguments: dict[str, Json], tool: Tool) -> dict[str, Json] | None:
    """Gives the arguments with those taken out that a string ran over, closer and all."""
    for key, value in arguments.items():
        if not isinstance(value, str):
            continue
        for tag in list(re.finditer("<", value))[:_MOST_TAGS_TRIED]:
            cursor = Cursor(value, tag.start(), final=True)
            if value.startswith(f"</{key}>", cursor.at):
                cursor.at += len(key) + 3
            else:
                cursor.take_token(Role.END_ARG)
            rest = value[cursor.at :].lstrip()
            if opener := cursor.take_token(Role.ARG):
                closer = _plainest(list(own_closers(opener.marker)))  # The parser took the last as this string's own.
                others = _arguments_in(f"{tool.name} {rest.removesuffix(closer)}{closer}", tool)
                if others and all(name in tool.fields and name not in arguments for name in others):
                    own = value[: tag.start()]
                    return arguments | {key: own.removesuffix("\n") if opener.grammar.pads_values else own} | others
    return None
