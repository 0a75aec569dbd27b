"""Codex's patch format, which models send in every place but the one where it belongs."""

import re

from ..common.jsonio import Json, as_dict, as_list
from .tools import FREE_TEXT_FIELD, Tool

PATCH_TOOL = "apply_patch"
BEGIN_PATCH = "*** Begin Patch"

_END_PATCH = re.compile(r"^\*\*\* End Patch", re.MULTILINE)


def whole_patch(text: str) -> str | None:
    """The text, if it is one patch from its first line to its last."""
    patch = text.lstrip()
    end = _END_PATCH.search(patch) if patch.startswith(BEGIN_PATCH) else None
    return patch if end and not patch[end.end() :].strip() else None


def patch_in_argv(arguments: Json) -> str | None:
    """From `["apply_patch", PATCH]`, alone or as the only argument. A working folder beside it would be lost."""
    members = list(as_dict(arguments).values())
    argv = as_list(members[0] if len(members) == 1 else arguments)
    return whole_patch(argv[1]) if len(argv) == 2 and argv[0] == PATCH_TOOL and isinstance(argv[1], str) else None


def as_arguments(patch: str, tool: Tool) -> dict[str, Json]:
    return {next(iter(tool.required or tool.fields), FREE_TEXT_FIELD): patch}
