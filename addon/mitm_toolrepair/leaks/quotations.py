"""Tells whether markup was copied from the request, so that no quoted page runs a command."""

import html
import re
from collections.abc import Callable, Iterable
from functools import cached_property

_ESCAPE = re.compile(r"\\++(?:u([0-9a-fA-F]{4})|(n)|[rt])?")
_WORD = re.compile(r"[A-Za-z0-9]{3,}")
_PIECE = re.compile(r"<?[^\n<>,{]*+[>,{]?")
_SPACES = dict.fromkeys(map(ord, " \t\r\f\v\xa0"))
_MOST_WORDS = 12
_LONGEST_PREFIX = 400


def _plain(text: str) -> str:
    """Takes out the escapes and entities that a JSON string or a page puts in."""

    def character(escape: re.Match[str]) -> str:
        if escape[1]:
            return chr(int(escape[1], 16))
        return "\n" if escape[2] else " "

    return html.unescape(html.unescape(_ESCAPE.sub(character, text)))


def _follow_each_other(pieces: list[str], source: str, at: int) -> bool:
    """Line breaks may part two pieces, with whatever begins the next line, short of a tag."""
    for piece in pieces:
        if not source.startswith(piece, at):
            found = source.find(piece, at, at + _LONGEST_PREFIX + len(piece))
            if found < 0 or source[at] != "\n" or "<" in source[at:found]:
                return False
            at = found
        at += len(piece)
    return True


def _holds(source: str, pieces: list[str]) -> bool:
    start = source.find(pieces[0])
    while start >= 0:
        if _follow_each_other(pieces, source, start):
            return True
        start = source.find(pieces[0], start + 1)
    return "".join(pieces) in source.replace("\n", "")


class Quotations:
    """`texts` gives what users, the system and tools said, and is called only when needed."""

    def __init__(self, texts: Callable[[], Iterable[str]] = tuple) -> None:
        self._read_texts = texts
        self._squeezed: dict[str, str] = {}
        self._answers: dict[str, bool] = {}

    @cached_property
    def _texts(self) -> list[str]:
        return list(self._read_texts())

    def __contains__(self, markup: str) -> bool:
        if markup not in self._answers:
            self._answers[markup] = self._is_quoted(markup)
        return self._answers[markup]

    def _is_quoted(self, markup: str) -> bool:
        # No way of quoting changes a word, so a plain search rules out most of a history.
        words = list(dict.fromkeys(_WORD.findall(_plain(markup[:2000]))[:-1] or [""]))[:_MOST_WORDS]
        suspects = [text for text in self._texts if all(word in text for word in words)]
        if not suspects:
            return False
        pieces = [piece for piece in _PIECE.findall(_plain(markup).translate(_SPACES)) if piece]
        return bool(pieces) and any(_holds(self._squeeze(text), pieces) for text in suspects)

    def _squeeze(self, text: str) -> str:
        if text not in self._squeezed:
            self._squeezed[text] = _plain(text).translate(_SPACES)
        return self._squeezed[text]
