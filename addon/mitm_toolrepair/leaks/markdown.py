"""Knows when text is code or a quotation, where markup is only being shown."""

import re

from ..arguments.failures import Incomplete
from .cursor import Cursor

_LIST_MARK = r"(?:[-*+]|\d{1,9}[.)])"
_LINE_START = re.compile(rf"([ \t]*+)((?:{_LIST_MARK}[ \t]++){{0,8}}+)(`{{3,}}+|~{{3,}}+|>)?")
_UNSETTLED = re.compile(r"(?:[-*+]|\d{1,9}[.)]?|`*+|~*+|\r)\Z")
_TICKS = re.compile(r"`++")
_INFO = re.compile(r"[^`\n]*+")
_LANGUAGE = re.compile(r"[\w+#-]*+[ \t\r]*+")
_TICKS_OR_PARAGRAPH_END = re.compile(r"\n[ \t\r]*+(?:\n|```|~~~)|`++")


class Markdown:
    def __init__(self) -> None:
        self.has_code = False
        self.fence = ""
        self._fence_indent = 0
        self._open_ticks = 0
        self._after_blank = False
        self._in_indented = False
        self._in_quote = False

    def begin_line(self, cursor: Cursor, *, after_prose: bool) -> bool:
        """Says whether the line that starts here is code or quoted. Moves past its indentation."""
        start = _LINE_START.match(cursor.text, cursor.at)
        assert start
        if not cursor.final and _UNSETTLED.match(cursor.text, start.end()):
            raise Incomplete
        indent, mark = len(start[1].expandtabs(4)), start[3] or ""
        is_blank = not mark and not start[2] and cursor.text[start.end() : start.end() + 1] in "\r\n"
        if self.fence:
            could_close = mark.startswith(self.fence) and not start[2] and indent < self._fence_indent + 4
            if could_close and self._rest_matches(cursor, start.end(), _LANGUAGE) == "":
                self.fence = ""
            is_code = True
        elif mark.startswith("~") or (
            mark.startswith("`") and self._rest_matches(cursor, start.end(), _INFO) is not None
        ):
            self.fence, self._fence_indent, self._open_ticks = mark, indent + len(start[2]), 0
            is_code = True
        else:
            if not is_blank:
                is_indented = indent >= 4 and not start[2] and after_prose
                self._in_indented = is_indented and (self._after_blank or self._in_indented)
            # A quote's paragraph runs on to the next blank line, with or without its mark.
            self._in_quote = mark == ">" or (self._in_quote and not is_blank and not start[2])
            is_code = self._in_quote or self._in_indented
        if is_blank:
            self._open_ticks = 0
        self._after_blank = is_blank
        self.has_code |= is_code
        cursor.at = start.end(1)
        return is_code

    @staticmethod
    def _rest_matches(cursor: Cursor, at: int, pattern: re.Pattern[str]) -> str | None:
        """Gives the rest of the line, stripped, if the pattern covers all of it."""
        rest = pattern.match(cursor.text, at)
        assert rest
        return rest[0].strip() if cursor.fork(rest.end()).character in ("", "\n") else None

    def backticks(self, cursor: Cursor) -> None:
        """Moves past a run of backticks, which opens or closes inline code."""
        run = _TICKS.match(cursor.text, cursor.at)
        assert run
        after = cursor.fork(run.end())
        if after.at_end or len(run[0]) == self._open_ticks:
            self._open_ticks = 0
        elif len(run[0]) >= 3 and self._rest_matches(cursor, run.end(), _LANGUAGE) is not None:
            self.fence, self._fence_indent, self._open_ticks = run[0], 0, 0  # Models open fences mid-line too.
        elif not self._open_ticks:
            self._open_ticks = len(run[0])
        cursor.at = run.end()

    def skip_inline_code(self, cursor: Cursor) -> bool:
        """Moves to the end of inline code. A backtick that nothing closes opens none."""
        if not self._open_ticks:
            return False
        for found in _TICKS_OR_PARAGRAPH_END.finditer(cursor.text, cursor.at):
            if found[0][0] == "\n":
                break
            if len(found[0]) == self._open_ticks and (found.end() < len(cursor.text) or cursor.final):
                cursor.at, self._open_ticks, self.has_code = found.end(), 0, True
                return True
        else:
            if not cursor.final:
                raise Incomplete
        self._open_ticks = 0
        return False
