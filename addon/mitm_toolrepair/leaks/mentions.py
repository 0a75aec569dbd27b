"""Tells a call that is made from one that is talked about, by the words on each side of it."""

import re
from typing import NamedTuple

from .cursor import Cursor
from .markers import Pattern

LOOK_BACK = 80

_REST_OF_LINE = Pattern(r"[^\n]{0,200}+")
_ENDS_A_DISPLAY = Pattern(r"""</(?:code|pre|blockquote|example)>|-->|\"\"\"|'''""")
_ANNOUNCES_AN_EXAMPLE = re.compile(
    r"(?i)(?:for (?:example|instance)|e\.g\.|such as|\n\W*example|例如|比如)[\s*,:，：]*\Z"
)
_SENTENCE_ENDS = ".!?:。！？："
_PAUSE = re.compile(r"[,.;:?!，。；：？！]")


class Lead(NamedTuple):
    """What stands before some markup."""

    line: str = ""  # On its own line, since the last marker.
    wider: str = ""

    @classmethod
    def before(cls, cursor: Cursor, since_marker: int) -> "Lead":
        reach = min(LOOK_BACK, since_marker)
        wider = cursor.text[max(cursor.at - reach, 0) : cursor.at]
        return cls(wider.rpartition("\n")[2].strip(), "\n" * (since_marker < LOOK_BACK) + wider)

    @property
    def is_in_sentence(self) -> bool:
        return bool(self.line) and self.line[-1] not in _SENTENCE_ENDS


def is_mention(lead: Lead, cursor: Cursor, *, is_wrapped: bool) -> bool:
    """The cursor is at the end of the markup."""
    following = cursor.fork().skip_space()
    if following.peek(_ENDS_A_DISPLAY) or _ANNOUNCES_AN_EXAMPLE.search(lead.wider) or lead.line.endswith(("\\", "|")):
        return True
    rest = cursor.peek(_REST_OF_LINE)
    after = "" if not rest or following.token() else rest[0].strip()
    if not after:
        return False
    if lead.line and after[0] in ",.;)\"'”’*，。）」":
        return True
    has_pause = bool(_PAUSE.search(after))
    if lead.is_in_sentence:
        return has_pause or not is_wrapped
    return has_pause and "a" <= after[0] <= "z"
