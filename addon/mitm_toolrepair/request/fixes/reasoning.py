"""Fixes for past reasoning that a provider does not take, and for its signatures."""

import re
from collections.abc import Callable
from dataclasses import replace

from ...wire.conversation import ASSISTANT, USER, Message, Part, PartKind
from ...wire.gemini.request import SKIP_SIGNATURE
from ..causes import Cause
from ..diagnosis import Diagnosis
from ..loops import FROM_TOOLREPAIR, has_had_a_loop
from .base import EVERY_ROUND, Case, Fixes, Guess, Reach

_NO_SUMMARY = "[A summary of the earlier conversation was left out here, since this provider cannot decrypt it.]"
UNSIGNED = "unsigned"
_STAND_IN_DETAIL = {"type": "reasoning.encrypted", "data": SKIP_SIGNATURE, "format": "google-gemini-v1", "index": 0}
_UNVERIFIED = (Cause.FOREIGN_SIGNATURE, Cause.MOVED_SIGNATURE)
NO_PADDING = ("reasoning-missing",)
fixes = Fixes(Reach.HISTORY)


def turns_of(case: Case) -> list[Message]:
    return [message for message in case.conversation.messages if message.role == ASSISTANT]


def without_thoughts(case: Case, is_unwanted: Callable[[Part], bool]) -> None:
    conversation = case.conversation
    for message in turns_of(case):
        kept = [part for part in message.parts if not (part.kind is PartKind.THOUGHT and is_unwanted(part))]
        if len(kept) < len(message.parts):
            message.parts = conversation.without_reasoning_links(kept)
    conversation.messages = [each for each in conversation.messages if each.parts or each.role != ASSISTANT]


def signatures(diagnosis: Diagnosis, case: Case) -> list[frozenset[int]]:
    """Gives those that the request has now. Any that come later are this provider's own."""
    messages = case.conversation.messages
    parts = [part for message in messages for part in message.parts]
    if Cause.MOVED_SIGNATURE in diagnosis.causes:
        has_a_note = any(FROM_TOOLREPAIR in part.text for part in parts)
        if not (has_a_note or has_had_a_loop(messages)):  # A loop's note is gone once the proxy has restarted.
            return []
    return [frozenset(hash(part.signature) for part in parts if part.signature or part.kind is PartKind.THOUGHT)]


@fixes.lossy("signature-foreign", *_UNVERIFIED, aim=signatures, rivals=NO_PADDING)
def drop_signatures(case: Case) -> None:
    """Leaves out reasoning and signatures that the provider cannot verify."""

    def is_foreign(part: Part) -> bool:
        return hash(part.signature) in case.target

    def unsigned(part: Part) -> Part:
        if not (part.signature and is_foreign(part)):
            return part
        return replace(part, signature=SKIP_SIGNATURE if part.kind is PartKind.CALL else "")

    without_thoughts(case, lambda part: bool(part.raw) and is_foreign(part))  # A plain field is signed by nobody.
    for message in case.conversation.messages:
        if message.role == ASSISTANT:
            message.parts = list(map(unsigned, message.parts))
        elif any(part.signature and is_foreign(part) for part in message.of(PartKind.OTHER)):
            message.role, message.parts, message.raw = USER, [Part(PartKind.TEXT, _NO_SUMMARY)], {}


def names_details(diagnosis: Diagnosis, _case: Case) -> list[bool]:
    """OpenRouter looks for a signature in `reasoning_details`, and Google on the call."""
    return [bool(re.search("reasoning.details", diagnosis.message))]


@fixes.harmless(
    "signature-missing", Cause.MISSING_SIGNATURE, aim=names_details, guessed_in=EVERY_ROUND, guessed_for="gemini"
)
def supply_signatures(case: Case) -> None:
    """Gives calls with no thought signature the stand-in for one."""
    for message in turns_of(case) if case.conversation.signs_calls else ():
        for first in message.of(PartKind.CALL)[:1]:
            if not case.target:
                message.parts[message.parts.index(first)] = replace(first, signature=first.signature or SKIP_SIGNATURE)
            elif not any(part.signature for part in message.of(PartKind.THOUGHT)):
                detail = _STAND_IN_DETAIL | {"id": first.id}
                message.parts.insert(0, Part(PartKind.THOUGHT, signature=SKIP_SIGNATURE, raw=detail))


@fixes.lossy(
    "reasoning-unwanted", Cause.REASONING, rivals=NO_PADDING, guessed_in=Guess.STRICT, guessed_at=lambda _: [UNSIGNED]
)
def drop(case: Case) -> None:
    """Leaves the reasoning out of past turns."""
    without_thoughts(case, lambda part: case.target != UNSIGNED or not part.signature)
