"""Values that are written as `<key>text</key>`, and the type that a tagged value's text stands for."""

import re

from ..arguments.failures import Incomplete, Malformed
from ..arguments.judge import Node
from ..arguments.lenient import read_one
from ..arguments.schema import Schema, type_of
from ..common.jsonio import Json, loads_or
from ..common.limits import Limit
from .cursor import Cursor
from .grammars import TAG_PREFIXES
from .markers import Pattern
from .values import is_padded, unpadded

ELEMENT_OPENER = Pattern(r"<(?P<name>[\w.-]{1,200}+)(?P<empty> ?/)?>")

_CDATA = re.compile(r"\s*<!\[CDATA\[(.*)\]\]>\s*", re.DOTALL)
_UNREADABLE = object()


def without_cdata(text: str) -> str:
    cdata = _CDATA.fullmatch(text)
    return cdata[1] if cdata and "]]>" not in cdata[1] else text


def read_element(cursor: Cursor) -> tuple[str, str] | None:
    """Gives the key and the text of a `<key>text</key>` that starts here."""
    tag = cursor.fork().after_prefix()
    prefix = cursor.text[cursor.at : tag.at]
    opener = tag.take(ELEMENT_OPENER)
    if not opener:
        return None
    key, depth = opener["name"], 0
    if opener["empty"]:
        cursor.at = tag.at
        return key, ""
    twins = re.compile(rf"{re.escape(prefix)}<(?:(/){re.escape(key)}|{re.escape(key)}(?:\s[^<>]{{0,500}}+(?<!/))?)>")
    for found in twins.finditer(cursor.text, tag.at):
        cursor.effort.spend()
        if not found[1]:
            depth += 1
        elif depth:
            depth -= 1
        elif cursor.fork(found.end()).skip_space().character in ("<", "]", ""):
            cursor.at = found.end()
            text = cursor.text[tag.at : found.start()]
            return key, unpadded(text) if is_padded(text) and not prefix else text
    raise Incomplete


def _children(text: str) -> list[tuple[str, str]]:
    cursor, children = Cursor(text, final=True), []
    while not cursor.skip_space().at_end:
        child = read_element(cursor)
        if child is None:
            raise Malformed
        children.append(child)
    return children


def _nested(text: str, schema: Schema, node: Node, depth: int) -> Json:
    try:
        children = _children(text)
    except (Incomplete, Malformed):
        return text
    items = schema.items(node)
    by_key: dict[str, list[str]] = {}
    for key, child in children:
        by_key.setdefault(key, []).append(child)
    own_keys = schema.fields(items).keys() - {"item"}
    if "array" in schema.types(node) and len(by_key) <= 1 and own_keys.isdisjoint(by_key):
        return [typed(child, {}, schema, items, depth + 1) for _, child in children]
    fields, members = schema.fields(node) or schema.fields(items), {}
    for key, texts in by_key.items():
        field = fields.get(key, {})
        if len(texts) == 1:
            members[key] = typed(texts[0], {}, schema, field, depth + 1)
        else:
            members[key] = [typed(each, {}, schema, schema.items(field), depth + 1) for each in texts]
    return members


def typed(text: str, attrs: dict[str, str], schema: Schema, node: Node, depth: int = 0) -> Json:
    """Gives what the text stands for, by the tag's own word or else by the schema."""
    Limit.NESTING_DEPTH.check(depth)
    if attrs.get("string") == "true" or attrs.get("type") in ("string", "str"):
        return text
    types = schema.types(node)
    if text.strip() == "None" and "null" in types:  # As a chat template prints it.
        return None
    if types and "string" not in types:
        value = read_one(text, _UNREADABLE)
        if value is not _UNREADABLE:
            return value
        return _nested(text, schema, node, depth) if types & {"array", "object"} else text
    is_declared_json = attrs.get("string") == "false" or "type" in attrs
    value = loads_or(text, _UNREADABLE)
    if value is _UNREADABLE:
        if not types and text.startswith(TAG_PREFIXES):
            return _nested(text, schema, node, depth)
        return text
    if is_declared_json and (not types or value is None or isinstance(value, str)):
        return value
    kinds = {"integer", "number"} if type_of(value) == "integer" else {type_of(value)} - {"string"}
    is_untyped_field = not types and bool(schema.fields(schema.root))  # With no schema at all, nothing is guessed.
    return value if kinds & types or (kinds and is_untyped_field) else text
