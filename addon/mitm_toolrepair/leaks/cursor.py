"""A place in growing text. Every question gets its answer, or raises Incomplete."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

from ..arguments.failures import Incomplete, Malformed
from ..common.limits import Effort, Limit
from . import markers
from .grammars import TAG_PREFIXES, Grammar
from .markers import FIRST_CHARACTERS, OPENS_A_CALL, Marker, Pattern, Role, starting_with

_SPACE = re.compile(r"\s*+")
PREFIX_STARTS = frozenset(prefix[0] for prefix in TAG_PREFIXES)
_CALL_WORD = r"(?<![a-z])(?:tools?|toolcalls?|func|functions?|calls?|action|invoke|invocation|execute)(?![a-z])"
_OTHER_WORD = "example|sample|result|response|output|format|history|log|def|schema|list|summary|name|previous|past"
_WRAPPER_NAME = (
    rf"(?i:(?![\w|｜:▁.-]{{0,60}}?(?:{_OTHER_WORD}))(?=[\w|｜:▁.-]{{0,60}}?{_CALL_WORD}))[\w|｜:▁.-]{{2,70}}+"
)
_UNKNOWN_OPENER = re.compile(rf"<{_WRAPPER_NAME}>")
_UNKNOWN_CLOSER = re.compile(rf"<(?:/|(?=[\w|｜:▁.-]{{0,60}}?(?i:end)[|｜_▁])){_WRAPPER_NAME}>")
ANY_TAG = Pattern(r"</?[\w|｜:▁.-]{1,70}+>")
_LONGEST_RUN = 16
_IN_A_RUN = (Role.CLOSE, Role.END_SEP, Role.END_ARG, Role.CONTROL)
_AFTER_A_CALL = (*OPENS_A_CALL, Role.ARG, Role.RESULT, Role.THINK, Role.END_THINK, Role.FINAL)


@dataclass(slots=True)
class Token:
    marker: Marker
    start: int
    end: int
    name: str = ""
    attrs: dict[str, str] = field(default_factory=dict)
    is_empty: bool = False  # It closes itself.

    @property
    def role(self) -> Role:
        return self.marker.role

    @property
    def grammar(self) -> Grammar:
        return self.marker.grammars[0]


@dataclass(slots=True)
class Cursor:
    text: str = ""
    at: int = 0
    final: bool = False  # No more text will come.
    is_cut_short: bool = False  # The provider says that the text was cut off.
    effort: Effort = field(default_factory=lambda: Effort(Limit.SCANNING_EFFORT))

    @property
    def at_end(self) -> bool:
        if self.at < len(self.text):
            return False
        if self.final:
            return True
        raise Incomplete

    @property
    def character(self) -> str:
        return "" if self.at_end else self.text[self.at]

    def fork(self, at: int | None = None) -> "Cursor":
        return Cursor(self.text, self.at if at is None else at, self.final, self.is_cut_short, self.effort)

    def expect(self, literal: str) -> None:
        self.skip_space()
        ahead = self.text[self.at : self.at + len(literal)]
        if ahead != literal:
            raise Incomplete if literal.startswith(ahead) else Malformed
        self.at += len(literal)

    def skip_space(self) -> "Cursor":
        self.at = _SPACE.match(self.text, self.at).end()  # type: ignore[union-attr]
        return self

    def peek(self, pattern: Pattern) -> re.Match[str] | None:
        if not self.final and pattern.runs_off(self.text, self.at):
            raise Incomplete
        return pattern.whole.match(self.text, self.at)

    def take(self, pattern: Pattern) -> re.Match[str] | None:
        if found := self.peek(pattern):
            self.at = found.end()
        return found

    def after_prefix(self) -> "Cursor":
        """Moves past what some families write before every tag."""
        if self.character not in PREFIX_STARTS:
            return self
        for prefix in TAG_PREFIXES:
            ahead = self.text[self.at : self.at + len(prefix)]
            if ahead == prefix:
                return self.fork(self.at + len(prefix))
            if prefix.startswith(ahead) and not self.final:
                raise Incomplete
        return self

    def token(self, *, in_call: bool = False) -> Token | None:
        """Gives the marker that begins here. One that begins with a key counts only in a call."""
        tag = self.after_prefix()
        first = tag.character
        found = tag.peek(starting_with(first)) if first in FIRST_CHARACTERS else None
        if not found and in_call and (first.isalnum() or first == "_"):
            found = tag.peek(starting_with(markers.ANY_WORD))
        if not found or not found.lastgroup:
            return None
        marker = markers.MARKERS[int(found.lastgroup[1:])]
        if marker.role not in markers.NAMED:
            return Token(marker, self.at, found.end())
        found = marker.pattern.match(tag.text, tag.at) or found
        parts = found.groupdict()
        attrs = markers.attributes(parts.get("attrs") or "") | ({"type": parts["type"]} if parts.get("type") else {})
        name = parts.get("name") or attrs.get("name") or attrs.get("tool") or attrs.get("key")
        if name:
            return Token(marker, self.at, found.end(), name.strip(), attrs, bool(parts.get("empty")))
        return None

    def take_token(self, *roles: Role) -> Token | None:
        """Moves past white space and the next marker, if it has one of these roles."""
        token = self.fork().skip_space().token(in_call=Role.ARG in roles)
        if token is None or token.role not in roles:
            return None
        self.at = token.end
        return token

    def take_unknown_closer(self) -> bool:
        """Moves past a tag that no family has, and whose name says that a call ends."""
        ahead = self.fork().skip_space()
        if ahead.peek(ANY_TAG) and not ahead.token() and (closer := _UNKNOWN_CLOSER.match(ahead.text, ahead.at)):
            self.at = closer.end()
            return True
        return False

    def unknown_opener(self) -> re.Match[str] | None:
        return _UNKNOWN_OPENER.match(self.text, self.at) if self.peek(ANY_TAG) else None

    def sees(self, role: Role, at: int | None = None) -> bool:
        return self.fork(at).take_token(role) is not None

    def ends_in_a_marker(self) -> bool:
        """Says whether all that is left is the start of a tag."""
        tag = self.after_prefix()
        if tag.character in PREFIX_STARTS:
            return any(prefix.startswith(tag.text[tag.at : tag.at + 40]) for prefix in TAG_PREFIXES)
        if tag.at_end:
            return tag is not self
        return tag.character in ("<", "[") and starting_with(tag.character).runs_off(tag.text, tag.at)

    def is_in_a_sentence(self) -> bool:
        """Says whether words, a bracket or an opening quote lead up to here on the same line."""
        line = self.text[max(self.at - 200, 0) : self.at].rpartition("\n")[2]
        if not line.strip():
            return False
        return line[-1] in " (" or (line[-1] in "`\"'" and line.count(line[-1]) % 2 == 1)


class Sequel(Enum):
    NOTHING = auto()
    MARKUP = auto()
    NEW_LINE = auto()  # Of prose.
    SAME_LINE = auto()


@dataclass
class Run:
    tokens: list[Token]
    sequel: Sequel

    def count(self, role: Role) -> int:
        return sum(token.role is role for token in self.tokens)


def closers_at(cursor: Cursor) -> Run:
    """Gives the closers that stand here, and moves past them."""
    tokens = []
    for _ in range(_LONGEST_RUN):
        cursor.effort.spend()
        if token := cursor.take_token(*_IN_A_RUN):
            tokens.append(token)
        elif not cursor.take_unknown_closer():
            break
    ahead = cursor.fork().skip_space()
    if ahead.at_end:
        return Run(tokens, Sequel.NOTHING)
    if ahead.fork().take_token(*_AFTER_A_CALL) or ahead.unknown_opener():
        return Run(tokens, Sequel.MARKUP)
    if ahead.ends_in_a_marker():
        return Run(tokens, Sequel.NOTHING)
    return Run(tokens, Sequel.NEW_LINE if "\n" in cursor.text[cursor.at : ahead.at] else Sequel.SAME_LINE)
