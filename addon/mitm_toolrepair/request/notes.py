"""A note to the model. It keeps its place in later requests, so that a cache holds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..turn.model import Loop
from ..wire.conversation import ASSISTANT, TOOL, USER, Conversation, Part, PartKind

FROM_TOOLREPAIR = "[Automatic note, not from the user]"
_LOOP = (
    "You have made the same tool calls {repeats} times, with much the same results. If you are waiting for something "
    "to change, or were asked to repeat this, go on. Otherwise take a different step, or tell the user what stands "
    "in the way."
)
_LAST_ITEMS = 4  # Agents may add a few of their own after the last result.
_ITEMS_IN_A_FINGERPRINT = 12


class Note(NamedTuple):
    text: str
    item: int  # It belongs to the item of the history that has this index.
    fingerprint: int  # It covers the items before too, since sub-agents may end alike.

    @property
    def place(self) -> tuple[int, int]:
        return self.item, self.fingerprint


def on_loop(loop: Loop) -> str:
    return _LOOP.format(repeats=loop.repeats)


def _fingerprint(index: int, conversation: Conversation) -> int:
    messages = conversation.excerpt(max(index + 1 - _ITEMS_IN_A_FINGERPRINT, 0), index + 1).messages
    parts = [part for message in messages if message.role in (USER, ASSISTANT, TOOL) for part in message.parts]
    return hash(tuple((part.text, part.id, part.name, repr(part.arguments)) for part in parts))


def at_the_end(conversation: Conversation, text: str) -> tuple[Note, ...]:
    """Gives a note for the last item from the user or a tool, if there is one."""
    for index in reversed(range(len(conversation.history))[-_LAST_ITEMS:]):
        messages = conversation.excerpt(index, index + 1).messages
        if messages and messages[-1].role in (USER, TOOL):
            return (Note(text, index, _fingerprint(index, conversation)),)
    return ()


def belonging_to(conversation: Conversation, notes: Sequence[Note]) -> tuple[Note, ...]:
    """Gives the notes that this very history has earned."""
    within = [note for note in notes if note.item < len(conversation.history)]
    return tuple(note for note in within if note.fingerprint == _fingerprint(note.item, conversation))


def add_notes(conversation: Conversation, notes: Sequence[Note]) -> None:
    for note in notes:
        item = conversation.excerpt(note.item, note.item + 1)
        message, text = item.messages[-1], f"{FROM_TOOLREPAIR} {note.text}"
        if message.role == TOOL:  # Some templates refuse a user's turn after a result.
            message.parts = [replace(message.parts[0], text=f"{message.parts[0].text}\n\n{text}")]
        else:
            message.parts = [*message.parts, Part(PartKind.TEXT, text)]
        item.save()
        conversation.history[note.item] = item.history[0]
