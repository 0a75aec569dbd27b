"""What is added to a request to ask the model again: its own turn, and a note that names the fault."""

from collections.abc import Sequence

from ..turn.verdict import Stall
from ..wire.conversation import ASSISTANT, USER, Conversation, Message, Part, PartKind, said
from ..wire.events import Object

# It urges nothing: a model that had finished must be free to say so.
_NOTE = "[Automatic note, not from the user] {fault} If you have finished, or need the user, you may stop."
_NO_WORDS = "(no text)"  # Several providers refuse an empty turn.


def may_follow(conversation: Conversation) -> bool:
    """A request that ends in the model's own words asks it to go on from there, and an empty reply can be right."""
    return bool(conversation.messages) and conversation.messages[-1].role != ASSISTANT


def follow_up(
    conversation: Conversation, stall: Stall, text: str, reasoning: str, seals: Sequence[Object]
) -> list[Message]:
    turn = Message(
        ASSISTANT, [*conversation.thoughts_to_return(reasoning, seals), Part(PartKind.TEXT, text.strip() or _NO_WORDS)]
    )
    return [turn, said(USER, _NOTE.format(fault=stall.fault))]
