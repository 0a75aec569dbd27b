"""Takes `^` and `$` out of a request's schema patterns, for models that copy them into values."""

import re

from .case import Case
from .walk import nodes

_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]?|.", re.DOTALL)


def unanchored(pattern: str) -> str | None:
    """The pattern without its anchors, or None if it means too much else without them."""
    pieces = _PIECE.findall(pattern)
    inner = pieces[1:] if pieces[:1] == ["^"] else pieces
    inner = inner[:-1] if inner[-1:] == ["$"] else inner
    if "^" in inner or "$" in inner:
        return None
    if len(inner) < len(pieces) and ("|" in inner or not inner):
        return None
    return "".join(inner)


def remove_anchors(case: Case) -> None:
    conversation = case.conversation
    for schema in (*(tool.schema for tool in conversation.declarations()), *conversation.output_schemas()):
        for node in nodes(schema):
            if isinstance(node.get("pattern"), str):
                node["pattern"] = unanchored(node["pattern"])
                if node["pattern"] is None:
                    del node["pattern"]
