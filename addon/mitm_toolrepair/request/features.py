"""Fixes for what a smaller server lacks: kinds of tool, output tokens, thinking and beta features."""

import re

from ..common.jsonio import Json, as_dict, as_text, dicts, dumps
from .case import Case
from .diagnosis import Diagnosis
from .fields import Field


def use_only_functions(case: Case) -> None:
    if not case.request.server_keeps_history:
        case.conversation.use_only_functions()


def server_tools(_diagnosis: Diagnosis, case: Case) -> list[Field]:
    """Not where they are all that the request offers: its answer would then be made up."""
    tools = case.conversation.server_tools() if case.request.tools else []
    return [Field(("tools", as_text(tool.get("type")))) for tool in tools]


def drop_server_tool(case: Case) -> None:
    body, kind = case.conversation.body, case.target.keys[-1]
    if case.request.tools and "tools" in body:
        body["tools"] = [tool for tool in dicts(body["tools"]) if tool.get("type") != kind]


def most_output(diagnosis: Diagnosis, _case: Case) -> list[int]:
    return [diagnosis.most_output]


def lower_allowance(case: Case) -> None:
    case.conversation.lower_allowance(case.target)


def thinking_fields(_diagnosis: Diagnosis, case: Case) -> list[Field]:
    found = []
    for keys in case.conversation.thinking_fields:
        value: Json = case.conversation.body
        for key in keys:
            value = as_dict(value).get(key)
        found += [Field(keys, dumps(value))] if value else []
    return found


def _optional_flags(case: Case) -> list[str]:
    """Newest first, since a gateway lags behind. The one for OAuth is part of the login."""
    flags = [flag for flag in case.conversation.flags if not flag.startswith("oauth")]
    return sorted(flags, key=lambda flag: re.sub(r"\D", "", flag)[-8:], reverse=True)


def named_flags(diagnosis: Diagnosis, case: Case) -> list[Field]:
    return [Field(("anthropic-beta",), flag) for flag in _optional_flags(case) if flag in diagnosis.message]


def newest_flags(diagnosis: Diagnosis, case: Case) -> list[Field]:
    """For an error that names none: one, and then more each time."""
    dropped = len(case.request.flags) - len(case.conversation.flags)
    flags = [] if named_flags(diagnosis, case) else _optional_flags(case)
    return [Field(("anthropic-beta",), flag) for flag in flags[: max(2 * dropped, 1)]]


def drop_flag(case: Case) -> None:
    case.conversation.flags = [flag for flag in case.conversation.flags if flag != case.target.value]
