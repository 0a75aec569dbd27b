"""Reads arguments that are tags, one for each, and the type that each text stands for."""

import html
import re

from ..arguments.aliases import relatives
from ..arguments.failures import Incomplete, Malformed
from ..arguments.judge import Node
from ..arguments.lenient import read_one
from ..arguments.schema import Schema, type_of
from ..arguments.tools import Tool
from ..common.jsonio import Json, loads_or
from ..common.limits import Limit
from . import values
from .cursor import Cursor, Token
from .grammars import TAG_PREFIXES
from .markers import OPENS_A_CALL, Pattern, Role
from .values import is_padded, unpadded

ELEMENT_OPENER = Pattern(r"<(?P<name>[\w.-]{1,200}+)(?P<empty> ?/)?>")

_CDATA = re.compile(r"\s*<!\[CDATA\[(.*)\]\]>\s*", re.DOTALL)
_UNREADABLE = object()
_KEY_WITHOUT_TAG = Pattern(r"[\w-]{1,200}+ ?[>=]")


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


class TaggedReader:
    """`outer` are the markers that opened the call, the outermost first."""

    def __init__(self, cursor: Cursor, tool: Tool | None, outer: list[Token], setting: values.Setting) -> None:
        self.arguments: dict[str, Json] = {}
        self.openers: list[Token] = []
        self._cursor = cursor
        self._tool = tool or Tool("")
        self._outer = outer
        self._setting = setting
        self._has_inline_value = False  # So this writer does not put values on lines of their own.

    def read_to_closer(self, sure_head: Token | None) -> None:
        """More could always follow, so only a closer or the next call shows that the arguments are whole.

        After a `sure_head`, a value may have lost its opener.
        """
        cursor = self._cursor
        while True:
            cursor.effort.spend()
            if self._read_marked():
                continue
            token = cursor.fork().skip_space().token()
            if token and (token.role in (Role.CLOSE, Role.END_SEP) or (self.arguments and token.role in OPENS_A_CALL)):
                if token.role is Role.WRAP and self._read_element():  # A field may be named as a wrapper is.
                    continue
                return
            if token and token.role is Role.END_ARG and not self.arguments:
                cursor.at = token.end
            elif not (self._read_element() or (sure_head and not token and self._read_bare_value(sure_head))):
                raise Incomplete if cursor.skip_space().at_end or cursor.ends_in_a_marker() else Malformed

    def read_to_end_tag(self) -> None:
        cursor = self._cursor
        while not cursor.skip_space().text.startswith("</", cursor.at):
            if not (self._read_marked() or self._read_element()):
                raise Incomplete if cursor.at_end else Malformed

    def read_after(self, opener: Token) -> None:
        self._cursor.at = opener.end
        self.openers.append(opener)
        key = html.unescape(opener.name) if "key" in opener.attrs else opener.name
        if opener.is_empty:
            misplaced = opener.attrs.get("string", "true")
            text = opener.attrs.get("value", "" if misplaced in ("true", "false") else misplaced)
        elif self._setting.is_in_sentence and self._cursor.character in tuple(" `,.;:)"):
            raise Malformed  # The sentence goes on, so the tag was only named.
        else:
            text = self._without_layout(self._read_text(opener, key), opener)
        self._store(key, text, opener.attrs)

    def _without_layout(self, text: str, opener: Token) -> str:
        """Only what this family puts round a value goes."""
        grammars = opener.marker.grammars
        for token in self._outer:
            grammars = [grammar for grammar in grammars if grammar in token.marker.grammars] or grammars
        if grammars[0].has_cdata:
            return without_cdata(text)
        if self._cursor.text[opener.start : opener.end].rpartition("<")[2].startswith("/"):
            # The key's closer is the last tag, so the break stood before a lost opener.
            return text.removeprefix("\n")
        if not grammars[0].pads_values or (self._has_inline_value and not values.is_padded(text)):
            return text
        self._has_inline_value |= "\n" not in text
        return values.unpadded(text)

    def _read_marked(self) -> bool:
        token = self._cursor.fork().skip_space().token(in_call=True)
        # DeepSeek may write an argument as an `invoke` that closes itself.
        if token is None or not (token.role is Role.ARG or (token.is_empty and token.name in self._tool.fields)):
            return False
        self.read_after(token)
        return True

    def _read_text(self, opener: Token, key: str) -> str:
        def is_new_field(other: str) -> bool:
            return other in self._tool.fields and other != key and other not in self.arguments

        return values.read_value(self._cursor, opener, values.Surroundings(self._outer, is_new_field, self._setting))

    def _read_element(self) -> bool:
        ahead = self._cursor.fork().skip_space()
        opener = ahead.after_prefix().peek(ELEMENT_OPENER)
        if not opener or (ahead.token() and not relatives(opener["name"], self._tool.fields)):
            return False
        if element := read_element(ahead):
            self._cursor.at = ahead.at
            self._store(*element, {})
        return element is not None

    def _read_bare_value(self, head: Token) -> bool:
        """It can only be for the one field that the tool requires."""
        ahead, required = self._cursor.fork().skip_space(), self._tool.required
        if self.arguments or len(required) != 1 or not head.grammar.end_arg:
            return False
        if ahead.character in ("", "<", "[", "`") or ahead.peek(_KEY_WITHOUT_TAG):
            return False
        text = self._read_text(head, required[0]).strip()
        if text.partition("\n")[0].strip(" :") in self._tool.fields or "</" in text:
            raise Malformed
        self._store(required[0], text, {})
        return True

    def _store(self, key: str, text: str, attrs: dict[str, str]) -> None:
        fields = self._tool.fields
        field = key if key in fields else next(iter(relatives(key, fields)), "")
        value = typed(text, attrs, self._tool.schema, fields.get(field, {}))
        if self.arguments.setdefault(key, value) != value:
            raise Malformed  # Two values for one key: a value held markup, or two calls ran together.
