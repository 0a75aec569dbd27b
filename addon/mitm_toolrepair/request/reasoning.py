"""Fixes for reasoning and its signatures."""

from dataclasses import replace

from ..wire.conversation import ASSISTANT, Message, Part, PartKind
from .case import Case

_SKIP_SIGNATURE = "skip_thought_signature_validator"  # Google's documented stand-in.


def _turns(case: Case) -> list[Message]:
    return [message for message in case.conversation.messages if message.role == ASSISTANT]


def pad(case: Case) -> None:
    """Every past turn gets it, or the padding would move as the history grows."""
    conversation = case.conversation
    for message in _turns(case) if conversation.takes_bare_thoughts else ():
        is_checked = conversation.needs_every_thought or message.of(PartKind.CALL)
        if is_checked and not any(part.text or part.raw for part in message.of(PartKind.THOUGHT)):
            message.parts = [
                Part(PartKind.THOUGHT, " "),
                *(part for part in message.parts if part.kind is not PartKind.THOUGHT),
            ]


def drop(case: Case) -> None:
    for message in _turns(case):
        message.parts = [part for part in message.parts if part.kind is not PartKind.THOUGHT]
    case.conversation.messages = [each for each in case.conversation.messages if each.parts or each.role != ASSISTANT]


def supply_signatures(case: Case) -> None:
    for message in _turns(case) if case.conversation.signs_calls else ():
        for first in message.of(PartKind.CALL)[:1]:
            message.parts[message.parts.index(first)] = replace(first, signature=first.signature or _SKIP_SIGNATURE)


def drop_signatures(case: Case) -> None:
    """Another provider made them, so they cannot be checked."""
    if not case.conversation.needs_every_thought:  # There, reasoning is a plain field that nobody signs.
        drop(case)
    for message in _turns(case):
        message.parts = [
            replace(part, signature=_SKIP_SIGNATURE if part.kind is PartKind.CALL else "") if part.signature else part
            for part in message.parts
        ]


def stop_for_forced_call(case: Case) -> None:
    if case.conversation.forced is not None:
        case.conversation.stop_thinking()


def stop_for_unsigned_call(case: Case) -> None:
    """Thinking cannot go on from a call that was made without it."""
    turns = _turns(case)
    if turns and turns[-1].of(PartKind.CALL) and not any(part.signature for part in turns[-1].of(PartKind.THOUGHT)):
        case.conversation.stop_thinking()
