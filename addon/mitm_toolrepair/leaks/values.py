"""Where a tagged value ends. Nothing in it is escaped, so that must be worked out.

It ends at its own family's closer, in the first reading under which the whole call is well formed. Only if there is no
such reading was the closer lost, and then a marker that ends the call shows the place.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ..arguments.failures import Incomplete, Malformed
from .cursor import Cursor, Run, Sequel, Token, closers_at
from .grammars import TAG_PREFIXES
from .markers import MARKERS, OPENS_A_CALL, Marker, Role, with_roles

_NAME_OR_NOTHING = re.compile(r"(?:\s*\n)?[\w.:-]*+\s*+")
_FIRST_BREAK = re.compile(r"[ \t]*+\r?\n")
_ROOT = re.compile(r"\s*+(?:<[?!][^<>]*+>\s*+)*+<([\w:.-]++)[^<>]*+(?<!/)>")
_START_OF_A_FIELD = re.compile(r"""(?:(?P<bracket><)(?!/)|(?:\w+=)?)["']?(?P<name>[^\s<>="':]*+)""")
_LAST_TAG = re.compile(r"</([^<>\n]*+)>?\s*+\Z")


class Setting(NamedTuple):
    """Holds what the text before a block says of it."""

    is_in_sentence: bool = False
    needs_last_word: Callable[[], bool] = lambda: False  # It cannot run if prose follows.


ALONE = Setting()


@dataclass(frozen=True)
class Surroundings:
    """Holds the call that a value stands in."""

    openers: list[Token]  # Its wrappers, its head and its separators.
    is_new_field: Callable[[str], bool]  # Whether a key is one of the tool's that has no value yet.
    setting: Setting


class _End(NamedTuple):
    value: int
    closer: int  # The same, where the closer was lost.


@cache
def own_closers(opener: Marker) -> tuple[Marker, ...]:
    templates = {template for grammar in opener.grammars for template in grammar.end_arg}
    return tuple(marker for marker in MARKERS if marker.template in templates)


def _tag_of(opener: Token, text: str) -> str:
    """Gives the start that all openers of a family share, such as `<parameter`."""
    return re.split(r"[\s=>]", text[opener.start : opener.end].strip(), maxsplit=1)[0]


def read_value(cursor: Cursor, opener: Token, around: Surroundings) -> str:
    """Gives the text of the value that starts here, and moves past any closer."""
    end = _Search(cursor, opener, around).run()
    text = cursor.text[cursor.at : end.value]
    cursor.at = end.closer
    last_line = text.rstrip().rpartition("\n")[2].lstrip()
    if "\n" in text.strip() and last_line.startswith(_tag_of(opener, cursor.text)) and ">" not in last_line:
        raise Malformed  # This value has lost its closer, and the next one's opener is broken.
    if end.closer == end.value:
        return _without_broken_closer(text, opener, cursor.text)
    has_lost_its_bracket = cursor.text[end.value] not in "<]"
    return text.removesuffix(" ") if has_lost_its_bracket else text


class _Search:
    def __init__(self, cursor: Cursor, opener: Token, around: Surroundings) -> None:
        self._cursor = cursor
        self._start = cursor.at
        self._around = around
        self._own = own_closers(opener.marker)
        self._tag = _tag_of(opener, cursor.text)
        self._doubtful: _End | None = None  # It stands if no sure end comes.
        self._has_rival = False  # The whole call is well formed with it, so a later end could as well be an orphan.
        self._holds_a_call = False
        self._inner_head_end: int | None = None
        self._inner_calls = 0  # Calls in the value that are still open, and whose values end as this one does.
        self._inner_tags = 0  # The same for bare tags.
        self._counted_to = cursor.at

    def run(self) -> _End:
        ahead = self._cursor.fork()
        tags = with_roles(*OPENS_A_CALL, Role.SEP, Role.ARG, Role.END_ARG, Role.CLOSE, also=self._own)
        while found := tags.search(ahead.text, ahead.at):
            ahead.effort.spend()
            prefix = next((each for each in TAG_PREFIXES if ahead.text.endswith(each, ahead.at, found.start())), "")
            ahead.at = found.start() - len(prefix)
            token = ahead.token()
            if token and (end := self._meet(token)):
                if self._has_rival and end is not self._doubtful:
                    raise Malformed
                return end
            ahead.at = token.end if token else found.start() + 1
        if self._doubtful is None or not ahead.final or ahead.is_cut_short:
            raise Incomplete
        return self._doubtful

    def _meet(self, token: Token) -> _End | None:
        if token.marker in self._own:
            return self._own_closer(token)
        if token.role is Role.ARG:
            return self._opener(token)
        if token.role in (Role.END_ARG, Role.CLOSE):
            return self._other_closer(token)
        if token.role in OPENS_A_CALL:
            if self._doubtful:
                return self._doubtful  # The next call begins.
            self._holds_a_call, self._inner_head_end = True, token.end
        elif self._inner_head_end is not None:
            self._inner_head_end = token.end
        return None

    def _opener(self, token: Token) -> _End | None:
        cursor, head_end = self._cursor, self._inner_head_end
        self._inner_head_end = None
        if token.is_empty or not set(own_closers(token.marker)) & set(self._own):
            return None
        if head_end is not None and _NAME_OR_NOTHING.fullmatch(cursor.text, head_end, token.start):
            self._inner_calls += 1
            return None
        is_content = (
            self._holds_a_call or cursor.fork(token.start).is_in_a_sentence() or self._open_elements(token.start)
        )
        if self._around.is_new_field(token.name) and not is_content:
            return _End(token.start, token.start)
        return None

    def _own_closer(self, token: Token) -> _End | None:
        closes_inner_tag = self._closes_inner_tag(token)
        ahead = self._cursor.fork(token.end if closes_inner_tag else self._past_double(token))
        end = _End(token.start, ahead.at)
        following = ahead.fork().take_token(Role.ARG, Role.HEAD)
        if self._inner_calls:
            if following is None and ahead.sees(Role.CLOSE):
                self._inner_calls -= 1
            return None
        if following:
            if self._around.is_new_field(following.name) or not closes_inner_tag:
                return end
            return None
        if not self._closes_the_call(ahead):
            if not closes_inner_tag and self._begins_a_broken_field(ahead):
                raise Malformed
            return None
        run = closers_at(ahead)
        is_balanced = not closes_inner_tag or (self._is_whole(run) and not run.count(Role.END_ARG))
        if not is_balanced:
            return None
        is_last = run.sequel in (Sequel.NOTHING, Sequel.MARKUP)
        # No text need wait for a better reading of what will not run.
        if not closes_inner_tag and (is_last or self._around.setting.needs_last_word()):
            return end
        if is_last or self._doubtful is None:
            self._doubtful = end
            is_named = self._cursor.fork(token.start).is_in_a_sentence()
            self._has_rival |= self._is_whole(run) and not (closes_inner_tag or is_named)
        return None

    def _other_closer(self, token: Token) -> _End | None:
        cursor = self._cursor.fork(token.start)
        if self._doubtful or self._holds_a_call or cursor.is_in_a_sentence() or self._open_elements(token.start):
            return None
        if self._has_twin(token):
            return None
        end = _End(token.start, token.end if token.role is Role.END_ARG else token.start)
        ahead = cursor.fork(end.closer)
        following = ahead.fork().take_token(Role.ARG)
        if following and token.role is Role.END_ARG and self._around.is_new_field(following.name):
            return end
        if self._closes_the_call(ahead) and closers_at(ahead).sequel in (Sequel.NOTHING, Sequel.MARKUP):
            self._doubtful = end
        return None

    def _begins_a_broken_field(self, cursor: Cursor) -> bool:
        """Says whether a field that cannot be read follows the closer, which then ends the value."""
        ahead = cursor.fork().skip_space()
        closer = with_roles(Role.END_ARG, also=self._own).search(ahead.text, ahead.at)
        if closer is None:
            return False
        rest = ahead.text[ahead.at : closer.start()]
        start = _START_OF_A_FIELD.match(rest)
        if start is None:
            return False
        is_left_open = bool(start["bracket"]) and f"</{start['name']}" not in rest
        return is_left_open or rest.startswith(self._tag) or self._around.is_new_field(start["name"])

    def _closes_the_call(self, cursor: Cursor) -> bool:
        has_sep = any(opener.role is Role.SEP for opener in self._around.openers)
        return cursor.sees(Role.CLOSE) or (has_sep and cursor.sees(Role.END_SEP))

    def _is_whole(self, run: Run) -> bool:
        return run.count(Role.CLOSE) >= sum(opener.role in OPENS_A_CALL for opener in self._around.openers)

    def _twin(self, closer: Token) -> re.Pattern[str]:
        """Gives the tags that this one would close in XML."""
        name = self._cursor.text[closer.start : closer.end].rpartition("</")[2].removesuffix(">")
        return re.compile(rf"<{re.escape(name)}(?:[\s=][^<>]{{0,500}}+(?<!/))?>")

    def _has_twin(self, closer: Token) -> bool:
        self._cursor.effort.spend((closer.start - self._start) // 5000)
        return bool(self._twin(closer).search(self._cursor.text, self._start, closer.start))

    def _closes_inner_tag(self, closer: Token) -> bool:
        self._inner_tags += len(self._twin(closer).findall(self._cursor.text, self._counted_to, closer.start))
        self._counted_to = closer.end
        if not self._inner_tags:
            return False
        self._inner_tags -= 1
        return True

    def _open_elements(self, at: int) -> bool:
        """Says whether the value is a document whose first element has not been closed by here."""
        self._cursor.effort.spend((at - self._start) // 5000)
        root = _ROOT.match(self._cursor.text, self._start, at)
        return root is not None and self._cursor.text.find(f"</{root[1]}", root.end(), at) < 0

    def _past_double(self, closer: Token) -> int:
        """A closer that is written twice, each time on its own line, is one closer."""
        ahead = self._cursor.fork(closer.end)
        if ahead.text[closer.start - 1] != "\n" or ahead.character != "\n":
            return closer.end
        again = ahead.take_token(Role.END_ARG)
        return again.end if again and again.marker is closer.marker else closer.end


def _without_broken_closer(text: str, opener: Token, whole: str) -> str:
    """Trims a value that the next marker ended: its own closer may be there, misspelt."""
    broken = _LAST_TAG.search(text, max(len(text) - 100, 0))
    if broken and not re.search(rf"<{re.escape(broken[1])}[\s>]", text):
        words = re.findall(r"[^\W_]+", broken[1])
        if all(word in whole[opener.start : opener.end] for word in words):
            return text[: broken.start()]
    if opener.grammar.pads_values and text.endswith("\n") and "\n" not in text.strip():
        return text.rstrip("\n") + "\n"  # The lost closers have left their lines behind.
    is_one_tag_a_line = whole[opener.start - 1 : opener.start] == "\n" and not opener.grammar.pads_values
    return text.removesuffix("\n") if is_one_tag_a_line else text


def is_padded(text: str) -> bool:
    return bool(_FIRST_BREAK.match(text))


def unpadded(text: str) -> str:
    """Takes out the line breaks that put a value's tags on lines of their own."""
    first = _FIRST_BREAK.match(text)
    inner = text[first.end() :] if first else text
    body, line_break, indent = inner.rpartition("\n")
    if not line_break or indent.strip(" \t") or (indent and not first):
        return inner
    body = body.removesuffix("\r") if first and first[0].endswith("\r\n") else body
    return body.strip() if indent and "\n" not in body else body  # An indented closer shows a pretty-printed call.
