"""What is added to a request to ask the model again: its own turn, and a note that names the fault."""

from dataclasses import dataclass

from ..wire.conversation import ASSISTANT, USER, Conversation, Message, Part, PartKind, said
from ..wire.events import Object
from .notes import FROM_TOOLREPAIR

# It urges nothing: a model that had finished must be free to say so.
_NOTE = FROM_TOOLREPAIR + " {fault} If you have finished, or need the user, you may stop."
_NO_WORDS = "(no text)"  # Several providers refuse an empty turn.


@dataclass(frozen=True)
class Said:
    """The model's turn."""

    text: str = ""
    reasoning: str = ""
    signed: tuple[Object, ...] = ()


@dataclass(frozen=True)
class Question:
    said: Said
    fault: str


def add_question(conversation: Conversation, question: Question) -> None:
    turn = question.said
    thoughts = conversation.thoughts_to_return(turn.reasoning, turn.signed)
    conversation.messages += [
        Message(ASSISTANT, [*thoughts, Part(PartKind.TEXT, turn.text.strip() or _NO_WORDS)]),
        said(USER, _NOTE.format(fault=question.fault)),
    ]
