"""Markup that a server's parser left inside a native call."""

import re

from ..arguments.lenient import Incomplete, Malformed
from ..arguments.tools import Tool, Toolbox
from ..jsonio import Json
from .cursor import Cursor
from .markers import Role
from .shapes import BlockReader

_OPENER, _CLOSER = "<tool_call>", "</tool_call>"
_TRAILING_CLOSERS = re.compile(r"(?<=})(?:\s*+<[/|｜][^<>\s]{1,40}>){1,8}+\s*+\Z")
_MOST_TAGS_TRIED = 64


def _arguments_in(text: str, tool: Tool) -> dict[str, Json] | None:
    """The arguments, if the text is one call without its wrapper."""
    cursor = Cursor(_OPENER + text + _CLOSER * text.rstrip().endswith((">", "}", ")")), final=True)
    try:
        block = BlockReader(cursor, Toolbox([tool]), in_thought=False, in_sentence=False).marked()
    except (Incomplete, Malformed):
        return None
    arguments = block.calls[0].arguments
    return arguments if len(block.calls) == 1 and isinstance(arguments, dict) and cursor.skip_space().at_end else None


def arguments_in_name(name: str, tool: Tool) -> dict[str, Json] | None:
    return _arguments_in(name, tool) if re.search("[<({]", name) else None


def arguments_as_tags(text: str, tool: Tool) -> dict[str, Json] | None:
    return _arguments_in(tool.name + text, tool) if text.lstrip().startswith("<") else None


def without_closers(text: str) -> str:
    return _TRAILING_CLOSERS.sub("", text) if text.rstrip().endswith(">") else text


def split_swallowed(arguments: dict[str, Json], tool: Tool) -> dict[str, Json] | None:
    """The arguments with those taken out that a string ran over, closer and all."""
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
                # The parser took the last closer as this string's own.
                closer = "</arg_value>" if "arg_" in opener.marker.template else "</parameter>"
                others = _arguments_in(f"{tool.name} {rest.removesuffix(closer)}{closer}", tool)
                if others and all(name in tool.fields and name not in arguments for name in others):
                    own = value[: tag.start()]
                    return arguments | {key: own.removesuffix("\n") if opener.grammar.pads_values else own} | others
    return None
