"""Fixes for what a smaller server lacks: output tokens, thinking and beta features."""

import re

from ...common.jsonio import Json, as_dict, dumps
from ..causes import Cause
from ..diagnosis import Diagnosis
from .base import Case, Reach, Scope, last_resort, lossy
from .fields import Field, drop_field


def most_output(diagnosis: Diagnosis, _case: Case) -> list[int]:
    return [diagnosis.most_output]


def thinking_fields(_diagnosis: Diagnosis, case: Case) -> list[Field]:
    found = []
    for keys in case.conversation.thinking_fields:
        value: Json = case.conversation.body
        for key in keys:
            value = as_dict(value).get(key)
        found += [Field(keys, dumps(value))] if value else []
    return found


def _optional_flags(case: Case) -> list[str]:
    """Gives the newest first, since a gateway lags behind. The one for OAuth is part of the login."""
    flags = [flag for flag in case.conversation.flags if not flag.startswith("oauth")]
    return sorted(flags, key=lambda flag: re.sub(r"\D", "", flag)[-8:], reverse=True)


def named_flags(diagnosis: Diagnosis, case: Case) -> list[Field]:
    return [Field(("anthropic-beta",), flag) for flag in _optional_flags(case) if flag in diagnosis.message]


def newest_flags(diagnosis: Diagnosis, case: Case) -> list[Field]:
    """Picks flags for an error that names none: one, and then more each time."""
    dropped = len(case.request.flags) - len(case.conversation.flags)
    flags = [] if named_flags(diagnosis, case) else _optional_flags(case)
    return [Field(("anthropic-beta",), flag) for flag in flags[: max(2 * dropped, 1)]]


@lossy("thinking-off", Cause.THINKING, aim=thinking_fields)
def stop_thinking(case: Case) -> None:
    """Does not ask the model to think."""
    drop_field.apply(case)


@lossy("output-limit", Cause.ALLOWANCE, aim=most_output)
def lower_allowance(case: Case) -> None:
    """Asks for no more output tokens than the model gives."""
    case.conversation.lower_allowance(case.target)


@lossy("output-room", Cause.ROOM, widest_scope=Scope.REQUEST, aim=most_output)
def fit_allowance(case: Case) -> None:
    """Asks for no more output tokens than the conversation leaves room for."""
    lower_allowance.apply(case)


@lossy("beta-named", Cause.FLAG, reach=Reach.HEADERS, aim=named_flags)
def drop_flag(case: Case) -> None:
    """Leaves out the beta flag that the provider named."""
    case.conversation.flags = [flag for flag in case.conversation.flags if flag != case.target.value]


@last_resort("beta-newest", Cause.FLAG, reach=Reach.HEADERS, aim=newest_flags)
def drop_newest_flag(case: Case) -> None:
    """Leaves out the newest beta flags, since the provider refuses one and does not say which."""
    drop_flag.apply(case)
