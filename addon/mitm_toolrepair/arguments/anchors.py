"""Takes `^` and `$` out of a request's schema patterns, for models that copy them into values."""

import re

from ..jsonio import Json, as_dict, as_list
from ..limits import Limit

_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]?|.", re.DOTALL)
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_SCHEMAS = ("items", "prefixItems", "additionalItems", "additionalProperties", "propertyNames", "contains")
_SCHEMAS_COMBINED = ("anyOf", "oneOf", "allOf", "then", "else")


def unanchored(pattern: str) -> str | None:
    """The pattern without its anchors, or None if it means too much else without them."""
    pieces = _PIECE.findall(pattern)
    inner = pieces[pieces[:1] == ["^"] : len(pieces) - (pieces[-1:] == ["$"])]
    if "^" in inner or "$" in inner:
        return None
    if len(inner) < len(pieces) and ("|" in inner or not inner):
        return None
    return "".join(inner)


def remove_anchors(schema: Json, depth: int = 0) -> bool:
    """Edits the schema in place, and says whether anything changed."""
    Limit.NESTING_DEPTH.check(depth)
    if not isinstance(schema, dict):
        return False
    changed = False
    if isinstance(pattern := schema.get("pattern"), str) and (bare := unanchored(pattern)) != pattern:
        changed = True
        if bare is None:
            del schema["pattern"]
        else:
            schema["pattern"] = bare
    for key, value in schema.items():
        if key in _SCHEMA_MAPS or key in _SCHEMAS or key in _SCHEMAS_COMBINED:
            for child in as_dict(value).values() if key in _SCHEMA_MAPS else as_list(value) or [value]:
                changed |= remove_anchors(child, depth + 1)
    return changed
