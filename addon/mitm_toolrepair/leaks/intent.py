"""Finds what shows that markup is only talk: its place, a warning, a wait, or a user who asked about markup.

Markup that passes here is not yet a call. `turn/markup.py` decides whether the model plainly meant it.
"""

import re
from dataclasses import dataclass
from enum import StrEnum

from ..words import cues
from ..words.cues import says
from ..words.meanings import Cue
from .cursor import Cursor
from .markers import Role, with_roles

LOOK_BACK = 400


class Evidence(StrEnum):
    """Says what speaks against a call. Each value finishes the sentence "The markup..."."""

    SENTENCE = "stands inside a sentence"
    LIST = "stands in a list item"
    TABLE = "stands in a table cell"
    STRING = "stands in a string"
    COMMENT = "stands in a comment"
    ELEMENT = "stands in an open HTML or XML element"
    FINAL = "stands in the channel for the final answer"
    SERIES = "follows other markup that was only shown"
    QUESTION = "is followed by a question"
    PARAGRAPH = "is followed by a paragraph"
    REMARK = "is followed by a remark on it"
    REPEAT = "repeats an earlier call, and prose follows it"
    DEFINITION = "describes the tool"
    TOPIC = "answers a message about tool-call markup"
    WARNING = "comes with words that say not to run it"
    WAIT = "comes with a wait for the user"


def asks_about_markup(message: str) -> bool:
    """Says whether the user's message is about tool calls as text, and sets no task."""
    words = cues.ends_of(message, 400)
    is_about_markup = says(words, Cue.MARKUP) or bool(with_roles(Role.HEAD).search(words))
    return is_about_markup and not says(words, Cue.TASK)


_SENTENCE_ENDS = ".!?。！？:："
_LONGEST_ASIDE = 120
_ON_ITS_LINE = (
    (Evidence.TABLE, re.compile(r"^\||\|$")),
    (Evidence.COMMENT, re.compile(r"^(?:#|//|/\*|--|;|%)|\s(?:#|//)$")),
    (Evidence.LIST, re.compile(r"^(?:[-*+•]|\d{1,9}[.)])(?:\s|$)")),
    (
        Evidence.STRING,
        re.compile(r"""^[^"]*+(?:"[^"]*+"[^"]*+)*+(?<!\d)"[^"]*$|[“「«][^”」»]*$|(?:^|[\s=(\[,])'[^']*$|\\$"""),
    ),
)
_CODE = re.compile(r"(?ms)^[ \t]*+(`{3,}+|~{3,}+).*?(?:^[ \t]*+\1|\Z)|`[^`\n]++`")
_ENCLOSURE = re.compile(
    r"""(?m)^[ \t]*+<(?P<open>[A-Za-z][\w:.-]*+)(?:\s[^<>]*+(?<!/))?>|<(?P<inline>code|pre|blockquote|samp)\b[^<>]*+>"""
    r"""|</(?P<close>[\w:.-]++)>|(?P<sign><!--|-->|^[ \t]*+/\*|\*/|\"\"\"|''')"""
)
_VOID = frozenset({"br", "hr", "img", "input", "link", "meta", "p", "li"})
_PAIRS = {"<!--": "-->", "/*": "*/", '"""': '"""', "'''": "'''"}
_CLOSES_WHAT_IT_IS_IN = re.compile(r"""\s*+(?:</(?:code|pre|blockquote|example)>|-->|\*/|\"\"\"|''')|[`"'”」|]""")
_GOES_ON = re.compile(r"[,.;)*，。）]")
_PAUSE = re.compile(r"[,.;:?!，。；：？！]")
_STRAY_WORDS = re.compile(r"[a-z]+(?: [a-z]+)?", re.IGNORECASE)
_BEGINS_A_REMARK = re.compile(
    r"\W*(?:as you (?:can )?see|note|notice|but|however|is|are|was|where|which)\b|但|不过", re.I
)
_QUESTION = re.compile(r"[?？][\s*_)\"']*$", re.MULTILINE)


@dataclass(frozen=True)
class Lead:
    """Holds the prose before some markup, since the last marker."""

    text: str = ""

    @property
    def line(self) -> str:
        return self.text.rpartition("\n")[2].strip()

    @property
    def is_in_sentence(self) -> bool:
        line = self.line.rstrip("*_")
        return bool(line) and line[-1] not in _SENTENCE_ENDS

    @property
    def tells_of_action(self) -> bool:
        return cues.tells_of_action(cues.last_sentence(self.text))

    @property
    def announces_work(self) -> bool:
        return cues.announces_work(cues.last_sentence(self.text))

    @property
    def announces_a_look(self) -> bool:
        return self.announces_work and says(cues.last_sentence(self.text), Cue.LOOKS)

    @property
    def cue(self) -> Evidence | None:
        *earlier, sentence = cues.sentences(self.text) or [""]
        clause = cues.clauses(sentence)[-1]
        if says(sentence, Cue.WAITS) and not says(clause, Cue.ACTS):
            return Evidence.WAIT
        if says(clause, Cue.WARNS):
            return Evidence.WARNING
        if not self.tells_of_action and any(says(each, Cue.WARNS) for each in earlier):
            return Evidence.WARNING
        return None


class Enclosures:
    """Holds the elements, comments and long strings that the prose has opened and not closed."""

    def __init__(self) -> None:
        self._open: list[str] = []

    def read(self, prose: str) -> None:
        for found in _ENCLOSURE.finditer(_CODE.sub("", prose)):
            name = (found["open"] or found["inline"] or "").lower()
            sign = (found["sign"] or "").strip()
            closer = (found["close"] or sign).lower()
            if closer in self._open[-64:]:
                del self._open[len(self._open) - self._open[::-1].index(closer) - 1 :]
            elif sign in _PAIRS:
                self._open.append(_PAIRS[sign])
            elif name and name not in _VOID and not Cursor(found[0].strip(), final=True).token():
                self._open.append(name)

    @property
    def evidence(self) -> Evidence | None:
        if not self._open:
            return None
        innermost = self._open[-1]
        if innermost[0].isalpha():
            return Evidence.ELEMENT
        return Evidence.STRING if innermost[0] in "\"'" else Evidence.COMMENT


def before(lead: Lead, enclosures: Enclosures) -> Evidence | None:
    """Gives what stands before the markup."""
    on_its_line = next((evidence for evidence, sign in _ON_ITS_LINE if sign.search(lead.line)), None)
    return enclosures.evidence or on_its_line or lead.cue


def beside(lead: Lead, following: str, *, is_wrapped: bool) -> Evidence | None:
    """Gives what stands on the markup's own line. `following` is the rest of that line."""
    if _CLOSES_WHAT_IT_IS_IN.match(following):
        return Evidence.STRING
    rest = following.strip()
    if not rest:
        return None
    if lead.line and _GOES_ON.match(rest):
        return Evidence.SENTENCE
    if lead.is_in_sentence:
        is_debris = is_wrapped and _STRAY_WORDS.fullmatch(rest)
        return None if is_debris else Evidence.SENTENCE
    return Evidence.SENTENCE if _PAUSE.search(rest) and rest[0].islower() else None


def is_paragraph(prose: str) -> bool:
    """Says whether it is more than one short line. More prose cannot undo that."""
    aside = prose.strip()
    return len(aside) > _LONGEST_ASIDE or "\n" in aside


def after(lead: Lead, prose: str) -> Evidence | None:
    """Judges what follows the markup, up to the next or to the end."""
    aside = prose.strip()
    if not aside:
        return None
    if _QUESTION.search(aside):
        return Evidence.QUESTION
    if says(aside[:LOOK_BACK], Cue.WAITS, Cue.ADDRESSES):
        return Evidence.WAIT
    if is_paragraph(prose) or _CLOSES_WHAT_IT_IS_IN.match(prose):
        return Evidence.PARAGRAPH
    if lead.text.rstrip()[-1:].isalpha() and aside[0].islower() and not lead.tells_of_action and not lead.line:
        return Evidence.SENTENCE  # It runs on over several lines.
    if cues.tells_of_action(cues.last_sentence(aside)):
        return None
    is_set_off = lead.text.strip() and lead.text.endswith("\n\n") and prose.startswith("\n\n")
    if is_set_off and not lead.tells_of_action:
        return Evidence.PARAGRAPH
    return Evidence.REMARK if _BEGINS_A_REMARK.match(aside) or says(aside, Cue.WARNS) else None
