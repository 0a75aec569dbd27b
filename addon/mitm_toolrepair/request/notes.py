"""A note to the model that stays in its place in every later request, so that they begin alike and a cache holds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..turn.model import Loop
from ..wire.conversation import TOOL, USER, Conversation, Part, PartKind

FROM_TOOLREPAIR = "[Automatic note, not from the user]"
_LOOP = (
    "You have made the same tool calls {repeats} times, with the same results. Another try will not change them. "
    "Take a different step, or tell the user what stands in the way. If you are waiting for something, sleep first."
)
_LAST_ITEMS = 4  # Agents may add a few of their own after the last result.


class Place(NamedTuple):
    item: int  # Its index in the history.
    fingerprint: int  # The agent may have rewritten its history since.


class Note(NamedTuple):
    text: str
    place: Place


def on_loop(loop: Loop) -> str:
    return _LOOP.format(repeats=loop.repeats)


def _fingerprint(item: Conversation) -> int:
    return hash(tuple(part.text for message in item.messages for part in message.parts))


def last_place(conversation: Conversation) -> Place | None:
    """The last item from the user or a tool."""
    for index in reversed(range(len(conversation.history))[-_LAST_ITEMS:]):
        item = conversation.excerpt(index, index + 1)
        if item.messages and item.messages[-1].role in (USER, TOOL):
            return Place(index, _fingerprint(item))
    return None


def add_notes(conversation: Conversation, notes: Sequence[Note]) -> bool:
    """Says whether any had its place."""
    items = {note: conversation.excerpt(note.place.item, note.place.item + 1) for note in notes}
    placed = {note: item for note, item in items.items() if _fingerprint(item) == note.place.fingerprint}
    for note, item in placed.items():
        message, text = item.messages[-1], f"{FROM_TOOLREPAIR} {note.text}"
        if message.role == TOOL:  # Some templates refuse a user's turn after a result.
            message.parts = [replace(message.parts[0], text=f"{message.parts[0].text}\n\n{text}")]
        else:
            message.parts = [*message.parts, Part(PartKind.TEXT, text)]
        item.save()
        conversation.history[note.place.item] = item.history[0]
    return bool(placed)
