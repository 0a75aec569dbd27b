"""Finds a model that repeats a call, or a short cycle of calls, and gets the same results."""

import re
from dataclasses import dataclass, field
from itertools import zip_longest

from ..common.jsonio import Json, as_text, dumps, loads_or
from ..turn.model import Loop
from ..wire.conversation import ASSISTANT, Conversation, Message, Part, PartKind, words_of_the_user

_FEWEST_REPEATS = 4
_LONGEST_CYCLE = 5
_ITEMS_AT_FIRST = 20  # Most often these settle it.
_ITEMS_OF_A_LOOP = 60
_ITEMS = 500  # Of the history's end, which hold enough repeats of the longest cycle.

_TIMES_AND_IDS = re.compile(
    r"\b\d[\d.,]{0,20} ?(?:[nµum]?s|secs?|seconds?|m|mins?|minutes?)(?![a-z])"
    r"|\d{4}-\d\d-\d\d|\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?|\b1\d{9,}"
    r"|(?:id|\bport|\bprocess|time\w{0,5}|duration\w{0,8}|elapsed\w{0,8})\W{1,4}[a-z_-]{0,20}\d[\w.-]*"
    r"|\b(?:0x)?(?=[\d-]{0,40}[a-f])(?=[a-f-]{0,40}\d)[\da-f][\da-f-]{5,}\b|/tmp/?[\w.-]+",
    re.IGNORECASE,
)
# Such a tool waits, or steps through a program whose state the result does not show.
_PATIENT_TOOL = re.compile(r"wait|sleep|poll|watch|status|stdin|output|job|process|key|scroll|click|step|move\b", re.I)
_PATIENT_CALL = re.compile(r"\b(?:sleep|wait|poll|watch)", re.IGNORECASE)
_NOT_YET = re.compile(r"\b(?:still|(?:is|status|state|process)\W+\w+ing|pending|queued|in.progress|not yet)\b", re.I)


@dataclass
class _Step:
    """Holds one turn of the model, and what came of it."""

    calls: list[tuple[str, Json]] = field(default_factory=list)
    results: list[Part] = field(default_factory=list)

    def repeats(self, other: "_Step") -> bool:
        has_same_form = self.calls == other.calls and len(self.results) == len(other.results)
        return has_same_form and all(map(_is_same, self.results, other.results))

    @property
    def texts(self) -> list[str]:
        return [result.text for result in self.results]

    @property
    def is_patient(self) -> bool:
        return (
            any(_PATIENT_TOOL.search(name) for name, _ in self.calls)
            or any(_PATIENT_CALL.search(dumps(value).replace("\\n", " ")) for _, value in self.calls)
            or any(_NOT_YET.search(result.text[:300]) for result in self.results)
        )


def _is_same(one: Part, other: Part) -> bool:
    pairs = zip_longest(one.text.split("\n"), other.text.split("\n"), fillvalue="")
    is_same_text = all(a == b or _TIMES_AND_IDS.sub("", a) == _TIMES_AND_IDS.sub("", b) for a, b in pairs)
    return is_same_text and one.attachments == other.attachments


def _steps(messages: list[Message]) -> list[_Step]:
    """Gives the steps since the user spoke, newest first."""
    steps, results = [], list[Part]()
    for message in reversed(messages):
        if words_of_the_user(message) or message.of(PartKind.OTHER):
            break
        results[:0] = message.of(PartKind.RESULT)
        if message.role == ASSISTANT and results:
            calls = message.of(PartKind.CALL)
            read = [(each.name, loads_or(as_text(each.arguments), each.arguments)) for each in calls]
            steps.append(_Step(read, results))
            results = []
    return steps


def _longest_run(steps: list[_Step]) -> Loop | None:
    for size in range(1, _LONGEST_CYCLE + 1):
        alike = next((n for n in range(size, len(steps)) if not steps[n].repeats(steps[n - size])), len(steps))
        if alike // size >= _FEWEST_REPEATS and steps[size - 1].calls:
            if any(step.is_patient for step in steps[:size]):
                return None
            identical = next((n for n in range(size, alike) if steps[n].texts != steps[n - size].texts), alike)
            return Loop(alike // size, identical // size, tuple(steps[size - 1].calls))
    return None


def find_loop(conversation: Conversation) -> Loop | None:
    latest = _steps(conversation.excerpt(-_ITEMS_AT_FIRST).messages)
    if len(latest) > _LONGEST_CYCLE + 1 and not any(map(latest[0].repeats, latest[1 : _LONGEST_CYCLE + 1])):
        return None
    return _longest_run(_steps(conversation.excerpt(-_ITEMS).messages))


def has_had_a_loop(messages: list[Message]) -> bool:
    """Says whether the history has a loop anywhere, so that the model was given a note there."""
    ends = [place for place, message in enumerate(messages) if message.role == ASSISTANT]
    return any(_longest_run(_steps(messages[max(end - _ITEMS_OF_A_LOOP, 0) : end])) for end in ends)
