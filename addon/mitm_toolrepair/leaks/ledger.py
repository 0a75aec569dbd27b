"""What the scanner has found in one channel, and from where the text must be held back for it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import dropwhile
from typing import Self

from ..common.findings import Repair
from . import intent
from .blocks import Block
from .intent import LOOK_BACK, Enclosures, Evidence, Lead
from .markers import Role

CLOSERS = frozenset({Role.CLOSE, Role.END_SEP, Role.END_ARG})


class Gate(StrEnum):
    """Says why markup stays text. Each has its name, and a hint for the user."""

    hint: str

    def __new__(cls, name: str, hint: str = "") -> Self:
        gate = str.__new__(cls, name)
        gate._value_, gate.hint = name, hint
        return gate

    IN_CODE = "in-code", "it stands in code or a block quote"
    MENTION = "mention", "it {evidence}"
    QUOTED = "quoted", "it is quoted from the request"
    UNSEEN_HISTORY = "unseen-history", "the server keeps the history, so it may be a quotation"
    UNANNOUNCED = "unannounced", "the reply has words of its own, and does not announce this call"
    DRAFT = "draft", "it is a draft: the model went on after it"
    REFUSED = "refused", "the provider refused or filtered the reply"
    TOOL_CHOICE = "tool-choice", "the request's tool_choice does not allow it"
    GRAMMAR_OFF = "grammar-off", "its grammar is off; toolrepair_grammars=+{family} would recover it"
    JSON_OUTPUT = "json-output", "it has no marker, and the request asked for JSON output"
    NOT_VALID = "not-valid", "it has no marker, and its arguments do not fit the tool"
    INCOMPLETE = "incomplete", "the reply ends inside it"
    UNREADABLE = "unreadable", "its markup is too broken to read safely"
    UNKNOWN_TOOL = "unknown-tool", "it is not on offer; toolrepair_unknown_tools=recover would recover it"
    NO_ARGUMENTS = "no-arguments", "it has none of the arguments that the tool requires"


# The model meant these as calls, so a second answer may replace them.
FAILED_CALLS = (Gate.INCOMPLETE, Gate.UNREADABLE, Gate.UNKNOWN_TOOL, Gate.NO_ARGUMENTS)


@dataclass(eq=False)
class Leak:
    """Holds a block of markup. Offsets count from the start of the channel."""

    block: Block
    start: int
    end: int
    lead: Lead
    in_thought: bool
    gate: Gate | None = None  # None while nothing has ruled it out.
    evidence: Evidence | None = None
    is_talked_over: bool = False  # A paragraph follows, so a later call must end the reply.

    def reason(self, gate: Gate) -> Repair:
        family = "".join(self.block.families[:1])
        return Repair(str(gate), gate.hint.format(evidence=self.evidence, family=family))

    def leave_as_talk(self, evidence: Evidence | None) -> None:
        if evidence:
            self.gate, self.evidence = Gate.MENTION, evidence


@dataclass
class Residue:
    """Holds markers that no text has followed yet."""

    start: int
    lead: Lead
    roles: set[Role] = field(default_factory=set)


class Ledger:
    """`admit` gives the gate that stops a block, if one does. `is_about_markup` tells of the user's message."""

    def __init__(self, admit: Callable[[Leak], Gate | None], is_about_markup: Callable[[], bool]) -> None:
        self.leaks: list[Leak] = []
        self.residue: Residue | None = None
        self.prose_end = 0
        self.in_final_channel = False
        self._admit = admit
        self._is_about_markup = is_about_markup
        self._held: list[Leak] = []
        self._latest: list[Leak] = []  # The last blocks that touch. They stand or fall together.
        self._prose: list[str] = []  # Since those.
        self._unread = 0  # The first piece of it that `_enclosures` has not had.
        self._lead = ""
        self._enclosures = Enclosures()

    @property
    def held_from(self) -> int | None:
        if self._held:
            return self._held[0].start
        return self.residue.start if self.residue else None

    @property
    def lead(self) -> Lead:
        return self.residue.lead if self.residue else Lead(self._lead)

    def add_space(self, text: str) -> None:
        self._prose.append(text)
        self._lead = (self._lead + text[-LOOK_BACK:])[-LOOK_BACK:]

    def add_prose(self, text: str, start: int) -> None:
        self.add_space(text)
        if visible := len(text.rstrip()):
            self.prose_end, self.residue = start + visible, None
            if self._held:
                self._weigh_prose()

    def add_residue(self, text: str, start: int, role: Role) -> None:
        self.residue = self.residue or Residue(start, self.lead)
        self.residue.roles.add(role)
        self._lead = ""
        if role in CLOSERS:
            self._doubt_values_that_end_in(text)

    def begin_channel(self) -> None:
        """Nothing before the start or the end of a thought introduces or encloses what follows."""
        self.residue, self._lead = None, ""
        self._enclosures, self._unread = Enclosures(), len(self._prose)

    def evidence_before(self) -> Evidence | None:
        self._enclosures.read("".join(self._prose[self._unread :]))
        self._unread = len(self._prose)
        if self.in_final_channel:
            return Evidence.FINAL
        return intent.before(self.lead, self._enclosures) or self._series()

    def _series(self) -> Evidence | None:
        last = self._latest[-1] if self._latest else None
        if last is None or last.gate is not Gate.MENTION or last.in_thought or self.lead.tells_of_action:
            return None
        return Evidence.SERIES if self.lead.is_in_sentence or not last.lead.line else None

    def add_blocks(self, leaks: list[Leak], evidence: Evidence | None) -> None:
        self._weigh_all_prose(is_last=False)
        self._latest, self._prose, self._unread, self._lead, self.residue = leaks, [], 0, "", None
        for leak in leaks:
            leak.leave_as_talk(evidence)
            leak.gate = leak.gate or self._admit(leak)
            may_be_meant = leak.gate is None or leak.gate in FAILED_CALLS
            if may_be_meant and self._is_about_markup() and not leak.lead.announces_a_look:
                leak.leave_as_talk(Evidence.TOPIC)
            self.leaks.append(leak)
            if leak.gate is None or leak.gate in FAILED_CALLS:
                self._held.append(leak)
            if leak.gate is not None:
                self.prose_end = leak.end
            if leak.block.has_closers_left_over and leak.block.value_closers:
                self._doubt_from(lambda each: bool(each.block.value_closers))

    def close(self) -> None:
        self._weigh_all_prose(is_last=True)
        ends_in_a_call = bool(self._latest) and self._latest[-1].gate is None and self._latest[-1].end >= self.prose_end
        for leak in self.leaks:
            if leak.is_talked_over and leak.gate is None and not ends_in_a_call:
                leak.leave_as_talk(Evidence.PARAGRAPH)

    def _weigh_prose(self) -> None:
        """Lets the text flow again as soon as no more of it could make a call of the markup."""
        last_held = self._held[-len(self._latest) :]
        waiting = [leak for leak in self._latest if leak in last_held and not leak.is_talked_over]
        for leak in waiting:
            if leak.in_thought:
                leak.gate = leak.gate or Gate.DRAFT
            elif leak.gate is None and not intent.is_paragraph("".join(self._prose)):
                continue
            elif leak.gate is None and (leak.lead.tells_of_action or not leak.lead.text.strip()):
                leak.is_talked_over = True
                continue
            elif leak.gate is None:
                leak.leave_as_talk(Evidence.PARAGRAPH)
            self._held.remove(leak)

    def _weigh_all_prose(self, *, is_last: bool) -> None:
        prose = "".join(self._prose)
        for leak in self._latest:
            if leak.gate is None and not leak.in_thought:
                evidence = intent.after(leak.lead, prose)
                if is_last or evidence in (Evidence.QUESTION, Evidence.WAIT):
                    leak.leave_as_talk(evidence)

    def _doubt_values_that_end_in(self, closer: str) -> None:
        """A value's closer in the prose shows that the value may have been cut short."""
        if self.leaks and self.prose_end > self.leaks[-1].end:
            self._doubt_from(lambda leak: any(re.search(each.pattern, closer) for each in leak.block.value_closers))

    def _doubt_from(self, may_be_cut_short: Callable[[Leak], bool]) -> None:
        """The calls after such a value may be a part of it."""
        live = [leak for leak in self._held if leak.gate is None]
        for leak in dropwhile(lambda each: not may_be_cut_short(each), live):
            leak.gate = Gate.UNREADABLE
            self.prose_end = max(self.prose_end, leak.end)
