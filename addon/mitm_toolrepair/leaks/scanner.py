"""Finds markup in one channel of a reply as it arrives, and says from where the text must be held back."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ..arguments.lenient import Incomplete, Malformed
from ..arguments.tools import Toolbox
from ..limits import Limit
from .cursor import PADDING, Cursor, Token
from .markdown import Markdown
from .markers import FIRST_CHARACTERS, MARKERS, Role
from .mentions import LOOK_BACK, Lead, is_mention
from .shapes import Block, BlockReader

_AFTER_A_BRACKET = re.escape("".join(marker.template[1] for marker in MARKERS if marker.template[0] == "["))
# Markers that begin with a word count only at the start of a line or a sentence, or after another marker.
_TRIGGER = re.compile(
    r"[\n`<\[\]act=]"  # A plain set comes first, since `re` can skip to one quickly.
    rf"(?:(?<=[\n`])|(?<=<)(?![<>])|(?<=\[)(?![^{_AFTER_A_BRACKET}])|(?<=\])(?![^<])"
    r"|(?<=[.!?。][act])|(?<=[.!?。] [act])|(?<=\bto=))"
)
_MAY_BEGIN_A_LINE = FIRST_CHARACTERS | {"{", PADDING[0]}
_NEWLINE = re.compile(r"\n")
_INDENT = re.compile(r"[^\S\n]*+")
_LONGEST_WINDOW = 1000
_RETRY_EVERY_DELTA_BELOW = 100
_OPENS_A_BLOCK = (Role.WRAP, Role.HEAD, Role.ARG)


@dataclass
class Leak:
    """A complete block of markup. Offsets count from the start of the channel."""

    block: Block
    start: int
    end: int
    in_thought: bool
    is_mention: bool  # It is talked about, not made.
    is_live: bool = False  # Nothing has ruled it out so far.


@dataclass
class Residue:
    """Markers that no text has followed yet."""

    start: int
    lead: Lead
    only_closers: bool = True
    is_distinctive: bool = False  # One of them could not be ordinary XML.


class Scanner:
    """`admit` says whether a block may become a call; one that may not is text like any other."""

    def __init__(
        self,
        tools: Toolbox,
        admit: Callable[[Leak], bool],
        *,
        is_reasoning: bool = False,
        reads_fenced: bool = False,
        respects_code: bool = True,
    ) -> None:
        self.leaks: list[Leak] = []
        self.residue: Residue | None = None
        self.cut_off: str | None = None  # The tool whose call the text ends in.
        self.malformed: list[str] = []  # The tools whose calls could not be read.
        self.prose_end = 0
        self.length = 0
        self.markdown = Markdown()
        self._keeps_markup = False  # Some markup stays as text, so closers may belong to it.
        self._tools = tools
        self._admit = admit
        self._is_reasoning = is_reasoning
        self._reads_fenced = reads_fenced
        self._respects_code = respects_code
        self._cursor = Cursor()
        self._base = 0  # The channel offset of the cursor's text.
        self._arrived: list[str] = []
        self._retry_at = 0
        self._state: Callable[[], None] = self._line_start
        self._could_be_markup = False
        self._quiet_until: re.Pattern[str] | None = None  # Set while other text would change no state.
        self._first_live: Leak | None = None
        self._thought: Token | None = None
        self._shows_thought = False  # The text has the marker of one, which stays.
        self._has_answer = False
        self._marker_end = 0

    @property
    def held_from(self) -> int | None:
        """The offset from which the text may yet be removed."""
        if not (self.prose_end or self._shows_thought):  # White space waits too, since it may be all that is left.
            return 0 if self.length else None
        if self._first_live:
            return self._first_live.start
        if self.residue:
            return self.residue.start
        return self._base + self._cursor.at if self._could_be_markup else None

    @property
    def is_blank(self) -> bool:
        return not (self.prose_end or self.leaks or self.residue or self._could_be_markup)

    def strippable_residue(self, *, beside_a_call: bool) -> int | None:
        """Where the markers start that the channel ends in, if they can only be left over from a call."""
        residue = self.residue
        if residue is None or residue.lead.is_in_sentence:
            return None
        are_orphans = residue.only_closers and residue.is_distinctive and not self._keeps_markup
        return residue.start if beside_a_call or are_orphans else None

    def pass_if_plain(self, text: str) -> bool:
        """The short path: takes text that could begin nothing."""
        if self._quiet_until is None:
            return False
        cursor = self._cursor
        if cursor.at > _LONGEST_WINDOW or self._quiet_until.search(window := cursor.text + text, cursor.at):
            return False
        if visible := text.rstrip():
            self.prose_end = self.length + len(visible)
        cursor.text, cursor.at = window, len(window)
        self.length = self._base + cursor.at
        return True

    def feed(self, text: str) -> None:
        self._arrived.append(text)
        self.length += len(text)
        if self.length >= self._retry_at:
            self._scan()

    def close(self, *, is_cut_short: bool = False) -> None:
        self._cursor.final, self._cursor.is_cut_short = True, is_cut_short
        self._scan()

    def _scan(self) -> None:
        cursor = self._cursor
        dropped = max(cursor.at - LOOK_BACK, 0)
        cursor.text = cursor.text[dropped:] + "".join(self._arrived)
        cursor.at -= dropped
        self._base += dropped
        self._arrived.clear()
        self._could_be_markup, self._retry_at, self._quiet_until = False, 0, None
        while (start := cursor.at) < len(cursor.text):
            try:
                self._state()
            except Incomplete:
                cursor.at = start
                self._could_be_markup = self._state not in (self._line_start, self._backticks)
                # An undecided block is read again from its start, so the waits must grow for the sum to be linear.
                if (waiting := len(cursor.text) - start) > _RETRY_EVERY_DELTA_BELOW:
                    self._retry_at = self.length + waiting // 2
                return
        if self.prose_end and (self._has_answer or self._thought) and not (self.residue or self._first_live):
            state = self._state
            self._quiet_until = _TRIGGER if state == self._prose else _NEWLINE if state == self._code else None

    # The states. Each moves the cursor or the state, or raises Incomplete before it has changed anything.

    def _line_start(self) -> None:
        is_code = self.markdown.begin_line(self._cursor, after_prose=self._has_answer)
        is_answer = self._reads_fenced and not self._has_answer and self._cursor.text.startswith("```", self._cursor.at)
        self._state = self._fenced if is_answer else self._code if is_code and self._respects_code else self._fresh

    def _fenced(self) -> None:
        start = self._cursor.at
        try:
            self._record([self._reader(Lead()).fenced()], start, Lead())
        except (Incomplete, Malformed) as error:
            if isinstance(error, Incomplete) and not self._cursor.final:
                raise
            self._cursor.at = start
        self._state = self._code if self._respects_code else self._prose

    def _code(self) -> None:
        newline = self._cursor.text.find("\n", self._cursor.at)
        self._pass_prose(len(self._cursor.text) if newline < 0 else newline + 1)
        if newline >= 0:
            self._state = self._line_start

    def _prose(self) -> None:
        cursor = self._cursor
        trigger = _TRIGGER.search(cursor.text, cursor.at)
        self._pass_prose(trigger.start() if trigger else len(cursor.text))
        if trigger and trigger[0] == "\n":
            cursor.at += 1
            self._state = self._line_start
        elif trigger:
            self._state = self._backticks if trigger[0] == "`" else self._candidate

    def _backticks(self) -> None:
        start = self._cursor.at
        self.markdown.backticks(self._cursor)
        self._note_prose(start)
        self._state = self._prose

    def _fresh(self) -> None:
        """At the first word of a line, or after a marker."""
        cursor = self._cursor
        indent = _INDENT.match(cursor.text, cursor.at)
        if indent and indent[0]:
            cursor.at = indent.end()
        elif (first := cursor.character) not in _MAY_BEGIN_A_LINE and not self._tools.could_begin(first):
            self._state = self._prose
        else:
            self._candidate(is_fresh=True)

    def _candidate(self, *, is_fresh: bool = False) -> None:
        cursor = self._cursor
        start = cursor.at
        token = cursor.token()
        lead = self._lead()
        if token and self._respects_code and self.markdown.skip_inline_code(cursor):
            self._note_prose(start)
            self._state = self._prose
        elif token and token.role not in _OPENS_A_BLOCK:
            self._pass_marker(token, lead)
        elif token or is_fresh:
            self._read_blocks(lead, is_marked=bool(token))
        else:
            self._pass_character(lead)

    # The steps that the states share.

    def _lead(self) -> Lead:
        if self.residue:
            return self.residue.lead
        return Lead.before(self._cursor, self._base + self._cursor.at - self._marker_end)

    def _pass_prose(self, end: int) -> None:
        start, self._cursor.at = self._cursor.at, end
        self._note_prose(start)

    def _note_prose(self, start: int) -> None:
        if visible := len(self._cursor.text[start : self._cursor.at].rstrip()):
            self.prose_end = self._base + start + visible
            self.residue = None
            self._has_answer |= self._thought is None
            if self._first_live and self._first_live.in_thought:
                self._first_live = None  # It was a draft.

    def _pass_character(self, lead: Lead) -> None:
        cursor = self._cursor
        if cursor.final and len(cursor.text) - cursor.at > 4 and cursor.ends_in_a_marker():
            self._pass_residue(len(cursor.text), lead, is_closer=False)
        else:
            self._pass_prose(cursor.at + 1)
            self._state = self._prose

    def _pass_residue(self, end: int, lead: Lead, *, is_closer: bool) -> None:
        cursor = self._cursor
        self.residue = self.residue or Residue(self._base + cursor.at, lead)
        self.residue.only_closers &= is_closer
        self.residue.is_distinctive |= bool(re.search("DSML|tool.call|arg_value|invoke", cursor.text[cursor.at : end]))
        cursor.at = end
        self._marker_end, self._state = self._base + end, self._fresh

    def _pass_marker(self, token: Token, lead: Lead) -> None:
        if token.role not in (Role.THINK, Role.END_THINK):
            if self._thought and not self._thought.grammar.end_think and token.grammar is self._thought.grammar:
                self._thought = None  # This family has no closer for a thought: its next token ends it.
            self._pass_residue(token.end, lead, is_closer=token.role in (Role.CLOSE, Role.END_ARG))
            return
        if token.role is Role.END_THINK:
            if self._thought is None:  # The prompt opened the thought, so all so far was part of it.
                for leak in self.leaks:
                    leak.in_thought = True
                self._has_answer = False
            self._thought = None
        elif not lead.is_in_sentence:
            self._thought = token
        self._cursor.at = token.end
        self.residue = None
        self._shows_thought = True
        self._marker_end, self._state = self._base + token.end, self._fresh

    def _reader(self, lead: Lead) -> BlockReader:
        in_thought = self._is_reasoning or self._thought is not None
        return BlockReader(self._cursor, self._tools, in_thought=in_thought, in_sentence=lead.is_in_sentence)

    def _read_blocks(self, lead: Lead, *, is_marked: bool) -> None:
        cursor = self._cursor
        start, reader = cursor.at, self._reader(lead)
        may_be_bare = not (self._has_answer or self._is_reasoning or self._thought or self.leaks)
        try:
            blocks = [reader.marked() if is_marked else reader.unmarked(may_be_bare=may_be_bare)]
        except Malformed:
            self._pass_failure(reader, start, lead, is_marked)
            return
        except Incomplete:
            if not cursor.final:
                raise
            if reader.has_content and (is_marked or reader.tool):
                cursor.at = len(cursor.text)  # What a cut-off value holds must not be read as markup.
                self.cut_off = reader.tool.name if reader.tool and is_marked else None
            self._pass_failure(reader, start, lead, is_marked)
            return
        end = cursor.at
        while (token := cursor.skip_space().token()) and token.role in _OPENS_A_BLOCK:
            try:
                blocks.append(self._reader(Lead()).marked())
            except (Incomplete, Malformed) as error:
                if isinstance(error, Incomplete) and not cursor.final:
                    raise
                break
            end = cursor.at
        cursor.at = end
        if not is_marked and self._respects_code and self.markdown.skip_inline_code(inside := cursor.fork(start)):
            self._pass_prose(inside.at)
            self._state = self._prose
        else:
            self._record(blocks, start, lead)

    def _pass_failure(self, reader: BlockReader, start: int, lead: Lead, is_marked: bool) -> None:
        cursor = self._cursor
        failed_at = cursor.at if reader.fence_at is None or cursor.at == len(cursor.text) else reader.fence_at
        # Back over white space, so that the start of a line is seen.
        end, cursor.at = start + len(cursor.text[start:failed_at].rstrip()), start
        if end == start:
            self._pass_character(lead)
        elif not reader.has_content:
            self._pass_residue(end, lead, is_closer=False)
            self._keeps_markup = True
        else:
            if is_marked and reader.tool and not lead.is_in_sentence and self.cut_off is None:
                self.malformed.append(reader.tool.name)
            self._keeps_markup |= is_marked
            self._pass_prose(end)
            self._state = self._prose

    def _record(self, blocks: list[Block], start: int, lead: Lead) -> None:
        """Blocks that touch stand or fall together as a mention."""
        cursor = self._cursor
        is_shown = is_mention(lead, cursor, is_wrapped=blocks[0].is_wrapped)
        is_shown |= lead.is_in_sentence and bool(self.leaks) and self.leaks[-1].is_mention
        leak_start = self.residue.start if self.residue else self._base + start
        self.residue = None
        for block in blocks:
            in_thought = self._is_reasoning or self._thought is not None
            leak = Leak(block, leak_start, self._base + block.end, in_thought, is_shown)
            leak.is_live = self._admit(leak)
            self.leaks.append(leak)
            Limit.LEAKED_BLOCKS.check(len(self.leaks))
            leak_start, cursor.at = leak.end, block.end
            if leak.is_live:
                self._first_live = self._first_live or leak
            else:
                self._keeps_markup = True
                self._note_prose(block.start)
        self._marker_end, self._state = self._base + cursor.at, self._fresh
