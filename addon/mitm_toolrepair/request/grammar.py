"""Asks for a call under a grammar: the server keeps the answer to a schema over the tools on offer.

The prompt gains no word about it. With any that was tried, a small model finished fewer tasks.
"""

from copy import deepcopy

from ..arguments.tools import FREE_TEXT_SCHEMA
from ..common.jsonio import as_dict
from ..common.settings import Settings
from ..leaks.grammars import BARE
from ..wire.conversation import Declaration
from ..wire.events import Object
from .case import Case
from .original import Original
from .schemas import standalone

_NO_CALL = {"type": "object", "properties": {"no_call_needed": {"const": True}}, "required": ["no_call_needed"]}


def can_be_asked(original: Original, settings: Settings) -> bool:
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
        conversation.force(None)  # That is a grammar too, and a server takes only one.
    conversation.answer_by({"type": "object", "anyOf": answers})
