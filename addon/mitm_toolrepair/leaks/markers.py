"""Compiles the grammars' templates into patterns that tolerate the usual damage.

In a template, `(a,b)` is a choice and `{x}` is one of the `_SLOTS`. The rest is literal, except that a bar stands for
any run of bars, `_` for any joint, `"` for any quote or none, and that spaces may pad a tag.

A marker that begins with a sign counts anywhere. One that begins with a letter counts at the start of a line or a
sentence and after another marker; after `^`, any marker counts only at the start of a line or after another.
"""

import re
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, cached_property, lru_cache

import regex

from .grammars import GRAMMARS, TAG_PREFIXES, Grammar

LONGEST_MARKER = 2500

_UNUSUAL = re.compile(r"[^\t\n\r -~]")
_GROUP = re.compile(r"(?P<other>\\.|\[(?:\\.|[^\]\\])*\])|\(\?P<\w+>|\((?!\?)")  # It passes over escapes and sets.
_BAR = "[|｜‖¦]"
_ATTRIBUTE = r"""([\w-]{1,40}) ?= ?(?:["“”]([^"“”\n]{0,500})["“”]|['‘’]([^'‘’\n]{0,500})['‘’]|([\w.:-]{1,200}+))"""
_SLOTS = {
    "name": r"(?P<name>[\w.:/-]{1,200}+)",
    "key": r"(?P<name>[^<>\n=\"“”]{1,200}+)",
    "word": r"(?P<name>[\w.-]{1,200}+)",
    "any": r"[\w.-]{1,128}+",
    "type": r"(?P<type>[^<>\n]{0,100}+)",
    "array": r"(?= ?\[\s{0,40}+\{)",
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
    END_SEP = "end_sep"
    ARG = "arg"
    END_ARG = "end_arg"
    CLOSE = "close"
    CONTROL = "control"
    THINK = "think"
    END_THINK = "end_think"
    FINAL = "final"
    RESULT = "result"
    END_RESULT = "end_result"


NAMED = (Role.HEAD, Role.INNER_HEAD, Role.ARG)
OPENS_A_CALL = (Role.WRAP, Role.HEAD)


@dataclass(eq=False)
class Marker:
    role: Role
    template: str
    grammars: list[Grammar] = field(default_factory=list)

    @property
    def first(self) -> str:
        return self.template.removeprefix("^")[0]

    @property
    def must_be_fresh(self) -> bool:
        """Says whether it counts only at the start of a line, or after another marker."""
        return self.template.startswith("^")

    @cached_property
    def source(self) -> str:
        pieces = re.findall(r"\{\w+\}|.", self.template.removeprefix("^"))
        return "".join(_SLOTS.get(piece[1:-1]) or _LITERALS.get(piece) or re.escape(piece) for piece in pieces)

    @cached_property
    def spelt(self) -> str:
        """Gives the marker as a model writes it, if it has one plain form."""
        text = self.template.replace("{ns}", "")
        return text if text.startswith("<") and self.pattern.fullmatch(text) else ""

    @cached_property
    def anonymous(self) -> str:
        """Gives the source with no named group, so that it can stand beside others."""
        return re.sub(r"\?P<\w+>", "?:", self.source)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.source)


class Pattern:
    """This pattern can also tell whether more text could change its answer."""

    def __init__(self, source: str) -> None:
        self._source = source

    @cached_property
    def whole(self) -> re.Pattern[str]:
        return re.compile(self._source)

    @cached_property
    def _failing(self) -> regex.Pattern[str]:
        # A partial match prefers a complete one; this reports any path that reaches the end.
        # With its groups it would take twenty times as long.
        plain = _GROUP.sub(lambda found: found["other"] or "(?:", self._source)
        return regex.compile(f"(?:{plain})(?!)")

    def runs_off(self, text: str, at: int) -> bool:
        """Says whether a match from here could reach the end of the text."""
        if len(text) - at >= LONGEST_MARKER:
            return False
        # Partial matching is slow, so short prefixes go first: they repeat, and most fail.
        for size in (4, 24, 96):
            if not _reaches_end(self._failing, text[at : at + size]):
                return False
        return len(text) - at <= size or _reaches_end.__wrapped__(self._failing, text[at:])


@lru_cache(maxsize=2048)
def _reaches_end(failing: regex.Pattern[str], text: str) -> bool:
    return failing.match(_UNUSUAL.sub(_as_re_classes_it, text), partial=True) is not None


def _as_re_classes_it(found: re.Match[str]) -> str:
    """`regex` and `re` differ on spaces and letters, so this is a stand-in that they agree on."""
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


def _precedence(marker: Marker) -> tuple[bool, bool, int]:
    """A channel wins, then a template that holds a name, then the one that spells out more."""
    shortest = re.sub(r"\(([^()]*)\)", lambda choice: min(choice[1].split(","), key=len), marker.template)
    return marker.role not in (Role.THINK, Role.FINAL), marker.role not in NAMED, -len(re.sub(r"\{\w+\}", "", shortest))


MARKERS = _collect()
FIRST_CHARACTERS = frozenset(marker.first for marker in MARKERS) - {"{"}
ANY_WORD = "{"


def _second_characters(starts: list[str]) -> str:
    """Gives a lookahead for what can follow a marker's first character."""
    if any(start[1] in "{|" for start in starts):
        return "(?![<>])"
    choices = [
        re.findall(r"(?:^\(|,)([^,)])", start[1:].partition(")")[0]) if start[1] == "(" else [start[1]]
        for start in starts
    ]
    return f"(?![^{re.escape(''.join(character for choice in choices for character in choice))}])"


@lru_cache(maxsize=64)
def trigger(anywhere: str = "", at_line_start: str = "") -> re.Pattern[str]:
    """Finds where prose may end: at the start of a marker, or at one of these characters."""
    starts = [marker.template for marker in MARKERS if marker.template[0] not in "^{/"] + list(TAG_PREFIXES)
    signs = sorted({start[0] for start in starts if start[0] in "<[]="})
    letters = "".join(sorted({start[0] for start in starts if start[0].isalpha()}))
    after_sign = [f"(?<={re.escape(sign)}){_second_characters([s for s in starts if s[0] == sign])}" for sign in signs]
    after_sentence = [f"(?<=[{_SENTENCE_ENDS}]{gap}[{letters}])" for gap in ("", " ")]
    anywhere, at_line_start = re.escape(anywhere), re.escape(at_line_start)
    given = [f"(?<=[{anywhere}])"] if anywhere else [f"(?<=\n[{at_line_start}])"]
    # A plain set comes first, since `re` can skip to one quickly.
    first = f"[{anywhere}{at_line_start}{re.escape(''.join(signs))}{letters}]"
    return re.compile(f"{first}(?:{'|'.join(given + after_sign + after_sentence)})")


_SENTENCE_ENDS = ".!?。"
TRIGGER = trigger(anywhere="\n`")


@cache
def with_roles(*roles: Role, also: tuple[Marker, ...] = ()) -> re.Pattern[str]:
    """Finds the tags that have one of these roles, and the markers in `also` however they begin."""
    chosen = [marker for marker in MARKERS if marker.role in roles and marker.first in "<["]
    by_first = {first: "|".join(marker.anonymous for marker in chosen if marker.first == first) for first in "<["}
    tags = [f"(?={re.escape(first)})(?:{sources})" for first, sources in by_first.items() if sources]
    return re.compile("|".join([*tags, *(rf"(?<![<\w/]){each.anonymous}" for each in also if each not in chosen)]))


@cache
def starting_with(first: str) -> Pattern:
    """Gives one pattern for the markers that begin so. Its group `mN` means MARKERS[N]."""
    sources = {n: marker.anonymous for n, marker in enumerate(MARKERS) if marker.first == first}
    return Pattern("|".join(f"{source}(?P<m{n}>)" for n, source in sources.items()))


def compile_all() -> None:
    """This takes a tenth of a second or two, which no stream should have to wait for."""
    for first in (*FIRST_CHARACTERS, ANY_WORD):
        starting_with(first).whole.match("")
        starting_with(first).runs_off("", 0)


def attributes(source: str) -> dict[str, str]:
    return {key: "".join(values) for key, *values in re.findall(_ATTRIBUTE, source)}
