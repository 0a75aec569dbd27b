"""Arguments that are written as JSON, or as the keywords of a Python call. Nothing is ever evaluated."""

from ..arguments.lenient import Incomplete, Malformed, Reader
from ..jsonio import Json
from .cursor import Cursor
from .markers import Pattern, Role

_KEYWORD = Pattern(r"([\w-]{1,200}+)\s{0,8}+[=:]")
_MORE_MEMBERS = Pattern(r'["}]|,\s{0,80}+"')
_MOST_STRAY_BRACES = 3


def _read_value(cursor: Cursor, *, python: bool = False, bare_text: bool = False) -> Json:
    reader = Reader(cursor.text, cursor.at, final=cursor.final)
    reader.python, reader.bare_text = python, bare_text
    reader.at_closer = lambda: cursor.sees(Role.CLOSE, at=reader.at)
    try:
        return reader.value()
    finally:
        cursor.at = reader.at


def read_json(cursor: Cursor, *, bare_text: bool = False) -> Json:
    value = _read_value(cursor, bare_text=bare_text)
    ahead = cursor.fork()
    for _ in range(_MOST_STRAY_BRACES):  # They go, if the markup ends with them.
        if ahead.skip_space().character not in ("}", "]", ">") or ahead.token():
            break
        ahead.at += 1
        if ahead.fork().skip_space().at_end or ahead.sees(Role.CLOSE):
            cursor.at = ahead.at
            return value
    if cursor.peek(_MORE_MEMBERS):  # An unescaped quote has ended the JSON early.
        raise Malformed
    return value


def read_keywords(cursor: Cursor, required: list[str]) -> Json:
    """`(key=value, ...)`. A value with no key must be for the one field in `required` that is left."""
    cursor.expect("(")
    named: dict[str, Json] = {}
    unnamed: list[Json] = []
    while cursor.skip_space().character != ")":
        keyword = cursor.take(_KEYWORD)
        if keyword and keyword[1] not in named:
            named[keyword[1]] = _read_value(cursor, python=True)
        elif keyword or named:
            raise Incomplete if cursor.at_end else Malformed
        else:
            unnamed.append(_read_value(cursor, python=cursor.character != "{"))
        if cursor.skip_space().character != ")":
            cursor.expect(",")
    cursor.expect(")")
    if not named and len(unnamed) == 1 and isinstance(unnamed[0], dict):
        return unnamed[0]
    free = [field for field in required if field not in named]
    if unnamed and not len(unnamed) == len(free) == 1:
        raise Malformed  # The order of a schema's fields is no signature.
    return dict(zip(free, unnamed, strict=False)) | named
