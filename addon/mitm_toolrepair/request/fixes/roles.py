"""Fixes for roles and empty messages. They never join two, so caches hold."""

from dataclasses import replace
from itertools import takewhile

from ...wire.conversation import ASSISTANT, DEVELOPER, SYSTEM, TOOL, USER, Message, Part, PartKind, said
from ..causes import Cause
from .base import EVERY_ROUND, LOSSY_ROUNDS, Case, Fixes, Reach

_INSTRUCTS = (SYSTEM, DEVELOPER)
_FILLERS = {USER: "Continue.", ASSISTANT: "OK."}
_NOTHING = "(empty)"
fixes = Fixes(Reach.HISTORY)


def _is_blank(part: Part) -> bool:
    if part.kind is PartKind.OTHER:
        return not part.raw or (part.raw.get("type") == "text" and not part.raw.get("text"))
    return part.kind is PartKind.TEXT and not part.text.strip() and not part.signature


@fixes.harmless("empty-content", Cause.EMPTY_CONTENT, guessed_in=EVERY_ROUND)
def drop_empty(case: Case) -> None:
    """Leaves out empty messages and blocks."""
    kept = []
    for message in case.conversation.messages:
        message.parts = [part for part in message.parts if not _is_blank(part)]
        for result in message.of(PartKind.RESULT):
            if not (result.text or result.attachments):
                message.parts = [replace(result, text=_NOTHING)]
        if any(part.kind is not PartKind.THOUGHT for part in message.parts):
            kept.append(message)
        elif message.role == USER:
            kept.append(said(USER, _NOTHING))
    case.conversation.messages = kept


@fixes.harmless("role-developer", Cause.DEVELOPER_ROLE, guessed_in=EVERY_ROUND)
def developer_as_system(case: Case) -> None:
    """Renames the developer role to system."""
    for message in case.conversation.messages:
        if message.role == DEVELOPER:
            message.role = SYSTEM


@fixes.lossy("role-system", Cause.SYSTEM_PLACE, guessed_in=LOSSY_ROUNDS)
def one_system_message(case: Case) -> None:
    """Joins the leading system messages, and makes later ones the user's."""
    # A late one stays where it is: at the top, each new one would change the whole prefix.
    messages = case.conversation.messages
    leading = list(takewhile(lambda message: message.role in _INSTRUCTS, messages))
    rest = messages[len(leading) :]
    for message in rest:
        if message.role in _INSTRUCTS:
            message.role = USER
    parts = [part for message in leading for part in message.parts]
    merged = [Message(SYSTEM, parts, leading[0].raw, is_preamble=True)] if leading else []
    case.conversation.messages = merged + [message for message in rest if message.parts or message.role != USER]


@fixes.last_resort("system-as-user", Cause.SYSTEM_ROLE)
def system_as_user(case: Case) -> None:
    """Puts the system prompt before the user's first words."""
    conversation = case.conversation
    one_system_message(case)
    if not conversation.messages or conversation.messages[0].role != SYSTEM:
        return
    system, *rest = conversation.messages
    text = [Part(PartKind.TEXT, system.text)] if system.text else []
    if rest and rest[0].role == USER:
        rest[0].parts = [*text, *rest[0].parts]
    elif text:
        rest.insert(0, Message(USER, text))
    conversation.messages = rest
    for key in conversation.preamble_keys:
        conversation.body.pop(key, None)


@fixes.lossy("role-order", Cause.ROLE_ORDER, guessed_in=LOSSY_ROUNDS)
def alternate(case: Case) -> None:
    """Adds short messages, so that the user and the model take turns."""
    # A user speaks first, and the model between any two turns of a user or a tool.
    ordered: list[Message] = []
    previous = ""
    for message in case.conversation.messages:
        if message.role == USER and previous in (USER, TOOL):
            shares_message = previous == TOOL and bool(message.raw) and ordered[-1].raw is message.raw
            if not shares_message:
                ordered.append(said(ASSISTANT, _FILLERS[ASSISTANT]))
        elif message.role == ASSISTANT and previous in ("", ASSISTANT):
            ordered.append(said(USER, _FILLERS[USER]))
        ordered.append(message)
        previous = message.role if message.role in (USER, ASSISTANT, TOOL) else previous
    case.conversation.messages = ordered if previous else [*ordered, said(USER, _FILLERS[USER])]
