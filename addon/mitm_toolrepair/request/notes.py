"""A note to the model that stays in its place in every later request, so that they begin alike and a cache holds."""

from dataclasses import dataclass, replace

from ..turn.model import Loop
from ..wire.conversation import TOOL, USER, Conversation, Message, Part, PartKind

FROM_TOOLREPAIR = "[Automatic note, not from the user]"
_LOOP = (
    "You have made the same tool calls {repeats} times, with the same results. Another try will not change them. "
    "Take a different step, or tell the user what stands in the way. If you are waiting for something, sleep first."
)


def _fingerprint(message: Message) -> int:
    return hash(tuple(part.text for part in message.parts))


@dataclass(frozen=True)
class Note:
    text: str
    place: int  # Of the message that it ends.
    fingerprint: int  # The agent may have rewritten its history since.

    @classmethod
    def at_end(cls, conversation: Conversation, text: str) -> list["Note"]:
        places = [(n, each) for n, each in enumerate(conversation.messages) if each.role in (USER, TOOL)]
        return [cls(f"{FROM_TOOLREPAIR} {text}", place, _fingerprint(message)) for place, message in places[-1:]]


def on_loop(loop: Loop) -> str:
    return _LOOP.format(repeats=loop.repeats)


def add_notes(conversation: Conversation, notes: tuple[Note, ...]) -> bool:
    """Says whether any had its place."""
    messages = conversation.messages
    placed = [
        each for each in notes if each.place < len(messages) and _fingerprint(messages[each.place]) == each.fingerprint
    ]
    for note in placed:
        message = messages[note.place]
        if message.role == TOOL:  # Some templates refuse a user's turn after a result.
            message.parts = [replace(message.parts[0], text=f"{message.parts[0].text}\n\n{note.text}")]
        else:
            message.parts = [*message.parts, Part(PartKind.TEXT, note.text)]
    return bool(placed)
