"""Compiles the grammars' templates into patterns that tolerate the usual damage.

In a template, `(a,b)` is a choice and `{x}` is one of the `_SLOTS`. The rest is literal, except that a bar stands for
any run of bars, `_` for any joint, `"` for any quote or none, and that spaces may pad a tag.
"""

import re
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, cached_property, lru_cache

import regex

from .grammars import GRAMMARS, Grammar

LONGEST_MARKER = 2500

_UNUSUAL = re.compile(r"[^\t\n\r -~]")
_BAR = "[|｜‖¦]"
_ATTRIBUTE = r"""([\w-]{1,40}) ?= ?(?:["“”]([^"“”\n]{0,500})["“”]|['‘’]([^'‘’\n]{0,500})['‘’]|([\w.:-]{1,200}+))"""
_SLOTS = {
    "name": r"(?P<name>[\w.:/-]{1,200}+)",
    "key": r"(?P<name>[^<>\n=\"“”]{1,200}+)",
    "word": r"(?P<name>[\w.-]{1,200}+)",
    "any": r"[\w-]{1,64}+",
    "attrs": rf"(?P<attrs>(?:\s{{1,40}}+{_ATTRIBUTE}){{1,4}}+)(?P<empty> ?/)?",
    "ns": r"(?:(?<! )[a-z]{1,12}+:)?",
    "namespace": r"(?<! )[a-z]{1,12}+:",
    "dsml": rf"(?: ?{_BAR}){{0,4}}+ ?DSML(?:(?: ?{_BAR}){{1,4}}+ ?|[:_ ])",
    "wrapper": r"(?!invoke|param)[\w▁]{1,30}+",
    "opens": r"(?= ?[{(])",
    "joint": r"(?: ?[>=]|(?:\[\]|[,:)])>?(?= ?\{))",
    "suffix": r":[a-z]{1,20}+",
    "gap": r"\s{0,40}+",
    "newline": r"(?=\r?\n)",
    "bracket": r"\(",
}
_LITERALS = {
    "(": "(?:",
    ",": "|",
    ")": ")",
    "<": "< ?",
    ">": " ?>",
    "/": "/ ?",
    "=": " ?= ?",
    "|": f"(?: ?{_BAR}){{1,2}}+ ?",
    "_": "[_▁-]?",
    " ": " {1,4}",
    '"': "[\"'“”]?",
}


class Role(Enum):
    """The values are Grammar's fields."""

    WRAP = "wrap"
    HEAD = "head"
    INNER_HEAD = "inner_head"
    SEP = "sep"
    ARG = "arg"
    END_ARG = "end_arg"
    CLOSE = "close"
    CONTROL = "control"
    THINK = "think"
    END_THINK = "end_think"
    RESULT = "result"
    END_RESULT = "end_result"


@dataclass
class Marker:
    role: Role
    template: str
    grammars: list[Grammar] = field(default_factory=list)

    @property
    def source(self) -> str:
        pieces = re.findall(r"\{\w+\}|.", self.template)
        return "".join(_SLOTS.get(piece[1:-1]) or _LITERALS.get(piece) or re.escape(piece) for piece in pieces)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.source)


class Pattern:
    """A pattern that can also tell whether more text could change its answer."""

    def __init__(self, source: str) -> None:
        self._source = source

    @cached_property
    def whole(self) -> re.Pattern[str]:
        return re.compile(self._source)

    @cached_property
    def _failing(self) -> regex.Pattern[str]:
        # A plain partial match prefers a complete one; this tries every path, and reports any that reaches the end.
        return regex.compile(f"(?:{self._source})(?!)")

    def runs_off(self, text: str, at: int) -> bool:
        """Whether a match from here could reach the end of the text."""
        if len(text) - at >= LONGEST_MARKER:
            return False
        # Partial matching is slow. What fails within a short prefix fails on the whole, and prefixes repeat.
        for size in (4, 24, 96):
            if not _reaches_end(self._failing, text[at : at + size]):
                return False
        return len(text) - at <= size or _reaches_end.__wrapped__(self._failing, text[at:])


@lru_cache(maxsize=2048)
def _reaches_end(failing: regex.Pattern[str], text: str) -> bool:
    return failing.match(_UNUSUAL.sub(_as_re_classes_it, text), partial=True) is not None


def _as_re_classes_it(found: re.Match[str]) -> str:
    """`regex` differs from `re` on what is a space or a letter, so it gets a stand-in that they agree on."""
    character = found[0]
    if character.isspace() or character.isalnum():
        return "\t" if character.isspace() else "é"
    return "§" if regex.match(r"\w", character) else character


def _collect() -> list[Marker]:
    markers: dict[str, Marker] = {}
    for grammar in GRAMMARS:
        for role in Role:
            for template in getattr(grammar, role.value):
                markers.setdefault(template, Marker(role, template)).grammars.append(grammar)
    return sorted(markers.values(), key=_precedence)


def _precedence(marker: Marker) -> tuple[bool, int]:
    """Where two templates match, the one that holds a name wins, and then the one that spells out more."""
    shortest = re.sub(r"\(([^()]*)\)", lambda choice: min(choice[1].split(","), key=len), marker.template)
    return marker.role not in (Role.HEAD, Role.INNER_HEAD, Role.ARG), -len(re.sub(r"\{\w+\}", "", shortest))


MARKERS = _collect()
FIRST_CHARACTERS = frozenset(marker.template[0] for marker in MARKERS) - {"{"}
ANY_WORD = "{"


@cache
def starting_with(first: str) -> Pattern:
    """One pattern for the markers that begin so. The last group to match, `mN`, means MARKERS[N]."""
    sources = {n: re.sub(r"\?P<\w+>", "?:", each.source) for n, each in enumerate(MARKERS) if each.template[0] == first}
    return Pattern("|".join(f"{source}(?P<m{n}>)" for n, source in sources.items()))


def compile_all() -> None:
    """This takes a tenth of a second or two, which no stream should have to wait for."""
    for first in (*FIRST_CHARACTERS, ANY_WORD):
        starting_with(first).whole.match("")
        starting_with(first).runs_off("", 0)


def attributes(source: str) -> dict[str, str]:
    return {key: "".join(values) for key, *values in re.findall(_ATTRIBUTE, source)}
