"""Fixes for reasoning and its signatures."""

import re
from collections.abc import Callable
from dataclasses import replace

from ...common.jsonio import dicts
from ...wire.conversation import ASSISTANT, USER, Message, Part, PartKind
from ...wire.gemini.request import SKIP_SIGNATURE
from ..causes import Cause
from ..diagnosis import Diagnosis
from ..loops import has_had_a_loop
from ..notes import FROM_TOOLREPAIR
from .base import EVERY_ROUND, Case, Guess, Reach, harmless, last_resort, lossy
from .prompt import can_be_read, history_as_text

_NO_SUMMARY = "[A summary of the earlier conversation was left out here, since this provider cannot decrypt it.]"
UNSIGNED = "unsigned"
_STAND_IN_DETAIL = {"type": "reasoning.encrypted", "data": SKIP_SIGNATURE, "format": "google-gemini-v1", "index": 0}
_OF_REASONING = (Cause.MISSING_REASONING, Cause.UNSIGNED_CALL)
_OF_SIGNATURES = (Cause.MISSING_SIGNATURE, Cause.FOREIGN_SIGNATURE)


def _turns(case: Case) -> list[Message]:
    return [message for message in case.conversation.messages if message.role == ASSISTANT]


def _without_thoughts(case: Case, is_unwanted: Callable[[Part], bool]) -> None:
    conversation = case.conversation
    for message in _turns(case):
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


def named_items(diagnosis: Diagnosis, _case: Case) -> list[str]:
    return re.findall(r"[Ii]tem (?:with id )?['\"`]([\w-]+)['\"`]", diagnosis.message)[:1]


@lossy(
    "signature-foreign",
    Cause.FOREIGN_SIGNATURE,
    Cause.MOVED_SIGNATURE,
    reach=Reach.HISTORY,
    aim=signatures,
    rivals=("reasoning-missing",),
)
def drop_signatures(case: Case) -> None:
    """Leaves out reasoning and signatures that the provider cannot verify."""

    def is_foreign(part: Part) -> bool:
        return hash(part.signature) in case.target

    def unsigned(part: Part) -> Part:
        if not (part.signature and is_foreign(part)):
            return part
        return replace(part, signature=SKIP_SIGNATURE if part.kind is PartKind.CALL else "")

    _without_thoughts(case, lambda part: bool(part.raw) and is_foreign(part))  # A plain field is signed by nobody.
    for message in case.conversation.messages:
        if message.role == ASSISTANT:
            message.parts = list(map(unsigned, message.parts))
        elif any(part.signature and is_foreign(part) for part in message.of(PartKind.OTHER)):
            message.role, message.parts, message.raw = USER, [Part(PartKind.TEXT, _NO_SUMMARY)], {}


def names_details(diagnosis: Diagnosis, _case: Case) -> list[bool]:
    """OpenRouter looks for a signature in `reasoning_details`, and Google on the call."""
    return [bool(re.search("reasoning.details", diagnosis.message))]


@harmless(
    "signature-missing",
    Cause.MISSING_SIGNATURE,
    reach=Reach.HISTORY,
    aim=names_details,
    guessed_in=EVERY_ROUND,
    guessed_for="gemini",
)
def supply_signatures(case: Case) -> None:
    """Gives calls with no thought signature the stand-in for one."""
    for message in _turns(case) if case.conversation.signs_calls else ():
        for first in message.of(PartKind.CALL)[:1]:
            if not case.target:
                message.parts[message.parts.index(first)] = replace(first, signature=first.signature or SKIP_SIGNATURE)
            elif not any(part.signature for part in message.of(PartKind.THOUGHT)):
                detail = _STAND_IN_DETAIL | {"id": first.id}
                message.parts.insert(0, Part(PartKind.THOUGHT, signature=SKIP_SIGNATURE, raw=detail))


@lossy(
    "reasoning-unwanted",
    Cause.REASONING,
    reach=Reach.HISTORY,
    rivals=("reasoning-missing",),
    guessed_in=(Guess.STRICT,),
    guessed_at=lambda _: [UNSIGNED],
)
def drop(case: Case) -> None:
    """Leaves the reasoning out of past turns."""
    _without_thoughts(case, lambda part: case.target != UNSIGNED or not part.signature)


@lossy("thinking-unsigned", Cause.UNSIGNED_CALL, reach=Reach.BOTH, rivals=("reasoning-missing",))
def stop_for_unsigned_call(case: Case) -> None:
    """Turns thinking off while the last call has no signed reasoning."""
    # Thinking cannot go on from a call that was made without it.
    for last in _turns(case)[-1:]:
        if last.of(PartKind.CALL) and not any(part.signature for part in last.of(PartKind.THOUGHT)):
            case.conversation.stop_thinking()


@lossy(
    "reasoning-missing",
    Cause.MISSING_REASONING,
    reach=Reach.HISTORY,
    rivals=("reasoning-unwanted",),
    guessed_in=(Guess.LAX,),
)
def pad(case: Case) -> None:
    """Gives past turns that have no reasoning a blank one."""
    # Every past turn gets it, or the padding would move as the history grows.
    conversation = case.conversation
    if not conversation.takes_bare_thoughts:
        return
    for message in _turns(case):
        is_checked = conversation.needs_every_thought or message.of(PartKind.CALL)
        if is_checked and not any(part.text or part.raw for part in message.of(PartKind.THOUGHT)):
            others = [part for part in message.parts if part.kind is not PartKind.THOUGHT]
            message.parts = [Part(PartKind.THOUGHT, " "), *others]


@last_resort("thinking-disabled", *_OF_REASONING, rivals=("reasoning-missing",))
def stop_for_good(case: Case) -> None:
    """Turns thinking off for this conversation, since the provider takes its past reasoning in no form."""
    case.conversation.stop_thinking()


@last_resort(
    "history-as-text",
    *_OF_REASONING,
    *_OF_SIGNATURES,
    reach=Reach.HISTORY,
    rivals=("thinking-disabled", "reasoning-missing", "signature-missing"),
    suits=can_be_read,
)
def write_history(case: Case) -> None:
    """Writes this conversation's past calls and results as text, which needs no reasoning and no signature."""
    _without_thoughts(case, lambda _: True)
    case.conversation.messages = history_as_text(case.conversation.messages)


@lossy("choice-thinking", Cause.CHOICE_WITH_THINKING)
def stop_for_forced_call(case: Case) -> None:
    """Turns thinking off for a request that forces a call."""
    if case.conversation.forced is not None:
        case.conversation.stop_thinking()


@lossy("loose-item", Cause.LOOSE_ITEM, reach=Reach.JSON, aim=named_items)
def loosen_item(case: Case) -> None:
    """Leaves out an item, or the id of one, that the server does not have or that has lost its partner."""
    # An item that is given whole needs no id. One that is only referred to, or that is reasoning, goes.
    if case.request.server_keeps_history:
        return
    body, key = case.conversation.body, case.conversation.history_key
    for item in [item for item in dicts(body.get(key)) if item.get("id") == case.target]:
        if item.get("type") in ("reasoning", "item_reference"):
            body[key].remove(item)
        else:
            del item["id"]
