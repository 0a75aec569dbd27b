"""A place in text that may still be growing. Every question gets its answer, or raises Incomplete."""

import re
from dataclasses import dataclass

from ..arguments.lenient import Incomplete, Malformed
from .grammars import Grammar
from .markers import ANY_WORD, FIRST_CHARACTERS, MARKERS, Marker, Pattern, Role, attributes, starting_with

PADDING = "]<]minimax[>["  # MiniMax M3 writes this before every tag.

_SPACE = re.compile(r"\s*+")
_NAMED = (Role.HEAD, Role.INNER_HEAD, Role.ARG)


@dataclass(slots=True)
class Token:
    """A marker, where it stands in the text."""

    marker: Marker
    start: int
    end: int
    name: str
    attrs: dict[str, str]
    is_empty: bool  # It closes itself.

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
    reread: int = 0  # Characters that were read ahead in vain.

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
        return Cursor(self.text, self.at if at is None else at, self.final)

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

    def after_padding(self) -> "Cursor":
        if self.character != PADDING[0]:
            return self
        ahead = self.text[self.at : self.at + len(PADDING)]
        if ahead != PADDING and PADDING.startswith(ahead) and not self.final:
            raise Incomplete
        return self.fork(self.at + len(PADDING)) if ahead == PADDING else self

    def token(self, *, in_call: bool = False) -> Token | None:
        """The marker that begins here. Those that begin with a key count only inside a call."""
        tag = self.after_padding()
        first = tag.character
        found = tag.peek(starting_with(first)) if first in FIRST_CHARACTERS else None
        if not found and in_call and (first.isalnum() or first == "_"):
            found = tag.peek(starting_with(ANY_WORD))
        if not found or not found.lastgroup:
            return None
        marker = MARKERS[int(found.lastgroup[1:])]
        if marker.role not in _NAMED:
            return Token(marker, self.at, found.end(), "", {}, False)
        found = marker.pattern.match(tag.text, tag.at) or found
        has_attrs = "{attrs}" in marker.template
        attrs = attributes(found["attrs"]) if has_attrs else {}
        name = attrs.get("name") or attrs.get("tool") or attrs.get("key") if has_attrs else found["name"]
        is_empty = has_attrs and bool(found["empty"])
        return Token(marker, self.at, found.end(), name.strip(), attrs, is_empty) if name else None

    def take_token(self, *roles: Role) -> Token | None:
        """Moves past white space and the next marker, if it has one of these roles."""
        token = self.fork().skip_space().token(in_call=Role.ARG in roles)
        if token is None or token.role not in roles:
            return None
        self.at = token.end
        return token

    def sees(self, role: Role, at: int | None = None) -> bool:
        return self.fork(at).take_token(role) is not None

    def ends_in_a_marker(self) -> bool:
        """Whether all that is left is the start of a tag."""
        tag = self.after_padding()
        return tag.character in ("<", "[") and starting_with(tag.character).runs_off(tag.text, tag.at)

    def line_before(self, most: int) -> str:
        return self.text[max(self.at - most, 0) : self.at].rpartition("\n")[2]
