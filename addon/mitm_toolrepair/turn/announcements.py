"""Whether a reply plainly announces an action now, with nothing that says to wait."""

import re
from collections.abc import Callable

from ..words import cues
from ..words.cues import says
from ..words.rows import Cue
from .model import Latest

_LOOK_BACK = 2000
_START_OF_A_RESULT = 500  # An agent's verdict stands there. Further on, the words are a file's.
_CODE = re.compile(r"(?ms)^[ \t]*+(`{3,}+|~{3,}+).*?(?:^[ \t]*+\1|\Z)")
_SET_APART = re.compile(r"\s*(?:[-*+>|]|\d+[.)])\s|    |\t")  # In a list, a table, a quote or code.
_SEQUEL = re.compile(r"(?:then|after that|然后)", re.IGNORECASE)
_QUESTION = re.compile(r"[?？][*_)\s]*$")
_THE_USER = re.compile(r"\byour?\b|[你您]", re.IGNORECASE)
_PERSON = re.compile(r"\b(?:you|your|I|we|me)\b|[你您我]", re.IGNORECASE)


def is_denied(latest: Latest) -> bool:
    """Whether the user has just stopped a call, after which a model does right to say nothing."""
    return says((latest.result or "")[:_START_OF_A_RESULT], Cue.DENIES)


def announces(words: str, read_latest: Callable[[], Latest]) -> bool:
    """The request is read only if the words leave it to decide."""
    prose = _CODE.sub("| code", words)[-_LOOK_BACK:].rstrip()
    earlier, _, line = prose.rpartition("\n")
    said = cues.sentences(line)
    while len(said) > 1 and _SEQUEL.match(said[-1]):  # What comes first decides.
        said.pop()
    if not said or _SET_APART.match(line) or not _is_for_now(said[-1]):
        return False
    only_looks = says(said[-1], Cue.LOOKS)
    # A question that names nobody, just before a look, is the model's to itself.
    questions = [each for each in said if _PERSON.search(each) or not only_looks] + cues.sentences(earlier)
    if any(map(_QUESTION.search, [*questions, said[-1]])) or says(prose, Cue.WAITS, Cue.ADDRESSES):
        return False
    latest = read_latest()
    ask = cues.ends_of(latest.ask)
    if says(ask, Cue.HALTS) or is_denied(latest):
        return False
    is_at_work = latest.result is not None and any(says(clause, Cue.ACTS) for clause in cues.clauses(said[-1]))
    return only_looks or is_at_work or not says(ask, Cue.FORBIDS)


def _is_for_now(sentence: str) -> bool:
    if says(sentence, Cue.DEFERS):
        return False
    clauses = cues.clauses(sentence)
    for at, clause in enumerate(clauses):
        if says(clause, Cue.ACTS):  # A condition after these words is part of what is done.
            return not says(" ".join(clauses[:at]), Cue.IF)
    promises_more = sentence.endswith((":", "：")) and not _THE_USER.search(sentence)
    return (promises_more or cues.tells_of_action(sentence)) and not says(sentence, Cue.IF)
