"""Reads one block of markup, in any of the shapes that the families share: JSON, tagged or Python-style."""

from dataclasses import dataclass

from ..arguments.lenient import Incomplete, Malformed
from ..arguments.tools import Tool, Toolbox
from ..jsonio import Json
from . import envelopes, values
from .cursor import Cursor, Token
from .envelopes import Written
from .grammars import BARE, ELEMENT, FENCED, Shape
from .literals import read_json, read_keywords
from .markers import Pattern, Role
from .tagged import TaggedReader

_NAME = Pattern(r"\w[\w.:!/-]{0,200}+")
_FENCE = Pattern(r"```[\w-]{0,20}+(?=\s|[\[{])")
_JSON_FENCE = Pattern(r"```json")
_END_FENCE = Pattern(r"```")
_PRINT = Pattern(r"print\((?=[\w.]{1,200}+\()")
_CALL_LIST = Pattern(r"\[\s{0,80}+(?=[\w.-]{1,200}+\()")
_NEXT_CALL = Pattern(r"[\s;,]{0,80}+(?P<name>[\w.-]{1,200}+)\(")
_FIRST_KEY = "|".join(envelopes.NAME_KEYS + envelopes.ARGUMENT_KEYS + envelopes.NESTING_KEYS + envelopes.LABEL_KEYS)
_ENVELOPE = Pattern(
    rf"""[\s;,]{{0,80}}+(?P<json>(?:\[\s{{0,80}}+)?\{{\s{{0,80}}+["'](?P<key>{_FIRST_KEY})["']\s{{0,8}}+:)"""
    r"""(?:\s{0,8}+["'](?P<value>[^"'\n]{0,200}+))?"""
)
_NOISE_BEFORE_TAG = Pattern(r"[\w ]{1,60}+\s{0,8}+(?=<)")
# A few words, in no sentence: what is left of a header whose tokens were dropped.
_NOISE_IN_HEADER = Pattern(r"(?![^{<]{0,160}?(?:\b(?!json|code|comm|anal|assi)[a-z]+,? ){3})[^{<`]{1,160}+(?=[{<])")
_PARALLEL = "multi_tool_use.parallel"


@dataclass
class Block:
    calls: list[Written]
    families: list[str]  # The grammars that could have written it.
    core: str  # Its text from the last opener to the end of the arguments.
    start: int
    end: int
    is_wrapped: bool


class BlockReader:
    """One attempt at one block. After Malformed, the cursor is where the scanner should go on."""

    def __init__(self, cursor: Cursor, tools: Toolbox, *, in_thought: bool, in_sentence: bool) -> None:
        self._cursor = cursor
        self._tools = tools
        self._in_thought = in_thought
        self._in_sentence = in_sentence
        self._start = self._core_start = cursor.at
        self._wraps: list[Token] = []
        self._head: Token | None = None
        self._inner: list[Token] = []
        self._shape: Shape = "json"
        self.fence_at: int | None = None
        self.has_content = False  # Anything more than openers has been read.
        self.tool: Tool | None = None

    def marked(self) -> Block:
        """A block that starts with a marker."""
        cursor = self._cursor
        while token := cursor.take_token(Role.WRAP, Role.CONTROL):
            if token.role is Role.WRAP:
                self._wraps.append(token)
                self._core_start = token.start
            if token.role is Role.WRAP and token.grammar.debris:
                self._skip_noise_before_opener()
        return self._finish(self._calls())

    def unmarked(self, *, may_be_bare: bool) -> Block:
        """A block that lost its opener, or never had one."""
        cursor = self._cursor
        if cursor.character == "<":
            return self._finish(self._element(), ELEMENT)
        self._check_bare_start()
        calls = self._calls()
        closer = cursor.fork().take_token(Role.CLOSE)
        if closer and closer.marker.template != "/>":
            self._inner.append(closer)
        block = self._finish(calls, None if self._inner else BARE)
        if not self._inner and not (may_be_bare and cursor.fork().skip_space().at_end):
            raise Malformed
        return block

    def fenced(self) -> Block:
        """An answer that is one call in a fence."""
        cursor = self._cursor
        if not cursor.take(_FENCE):
            raise Malformed
        if cursor.skip_space().token():
            block = self.marked()
        else:
            block = self._finish(self._element() if cursor.character == "<" else self._bare_calls(), FENCED)
        if not (cursor.skip_space().take(_END_FENCE) and cursor.skip_space().at_end and len(block.calls) == 1):
            raise Malformed
        return Block(block.calls, [FENCED], block.core, self._start, cursor.at, False)

    def _bare_calls(self) -> list[Written]:
        self._check_bare_start()
        return self._calls()

    def _check_bare_start(self) -> None:
        """Fails as early as it can, since ordinary text waits for it."""
        ahead = self._cursor.fork()
        if ahead.character in "[{" and (start := ahead.peek(_ENVELOPE)):
            if start["key"] in envelopes.NAME_KEYS and start["value"] and not self._tools.find(start["value"]):
                raise Malformed
            return
        if ahead.character == "[":
            ahead.take(_CALL_LIST)
        word = _NAME.whole.match(ahead.text, ahead.at)
        if word and word.end() == len(ahead.text) and not ahead.final:
            if "functions.".startswith(word[0][:10]) or self._tools.could_begin(word[0].partition(":")[0]):
                raise Incomplete
        elif word and self._tools.find(word[0]):
            return
        raise Malformed

    def _skip_noise_before_opener(self) -> None:
        ahead = self._cursor.fork().skip_space()
        if not self._in_sentence and ahead.take(_NOISE_BEFORE_TAG):
            token = ahead.token()
            if token and token.role is Role.WRAP and not self._cursor.token():
                self._cursor.at = ahead.at

    def _finish(self, calls: list[Written], family: str | None = None) -> Block:
        cursor = self._cursor
        core = cursor.text[self._core_start : cursor.at]
        if self.fence_at is not None and not cursor.skip_space().take(_END_FENCE):
            if cursor.at_end:
                raise Incomplete
            if not cursor.sees(Role.CLOSE):
                raise Malformed
        if self.fence_at is not None and family != FENCED:
            self._skip_fenced_result()
        while token := cursor.take_token(Role.CLOSE, Role.END_ARG, Role.CONTROL, Role.RESULT):
            if token.role is Role.RESULT:
                self._skip_result()
        families = [family] if family else self._families()
        return Block(calls, families, core, self._start, cursor.at, bool(self._wraps))

    def _skip_fenced_result(self) -> None:
        """A second JSON fence inside the wrapper of a fenced call is a result that the model made up."""
        ahead = self._cursor.fork().skip_space()
        if ahead.take(_JSON_FENCE):
            end = ahead.text.find("\n```", ahead.at)
            if end < 0 and not ahead.final:
                raise Incomplete
            if end >= 0 and not ahead.skip_space().peek(_ENVELOPE):
                self._cursor.at = end + len("\n```")

    def _skip_result(self) -> None:
        ahead = self._cursor.fork()
        while (found := ahead.text.find("<", ahead.at)) >= 0:
            ahead.at = found
            token = ahead.token()
            if token and token.role is Role.END_RESULT:
                self._cursor.at = token.end
            if token and token.role in (Role.END_RESULT, Role.RESULT):
                return
            ahead.at += 1
        if not ahead.final:
            raise Incomplete

    def _families(self) -> list[str]:
        """Each marker narrows the choice, the most telling first; one from another family is ignored."""
        first, *others = [token for token in (self._head, *self._inner[:2], *self._wraps[::-1]) if token]
        grammars = first.marker.grammars
        for token in others:
            grammars = [grammar for grammar in grammars if grammar in token.marker.grammars] or grammars
        grammars = [grammar for grammar in grammars if self._shape in grammar.shapes] or grammars
        return [grammar.name for grammar in grammars]

    # What follows the openers.

    def _calls(self) -> list[Written]:
        cursor = self._cursor.skip_space()
        token = cursor.token(in_call=bool(self._wraps))
        if token and (token.role in (Role.HEAD, Role.ARG) or (token.role is Role.INNER_HEAD and self._wraps)):
            return self._headed(token)
        if cursor.at_end or cursor.ends_in_a_marker():
            raise Incomplete
        if token:
            raise Malformed
        if self._wraps and cursor.character == "<":
            return self._element()
        self._open_fence()
        if cursor.take(_CALL_LIST):
            return self._call_list()
        if cursor.character in ("[", "{"):
            return self._envelopes()
        calls = self._named()
        while self._shape == "python" and (after := cursor.peek(_NEXT_CALL)):
            cursor.at = after.start("name")
            calls += self._named()
        return calls

    def _open_fence(self) -> None:
        cursor = self._cursor.skip_space()
        is_marked = self._wraps or self._head
        if is_marked and self.fence_at is None and (fence := cursor.take(_FENCE)):
            self.fence_at, self.has_content = fence.start(), True
            cursor.skip_space()

    def _headed(self, token: Token) -> list[Written]:
        cursor = self._cursor
        self.tool = self._tools.find(token.name)
        if token.role is Role.ARG and not self.tool:
            return self._fused(token)
        cursor.at, self._head, self._core_start = token.end, token, token.start
        self.has_content = True
        if token.is_empty:
            return [Written(token.name, {})]
        arguments = self._arguments()
        if token.marker.template.startswith("print"):
            cursor.expect(")")
        if token.name == _PARALLEL:
            return envelopes.unpack(arguments, self._tools, is_marked=True)
        return [Written(token.name, arguments)]

    def _fused(self, token: Token) -> list[Written]:
        """`read_filepath</arg_key>`: the tag between the name and the first key was lost."""
        splits = [
            (tool, key)
            for tool in self._tools.tools
            if token.name.startswith(tool.name) and (key := token.name.removeprefix(tool.name)) in tool.fields
        ]
        self._cursor.at, self.has_content = token.end, True
        if len(splits) != 1:
            raise Malformed
        self.tool, token.name = splits[0]
        return [Written(self.tool.name, self._tagged(token))]

    def _named(self) -> list[Written]:
        cursor = self._cursor
        start = cursor.at
        is_printed = cursor.take(_PRINT)
        name = cursor.take(_NAME)
        if not name:
            raise Malformed
        self.tool = self._tools.find(name[0])
        had_content, self.has_content = self.has_content, True
        arguments_at = cursor.fork().skip_space().at
        try:
            arguments = self._arguments()
        except Malformed:
            if cursor.at <= arguments_at:  # It was only a word.
                cursor.at, self.has_content = start, had_content
            raise
        if is_printed:
            cursor.expect(")")
        return [Written(name[0], arguments)]

    def _call_list(self) -> list[Written]:
        cursor, calls = self._cursor, []
        while cursor.skip_space().character != "]":
            if cursor.at_end:
                raise Incomplete
            calls += self._named()
            cursor.at += cursor.skip_space().character == ","
        cursor.at += 1
        return calls

    def _envelopes(self) -> list[Written]:
        cursor = self._cursor
        self.has_content = True
        if start := cursor.peek(_ENVELOPE):
            self.tool = self._tools.find(start["value"] or "")
        calls = envelopes.unpack(read_json(cursor), self._tools, is_marked=bool(self._wraps))
        while after := cursor.peek(_ENVELOPE):
            end, cursor.at = cursor.at, after.start("json")
            try:
                calls += envelopes.unpack(read_json(cursor), self._tools, is_marked=bool(self._wraps))
            except Incomplete:
                if not (cursor.final and self._wraps):
                    raise
                cursor.at = end  # The calls before a cut stand.
                break
        return calls

    def _element(self) -> list[Written]:
        cursor = self._cursor
        tag = cursor.fork(cursor.at + 1)
        word = _NAME.whole.match(tag.text, tag.at)
        if word and not self._tools.could_begin(word[0].rstrip("/")):
            raise Malformed
        opener = cursor.peek(values.ELEMENT_OPENER)
        self.tool = self._tools.find(opener["name"]) if opener else None
        if not opener or not self.tool or self.tool.name != opener["name"] or opener["empty"]:
            raise Malformed
        cursor.at, self._shape, self.has_content = opener.end(), "tagged", True
        reader = TaggedReader(cursor, self.tool, in_thought=self._in_thought)
        if cursor.skip_space().character == "{":
            reader.arguments = read_json(cursor)
        reader.read_to_end_tag()
        end_tag = f"</{opener['name']}>"
        if cursor.text.startswith(end_tag, cursor.at) or not (self._wraps and cursor.sees(Role.CLOSE)):
            cursor.expect(end_tag)
        return [Written(opener["name"], reader.arguments)]

    # What follows the name.

    def _arguments(self) -> Json:
        cursor = self._cursor
        is_marked = bool(self._wraps or self._head)
        if cursor.character == "(":
            self._shape = "python"
            return read_keywords(cursor, self.tool.required if self.tool and is_marked else [])
        if self._head and self._head.grammar.debris:
            self._skip_header()
        while token := cursor.take_token(Role.SEP):
            self._inner.append(token)
        value_at = cursor.at
        self._open_fence()
        if cursor.character == "{" and (is_marked or self._inner or cursor.at == value_at):
            return read_json(cursor, bare_text=bool(self._head and self._head.grammar.bare_text))
        cursor.at = value_at
        if is_marked or self._inner or cursor.sees(Role.ARG):
            return self._tagged()
        raise Malformed

    def _skip_header(self) -> None:
        cursor = self._cursor
        for _ in range(8):
            if not (cursor.take_token(Role.CONTROL, Role.THINK) or cursor.take(_NOISE_IN_HEADER)):
                break
        if cursor.skip_space().character != "{":
            raise Incomplete if cursor.at_end else Malformed

    def _tagged(self, first: Token | None = None) -> Json:
        self._shape = "tagged"
        reader = TaggedReader(self._cursor, self.tool, in_thought=self._in_thought)
        if first:
            reader.read_after(first)
        reader.read_to_closer(self._head if self._wraps and not self._in_sentence else None)
        self._inner += reader.openers
        return reader.arguments
