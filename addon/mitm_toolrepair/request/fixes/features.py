"""Fixes for what a request asks for: thinking, a forced call, output tokens and beta features."""

import re

from ...common.jsonio import dig, dumps
from ...wire.conversation import Part, PartKind
from ..causes import Cause
from ..diagnosis import Diagnosis
from .base import LOSSY_ROUNDS, Case, Fixes, Guess, Reach, Scope
from .fields import Field, drop_field
from .prompt import can_be_read, history_as_text
from .reasoning import NO_PADDING, turns_of, without_thoughts

_OF_REASONING = (Cause.MISSING_REASONING, Cause.UNSIGNED_CALL)
_OF_HISTORY = (*_OF_REASONING, Cause.MISSING_SIGNATURE, Cause.FOREIGN_SIGNATURE)
_UNWANTED = ("reasoning-unwanted",)
_LESSER_CURES = ("thinking-disabled", "reasoning-missing", "signature-missing")
fixes = Fixes(Reach.SETTINGS)


def thinking_fields(_diagnosis: Diagnosis, case: Case) -> list[Field]:
    values = {keys: dig(case.conversation.body, *keys) for keys in case.conversation.thinking_fields}
    return [Field(keys, dumps(value)) for keys, value in values.items() if value]


def _optional_flags(case: Case) -> list[str]:
    """Gives the newest first, since a gateway lags. The one for OAuth is part of the login."""
    flags = [flag for flag in case.conversation.flags if not flag.startswith("oauth")]
    return sorted(flags, key=lambda flag: re.sub(r"\D", "", flag)[-8:], reverse=True)


def named_flags(diagnosis: Diagnosis, case: Case) -> list[Field]:
    return [Field(("anthropic-beta",), flag) for flag in _optional_flags(case) if flag in diagnosis.message]


def newest_flags(diagnosis: Diagnosis, case: Case) -> list[Field]:
    """Picks flags for an error that names none: one, and then more each time."""
    dropped = len(case.request.flags) - len(case.conversation.flags)
    flags = [] if named_flags(diagnosis, case) else _optional_flags(case)
    return [Field(("anthropic-beta",), flag) for flag in flags[: max(2 * dropped, 1)]]


@fixes.lossy("thinking-unsigned", Cause.UNSIGNED_CALL, reach=Reach.BOTH, rivals=NO_PADDING)
def stop_for_unsigned_call(case: Case) -> None:
    """Turns thinking off while the last call has no signed reasoning."""
    # Thinking cannot go on from a call that was made without it.
    for last in turns_of(case)[-1:]:
        if last.of(PartKind.CALL) and not any(part.signature for part in last.of(PartKind.THOUGHT)):
            case.conversation.stop_thinking()


@fixes.lossy("reasoning-missing", Cause.MISSING_REASONING, reach=Reach.HISTORY, rivals=_UNWANTED, guessed_in=Guess.LAX)
def pad(case: Case) -> None:
    """Gives past turns that have no reasoning a blank one."""
    # Every past turn gets it, or the padding would move as the history grows.
    conversation = case.conversation
    if not conversation.takes_bare_thoughts:
        return
    for message in turns_of(case):
        is_checked = conversation.needs_every_thought or message.of(PartKind.CALL)
        if is_checked and not any(part.text or part.raw for part in message.of(PartKind.THOUGHT)):
            others = [part for part in message.parts if part.kind is not PartKind.THOUGHT]
            message.parts = [Part(PartKind.THOUGHT, " "), *others]


@fixes.last_resort("thinking-disabled", *_OF_REASONING, rivals=NO_PADDING)
def stop_for_good(case: Case) -> None:
    """Turns thinking off for this conversation, since the provider takes its past reasoning in no form."""
    case.conversation.stop_thinking()


@fixes.last_resort("history-as-text", *_OF_HISTORY, reach=Reach.HISTORY, rivals=_LESSER_CURES, suits=can_be_read)
def write_history(case: Case) -> None:
    """Writes this conversation's past calls and results as text, which needs no reasoning and no signature."""
    without_thoughts(case, lambda _: True)
    case.conversation.messages = history_as_text(case.conversation.messages)


@fixes.lossy("choice-thinking", Cause.CHOICE_WITH_THINKING)
def stop_for_forced_call(case: Case) -> None:
    """Turns thinking off for a request that forces a call."""
    if case.conversation.forced is not None:
        case.conversation.stop_thinking()


@fixes.lossy("choice-named", Cause.CHOICE_FORM, guessed_in=LOSSY_ROUNDS)
def force_by_narrowing(case: Case) -> None:
    """Forces a call by offering only the tool that was named."""
    if name := case.conversation.forced:
        case.conversation.keep_only(name)
        case.conversation.force("")


@fixes.last_resort("choice-auto", Cause.CHOICE)
def stop_forcing(case: Case) -> None:
    """Lets the model choose whether to call."""
    if case.conversation.forced is not None:
        force_by_narrowing(case)
        case.conversation.force(None)


@fixes.lossy("thinking-off", Cause.THINKING, aim=thinking_fields)
def stop_thinking(case: Case) -> None:
    """Does not ask the model to think."""
    drop_field(case)


@fixes.lossy("output-limit", Cause.ALLOWANCE, aim=lambda error, _: [error.counts.limit])
def lower_allowance(case: Case) -> None:
    """Asks for no more output tokens than the model gives."""
    case.conversation.lower_allowance(case.target)


@fixes.lossy("output-room", Cause.ROOM, widest_scope=Scope.REQUEST, aim=lambda error, _: [error.counts.room])
def fit_allowance(case: Case) -> None:
    """Asks for no more output tokens than the conversation leaves room for."""
    lower_allowance(case)


@fixes.lossy("beta-named", Cause.FLAG, aim=named_flags)
def drop_flag(case: Case) -> None:
    """Leaves out the beta flag that the provider named."""
    case.conversation.flags = [flag for flag in case.conversation.flags if flag != case.target.value]


@fixes.last_resort("beta-newest", Cause.FLAG, aim=newest_flags)
def drop_newest_flag(case: Case) -> None:
    """Leaves out the newest beta flags, since the provider refuses one and does not say which."""
    drop_flag(case)
