"""Finds a model that repeats its calls, and keeps a note to it in its place, so that caches hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import NamedTuple

from ..common.jsonio import Json, as_text, dumps, loads_or
from ..turn.model import Loop
from ..wire.conversation import ASSISTANT, TOOL, USER, Conversation, Message, Part, PartKind, words_of_the_user

_FEWEST_REPEATS = 4
_LONGEST_CYCLE = 5
_ITEMS_AT_FIRST = 20  # Most often these settle it.
_ITEMS_OF_A_LOOP = 60
_ITEMS = 500  # Of the history's end, which hold enough repeats of the longest cycle.

_TIMES_AND_IDS = re.compile(
    r"(?i)\b\d[\d.,]{0,20} ?(?:[nµum]?s|secs?|seconds?|m|mins?|minutes?)(?![a-z])"
    r"|\d{4}-\d\d-\d\d|\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?|\b1\d{9,}"
    r"|(?:id|\bport|\bprocess|time\w{0,5}|duration\w{0,8}|elapsed\w{0,8})\W{1,4}[a-z_-]{0,20}\d[\w.-]*"
    r"|\b(?:0x)?(?=[\d-]{0,40}[a-f])(?=[a-f-]{0,40}\d)[\da-f][\da-f-]{5,}\b|/tmp/?[\w.-]+"
)
# Such a tool waits, or steps through a program whose state the result does not show.
_PATIENT_TOOL = re.compile(r"wait|sleep|poll|watch|status|stdin|output|job|process|key|scroll|click|step|move\b", re.I)
_PATIENT_CALL = re.compile(r"\b(?:sleep|wait|poll|watch)", re.IGNORECASE)
_NOT_YET = re.compile(r"\b(?:still|(?:is|status|state|process)\W+\w+ing|pending|queued|in.progress|not yet)\b", re.I)
FROM_TOOLREPAIR = "[Automatic note, not from the user]"
_LOOP = (
    "You have made the same tool calls {repeats} times, with much the same results. If you are waiting for something "
    "to change, or were asked to repeat this, go on. Otherwise take a different step, or tell the user what stands "
    "in the way."
)
_LAST_ITEMS = 4  # Agents may add a few of their own after the last result.
_ITEMS_IN_A_FINGERPRINT = 12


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


class Note(NamedTuple):
    text: str
    item: int  # It belongs to the item of the history that has this index.
    fingerprint: int  # It covers the items before too, since sub-agents may end alike.


def one_for_each_place(*notes: Note) -> tuple[Note, ...]:
    return tuple({(note.item, note.fingerprint): note for note in notes}.values())


def on_loop(loop: Loop) -> str:
    return _LOOP.format(repeats=loop.repeats)


def _fingerprint(index: int, conversation: Conversation) -> int:
    messages = conversation.excerpt(max(index + 1 - _ITEMS_IN_A_FINGERPRINT, 0), index + 1).messages
    parts = [part for message in messages if message.role in (USER, ASSISTANT, TOOL) for part in message.parts]
    return hash(tuple((part.text, part.id, part.name, repr(part.arguments)) for part in parts))


def at_the_end(conversation: Conversation, text: str) -> tuple[Note, ...]:
    """Gives a note for the last item from the user or a tool, if there is one."""
    for index in reversed(range(len(conversation.history))[-_LAST_ITEMS:]):
        messages = conversation.excerpt(index, index + 1).messages
        if messages and messages[-1].role in (USER, TOOL):
            return (Note(text, index, _fingerprint(index, conversation)),)
    return ()


def belonging_to(conversation: Conversation, notes: Sequence[Note]) -> tuple[Note, ...]:
    """Gives the notes that this very history has earned."""
    within = [note for note in notes if note.item < len(conversation.history)]
    return tuple(note for note in within if note.fingerprint == _fingerprint(note.item, conversation))


def add_notes(conversation: Conversation, notes: Sequence[Note]) -> None:
    for note in notes:
        item = conversation.excerpt(note.item, note.item + 1)
        message, text = item.messages[-1], f"{FROM_TOOLREPAIR} {note.text}"
        if message.role == TOOL:  # Some templates refuse a user's turn after a result.
            message.parts = [replace(message.parts[0], text=f"{message.parts[0].text}\n\n{text}")]
        else:
            message.parts = [*message.parts, Part(PartKind.TEXT, text)]
        item.save()
        conversation.history[note.item] = item.history[0]
