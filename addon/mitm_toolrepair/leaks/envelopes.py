"""Calls that are written as one JSON value, name and all."""

from typing import NamedTuple

from ..arguments.failures import Malformed
from ..arguments.tools import Toolbox
from ..common.jsonio import Json, as_dict

NAME_KEYS = (
    *("name", "tool", "function", "tool_name", "function_name", "recipient_name"),
    *("tool_call", "function_call", "toolName", "functionName", "action", "call"),
)
ARGUMENT_KEYS = (
    *("arguments", "parameters", "args", "input", "params", "tool_input"),
    *("tool_args", "tool_arguments", "function_args", "action_input", "kwargs"),
)
NESTING_KEYS = (
    *("function", "tool_call", "function_call", "tool_calls", "tool_uses"),
    *("functionCall", "function_calls", "tool_use", "tool"),
)
LABEL_KEYS = ("type", "id", "index", "call_id", "tool_call_id")
REHEARSAL_KEY = "action_input"  # Grok rehearses each native call so in its reasoning.
_REMARK_KEYS = ("thought", "thoughts", "reason", "reasoning", "explanation", "description")


class Written(NamedTuple):
    name: str
    arguments: Json


def _is_definition(envelope: dict[str, Json]) -> bool:
    parameters = as_dict(envelope.get("parameters"))
    is_schema = parameters.get("type") == "object" and "properties" in parameters
    return is_schema or "input_schema" in envelope or {"description", "parameters"} <= envelope.keys()


def unpack(value: Json, tools: Toolbox, *, is_marked: bool) -> list[Written]:
    """Gives the calls in an envelope. With no marker, it must have exactly the plain form."""
    if isinstance(value, list) and value:
        return [call for item in value for call in unpack(item, tools, is_marked=is_marked)]
    if not isinstance(value, dict) or _is_definition(value):
        raise Malformed
    name_key = next((key for key in NAME_KEYS if isinstance(value.get(key), str)), None)
    if name_key is None:
        return _unpack_nameless(value, tools, is_marked)
    tool = tools.find(value[name_key])
    fields = tool.fields if tool else {}
    rest = {key: item for key, item in value.items() if key != name_key and (key not in LABEL_KEYS or key in fields)}
    arguments_key = next((key for key in ARGUMENT_KEYS if key in rest), None)
    if arguments_key is None or (arguments_key in fields and not isinstance(rest[arguments_key], dict)):
        if not is_marked or ("description" in rest and "description" not in fields):
            raise Malformed
        return [Written(value[name_key], rest)]
    arguments = rest.pop(arguments_key)
    strays = {key: item for key, item in rest.items() if key not in LABEL_KEYS}
    if strays and not is_marked:
        raise Malformed
    # A brace that closed too early leaves arguments outside, which may narrow the call.
    strays = {key: item for key, item in strays.items() if key in fields or key not in _REMARK_KEYS}
    if arguments in (None, ""):
        arguments = {}
    if strays and (
        not isinstance(arguments, dict) or any(arguments.get(key, item) != item for key, item in strays.items())
    ):
        raise Malformed
    return [Written(value[name_key], arguments | strays if strays else arguments)]


def _unpack_nameless(value: dict[str, Json], tools: Toolbox, is_marked: bool) -> list[Written]:
    content = [(key, item) for key, item in value.items() if key not in LABEL_KEYS]
    if len(content) == 1:
        ((key, item),) = content
        if isinstance(item, dict) and tools.find(key):
            return [Written(key, item)]
        if key in NESTING_KEYS:
            return unpack(item, tools, is_marked=is_marked)
    raise Malformed
