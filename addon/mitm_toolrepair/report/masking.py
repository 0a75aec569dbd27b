"""Masks what a model wrote. Markup, JSON and known names stay, and each value or stretch of prose goes whole."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from ..leaks.cursor import Cursor
from ..leaks.envelopes import LABEL_KEYS
from ..leaks.grammars import TAG_PREFIXES
from ..leaks.markers import MARKERS, Role, with_roles
from ..leaks.shapes import ENVELOPE_KEYS

MASK = "***"
MASKED_NUMBER = "1"

_LITERALS = ("true", "false", "null", "none", "json", "string", "functions", "default_api", "print", "data", "done")
_NAME = re.compile(r"[\w.:$-]{1,64}")
_NUMBER = re.compile(r"-?\d[\d.]*")
_WORD = re.compile(r"[^\W_]+")
_ELEMENT = re.compile(r"</?([\w.:-]{1,64})>")
_BARE = r"""[^\s{}\[\]()<>"',:=;\\`]++"""
_TOKEN = re.compile(
    rf""""(?P<double>(?:[^"\\]++|\\.)*+)"?|'(?P<single>(?:[^'\\]++|\\.)*+)'?|(?P<bare>{_BARE}(?: ++{_BARE})*+)""",
    re.DOTALL,
)
_BEGINS_AS_CODE = re.compile(r"""[{\[("]|(?P<name>[\w.:-]++)(?:\s*+[{(=]|[\[>]|\s*+\Z)""")
_LINE = re.compile(r"\S.*")
_SIGNS_IN_MARKERS = "/|｜▁._- "


class Span(NamedTuple):
    start: int
    end: int
    stand_in: str


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower())


@cache
def _words_of_markup() -> frozenset[str]:
    templates = [re.sub(r"\{\w+\}", " ", marker.template) for marker in MARKERS]
    with_choices_joined = [re.sub(r"[(,)]", "", each) for each in templates]
    return frozenset(words_of(" ".join([*templates, *with_choices_joined, *TAG_PREFIXES, "DSML"])))


class Mask:
    """`names` are those of tools and fields, which may be shown."""

    def __init__(self, names: Iterable[str]) -> None:
        known = (*names, *ENVELOPE_KEYS, *LABEL_KEYS, *_LITERALS)
        self._names = {name.lower() for name in known if _NAME.fullmatch(name)}
        self._words = _words_of_markup() | set(words_of(" ".join(self._names)))

    def value(self, text: str) -> str:
        if not text.strip() or text.lower() in self._names:
            return text
        return MASKED_NUMBER if _NUMBER.fullmatch(text) else MASK

    def text(self, text: str) -> str:
        return self.pieces([text])[0]

    def pieces(self, pieces: list[str]) -> list[str]:
        """Masks a text that was streamed. A stand-in goes into the piece in which its value began."""
        text, masked, start = "".join(pieces), [], 0
        spans = list(self._spans(text))[::-1]
        at = 0
        for piece in pieces:
            end, kept = start + len(piece), []
            while spans and spans[-1].start < end:
                span = spans.pop()
                kept += [text[at : span.start], span.stand_in]
                at = span.end
            masked.append("".join([*kept, text[at:end]]))
            start, at = end, max(at, end)
        return masked

    def _spans(self, text: str) -> Iterator[Span]:
        at, is_in_value = 0, False
        for start, end, opens_value in self._tags(text):
            yield from self._between_tags(text, at, start, is_value=is_in_value)
            yield from self._in_code(text, start, end)
            at, is_in_value = end, opens_value
        yield from self._between_tags(text, at, len(text), is_value=is_in_value)

    def _tags(self, text: str) -> Iterator[tuple[int, int, bool]]:
        """Gives the start and the end of each marker or known element, and whether a value follows it."""
        elements = [each for each in _ELEMENT.finditer(text) if each[1].lower() in self._names]
        at = 0
        for found in sorted([*with_roles(*Role).finditer(text), *elements], key=re.Match.start):
            if found.start() >= at:
                token = Cursor(text, found.start(), final=True).token()
                at = found.end()
                yield found.start(), at, token is not None and token.role is Role.ARG

    def _between_tags(self, text: str, start: int, end: int, *, is_value: bool) -> Iterator[Span]:
        lines = () if is_value else _LINE.finditer(text, start, end)
        code_start = next((line.start() for line in lines if self._begins_code(text, line)), end)
        if words := text[start:code_start].strip():
            start = text.index(words, start)
            yield Span(start, start + len(words), self.value(words))
        yield from self._in_code(text, code_start, end)

    def _begins_code(self, text: str, line: re.Match[str]) -> bool:
        code = _BEGINS_AS_CODE.match(line[0])
        if code and self._is_known(code["name"] or ""):
            return True
        return Cursor(text, line.start(), final=True).token() is not None

    def _in_code(self, text: str, start: int, end: int) -> Iterator[Span]:
        for token in _TOKEN.finditer(text, start, end):
            group = token.lastgroup or ""
            if token[group] and not (group == "bare" and self._is_known(token[group])):
                yield Span(*token.span(group), self.value(token[group]))

    def _is_known(self, text: str) -> bool:
        return self._words.issuperset(words_of(text)) and not _WORD.sub("", text).strip(_SIGNS_IN_MARKERS)
