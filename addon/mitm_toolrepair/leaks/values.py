"""Tagged values. Nothing in them is escaped, so their end must be worked out, and their type comes from the schema."""

import re
from collections.abc import Callable

from ..arguments.lenient import Incomplete, Malformed, read_one
from ..arguments.schema import Node, Schema, type_of
from ..jsonio import Json, loads_or
from ..limits import Limit
from .cursor import PADDING, Cursor, Token
from .markers import Pattern, Role

ELEMENT_OPENER = Pattern(r"<(?P<name>[\w.-]{1,200}+)(?P<empty> ?/)?>")

_MARKER_IN_VALUE = re.compile(rf"{re.escape(PADDING)}|<(?!<)|(?<![<\w/])/?parameter>|argument<\|sep")
_CDATA = re.compile(r"\s*<!\[CDATA\[(.*)\]\]>\s*", re.DOTALL)
_FIRST_BREAK = re.compile(r"[ \t]*+\r?\n")
_CLOSING_TAG = re.compile(r"</([^<>\n]*+)>?\s*+\Z")
_PART_OF_A_CLOSER = re.compile(r"^$|[|｜]|param|arg_|^value$")
_MOST_REREAD = 1_000_000
_UNREADABLE = object()
_STARTS_A_CALL = (Role.WRAP, Role.HEAD)


def _follows_closers(cursor: Cursor) -> bool | None:
    """After a value's closer: True if the markup goes on, False if the call closes and prose follows, else None."""
    token = cursor.take_token(Role.ARG, Role.HEAD, Role.CLOSE)
    if token is None:
        return None
    if token.role is not Role.CLOSE:
        return True
    for _ in range(8):
        if not cursor.take_token(Role.CLOSE, Role.CONTROL):
            break
    return (
        cursor.skip_space().at_end
        or cursor.ends_in_a_marker()
        or bool(cursor.take_token(*_STARTS_A_CALL, Role.RESULT, Role.THINK, Role.END_THINK, Role.ARG))
    )


def _is_mention(cursor: Cursor) -> bool:
    line = cursor.line_before(80)
    return bool(line.strip()) and line[-1] in " `\"'("


def _is_only_named(cursor: Cursor, opener: Token) -> bool:
    """An opener in a sentence, with no value or call after it, opens nothing."""
    return _is_mention(cursor) and cursor.fork(opener.end).character in tuple(" `,.;:)\"'")


def read_value(cursor: Cursor, opener: Token, is_new_key: Callable[[str], bool], *, in_thought: bool) -> str:
    """The text of the value that starts here. The cursor moves past its closer, if it has one.

    It ends for certain at its own family's closer, outside any example that it holds, where more markup follows.
    Only when the rest of the reply has no such place is the first plausible end taken.
    """
    start, depth = cursor.at, 0
    own_closers = opener.grammar.end_arg
    guess: tuple[int, int] | None = None
    holds_call = holds_example = False
    ahead = cursor.fork(start)
    while found := _MARKER_IN_VALUE.search(ahead.text, ahead.at):
        ahead.at = found.start()
        token = ahead.token()
        if token is None:
            ahead.at += 1
            continue
        end = None
        if token.role is Role.END_ARG:
            is_own = token.marker.template in own_closers
            after = _skip_doubled(ahead.fork(token.end), token, cursor.text, start) if depth == 0 else token.end
            follows = _follows_closers(ahead.fork(after))
            if is_own and depth == 0 and (follows or (follows is False and in_thought)):
                return _cut(cursor, token.start, after)
            following = ahead.fork(after).take_token(Role.ARG) if is_own and not (guess or holds_call) else None
            if following and is_new_key(following.name):  # So the opener inside was no example's.
                return _cut(cursor, token.start, after)
            depth -= is_own and depth > 0
            if follows or (follows is False and not _is_mention(ahead)):
                end = token.start, after
        elif token.role in (Role.ARG, *_STARTS_A_CALL) and _is_only_named(ahead, token):
            pass
        elif token.role is Role.ARG:
            depth += token.grammar.end_arg[:1] == own_closers[:1]
            if guess is None and not _is_mention(ahead):
                holds_example |= not is_new_key(token.name)
                end = token.start, token.start
        elif token.role is Role.CLOSE:
            if guess is None and not _is_mention(ahead) and _follows_closers(ahead.fork(token.start)):
                end = token.start, token.start
        elif token.role in _STARTS_A_CALL:
            holds_call = holds_example = True
        if guess is None and not holds_example:
            guess = end
        ahead.at = token.end
    if not cursor.final or guess is None or cursor.reread > _MOST_REREAD:
        raise Incomplete
    has_closer = guess[0] < guess[1]
    if cursor.is_cut_short and not has_closer:
        raise Incomplete  # The marker is likelier a part of the value, whose closer never came.
    cursor.reread += len(cursor.text) - guess[1]
    text = _cut(cursor, *guess)
    return text if has_closer else _without_broken_closer(text, opener, cursor.text)


def _without_broken_closer(text: str, opener: Token, whole: str) -> str:
    """For a value that the next marker ended: its own closer may be there, misspelt."""
    broken = _CLOSING_TAG.search(text, max(len(text) - 100, 0))
    if broken and (broken[1] == opener.name or _PART_OF_A_CLOSER.search(broken[1])):
        return text[: broken.start()]
    is_one_tag_a_line = whole[opener.start - 1 : opener.start] == "\n" and not opener.grammar.pads_values
    return text.removesuffix("\n") if is_one_tag_a_line else text


def _skip_doubled(cursor: Cursor, closer: Token, text: str, start: int) -> int:
    """A closer that is written twice, each time on its own line, is one closer."""
    once = cursor.at
    tag = text[closer.start : closer.end]
    if text[closer.start - 1] != "\n" or cursor.character != "\n":
        return once
    again = cursor.take_token(Role.END_ARG)
    if again is None or again.marker is not closer.marker:
        return once
    return once if tag.replace("/", "")[:-1] in text[start : closer.start] else cursor.at


def _cut(cursor: Cursor, end: int, resume: int) -> str:
    text = cursor.text[cursor.at : end]
    has_no_bracket = cursor.text.startswith(("parameter>", "/parameter>"), end)
    cursor.at = resume
    return text.removesuffix(" ") if has_no_bracket else text


def unpadded(text: str) -> str:
    """Without the line breaks that put a value's tags on lines of their own."""
    first = _FIRST_BREAK.match(text)
    inner = text[first.end() :] if first else text
    body, line_break, indent = inner.rpartition("\n")
    if not line_break or indent.strip(" \t") or (indent and not first):
        return inner
    body = body.removesuffix("\r") if first and first[0].endswith("\r\n") else body
    return body.strip() if indent and "\n" not in body else body  # An indented closer shows a pretty-printed call.


def read_element(cursor: Cursor) -> tuple[str, str] | None:
    """The key and the text of a `<key>text</key>` that starts here."""
    tag = cursor.fork().after_padding()
    is_padded = tag.at > cursor.at
    opener = tag.take(ELEMENT_OPENER)
    if not opener:
        return None
    key, depth = opener["name"], 0
    if opener["empty"]:
        cursor.at = tag.at
        return key, ""
    padding = re.escape(PADDING) * is_padded
    for found in re.compile(f"{padding}<(/?){re.escape(key)}>").finditer(cursor.text, tag.at):
        if not found[1] or depth:
            depth += -1 if found[1] else 1
        elif cursor.fork(found.end()).skip_space().character in ("<", "]", ""):
            cursor.at = found.end()
            text = cursor.text[tag.at : found.start()]
            return key, text if is_padded else unpadded(text)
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
    types, fields = schema.types(node), schema.fields(node)
    keys = {key for key, _ in children}
    if "array" in types and len(keys) <= 1 and not keys & schema.fields(schema.items(node)).keys() - {"item"}:
        return [typed(child, {}, schema, schema.items(node), depth + 1) for _, child in children]
    if len(keys) < len(children):
        return text
    fields = fields or schema.fields(schema.items(node))
    return {key: typed(child, {}, schema, fields.get(key, {}), depth + 1) for key, child in children}


def typed(text: str, attrs: dict[str, str], schema: Schema, node: Node, depth: int = 0) -> Json:
    """What the text stands for, by the tag's own word or else by the schema."""
    Limit.NESTING_DEPTH.check(depth)
    if attrs.get("string") == "true" or attrs.get("type") == "string":
        return text
    if (cdata := _CDATA.fullmatch(text)) and "]]>" not in cdata[1]:
        text = cdata[1]
    types = schema.types(node)
    is_declared_json = attrs.get("string") == "false" or "type" in attrs
    if "string" in types or not types:
        value = loads_or(text, _UNREADABLE)
        kinds = {type_of(value), "number" if type_of(value) == "integer" else ""}
        if value is _UNREADABLE:
            return text
        if isinstance(value, str):
            return value if is_declared_json else text
        return value if not types or kinds & types or (is_declared_json and value is None) else text
    value = read_one(text, _UNREADABLE)
    if value is not _UNREADABLE:
        return value
    return _nested(text, schema, node, depth) if types & {"array", "object"} else text
