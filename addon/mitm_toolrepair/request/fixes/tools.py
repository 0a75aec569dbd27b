"""Fixes for the tools on offer: their kinds, number, names and descriptions."""

import hashlib
import re
from dataclasses import replace

from ...common.jsonio import as_list, as_text, dicts, dumps, encode
from ...wire.conversation import PartKind
from ..causes import Cause
from ..diagnosis import Diagnosis
from ..walk import nodes
from .base import EVERY_ROUND, LOSSY_ROUNDS, Case, Fixes, Reach
from .fields import Field, most_in

_USUAL_MOST_TOOLS = 128
_GOOD_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
fixes = Fixes(Reach.SETTINGS)


def _good_name(name: str) -> str:
    if _GOOD_NAME.fullmatch(name) or not name:
        return name
    plain = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    stem = plain[-55:] if _GOOD_NAME.fullmatch(plain[-55:]) else plain[:55]
    return f"{stem}_{hashlib.sha256(encode(name)).hexdigest()[:8]}"


@fixes.harmless("empty-tools", Cause.EMPTY_TOOLS, guessed_in=EVERY_ROUND)
def drop_empty_tools(case: Case) -> None:
    """Leaves out an empty list of tools, and the parameters that go with it."""
    conversation = case.conversation
    if not conversation.body.get("tools") and not conversation.declarations():
        conversation.remove_tools()


@fixes.harmless("tool-repeated", Cause.TOOL_NAME, guessed_in=EVERY_ROUND)
def drop_repeated_tools(case: Case) -> None:
    """Leaves out a tool that is declared again in the same words."""
    tools = as_list(case.conversation.body.get("tools"))
    tools[:] = {dumps(tool): tool for tool in tools}.values()


def server_tools(diagnosis: Diagnosis, case: Case) -> list[Field]:
    """Gives none where they are all that the request offers: its answer would then be made up."""
    tools = case.conversation.server_tools() if case.request.tools else []
    kinds = [as_text(tool.get("type")) for tool in tools]
    return [Field(("tools", kind)) for kind in kinds if Cause.TOOL_KIND in diagnosis.causes or kind in diagnosis.text]


@fixes.harmless("function-tools", Cause.TOOL_KIND, reach=Reach.JSON, guessed_in=EVERY_ROUND)
def use_only_functions(case: Case) -> None:
    """Sends tools of another kind or shape as plain functions; the reply has the agent's own kinds."""
    if not case.request.server_keeps_history:
        case.conversation.use_only_functions()


@fixes.lossy("server-tools", Cause.TOOL_KIND, Cause.PLACE, aim=server_tools)
def drop_server_tool(case: Case) -> None:
    """Leaves out a tool that only the provider could run."""
    body, kind = case.conversation.body, case.target.keys[-1]
    if case.request.tools and "tools" in body:
        gone = [tool for tool in case.conversation.server_tools() if tool.get("type") == kind]
        body["tools"] = [tool for tool in dicts(body["tools"]) if tool not in gone]


def surplus_tools(diagnosis: Diagnosis, case: Case) -> list[Field]:
    """Those that the history uses stay, and then the first."""
    conversation = case.conversation
    names = [tool.name for tool in conversation.declarations()]
    count = len(names) + len(conversation.server_tools())
    most = most_in(diagnosis.message, count) or (_USUAL_MOST_TOOLS if count > _USUAL_MOST_TOOLS else count)
    used = {conversation.forced, *(call.name for call in conversation.parts(PartKind.CALL))}
    used |= {each.raw.get("tool_name") for result in conversation.parts(PartKind.RESULT) for each in result.attachments}
    surplus = [name for name in names if name not in used][::-1][: count - most]
    return [Field(("tools",), " ".join(reversed(surplus)))] if surplus else []


@fixes.lossy("too-many-tools", Cause.TOOL_COUNT, aim=surplus_tools)
def drop_surplus_tools(case: Case) -> None:
    """Leaves out the last tools that the history does not use, since the provider takes no more."""
    case.conversation.drop_tools(set(case.target.value.split(" ")))


def names_description(diagnosis: Diagnosis, _case: Case) -> list[bool]:
    return ["description" in diagnosis.text]


@fixes.harmless("tool-description", Cause.DESCRIPTION, aim=names_description, guessed_in=EVERY_ROUND)
def describe_tools(case: Case) -> None:
    """Gives tools with no description their name as one."""
    # One whose description is missing, and not null, gets one only if the error asks for it.
    for tool in case.conversation.declarations():
        is_null = tool.holder.get("description", "") is None
        if is_null or (case.target and not as_text(tool.holder.get("description"))):
            tool.holder["description"] = tool.name
        for node in nodes(tool.schema):
            if node.get("description", "") is None:
                del node["description"]


@fixes.lossy("tool-name", Cause.TOOL_NAME, reach=Reach.BOTH, guessed_in=LOSSY_ROUNDS)
def rename_tools(case: Case) -> None:
    """Gives tools names that every provider takes; the reply has the agent's own."""
    conversation = case.conversation
    for tool in conversation.declarations():
        if (name := _good_name(tool.name)) != tool.name:
            conversation.renamed[name] = conversation.renamed.pop(tool.name, (tool.namespace, tool.name))
            tool.holder["name"] = name
    for message in conversation.messages:
        for place, part in enumerate(message.parts):
            if (name := _good_name(part.name)) != part.name:
                message.parts[place] = replace(part, name=name)
    if (forced := conversation.forced) and _good_name(forced) != forced:
        conversation.force(_good_name(forced))
