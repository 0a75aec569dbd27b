"""Finds the schemas inside a schema. Only keywords lead to one, never a property's name."""

from collections.abc import Iterator

from ..common.jsonio import Json, Object, as_dict, as_list
from ..common.limits import Limit

UNIONS = ("anyOf", "oneOf", "allOf")
DEFINITIONS = ("$defs", "definitions")

_BY_NAME = ("properties", "patternProperties", "dependentSchemas", *DEFINITIONS)
_DIRECT = ("items", "prefixItems", "additionalItems", "additionalProperties", "propertyNames", "contains")


def nodes(schema: Json, depth: int = 0) -> Iterator[Object]:
    """Each is given before what it holds, so it may be edited on the way."""
    Limit.NESTING_DEPTH.check(depth)
    if not isinstance(schema, dict):
        return
    yield schema
    for key, value in list(schema.items()):
        if key in _BY_NAME:
            children = list(as_dict(value).values())
        elif key in _DIRECT or key in UNIONS or key in ("then", "else"):
            children = as_list(value) or [value]
        else:
            continue
        for child in children:
            yield from nodes(child, depth + 1)
