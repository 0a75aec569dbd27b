"""Reads the calls after a block's openers, in the shapes that families share."""

import re

from ..arguments.failures import Incomplete, Malformed
from ..arguments.tools import Tool, Toolbox
from ..common.jsonio import Json, as_dict
from . import envelopes
from .cursor import Cursor, Token
from .envelopes import Written
from .grammars import Shape
from .literals import read_json, read_keywords
from .markers import OPENS_A_CALL, Pattern, Role
from .tagged import ELEMENT_OPENER, TaggedReader
from .values import ALONE, Setting

NAME = Pattern(r"\w[\w.:!/-]{0,200}+")
FENCE = Pattern(r"```[\w-]{0,20}+(?=\s|[\[{])")
CALL_LIST = Pattern(r"\[\s{0,80}+(?=[\w.-]{1,200}+\()")

_SCALAR = r"""(?:["'][^"'\n]{0,200}+["']|[\w-]{1,40}+)"""
_LABELS = rf"""(?:\s{{0,80}}+["'](?:{"|".join(envelopes.LABEL_KEYS)})["']\s{{0,8}}+:\s{{0,8}}+{_SCALAR},){{0,4}}+"""
ENVELOPE = Pattern(
    rf"""[\s;,]{{0,80}}+(?P<json>(?:\[\s{{0,80}}+)?\{{{_LABELS}\s{{0,80}}+["'](?P<key>[\w.:-]{{1,200}}+)["']\s{{0,8}}+:)"""
    r"""(?:\s{0,8}+["'](?P<value>[^"'\n]{0,200}+))?"""
)
ENVELOPE_KEYS = envelopes.NAME_KEYS + envelopes.ARGUMENT_KEYS + envelopes.NESTING_KEYS

_PRINT = Pattern(r"print\((?=[\w.]{1,200}+\()")
_NEXT_CALL = Pattern(r"[\s;,]{0,80}+(?P<name>[\w.-]{1,200}+)\(")
_NOISE_BEFORE_TAG = Pattern(r"[\w ]{1,60}+\s{0,8}+(?=<)")
# This is a header that lost its tokens: three words in a row at most, so no sentence.
_NOISE_IN_HEADER = Pattern(r"(?![^{<]{0,160}?(?:\b[a-z]+,? ){4})[^{<`]{1,160}+(?=[{<])")
_BRACKETS = {"(": ")", "[": "]"}


class CallReader:
    """Tries to read one block. After Malformed, the scanner goes on from the cursor."""

    def __init__(self, cursor: Cursor, tools: Toolbox, setting: Setting = ALONE) -> None:
        self.cursor = cursor
        self.tools = tools
        self.wraps: list[Token] = []
        self.head: Token | None = None
        self.inner: list[Token] = []
        self.shape: Shape = "json"
        self.core_start = cursor.at  # Where the last opener begins.
        self.fence_at: int | None = None
        self.has_content = False  # Anything more than openers has been read.
        self.tool: Tool | None = None
        self._setting = setting
        self._open_brackets = ""  # Their closers, the innermost first.

    @property
    def openers(self) -> list[Token]:
        return [*self.wraps, *([self.head] if self.head else []), *self.inner]

    def take_wrappers(self) -> None:
        cursor = self.cursor
        while token := cursor.take_token(Role.WRAP, Role.CONTROL):
            cursor.effort.spend()
            if token.role is Role.WRAP:
                self.wraps.append(token)
                self.core_start = token.start
                if token.grammar.debris:
                    self._skip_noise_before_opener()

    def _skip_noise_before_opener(self) -> None:
        ahead = self.cursor.fork().skip_space()
        if not self._setting.is_in_sentence and ahead.take(_NOISE_BEFORE_TAG):
            token = ahead.token()
            if token and token.role is Role.WRAP and not self.cursor.token():
                self.cursor.at = ahead.at

    # What follows the openers.

    def calls(self) -> list[Written]:
        cursor = self.cursor.skip_space()
        token = cursor.token(in_call=bool(self.wraps))
        if token and (token.role in (Role.HEAD, Role.ARG) or (token.role is Role.INNER_HEAD and self.wraps)):
            return self._headed(token)
        if cursor.at_end or cursor.ends_in_a_marker():
            raise Incomplete
        if token:
            raise Malformed
        if self.wraps and cursor.character == "<":
            return self.element()
        self._open_fence()
        if cursor.take(CALL_LIST):
            return self._call_list()
        if cursor.character in ("[", "{"):
            return self._envelopes()
        calls = self._named()
        while self.shape == "python" and (after := cursor.peek(_NEXT_CALL)):
            cursor.at = after.start("name")
            calls += self._named()
        return calls

    def _open_fence(self) -> None:
        cursor = self.cursor.skip_space()
        if (self.wraps or self.head) and self.fence_at is None and (fence := cursor.take(FENCE)):
            self.fence_at, self.has_content = fence.start(), True
            cursor.skip_space()

    def _headed(self, token: Token) -> list[Written]:
        cursor = self.cursor
        self.tool = self.tools.find(token.name)
        if token.role is Role.ARG and not self.tool:
            return self._fused(token)
        cursor.at, self.head, self.core_start, self.has_content = token.end, token, token.start, True
        if token.is_empty:
            return [Written(token.name, {})]
        if token.grammar.debris and self._skip_header():
            return self._after_header()
        if not self.tool and token.grammar.debris:  # A name with a space in it runs on into the header.
            rest = re.split("[<{]", cursor.text[token.end : cursor.at], maxsplit=1)[0].rstrip()
            self.tool = self.tools.named(Tool.unlisted(token.name + rest).name)
            token.name = self.tool.name if self.tool else token.name
        written = cursor.text[token.start : token.end]
        if token.marker.first != "<":
            self._open_brackets = "".join(
                end for start, end in _BRACKETS.items() if written.count(start) > written.count(end)
            )
        unclosed = self._open_brackets
        if unclosed and cursor.character == unclosed:
            cursor.at, unclosed = cursor.at + 1, ""
        arguments = self._arguments()
        if unclosed and cursor.text[cursor.at - 1] != "]":
            cursor.expect(unclosed)
        if not self.tool and as_dict(arguments).keys() & set(envelopes.NESTING_KEYS):  # A bundle of other calls.
            return envelopes.unpack(arguments, self.tools, is_marked=True)
        return [Written(token.name, arguments)]

    def _skip_header(self) -> bool:
        """Says whether whole markup follows, so that the header was only its address."""
        cursor = self.cursor
        for _ in range(8):
            if not (cursor.take_token(Role.CONTROL, Role.THINK, Role.FINAL) or cursor.take(_NOISE_IN_HEADER)):
                break
        if cursor.fork().take_token(*OPENS_A_CALL):
            return True
        if cursor.skip_space().character != "{":
            raise Incomplete if cursor.at_end or cursor.ends_in_a_marker() else Malformed
        return False

    def _after_header(self) -> list[Written]:
        self.cursor.effort.spend(1000)  # Each header nests one call deeper.
        self.head = None
        self.take_wrappers()
        return self.calls()

    def _fused(self, token: Token) -> list[Written]:
        """`read_filepath</arg_key>`: the tag between the name and the first key was lost."""
        self.cursor.at, self.has_content = token.end, True
        name = token.name
        cuts = [(self.tools.named(name[:at]), name[at:]) for at in range(1, len(name))]
        splits = [(tool, key) for tool, key in cuts if tool and key in tool.fields]
        if len(splits) != 1:
            raise Malformed
        self.tool, token.name = splits[0]
        return [Written(self.tool.name, self._tagged(token))]

    def _named(self) -> list[Written]:
        cursor = self.cursor
        start = cursor.at
        is_printed = cursor.take(_PRINT)
        name = cursor.take(NAME)
        if not name:
            raise Malformed
        self.tool = self.tools.find(name[0])
        if self.tool and cursor.character == ">" and cursor.sees(Role.ARG, cursor.at + 1):
            cursor.at += 1  # It is all that is left of the opener.
        token = cursor.token()
        if self.tool and not self.wraps and token and token.role is Role.WRAP:
            return self._after_header()
        had_content, self.has_content = self.has_content, True
        arguments_at = cursor.fork().skip_space().at
        try:
            arguments = self._arguments(")" if is_printed else "")
        except Malformed:
            if cursor.at <= arguments_at:  # It was only a word.
                cursor.at, self.has_content = start, had_content
            raise
        if is_printed:
            cursor.expect(")")
        return [Written(name[0], arguments)]

    def _call_list(self) -> list[Written]:
        cursor, calls = self.cursor, []
        self._open_brackets = "]"
        while cursor.skip_space().character != "]":
            if cursor.at_end:
                raise Incomplete
            calls += self._named()
            if cursor.skip_space().character == ",":
                cursor.at += 1
        cursor.at += 1
        return calls

    def _envelopes(self) -> list[Written]:
        cursor, is_marked = self.cursor, bool(self.wraps)
        self.has_content = True
        if start := cursor.peek(ENVELOPE):
            self.tool = self.tools.find(start["value"] or "") or self.tools.find(start["key"])
        calls = envelopes.unpack(read_json(cursor), self.tools, is_marked=is_marked)
        while (after := cursor.peek(ENVELOPE)) and (after["key"] in ENVELOPE_KEYS or self.tools.find(after["key"])):
            cursor.effort.spend()
            end, cursor.at = cursor.at, after.start("json")
            try:
                calls += envelopes.unpack(read_json(cursor), self.tools, is_marked=is_marked)
            except Incomplete:
                if not (cursor.final and is_marked):
                    raise
                cursor.at = end  # The calls before a cut stand.
                break
        return calls

    def element(self) -> list[Written]:
        """Reads `<read>...</read>`."""
        cursor = self.cursor
        word = NAME.whole.match(cursor.text, cursor.at + 1)
        if word and not self.tools.could_begin(word[0].rstrip("/")):
            raise Malformed
        opener = cursor.peek(ELEMENT_OPENER)
        self.tool = self.tools.named(opener["name"]) if opener else None
        if not opener or not self.tool or opener["empty"]:
            raise Malformed
        cursor.at, self.shape, self.has_content = opener.end(), "tagged", True
        reader = self._tagged_reader()
        if cursor.skip_space().character == "{":
            reader.arguments = read_json(cursor)
        reader.read_to_end_tag()
        end_tag = f"</{opener['name']}>"
        if cursor.text.startswith(end_tag, cursor.at) or not (self.wraps and cursor.sees(Role.CLOSE)):
            cursor.expect(end_tag)
        return [Written(opener["name"], reader.arguments)]

    # What follows the name.

    def _arguments(self, closers: str = "") -> Json:
        cursor = self.cursor
        is_marked = bool(self.wraps or self.head)
        if cursor.character == "(":
            self.shape = "python"
            required = self.tool.required if self.tool and is_marked else []
            return read_keywords(cursor, required, f"){closers}{self._open_brackets}")
        while token := cursor.take_token(Role.SEP):
            self.inner.append(token)
        value_at = cursor.at
        self._open_fence()
        if cursor.character == "{" and (is_marked or self.inner or cursor.at == value_at):
            return read_json(cursor, has_bare_text=bool(self.head and self.head.grammar.bare_text))
        cursor.at = value_at
        if is_marked or self.inner or cursor.sees(Role.ARG):
            return self._tagged()
        raise Malformed

    def _tagged_reader(self) -> TaggedReader:
        return TaggedReader(self.cursor, self.tool, self.openers, self._setting)

    def _tagged(self, first: Token | None = None) -> Json:
        self.shape = "tagged"
        reader = self._tagged_reader()
        if first:
            reader.read_after(first)
        reader.read_to_closer(self.head if self.wraps and not self._setting.is_in_sentence else None)
        self.inner += reader.openers
        return reader.arguments
