"""Puts a made-up word of the same length for each word of a text that is not known to be harmless.

One word always gets the same stand-in, so markup, JSON, copies and enums behave as they did.
"""

import re
from collections.abc import Iterable
from itertools import product

from ..arguments import aliases
from ..arguments.patches import BEGIN_PATCH
from ..leaks.envelopes import LABEL_KEYS
from ..leaks.grammars import TAG_PREFIXES
from ..leaks.markers import MARKERS
from ..leaks.shapes import ENVELOPE_KEYS

_ESCAPE_OR_WORD = re.compile(r"(\\u[0-9a-fA-F]{4})|\\[nrtbf\\]|([^\W_]+)")
_LETTERS = "xqzjkvwy"
_LONGEST_NUMBER = 4
_OF_FORMATS = (
    "true false null none undefined json string dsml functions default api print item items key type cdata data event "
    f"done toolu msg resp fc rs chatcmpl hidden seconds milliseconds ms {BEGIN_PATCH} end add update delete file"
)


def words_of(text: str) -> list[str]:
    return [found[2].lower() for found in _ESCAPE_OR_WORD.finditer(text) if found[2]]


def _known_words() -> set[str]:
    markers = [re.sub(r"\{\w+\}", " ", marker.template) for marker in MARKERS]
    joined = [re.sub(r"[(,)]", "", each) for each in markers]
    names = [*markers, *joined, *TAG_PREFIXES, *ENVELOPE_KEYS, *LABEL_KEYS, *aliases.PATH, _OF_FORMATS]
    return set(words_of(" ".join(names)))


class Disguise:
    def __init__(self) -> None:
        self._allowed = _known_words()
        self._stand_ins: dict[str, str] = {}
        self._unused = map("".join, product(_LETTERS, repeat=8))

    def allow(self, texts: Iterable[str]) -> None:
        self._allowed.update(word for text in texts for word in words_of(text))

    def _keeps(self, word: str) -> bool:
        is_small = word.isascii() and len(word) <= (_LONGEST_NUMBER if word.isdigit() else 1)
        return is_small or word.lower() in self._allowed

    def of(self, text: str) -> str:
        return _ESCAPE_OR_WORD.sub(self._replace, text)

    def _replace(self, found: re.Match[str]) -> str:
        if found[1]:
            return found[1] if found[1][2:].lower() in ("003c", "003e", "0026", "0022", "ff5c", "2581") else r"\u0078"
        word = found[2]
        if not word or self._keeps(word):
            return found[0]
        if word.isdigit():
            return "1" * len(word)
        if word.lower() not in self._stand_ins:
            self._stand_ins[word.lower()] = next(self._unused)[::-1].ljust(len(word), "x")
        letters = zip(word, self._stand_ins[word.lower()], strict=False)
        return "".join(new.upper() if old.isupper() else new for old, new in letters)
