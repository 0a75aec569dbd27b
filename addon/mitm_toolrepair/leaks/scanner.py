"""Walks one channel as it arrives, and tells its ledger what is prose, code and markup."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from ..arguments.failures import Incomplete, Malformed
from ..arguments.patches import BEGIN_PATCH
from ..arguments.tools import Toolbox
from ..common.limits import Limit
from . import blocks, intent
from .blocks import Block
from .cursor import ANY_TAG, PREFIX_STARTS, Cursor, Token
from .envelopes import Written
from .intent import Evidence
from .ledger import Gate, Leak, Ledger
from .markdown import Markdown
from .markers import FIRST_CHARACTERS, OPENS_A_CALL, TRIGGER, Pattern, Role, starting_with, trigger
from .shapes import CallReader
from .values import Setting

NO_WORDS = ".… \t\r\n"  # A reply of only these says nothing.

_MAY_BEGIN_A_LINE = FIRST_CHARACTERS | {"{", BEGIN_PATCH[0]} | PREFIX_STARTS
_NEWLINE = re.compile(r"\n")
_INDENT = re.compile(r"[^\S\n]*+")
_REST_OF_LINE = Pattern(r"[^\n]{0,40}+")
_CONTEXT = 100  # Characters that are kept behind the cursor.
_TRIGGER_CONTEXT = 2  # A trigger looks back on so many.
_RETRY_EVERY_DELTA_BELOW = 100
_STEPS_FOR_A_TRY = 4
_STEPS_FOR_A_FAILED_CALL = 20
_OPENS_A_BLOCK = (*OPENS_A_CALL, Role.ARG)


class Scanner:
    """There is one parser, for whole text. If the text runs out, it is run again later."""

    def __init__(
        self,
        tools: Toolbox,
        admit: Callable[[Leak], Gate | None],
        is_about_markup: Callable[[], bool] = lambda: False,
        *,
        is_reasoning: bool = False,
        reads_fenced: bool = False,
        respects_code: bool = True,
    ) -> None:
        self.ledger = Ledger(admit, is_about_markup)
        self.markdown = Markdown()
        self.length = 0
        self.held_from: int | None = None  # From this offset on, the text may yet be removed.
        self.answer_start: int | None = None  # Of the words that are no part of a thought.
        self.has_words = False  # Of its own: markers, markup and thoughts are none.
        self._tools = tools
        self._is_reasoning = is_reasoning
        self._reads_fenced = reads_fenced
        self._respects_code = respects_code
        self._cursor = Cursor()
        self._base = 0  # The channel offset of the cursor's text.
        self._arrived: list[str] = []
        self._tail = ""  # While it is quiet, this is the undecided text and a little more.
        self._tail_seen = 0  # So much of the tail is known to begin no marker.
        self._retry_at = 0
        self._state: Callable[[], None] = self._line_start
        self._undecided_from: int | None = None
        self._quiet_until: re.Pattern[str] | None = None  # While it is set, other text need not be looked at yet.
        self._thought: Token | None = None
        self._shows_thought = False  # The text has the marker of one, which stays.

    def _first_undecided(self) -> int | None:
        if self._quiet_until:
            return None
        if not (self.ledger.prose_end or self._shows_thought):  # White space waits too, since it may be all there is.
            return 0 if self.length else None
        held = self.ledger.held_from
        return self._undecided_from if held is None else held

    @property
    def undecided(self) -> int:
        """Gives the length of the block that is still being read."""
        return 0 if self._undecided_from is None else self.length - self._undecided_from

    @cached_property
    def _wakes(self) -> re.Pattern[str]:
        """Backticks and most lines hold nothing back, so they can be read later."""
        return trigger(at_line_start="".join(sorted(_MAY_BEGIN_A_LINE | self._tools.initials | set(" \t"))))

    @property
    def is_blank(self) -> bool:
        ledger = self.ledger
        return not (ledger.prose_end or ledger.leaks or ledger.residue) and self._undecided_from is None

    def is_in_fence(self) -> bool:
        self._scan()  # Text that holds nothing back may not have been read yet.
        return bool(self.markdown.fence)

    def feed(self, text: str) -> None:
        self._arrived.append(text)
        self.length += len(text)
        if self._quiet_until:
            tail = self._tail + text
            self._tail = tail[-_TRIGGER_CONTEXT:]
            wake = self._quiet_until.search(tail, self._tail_seen)
            self._tail_seen, self.held_from = len(self._tail), None
            if not wake or self._is_false_alarm(tail, wake):
                return
        if self.length >= self._retry_at:
            self._scan()

    def _is_false_alarm(self, text: str, wake: re.Match[str] | None) -> bool:
        """Says whether no marker has begun. What may yet become one is held back."""
        while wake and self._quiet_until:
            at, first = wake.start(), wake[0]
            if first not in FIRST_CHARACTERS or text[at - 1 : at] == "\n" or first in PREFIX_STARTS:
                return False
            patterns = (starting_with(first), ANY_TAG) if first == "<" else (starting_with(first),)
            for pattern in patterns:
                if pattern.whole.match(text, at):
                    return False
                if pattern.runs_off(text, at):
                    start = max(at - _TRIGGER_CONTEXT, 0)
                    self._tail, self._tail_seen = text[start:], at - start
                    self.held_from = self.length - len(text) + at
                    return len(text) - at < _RETRY_EVERY_DELTA_BELOW
            wake = self._quiet_until.search(text, at + 1)
        return True

    def close(self, *, is_cut_short: bool = False) -> None:
        if not self._cursor.final:
            self._cursor.final, self._cursor.is_cut_short = True, is_cut_short
            self._scan()
            self.ledger.close()

    def _scan(self) -> None:
        self._advance()
        self._tail = self._cursor.text[-_TRIGGER_CONTEXT:]
        self._tail_seen, self.held_from = len(self._tail), self._first_undecided()

    def _advance(self) -> None:
        cursor = self._cursor
        dropped = max(cursor.at - _CONTEXT, 0)
        cursor.text = cursor.text[dropped:] + "".join(self._arrived)
        cursor.at -= dropped
        self._base += dropped
        self._arrived.clear()
        self._undecided_from, self._retry_at, self._quiet_until = None, 0, None
        while (start := cursor.at) < len(cursor.text):
            try:
                self._state()
            except Incomplete:
                cursor.at = start
                if self._state not in (self._line_start, self._backticks):
                    self._undecided_from = self._base + start
                # An undecided block is read anew, so the waits grow to keep the sum linear.
                if (waiting := len(cursor.text) - start) > _RETRY_EVERY_DELTA_BELOW:
                    self._retry_at = self.length + waiting // 2
                return
        has_begun = self.ledger.prose_end and (self.answer_start is not None or self._thought)
        if has_begun and self.ledger.held_from is None:
            if self._state == self._code:
                self._quiet_until = _NEWLINE
            elif self._state == self._prose:
                self._quiet_until = self._wakes

    # Each state moves the cursor or the state, or raises Incomplete before any change.

    def _line_start(self) -> None:
        cursor, start = self._cursor, self._cursor.at
        cursor.effort.spend()
        is_code = self.markdown.begin_line(cursor, after_prose=self.answer_start is not None)
        self.ledger.add_space(cursor.text[start : cursor.at])
        if self._reads_fenced and self.answer_start is None and cursor.text.startswith("```", cursor.at):
            self._state = self._fenced
        else:
            self._state = self._code if is_code and self._respects_code else self._fresh

    def _fenced(self) -> None:
        start = self._cursor.at
        try:
            self._record([blocks.fenced(CallReader(self._cursor, self._tools))], start, None)
        except (Incomplete, Malformed) as error:
            if isinstance(error, Incomplete) and not self._cursor.final:
                raise
            self._cursor.at = start
        self._state = self._code if self._respects_code else self._prose

    def _code(self) -> None:
        newline = self._cursor.text.find("\n", self._cursor.at)
        self._pass_prose(len(self._cursor.text) if newline < 0 else newline + 1)
        self._state = self._code if newline < 0 else self._line_start

    def _prose(self) -> None:
        cursor = self._cursor
        found = TRIGGER.search(cursor.text, cursor.at)
        if found is None:
            self._pass_prose(len(cursor.text))
        elif found[0] == "\n":
            self._pass_prose(found.end())
            self._state = self._line_start
        else:
            self._pass_prose(found.start())
            self._state = self._backticks if found[0] == "`" else self._candidate

    def _backticks(self) -> None:
        ahead = self._cursor.fork()
        self.markdown.backticks(ahead)
        ahead.effort.spend()
        self._pass_prose(ahead.at)

    def _fresh(self) -> None:
        """Reads at the first word of a line, or after a marker."""
        cursor = self._cursor
        indent = _INDENT.match(cursor.text, cursor.at)
        if indent and indent[0]:
            self.ledger.add_space(indent[0])
            cursor.at = indent.end()
        elif (first := cursor.character) in _MAY_BEGIN_A_LINE or self._tools.could_begin(first):
            self._candidate(is_fresh=True)
        else:
            self._state = self._prose

    def _candidate(self, *, is_fresh: bool = False) -> None:
        cursor = self._cursor
        token = cursor.token()
        if token and token.marker.must_be_fresh and not is_fresh:
            self._pass_character()
        elif token and self._respects_code and self.markdown.skip_inline_code(inside := cursor.fork()):
            self._pass_prose(inside.at)
        elif token and token.role not in _OPENS_A_BLOCK:
            self._pass_marker(token)
        elif token or is_fresh or (cursor.character == "<" and cursor.unknown_opener()):
            self._read_blocks(is_marked=bool(token))
        else:
            self._pass_character()
        cursor.effort.spend(_STEPS_FOR_A_TRY)

    # The steps that the states share.

    def _pass_prose(self, end: int) -> None:
        cursor = self._cursor
        start, text = self._base + cursor.at, cursor.text[cursor.at : end]
        self.ledger.add_prose(text, start)
        if self._thought is None and not self.has_words:
            self.has_words = bool(text.strip(NO_WORDS))
            if self.answer_start is None and text.strip():
                self.answer_start = start
        cursor.at, self._state = end, self._prose

    def _pass_character(self) -> None:
        cursor = self._cursor
        if cursor.final and len(cursor.text) - cursor.at > 4 and cursor.ends_in_a_marker():
            self._pass_residue(len(cursor.text), Role.WRAP)
        else:
            self._pass_prose(cursor.at + 1)

    def _pass_residue(self, end: int, role: Role) -> None:
        cursor = self._cursor
        self.ledger.add_residue(cursor.text[cursor.at : end], self._base + cursor.at, role)
        cursor.at, self._state = end, self._fresh

    def _pass_marker(self, token: Token) -> None:
        ledger = self.ledger
        if token.role not in (Role.THINK, Role.END_THINK):
            if self._thought and not self._thought.grammar.end_think and self._thought.grammar in token.marker.grammars:
                self._end_thought()  # This family has no closer for a thought: its next token ends it.
            if token.role in (Role.FINAL, Role.CONTROL):
                ledger.in_final_channel = token.role is Role.FINAL
            self._pass_residue(token.end, token.role)
            return
        if token.role is Role.END_THINK:
            if self._thought is None:  # The prompt opened the thought, so all so far was part of it.
                for leak in ledger.leaks:
                    leak.in_thought = True
                self.answer_start, self.has_words = None, False
            self._end_thought()
        elif not ledger.lead.is_in_sentence:
            self._thought = token
            ledger.begin_channel()
        ledger.residue = None
        self._shows_thought = True
        self._cursor.at, self._state = token.end, self._fresh

    def _end_thought(self) -> None:
        self._thought = None
        self.ledger.begin_channel()

    def _read_blocks(self, *, is_marked: bool) -> None:
        cursor, ledger = self._cursor, self.ledger
        start = cursor.at
        setting = Setting(ledger.lead.is_in_sentence and not self._in_thought, self._needs_last_word)
        reader = CallReader(cursor, self._tools, setting)
        may_be_bare = self.answer_start is None and not (self._in_thought or ledger.leaks)
        try:
            found = [blocks.marked(reader) if is_marked else blocks.unmarked(reader, may_be_bare=may_be_bare)]
        except (Incomplete, Malformed) as error:
            if isinstance(error, Incomplete) and not cursor.final:
                raise
            self._pass_failure(reader, start, is_cut_off=isinstance(error, Incomplete))
            return
        while block := self._next_block():
            if found[-1].is_draft_of(block, self._tools):
                found.pop()
            found.append(block)
        if not is_marked and self._respects_code and self.markdown.skip_inline_code(inside := cursor.fork(start)):
            cursor.at = start
            self._pass_prose(inside.at)
            return
        rest = cursor.peek(_REST_OF_LINE)
        following = "" if not rest or cursor.fork().skip_space().token() else rest[0]
        evidence = intent.beside(ledger.lead, following, is_wrapped=found[0].is_wrapped)
        self._record(found, start, evidence or ledger.evidence_before())

    def _next_block(self) -> Block | None:
        """Gives the block that touches the last."""
        ahead = self._cursor.fork().skip_space()
        token = ahead.token()
        if token is None or token.role not in _OPENS_A_BLOCK:
            return None
        with suppress(*((Malformed, Incomplete) if ahead.final else (Malformed,))):
            block = blocks.marked(CallReader(ahead, self._tools))
            ahead.effort.spend(_STEPS_FOR_A_TRY)
            self._cursor.at = ahead.at
            return block
        return None

    @property
    def _in_thought(self) -> bool:
        return self._is_reasoning or self._thought is not None

    def _needs_last_word(self) -> bool:
        return self._in_thought or self.ledger.lead.is_in_sentence or self.ledger.evidence_before() is not None

    def _pass_failure(self, reader: CallReader, start: int, *, is_cut_off: bool) -> None:
        cursor = self._cursor
        cursor.effort.spend(_STEPS_FOR_A_FAILED_CALL if reader.openers else 0)
        is_call = reader.has_content and bool(reader.openers or (is_cut_off and reader.tool))
        if is_cut_off and is_call:
            cursor.at = len(cursor.text)  # What a cut-off value holds must not be read as markup.
        elif is_call and reader.tool and not self.ledger.lead.is_in_sentence:
            blocks.skip_unreadable(cursor)
        elif self._skip_nameless(reader, start):
            is_call = True
        else:
            is_call = False
            cursor.at = cursor.at if reader.fence_at is None else reader.fence_at
        # Back over white space, so that the start of a line is seen.
        end, cursor.at = start + len(cursor.text[start : cursor.at].rstrip()), start
        if is_call:
            block = Block([Written(reader.tool.name if reader.tool else "", None)], [], cursor.text[start:end], end)
            evidence = Evidence.SENTENCE if self.ledger.lead.is_in_sentence and not reader.inner else None
            gate = Gate.INCOMPLETE if is_cut_off else Gate.UNREADABLE
            self._record([block], start, self.ledger.evidence_before() or (None if reader.tool else evidence), gate)
        elif end == start:
            self._pass_character()
        elif reader.has_content or not reader.wraps:
            self._pass_prose(end)
        else:
            self._pass_residue(end, Role.WRAP)

    def _skip_nameless(self, reader: CallReader, start: int) -> bool:
        """Moves past arguments and their closers. Which tool they were for is never guessed."""
        first = self._cursor.fork(reader.wraps[-1].end if reader.wraps else start).skip_space()
        has_arguments = first.sees(Role.ARG) or (reader.wraps and first.character == "{")
        ahead = self._cursor.fork()
        if self.ledger.lead.is_in_sentence or not (has_arguments and blocks.skip_unreadable(ahead)):
            return False
        self._cursor.at = ahead.at
        return True

    def _record(self, found: list[Block], start: int, evidence: Evidence | None, gate: Gate | None = None) -> None:
        ledger, leaks = self.ledger, []
        Limit.LEAKED_BLOCKS.check(len(ledger.leaks) + len(found))
        first = leak_start = ledger.residue.start if ledger.residue else self._base + start
        for block in found:
            leaks.append(Leak(block, leak_start, self._base + block.end, ledger.lead, self._in_thought, gate))
            leak_start = leaks[-1].end
        ledger.add_blocks(leaks, evidence)
        if self.answer_start is None and self._thought is None and any(leak.gate for leak in leaks):
            self.answer_start = first
        self._cursor.at, self._state = found[-1].end, self._fresh
