"""A reader for the JSON and Python literals that models write. It never closes what was cut off."""

import json
import re
from collections.abc import Callable

from ..jsonio import ExactFloat, Json
from ..limits import Limit

_RAW_QUOTES = ('<|"|>', "<escape>")  # Gemma's; nothing between them is escaped.

# Outside a string, a written-out `\n` can only be white space.
_SPACE = re.compile(r"(?:\s|\\[nrt])*+")
_OPENING_QUOTE = re.compile(r"""<\|"\|>|<escape>|r?(?:\"\"\"|'''|["'])|“""")
_STRING_BODY = {
    quote: re.compile(rf"(?:[^\\{quote[0]}]++|\\.|(?!{quote}){quote[0]})*+", re.DOTALL)
    for quote in ('"', "'", '"""', "'''", "”")
}
_BARE_KEY = re.compile(r"[\w$@][\w$@. -]{0,200}+")
_BARE_VALUE = re.compile(r"""[^\s,{}\[\]()<>"'=;\\]++""")
_BARE_TEXT = re.compile(r"""[^,{}\[\]<>"\n]++""")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,4000})(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_QUOTE_THEN_WORD = re.compile(r'"\w')
_ASSIGN = re.compile(r"=>|[:=]")
_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_ESCAPE = re.compile(r"'\\''|\\(?:u[0-9a-fA-F]{4}|.)", re.DOTALL)
_PYTHON_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|[0-7]{1,3}|.)", re.DOTALL)
_PATH_OR_REGEX = re.compile(r"[A-Za-z]:\\.*|\S*")
_PLAIN_ESCAPES = {"\\": "\\", '"': '"', "'": "'", "/": "/"}
_LINE_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_PYTHON_ESCAPES = _PLAIN_ESCAPES | _LINE_ESCAPES | {"/": "\\/", "a": "\a", "b": "\b", "f": "\f", "v": "\v", "\n": ""}
_FENCE = re.compile(r"\s*+```\w*+(.*)```\s*+", re.DOTALL)
_BETWEEN_VALUES = re.compile(r"[\s,;}\]]*+")


class Incomplete(Exception):
    """The text ends before it shows what this is."""


class Malformed(Exception):
    """No continuation of the text could make this readable."""


def join_surrogates(text: str) -> str:
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _unescape_json(body: str) -> str:
    try:
        return str(json.loads(f'"{body}"', strict=False))
    except ValueError:
        pass
    # The writer did not escape its backslashes, so `\b` is a word boundary, and `\n` may begin a folder's name.
    escapes = _PLAIN_ESCAPES if _PATH_OR_REGEX.fullmatch(body) else _PLAIN_ESCAPES | _LINE_ESCAPES

    def character(escape: re.Match[str]) -> str:
        code = escape[0][1:]
        return chr(int(code[1:], 16)) if len(code) == 5 else escapes.get(code, escape[0])

    return join_surrogates(_ESCAPE.sub(character, body))


def _unescape_python(body: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[0][1:]
        if code[0] in "01234567":
            return chr(int(code, 8))
        return chr(int(code[1:], 16)) if len(code) > 1 else _PYTHON_ESCAPES.get(code, escape[0])

    return join_surrogates(_PYTHON_ESCAPE.sub(character, body))


class Reader:
    """Reads values from `text`, moving `at`. After Malformed, `at` is where reading failed."""

    def __init__(self, text: str, at: int = 0, *, final: bool = True) -> None:
        self.text = text
        self.at = at
        self.final = final  # No more text will come.
        self.python = False  # Double-quoted strings have Python's escapes too.
        self.bare_text = False  # A string may have no quotes.
        self.at_closer: Callable[[], bool] = lambda: False  # A marker here shows that the writer has finished.

    def peek(self) -> str:
        """The next character that is not white space."""
        self._take(_SPACE)
        if self.at == len(self.text) or (not self.final and self._ends_within("\\n", *_RAW_QUOTES, "=>", "r'", "--")):
            raise Incomplete
        return self.text[self.at]

    def skip(self, literal: str) -> bool:
        self.peek()
        found = self.text.startswith(literal, self.at)
        self.at += len(literal) * found
        return found

    def values(self) -> list[Json]:
        values: list[Json] = []
        while not values or self.at < len(self.text):
            values.append(self.value())
            self._take(_BETWEEN_VALUES)
        return values

    def value(self, depth: int = 0) -> Json:
        Limit.NESTING_DEPTH.check(depth)
        first = self.peek()
        if first == "{":
            return self._object(depth)
        if first in "[(":
            return self._array("]" if first == "[" else ")", depth)
        if _OPENING_QUOTE.match(self.text, self.at):
            return self._string()
        word = self._take(_BARE_TEXT if self.bare_text and depth else _BARE_VALUE).rstrip()
        if self.at == len(self.text) and (depth or not self.final):
            raise Incomplete
        if word in _WORDS:
            return _WORDS[word]
        if number := _NUMBER.fullmatch(word):
            return ExactFloat(word) if number.lastindex else int(word)
        if word and depth and self.bare_text:
            return word
        raise Malformed

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.at)
        if not found:
            return ""
        self.at = found.end()
        return found[0]

    def _ends_within(self, *tokens: str) -> bool:
        rest = self.text[self.at : self.at + 8]
        return any(token != rest and token.startswith(rest) for token in tokens)

    def _string(self) -> str:
        if not self.final and self._ends_within('"""', "'''", 'r"""', "r'''"):
            raise Incomplete
        opener = self._take(_OPENING_QUOTE)
        quote = opener.lstrip("r").replace("“", "”")
        start = self.at
        end = self.text.find(quote, start) if quote in _RAW_QUOTES else start + len(self._take(_STRING_BODY[quote]))
        if end < 0 or not self.text.startswith(quote, end):
            raise Incomplete
        body, self.at = self.text[start:end], end + len(quote)
        if quote in _RAW_QUOTES or opener[0] == "r" or "\\" not in body:
            return body
        return _unescape_json(body) if quote in '"”' and not self.python else _unescape_python(body)

    def _array(self, closer: str, depth: int) -> list[Json]:
        self.at += 1
        items: list[Json] = []
        comma = False
        while not self.skip(closer):
            if items and not comma:
                raise Malformed
            items.append(self.value(depth + 1))
            comma = self.skip(",")
        if closer == ")" and len(items) == 1 and not comma:
            raise Malformed  # An expression in brackets is no tuple.
        return items

    def _object(self, depth: int) -> Json:
        self.at += 1
        if self.peek() == "{":  # Doubled, as in a format string.
            inner = self.value(depth + 1)
            if not self.skip("}") and not self.at_closer():
                raise Malformed
            return inner
        members: dict[str, Json] = {}
        while not self.skip("}"):
            is_flag = self.skip("--")
            key = self._key(is_flag)
            self.peek()
            if self._take(_ASSIGN) or is_flag:
                members[key] = self.value(depth + 1)
            elif "=" in key and not members:  # {"function=read", ...
                members.update([key.replace('"', "").partition("=")[::2]])
            else:
                raise Malformed
            if not self.skip(",") and self.peek() not in "}-":
                if self.at_closer():
                    break
                raise Malformed
        return members

    def _key(self, is_flag: bool) -> str:
        if not _OPENING_QUOTE.match(self.text, self.at):
            key = self._take(_BARE_VALUE if is_flag else _BARE_KEY).rstrip()
            if not key:
                self.peek()
                raise Malformed
            return key
        key = self._string()
        if key.endswith("=") and _QUOTE_THEN_WORD.match(self.text, self.at - 1):  # {"name="read", ...
            self.at -= 1
            key += self._string()
        return key


def read_all(text: str) -> list[Json]:
    """Every value in a text that holds nothing else, apart from a fence and stray closing braces."""
    fenced = _FENCE.fullmatch(text)
    return Reader(fenced[1] if fenced else text).values()


def read_one(text: str, default: Json = None) -> Json:
    """The one value that is the whole text, or `default`."""
    try:
        values = read_all(text)
    except (Incomplete, Malformed):
        return default
    return values[0] if len(values) == 1 else default
