"""Reads arguments that are JSON, or the keywords of a Python call. Nothing is evaluated."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..arguments.backslashes import Strings, read_alike
from ..arguments.failures import Incomplete, Malformed
from ..arguments.lenient import LiteralReader
from ..common.jsonio import Json
from .cursor import Cursor, Sequel, closers_at
from .grammars import RAW_QUOTES
from .markers import OPENS_A_CALL, Pattern, Role, with_roles

_KEYWORD = Pattern(r"([\w-]{1,200}+)\s{0,8}+[=:]")
_MORE_MEMBERS = Pattern(r'["}]|,\s{0,80}+"')
_MOST_STRAY_BRACES = 3


@dataclass
class _Closers:
    cursor: Cursor

    def closes_at(self, at: int) -> bool:
        return self.cursor.sees(Role.CLOSE, at)

    def first_close(self, start: int, end: int) -> int | None:
        cursor = self.cursor
        found = with_roles(Role.CLOSE, *OPENS_A_CALL).search(cursor.text, start, end)
        if not found or not cursor.sees(Role.CLOSE, found.start()):
            return None
        sequel = closers_at(cursor.fork(found.start())).sequel
        is_last = sequel is Sequel.NOTHING and not cursor.is_cut_short
        return found.start() if is_last or sequel is Sequel.MARKUP else None


def _value(cursor: Cursor, strings: Strings, closers: str = "", **dialect: bool) -> Json:
    markup = _Closers(cursor)
    reader = LiteralReader(
        cursor.text, strings, cursor.at, final=cursor.final, raw_quotes=RAW_QUOTES, markup=markup, **dialect
    )
    try:
        return reader.value(closers)
    finally:
        cursor.at = reader.at


def _read_alike(cursor: Cursor, read: Callable[[Strings], Json]) -> Json:
    start = cursor.at

    def from_the_start(strings: Strings) -> Json:
        cursor.at = start
        return read(strings)

    return read_alike(from_the_start)


def read_json(cursor: Cursor, *, has_bare_text: bool = False) -> Json:
    value = _read_alike(cursor, partial(_value, cursor, has_bare_text=has_bare_text))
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


def read_keywords(cursor: Cursor, required: list[str], closers: str = ")") -> Json:
    """Reads `(key=value, ...)`. A value with no key is for the one required field left."""
    return _read_alike(cursor, partial(_keywords, cursor, required, closers))


def _keywords(cursor: Cursor, required: list[str], closers: str, strings: Strings) -> Json:
    cursor.expect("(")
    named: dict[str, Json] = {}
    unnamed: list[Json] = []
    while cursor.skip_space().character != ")":
        keyword = cursor.take(_KEYWORD)
        if keyword and keyword[1] not in named:
            named[keyword[1]] = _value(cursor, strings, closers, is_python=True)
        elif keyword or named:
            raise Incomplete if cursor.at_end else Malformed
        else:
            unnamed.append(_value(cursor, strings, closers, is_python=cursor.character != "{"))
        if cursor.skip_space().character != ")":
            cursor.expect(",")
    cursor.expect(")")
    if not named and len(unnamed) == 1 and isinstance(unnamed[0], dict):
        return unnamed[0]
    free = [field for field in required if field not in named]
    if unnamed and not len(unnamed) == len(free) == 1:
        raise Malformed  # The order of a schema's fields is no signature.
    return dict(zip(free, unnamed, strict=False)) | named
