"""Fixes for tool names, `tool_choice` and other parameters."""

import hashlib
import re
from dataclasses import replace

from ..common.jsonio import encode
from ..wire.conversation import Conversation, PartKind
from .case import Case
from .refusal import Refusal

_GOOD_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
# Without one of these the request would be another, or the provider would store what the agent asked it not to.
_ESSENTIAL = frozenset(
    [
        "model",
        "messages",
        "input",
        "contents",
        "system",
        "instructions",
        "tools",
        "tool_choice",
        "stream",
        "role",
        "content",
        "parts",
        "text",
        "type",
        "id",
        "name",
        "function",
        "parameters",
        "input_schema",
        "description",
        "arguments",
        "output",
        "tool_calls",
        "tool_call_id",
        "tool_use_id",
        "previous_response_id",
        "conversation",
        "response_format",
        "image_url",
        "source",
        "signature",
        "data",
    ]
)


def _good_name(name: str) -> str:
    if _GOOD_NAME.fullmatch(name):
        return name
    plain = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    stem = plain[-55:] if _GOOD_NAME.fullmatch(plain[-55:]) else plain[:55]
    return f"{stem}_{hashlib.sha256(encode(name)).hexdigest()[:8]}"


def rename_tools(case: Case) -> None:
    conversation = case.conversation
    for tool in conversation.declarations():
        if (name := _good_name(tool.name)) != tool.name:
            conversation.renamed[name], tool.holder["name"] = tool.name, name
    for message in conversation.messages:
        message.parts = [
            replace(part, name=_good_name(part.name)) if part.kind is PartKind.CALL or part.name else part
            for part in message.parts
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


def fields_named_in(refusal: Refusal, conversation: Conversation) -> frozenset[str]:
    """The request's fields that the error names as fields: in quotes, in a path, or as a word of code."""
    words = re.findall(
        r"""(?<=['"`.:=(]) ?(\w+)(?![ \w-]{3})|(\w+_\w+)|(?:parameter|field|argument|property|key)s?:? (\w+)"""
        r"""|(?m:^)(\w+)(?::| is)""",
        refusal.text,
    )
    present = {key for holder in conversation.holders() for key in holder}
    kept = {"store", "max_output_tokens"} - set(conversation.optional_fields)
    if "max_tokens" not in conversation.renamed_fields:
        kept.add("max_tokens")
    return frozenset(present.intersection(word for found in words for word in found) - _ESSENTIAL - kept)


def drop_fields(case: Case) -> None:
    conversation = case.conversation
    for holder in conversation.holders():
        for key in [key for key in holder if key in case.refused_fields]:
            value, other = holder.pop(key), conversation.renamed_fields.get(key)
            if other and other not in case.refused_fields and holder is conversation.body:
                holder.setdefault(other, value)
