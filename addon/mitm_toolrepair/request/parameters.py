"""Fixes for tools' names and descriptions, `tool_choice` and an empty list of tools."""

import hashlib
import re
from dataclasses import replace

from ..common.jsonio import as_text, encode
from ..wire.conversation import Part, PartKind
from .case import Case
from .diagnosis import Diagnosis
from .walk import nodes

_GOOD_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def _good_name(name: str) -> str:
    if _GOOD_NAME.fullmatch(name):
        return name
    plain = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    stem = plain[-55:] if _GOOD_NAME.fullmatch(plain[-55:]) else plain[:55]
    return f"{stem}_{hashlib.sha256(encode(name)).hexdigest()[:8]}"


def _has_bad_name(part: Part) -> bool:
    return (part.kind is PartKind.CALL or bool(part.name)) and not _GOOD_NAME.fullmatch(part.name)


def rename_tools(case: Case) -> None:
    conversation = case.conversation
    for tool in conversation.declarations():
        if (name := _good_name(tool.name)) != tool.name:
            conversation.renamed[name] = conversation.renamed.pop(tool.name, (tool.namespace, tool.name))
            tool.holder["name"] = name
    for message in conversation.messages:
        message.parts = [
            replace(part, name=_good_name(part.name)) if _has_bad_name(part) else part for part in message.parts
        ]
    if (forced := conversation.forced) and _good_name(forced) != forced:
        conversation.force(_good_name(forced))


def force_by_narrowing(case: Case) -> None:
    if name := case.conversation.forced:
        case.conversation.keep_only(name)
        case.conversation.force("")


def stop_forcing(case: Case) -> None:
    if case.conversation.forced is not None:
        force_by_narrowing(case)
        case.conversation.force(None)


def drop_empty_tools(case: Case) -> None:
    conversation = case.conversation
    if not conversation.body.get("tools") and not conversation.declarations():
        conversation.remove_tools()


def names_description(diagnosis: Diagnosis, _case: Case) -> list[bool]:
    return ["description" in diagnosis.text]


def describe_tools(case: Case) -> None:
    """A tool with no description gets one only if the target says that the server wants it."""
    for tool in case.conversation.declarations():
        is_null = tool.holder.get("description", "") is None
        if is_null or (case.target and not as_text(tool.holder.get("description"))):
            tool.holder["description"] = tool.name
        for node in nodes(tool.schema):
            if node.get("description", "") is None:
                del node["description"]
