"""A reader for the JSON and Python literals that models write. It never closes what was cut off."""

import re
from collections.abc import Sequence
from typing import Protocol

from ..common.jsonio import ExactFloat, Json
from ..common.limits import Limit
from .backslashes import Strings, read_alike
from .failures import Incomplete, Malformed

# Outside a string, a written-out `\n` can only be white space.
_SPACE = re.compile(r"(?:\s|\\[nrt])*+")
_OPENING_QUOTE = re.compile(r"""r?(?:\"\"\"|'''|["'])|“""")
_STRING_BODY = {
    quote: re.compile(rf"(?:[^\\{quote[0]}]++|\\.|(?!{quote}){quote[0]})*+", re.DOTALL)
    for quote in ('"', "'", '"""', "'''", "”")
}
_BARE_KEY = re.compile(r"[\w$@][\w$@. -]{0,200}+")
_BARE_VALUE = re.compile(r"""[^\s,{}\[\]()<>"'=;\\]++""")
_BARE_TEXT = re.compile(r"""[^,{}\[\]<>"\n]++""")
_LOST_OPENING_QUOTE = re.compile(r"""([^,{}\[\]<>"'\n\\]{1,500}+)(?:(")\s{0,8}+(?:([,})])|\Z)|\Z)""")
_ANOTHER_MEMBER = re.compile(r""",\s*+["']?[\w-]++["']?\s*+[:=]""")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,4000})(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_QUOTE_THEN_WORD = re.compile(r'"\w')
_ASSIGN = re.compile(r"=>|[:=]")
_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_FENCE = re.compile(r"\s*+```\w*+(.*)```\s*+", re.DOTALL)
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)', re.DOTALL)
_BETWEEN_VALUES = re.compile(r"[\s,;}\]]*+")


class Closers(Protocol):
    """The markup round a literal, whose closer shows that the writer has finished."""

    def closes_at(self, at: int) -> bool: ...

    def first_close(self, start: int, end: int) -> int | None:
        """Where the call is closed in this range, if nothing opens before that, and only another call follows."""


class LiteralReader:
    """Reads values from `text`, moving `at`. After Malformed, `at` is where reading failed."""

    def __init__(
        self,
        text: str,
        strings: Strings,
        at: int = 0,
        *,
        final: bool = True,  # No more text will come.
        raw_quotes: Sequence[str] = (),  # Nothing between two of these is escaped.
        markup: Closers | None = None,
        is_python: bool = False,  # Double-quoted strings have Python's escapes too.
        has_bare_text: bool = False,  # A string may have no quotes.
    ) -> None:
        self.text = text
        self.at = at
        self._strings = strings
        self._final = final
        self._raw_quotes = tuple(raw_quotes)
        self._markup = markup
        self._is_python = is_python
        self._has_bare_text = has_bare_text

    def values(self) -> list[Json]:
        values: list[Json] = []
        while not values or self.at < len(self.text):
            values.append(self.value())
            self._take(_BETWEEN_VALUES)
        return values

    def value(self, closers: str = "") -> Json:
        """`closers` are the brackets that are open round it, the innermost first."""
        Limit.NESTING_DEPTH.check(len(closers))
        first = self._peek()
        if first == "{":
            return self._object("}" + closers)
        if first in "[(":
            return self._array(("]" if first == "[" else ")") + closers)
        if self._at_quote():
            text = self._string(closers)
            self._skip_dangling_quote()
            return text
        return self._unquoted(is_nested=bool(closers))

    def _peek(self) -> str:
        """The next character that is not white space."""
        self._take(_SPACE)
        if self.at == len(self.text) or self._ends_within("\\n", *self._raw_quotes, "=>", "r'", "--"):
            raise Incomplete
        return self.text[self.at]

    def _skip(self, literal: str) -> bool:
        self._peek()
        if not self.text.startswith(literal, self.at):
            return False
        self.at += len(literal)
        return True

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.at)
        if not found:
            return ""
        self.at = found.end()
        return found[0]

    def _ends_within(self, *tokens: str) -> bool:
        if self._final or len(self.text) - self.at > 16:
            return False
        rest = self.text[self.at :]
        return any(token != rest and token.startswith(rest) for token in tokens)

    def _at_closer(self) -> bool:
        return self._markup is not None and self._markup.closes_at(self.at)

    def _raw_quote(self) -> str:
        return next((quote for quote in self._raw_quotes if self.text.startswith(quote, self.at)), "")

    def _at_quote(self) -> bool:
        return bool(_OPENING_QUOTE.match(self.text, self.at) or self._raw_quote())

    def _skip_dangling_quote(self) -> bool:
        if self._markup and self._ends_within(*self._raw_quotes):
            raise Incomplete
        quote = self._raw_quote()
        self.at += len(quote)
        return bool(quote)

    def _unquoted(self, *, is_nested: bool) -> Json:
        if is_nested and self._markup and (lost := _LOST_OPENING_QUOTE.match(self.text, self.at)):
            if lost[3]:
                self.at = lost.end(2)
                return lost[1]
            if not self._final:
                raise Incomplete
        word = self._take(_BARE_TEXT if self._has_bare_text and is_nested else _BARE_VALUE).rstrip()
        if self.at == len(self.text) and (is_nested or not self._final):
            raise Incomplete
        if word and self._skip_dangling_quote():
            return word
        if word in _WORDS:
            return _WORDS[word]
        if number := _NUMBER.fullmatch(word):
            return ExactFloat(word) if number.lastindex else int(word)
        if word and is_nested and self._has_bare_text:
            return word
        raise Malformed

    def _string(self, closers: str = "") -> str:
        if self._ends_within('"""', "'''", 'r"""', "r'''"):
            raise Incomplete
        if quote := self._raw_quote():
            start, is_raw = self.at + len(quote), True
            end = self.text.find(quote, start)
        else:
            opener = self._take(_OPENING_QUOTE)
            start, is_raw, quote = self.at, opener[0] == "r", opener.lstrip("r").replace("“", "”")
            self._take(_STRING_BODY[quote])
            end = self.at if self.text.startswith(quote, self.at) else -1
        if (unquoted_end := self._end_without_quote(start, end, closers)) is not None:
            end = self.at = unquoted_end
        elif end >= 0:
            self.at = end + len(quote)
        else:
            raise Incomplete
        body = self.text[start:end]
        return body if is_raw else self._strings.decode(body, is_python=self._is_python or quote not in '"”')

    def _end_without_quote(self, start: int, end: int, closers: str) -> int | None:
        """Where a string ends whose closing quote was lost: before the brackets and the marker that close the call."""
        if not (self._markup and closers and (end >= 0 or self._final)):
            return None
        close = self._markup.first_close(start, end if end >= 0 else len(self.text))
        if close is None:
            return None
        body = self.text[start:close].rstrip()
        if not body.endswith(closers):
            return None
        if _ANOTHER_MEMBER.search(body):
            raise Malformed
        return start + len(body) - len(closers)

    def _array(self, closers: str) -> list[Json]:
        self.at += 1
        items: list[Json] = []
        comma = False
        while not self._skip(closers[0]):
            if items and not comma:
                raise Malformed
            items.append(self.value(closers))
            comma = self._skip(",")
        if closers[0] == ")" and len(items) == 1 and not comma:
            raise Malformed  # An expression in brackets is no tuple.
        return items

    def _object(self, closers: str) -> Json:
        self.at += 1
        if self._peek() == "{":  # Doubled, as in a format string.
            inner = self.value(closers)
            if not self._skip("}") and not self._at_closer():
                raise Malformed
            return inner
        members: dict[str, Json] = {}
        while not self._skip("}"):
            is_flag = self._skip("--")
            key = self._key(is_flag)
            self._peek()
            if self._take(_ASSIGN) or is_flag:
                value = self.value(closers)
            elif "=" in key and not members:  # {"function=read", ...
                key, _, value = key.replace('"', "").partition("=")
            else:
                raise Malformed
            if members.setdefault(key, value) != value:
                raise Malformed  # One of the two values would be lost.
            if not self._skip(",") and self._peek() not in "}-":
                if self._at_closer():
                    break
                raise Malformed
        return members

    def _key(self, is_flag: bool) -> str:
        if not self._at_quote():
            key = self._take(_BARE_VALUE if is_flag else _BARE_KEY).rstrip()
            if not key:
                self._peek()
                raise Malformed
            return key
        key = self._string()
        if key.endswith("=") and _QUOTE_THEN_WORD.match(self.text, self.at - 1):  # {"name="read", ...
            self.at -= 1
            key += self._string()
        return key


def read_all(text: str, raw_quotes: Sequence[str] = ()) -> list[Json]:
    """Every value in a text that holds nothing else, apart from a fence and stray closing braces."""
    fenced = _FENCE.fullmatch(text)
    source = fenced[1] if fenced else text
    return read_alike(lambda strings: LiteralReader(source, strings, raw_quotes=raw_quotes).values())


def read_one(text: str, default: Json = None) -> Json:
    """The one value that is the whole text, or `default`."""
    try:
        values = read_all(text)
    except (Incomplete, Malformed):
        return default
    return values[0] if len(values) == 1 else default


def is_closed(text: str) -> bool:
    """Whether every string and bracket that JSON text opens is closed. It has no limit, since it builds nothing."""
    bare = _JSON_STRING.sub("", text + " .")  # A string that is open takes the full stop with it.
    return bare.endswith(".") and bare.count("{") <= bare.count("}") and bare.count("[") <= bare.count("]")
