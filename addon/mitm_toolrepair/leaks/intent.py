"""Is it a call, or talk about one? This is the one place that decides, by structure, then by topic, then by words.

A model that makes a call stops there. So markup that ends the reply is a call unless something speaks against it, and
markup that the model goes on to talk about needs a reason to run.
"""

import re
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from ..words import cues
from ..words.cues import says
from ..words.rows import Cue
from .cursor import Cursor
from .markers import Role, with_roles

LOOK_BACK = 400


class Evidence(StrEnum):
    """What speaks against a call. Each value finishes the sentence "The markup..."."""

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
    ANSWER = "is introduced as the answer to a message that asks for words"
    SHOWN = "is introduced as an example, a plan or a recap"
    WARNING = "comes with words that say not to run it"
    WAIT = "comes with a wait for the user"


class Topic(Enum):
    """What the user's last message is about."""

    OTHER = auto()
    WORDS = auto()  # It asks for an answer, or for nothing to be done, and no tool has run since.
    MARKUP = auto()
    WORK_ON_MARKUP = auto()  # Such as a parser for it, so real calls are to be expected as well.

    @classmethod
    def of(cls, ask: str, *, has_run_a_tool: bool) -> "Topic":
        words = cues.ends_of(ask, 400)
        if says(words, Cue.MARKUP) or with_roles(Role.HEAD).search(words):
            return cls.WORK_ON_MARKUP if has_run_a_tool or says(words, Cue.WORK) else cls.MARKUP
        wants_words = says(words, Cue.HALTS) or says(cues.last_sentence(words), Cue.ASKS)
        return cls.WORDS if wants_words and not has_run_a_tool else cls.OTHER


_FULL_STOPS = ".!?。！？"
_SENTENCE_ENDS = _FULL_STOPS + ":："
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
_ENDS_IN_AN_EXAMPLE = re.compile(r"\ban(?:other)? example\W*$")
_QUESTION = re.compile(r"[?？][\s*_)\"']*$", re.MULTILINE)


@dataclass(frozen=True)
class Lead:
    """The prose before some markup, since the last marker."""

    text: str = ""

    @property
    def line(self) -> str:
        return self.text.rpartition("\n")[2].strip()

    @property
    def is_in_sentence(self) -> bool:
        line = self.line.rstrip("*_")
        return bool(line) and line[-1] not in _SENTENCE_ENDS

    @property
    def announces(self) -> bool:
        return cues.tells_of_action(cues.last_sentence(self.text))

    @property
    def cue(self) -> Evidence | None:
        *earlier, sentence = cues.sentences(self.text) or [""]
        clause = cues.clauses(sentence)[-1]
        if says(sentence, Cue.WAITS) and not says(clause, Cue.ACTS):
            return Evidence.WAIT
        if self.announces and not says(clause, Cue.WARNS):
            return Evidence.SHOWN if _ENDS_IN_AN_EXAMPLE.search(clause) else None
        if any(says(each, Cue.WARNS) for each in (*earlier, clause)):
            return Evidence.WARNING
        return Evidence.SHOWN if says(clause, Cue.SHOWS) else None


class Enclosures:
    """The elements, comments and long strings that the prose has opened and not closed."""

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
    """What stands before the markup."""
    on_its_line = next((evidence for evidence, sign in _ON_ITS_LINE if sign.search(lead.line)), None)
    return enclosures.evidence or on_its_line or lead.cue


def by_topic(topic: Topic, lead: Lead, tool: str) -> Evidence | None:
    """Where the user has asked for words, or markup is the subject, it needs a reason to run."""
    if topic is Topic.OTHER:
        return None
    sentence = cues.last_sentence(lead.text)
    introduces_it = bool(sentence) and sentence[-1] not in _FULL_STOPS
    has_a_reason = lead.announces or not introduces_it or says(tool.replace("_", " "), Cue.LOOKS)
    if topic is Topic.WORDS:
        return None if has_a_reason or says(sentence, Cue.INTENDS) else Evidence.ANSWER
    if topic is Topic.MARKUP:
        has_a_reason = lead.announces and says(sentence, Cue.LOOKS)
    return None if has_a_reason and not says(sentence, Cue.SHOWS) else Evidence.TOPIC


def beside(lead: Lead, following: str, *, is_wrapped: bool) -> Evidence | None:
    """What stands on the markup's own line. `following` is the rest of that line."""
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
    """More than one short line. More prose cannot undo that."""
    aside = prose.strip()
    return len(aside) > _LONGEST_ASIDE or "\n" in aside


def after(lead: Lead, prose: str) -> Evidence | None:
    """What follows the markup, up to the next or to the end."""
    aside = prose.strip()
    if not aside:
        return None
    if _QUESTION.search(aside):
        return Evidence.QUESTION
    if says(aside[:LOOK_BACK], Cue.WAITS, Cue.ADDRESSES):
        return Evidence.WAIT
    if is_paragraph(prose) or _CLOSES_WHAT_IT_IS_IN.match(prose):
        return Evidence.PARAGRAPH
    if lead.text.rstrip()[-1:].isalpha() and aside[0].islower() and not lead.announces and not lead.line:
        return Evidence.SENTENCE  # It runs on over several lines.
    if cues.tells_of_action(cues.last_sentence(aside)):
        return None
    is_set_off = lead.text.strip() and lead.text.endswith("\n\n") and prose.startswith("\n\n")
    if is_set_off and not lead.announces:
        return Evidence.PARAGRAPH
    return Evidence.REMARK if _BEGINS_A_REMARK.match(aside) or says(aside, Cue.SHOWS, Cue.WARNS) else None
