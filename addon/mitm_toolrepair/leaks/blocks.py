"""Reads one block of markup, from its first opener to its last closer."""

import re
from dataclasses import dataclass
from itertools import groupby

from ..arguments.failures import Incomplete, Malformed
from ..arguments.patches import BEGIN_PATCH, PATCH_TOOL, as_arguments, whole_patch
from ..arguments.tools import Toolbox
from ..common.jsonio import as_dict
from .cursor import Cursor
from .envelopes import NAME_KEYS, Written
from .grammars import BARE, ELEMENT, FENCED, PATCH, WRAPPER
from .markers import OPENS_A_CALL, Marker, Pattern, Role, with_roles
from .shapes import CALL_LIST, ENVELOPE, ENVELOPE_KEYS, FENCE, NAME, CallReader
from .values import own_closers

_JSON_FENCE = Pattern(r"```json")
_END_FENCE = Pattern(r"```")
_END_OF_A_CALL = re.compile(rf"\n[ \t\r]*+\n|{with_roles(Role.CLOSE, *OPENS_A_CALL).pattern}")


@dataclass
class Block:
    calls: list[Written]
    families: list[str]  # The grammars that could have written it.
    core: str  # Its text from the last opener to the end of the arguments.
    end: int
    is_wrapped: bool = False
    value_closers: tuple[Marker, ...] = ()  # Of its tagged values.
    closers: tuple[Role, ...] = ()  # The markers that follow its arguments.

    @property
    def has_closers_left_over(self) -> bool:
        """Says whether, after the call has ended, a value and a call end once more."""
        roles = (role for role, _ in groupby(self.closers))
        return all(role in roles for role in (Role.CLOSE, Role.END_ARG, Role.CLOSE))

    def is_draft_of(self, later: "Block", tools: Toolbox) -> bool:
        """Says whether the model broke off, and wrote the same call again."""
        draft, again = self.calls[-1], later.calls[0]
        was_abandoned = Role.CLOSE not in self.closers and Role.CLOSE in later.closers
        if not was_abandoned or len(self.calls) > 1 or draft.name != again.name:
            return False
        begun, whole, tool = as_dict(draft.arguments), as_dict(again.arguments), tools.find(draft.name)
        is_partial = tool is not None and not begun.keys() >= set(tool.required)
        return is_partial or all(key in whole and str(whole[key]).startswith(str(begun[key])) for key in begun)


def marked(reader: CallReader) -> Block:
    reader.take_wrappers()
    return _finish(reader, reader.calls())


def unmarked(reader: CallReader, *, may_be_bare: bool) -> Block:
    """Reads a block that lost its opener, or never had one."""
    cursor = reader.cursor
    if cursor.character == BEGIN_PATCH[0] and may_be_bare:
        return _patch(reader)
    if cursor.character == "<":
        wrapper = cursor.unknown_opener()
        if wrapper and not reader.tools.named(wrapper[0][1:-1]):
            return _in_unknown_wrapper(reader, wrapper.end())
        return _finish(reader, reader.element(), ELEMENT)
    calls = _bare_calls(reader)
    closer = cursor.fork().take_token(Role.CLOSE)
    if closer and any(map(str.isalpha, closer.marker.template)):
        reader.inner.append(closer)
    if reader.openers:
        return _finish(reader, calls)
    block = _finish(reader, calls, BARE)
    if not (may_be_bare and cursor.fork().skip_space().at_end):
        raise Malformed
    return block


def fenced(reader: CallReader) -> Block:
    """Reads an answer that is one call in a fence."""
    cursor = reader.cursor
    if not cursor.take(FENCE):
        raise Malformed
    block = _inside(reader, FENCED)
    if not (cursor.skip_space().take(_END_FENCE) and cursor.skip_space().at_end and len(block.calls) == 1):
        raise Malformed
    return Block(block.calls, [FENCED], block.core, cursor.at)


def _in_unknown_wrapper(reader: CallReader, inner_start: int) -> Block:
    cursor = reader.cursor
    start, cursor.at = cursor.at, inner_start
    try:
        block = _inside(reader, WRAPPER)
    except Malformed:
        cursor.at, reader.has_content = start, False
        raise
    block.is_wrapped = True
    return block


def _inside(reader: CallReader, family: str) -> Block:
    cursor = reader.cursor.skip_space()
    reader.core_start = cursor.at
    if cursor.token():
        return marked(reader)
    return _finish(reader, reader.element() if cursor.character == "<" else _bare_calls(reader), family)


def _patch(reader: CallReader) -> Block:
    cursor, tool = reader.cursor, reader.tools.find(PATCH_TOOL)
    if tool is None:
        raise Malformed
    start = cursor.at
    cursor.expect(BEGIN_PATCH)
    reader.tool, reader.has_content = tool, True
    patch = whole_patch(cursor.text[start:]) if cursor.final else None
    if patch is None:
        raise Incomplete
    cursor.at = len(cursor.text)
    return Block([Written(tool.name, as_arguments(patch, tool))], [PATCH], patch, cursor.at)


def _bare_calls(reader: CallReader) -> list[Written]:
    if not _could_be_a_call(reader):
        raise Malformed
    return reader.calls()


def _could_be_a_call(reader: CallReader) -> bool:
    """Answers as early as it can, since ordinary text waits for it."""
    ahead, tools = reader.cursor.fork(), reader.tools
    if ahead.character in ("[", "{") and (start := ahead.peek(ENVELOPE)):
        if start["key"] in NAME_KEYS and start["value"] is not None:
            return bool(tools.find(start["value"]))
        return start["key"] in ENVELOPE_KEYS or bool(tools.find(start["key"]))
    if ahead.character == "[":
        ahead.take(CALL_LIST)
    word = NAME.whole.match(ahead.text, ahead.at)
    if word and word.end() == len(ahead.text) and not ahead.final:
        if tools.could_begin(word[0].partition(":")[0]):
            raise Incomplete
        return False
    return word is not None and tools.could_begin(word[0].partition(":")[0]) and bool(tools.find(word[0]))


def skip_unreadable(cursor: Cursor) -> bool:
    """Moves to the end of a call that cannot be read: its closers, or else the next call or paragraph.

    Says whether it had closers.
    """
    found = _END_OF_A_CALL.search(cursor.text, cursor.at)
    end = found.start() if found else len(cursor.text)
    cursor.effort.spend((end - cursor.at) // 100)
    if not (found or cursor.final):
        raise Incomplete
    cursor.at = end
    while cursor.take_token(Role.CLOSE, Role.CONTROL):
        cursor.effort.spend()
    return cursor.at > end


def _finish(reader: CallReader, calls: list[Written], family: str | None = None) -> Block:
    cursor = reader.cursor
    core = cursor.text[reader.core_start : cursor.at]
    if reader.fence_at is not None:
        _close_fence(cursor)
    roles: list[Role] = []
    while True:
        cursor.effort.spend()
        token = cursor.take_token(Role.CLOSE, Role.END_SEP, Role.END_ARG, Role.CONTROL, Role.RESULT)
        if token and token.role is Role.RESULT:
            _skip_result(cursor)
        elif token:
            roles.append(token.role)
        elif not cursor.take_unknown_closer():
            break
    closers = tuple(closer for token in reader.inner if token.role is Role.ARG for closer in own_closers(token.marker))
    families = [family] if family else _families(reader)
    return Block(calls, families, core, cursor.at, bool(reader.wraps), closers, tuple(roles))


def _close_fence(cursor: Cursor) -> None:
    if not cursor.skip_space().take(_END_FENCE):
        if cursor.at_end:
            raise Incomplete
        if not cursor.sees(Role.CLOSE):
            raise Malformed
    # A second JSON fence inside the wrapper is a result that the model made up.
    ahead = cursor.fork().skip_space()
    if ahead.take(_JSON_FENCE):
        end = ahead.text.find("\n```", ahead.at)
        if end < 0 and not ahead.final:
            raise Incomplete
        start = ahead.skip_space().peek(ENVELOPE)
        if end >= 0 and not (start and start["key"] in ENVELOPE_KEYS):
            cursor.at = end + len("\n```")


def _skip_result(cursor: Cursor) -> None:
    found = with_roles(Role.RESULT, Role.END_RESULT).search(cursor.text, cursor.at)
    if not found and not cursor.final:
        raise Incomplete
    if found and (token := cursor.fork(found.start()).token()) and token.role is Role.END_RESULT:
        cursor.at = token.end


def _families(reader: CallReader) -> list[str]:
    """Each marker narrows the choice, the most telling first. Foreign ones are ignored."""
    first, *others = [token for token in (reader.head, *reader.inner[:2], *reader.wraps[::-1]) if token]
    grammars = first.marker.grammars
    for token in others:
        grammars = [grammar for grammar in grammars if grammar in token.marker.grammars] or grammars
    grammars = [grammar for grammar in grammars if reader.shape in grammar.shapes] or grammars
    # A family that only gives another's call a wrapper of its own has written it too.
    owners = [token.marker.grammars for token in reader.wraps]
    borrowers = [grammars[0] for grammars in owners if len(grammars) == 1]
    return list(dict.fromkeys(grammar.name for grammar in (*grammars, *borrowers)))
