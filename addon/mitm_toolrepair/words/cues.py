"""Finds the cues of every language in sentences and clauses."""

import re
from functools import cache
from itertools import pairwise

from . import others
from .english import ENGLISH
from .meanings import Cue

TABLES = (
    *(ENGLISH, others.CHINESE, others.JAPANESE, others.KOREAN, others.GERMAN),
    *(others.FRENCH, others.SPANISH, others.PORTUGUESE, others.RUSSIAN),
)

_SENTENCE_BREAK = re.compile(r"(?<!\be\.g)(?<!\bz\.B)(?<![.\d])[.!?]+[*_]*\s+|[。！？]+|\n")
_CLAUSE_BREAK = re.compile(
    r";\s|；|\s[—–-]\s|—|,? (?:so|but) (?=I\b|we\b|let|now\b)"
    r"|, and (?=I['’]ll now)|, (?=let|I['’]|I will|now |[\w-]+ing\b)"
    r"|，(?:所以|但是?)?(?=让我|我|现在)"
)
_DECORATION = re.compile(r"^[\s#>*_+-]+|^\d+[.)]\s+|[*_]+(?=\W*$)|`[^`\n]*`")
_VERB = "read|view|cat|ls|list|glob|grep|search|find"
_OBJECT = "files?|dir(?:ectory)?|folder|path|text|content|lines|many|multiple|code(?:base)?|image|web"
_ONLY_READS = re.compile(rf"(?:{_OBJECT})*(?:{_VERB})(?:{_VERB}|{_OBJECT})*")


@cache
def _pattern(cue: Cue) -> re.Pattern[str]:
    return re.compile("|".join(table[cue] for table in TABLES if cue in table), re.IGNORECASE)


def says(text: str, *cues: Cue) -> bool:
    plain = text.replace("’", "'")
    return any(_pattern(cue).search(plain) for cue in cues)


def _undecorated(found: re.Match[str]) -> str:
    return "X" if found[0].startswith("`") else ""


def sentences(text: str) -> list[str]:
    """Splits a text, without markdown's decoration, and with an X for each piece of inline code."""
    ends = [found.end() for found in _SENTENCE_BREAK.finditer(text)]
    pieces = (text[start:end] for start, end in pairwise([0, *ends, len(text)]))
    plain = (_DECORATION.sub(_undecorated, each.strip()).strip() for each in pieces)
    return [sentence for sentence in plain if sentence]


def last_sentence(text: str) -> str:
    return "".join(sentences(text)[-1:])


def clauses(sentence: str) -> list[str]:
    return [clause.strip() for clause in _CLAUSE_BREAK.split(sentence)]


def tells_of_action(sentence: str) -> bool:
    return any(says(clause, Cue.ACTS, Cue.WILL) for clause in clauses(sentence))


def ends_of(message: str, each: int = 1000) -> str:
    """People say what they want before or after what they paste."""
    return message if len(message) <= 2 * each else f"{message[:each]}\n{message[-each:]}"


def announces_work(sentence: str) -> bool:
    """Says whether the model says that it works now. Markup after such a sentence is a call."""
    if says(sentence, Cue.EXAMPLE, Cue.IF, Cue.DEFERS):
        return False
    return any(says(clause, Cue.WORKS) for clause in clauses(sentence))


def only_reads(name: str) -> bool:
    """Every word must be known, since one more can reverse the meaning, as in `search_replace`."""
    return bool(_ONLY_READS.fullmatch(re.sub(r"[-_. ]", "", name.lower())))
