"""The run of closers that ends a call, and what comes after it."""

from dataclasses import dataclass
from enum import Enum, auto

from .cursor import Cursor, Token
from .markers import OPENS_A_CALL, Role

_LONGEST_RUN = 16
_IN_A_RUN = (Role.CLOSE, Role.END_SEP, Role.END_ARG, Role.CONTROL)
_AFTER_A_CALL = (*OPENS_A_CALL, Role.ARG, Role.RESULT, Role.THINK, Role.END_THINK, Role.FINAL)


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
    """Moves past them."""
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
