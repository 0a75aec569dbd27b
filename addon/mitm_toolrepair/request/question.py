"""Asks the model again: with its own turn and a note that names the fault, or with a JSON schema for a call.

The prompt gains no word about the schema. With any that was tried, a small model finished fewer tasks.
"""

from copy import deepcopy
from dataclasses import dataclass

from ..arguments.tools import FREE_TEXT_SCHEMA
from ..common.jsonio import Object, as_dict
from ..common.settings import Settings
from ..leaks.grammars import BARE
from ..wire.conversation import ASSISTANT, USER, Conversation, Declaration, Message, Part, PartKind, said
from .fixes.base import Case
from .fixes.schemas import standalone
from .notes import FROM_TOOLREPAIR
from .original import Original

# It urges nothing: a model that had finished must be free to say so.
_NOTE = FROM_TOOLREPAIR + " {fault} If you have finished, or need the user, you may stop."
_NO_WORDS = "(no text)"  # Several providers refuse an empty turn.
_NO_CALL = {"type": "object", "properties": {"no_call_needed": {"const": True}}, "required": ["no_call_needed"]}


@dataclass(frozen=True)
class Question:
    """Holds the model's turn, and what was wrong with it."""

    fault: str = ""
    text: str = ""
    reasoning: str = ""
    signed: tuple[Object, ...] = ()


def add_question(conversation: Conversation, question: Question) -> None:
    thoughts = conversation.thoughts_to_return(question.reasoning, question.signed)
    turn = Message(ASSISTANT, [*thoughts, Part(PartKind.TEXT, question.text.strip() or _NO_WORDS)])
    conversation.messages += [turn, said(USER, _NOTE.format(fault=question.fault))]


def takes_json_schema(original: Original, settings: Settings) -> bool:
    is_readable = settings.leaks == "recover" and BARE in settings.grammars and not original.request.wants_json
    return is_readable and original.api.conversation.takes_json_schema


def _call_of(tool: Declaration) -> Object:
    arguments = FREE_TEXT_SCHEMA if tool.is_free_text else standalone(deepcopy(as_dict(tool.schema)))
    fields = {"name": {"type": "string", "enum": [tool.full_name]}, "arguments": {"type": "object"} | arguments}
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def ask_with_json_schema(case: Case) -> None:
    conversation, request = case.conversation, case.request
    tools = [tool for tool in conversation.declarations() if request.allowed is None or tool.name in request.allowed]
    answers = [*map(_call_of, tools), *([] if request.must_call else [_NO_CALL])]
    if request.must_call:
        conversation.force(None)  # That constrains the answer too, and a server takes only one.
    conversation.answer_by({"type": "object", "anyOf": answers})
