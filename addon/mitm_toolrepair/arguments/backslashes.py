"""Decides what the backslashes of one call mean. All its strings are read in the same way."""

import json
import re
from collections.abc import Callable
from typing import TypeVar

from .failures import Malformed

Result = TypeVar("Result")

_PYTHON_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|.)", re.DOTALL)
# No model means a bell or a backspace, so Python's `\a`, `\b` and `\1` show a path or a regex.
_PYTHON_MEANINGS = {"\\": "\\", '"': '"', "'": "'", "n": "\n", "r": "\r", "t": "\t", "\n": ""}
_SHELL_QUOTE = "'\\''"
_WINDOWS_PATH = re.compile(
    r"""[A-Za-z]:(?:\\[\w .()$~-]*+)++|(?<![\w.~$\\-])(?=[\w.~$\\-]{0,260}?\\[^\Wnrtu])[\w.~$\\-]++"""
)
_DELIBERATE = re.compile(r"""\\(?:["'\\nrt]|u[0-9a-fA-F]{4})""")


class Strings:
    """Decodes the strings of one reading, and keeps what they show about their writer."""

    def __init__(self, *, is_verbatim: bool = False) -> None:
        self.has_invalid_escape = False
        self._is_verbatim = is_verbatim
        self._bodies: list[str] = []

    def decode(self, body: str, *, is_python: bool) -> str:
        if self._is_verbatim or "\\" not in body:
            return body
        self._bodies.append(body)
        try:
            return _from_python(body) if is_python else _from_json(body)
        except (KeyError, ValueError):
            self.has_invalid_escape = True
            return body

    @property
    def has_deliberate_escape(self) -> bool:
        """The `\\n` of `C:\\new` is none, and nor is the shell's way to write a quote."""
        for body in self._bodies:
            if "\\\\" in body or _DELIBERATE.search(_WINDOWS_PATH.sub(_its_last, body.replace(_SHELL_QUOTE, ""))):
                return True
        return False


def _its_last(path: re.Match[str]) -> str:
    return path[0][-1]  # A backslash here escapes what follows the path.


def _from_json(body: str) -> str:
    return str(json.loads(f'"{body}"', strict=False))


def _from_python(body: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[0][1:]
        return chr(int(code[1:], 16)) if len(code) > 1 else _PYTHON_MEANINGS[code]

    return join_surrogates(_PYTHON_ESCAPE.sub(character, body))


def join_surrogates(text: str) -> str:
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def read_alike(read: Callable[[Strings], Result]) -> Result:
    """An invalid escape shows that the writer did not escape, so every backslash stays, unless another conflicts."""
    strings = Strings()
    result = read(strings)
    if not strings.has_invalid_escape:
        return result
    if strings.has_deliberate_escape:
        raise Malformed
    return read(Strings(is_verbatim=True))
