"""Reads one block of markup, in any of the shapes that the families share: JSON, tagged or Python-style."""

import html
from dataclasses import dataclass

from ..arguments.aliases import meanings
from ..arguments.lenient import Incomplete, Malformed, Reader
from ..arguments.tools import Tool, Toolbox
from ..jsonio import Json
from . import envelopes, values
from .cursor import Cursor, Token
from .envelopes import Written
from .grammars import BARE, ELEMENT, FENCED, Shape
from .markers import Pattern, Role

_NAME = Pattern(r"[\w][\w.:/-]{0,200}+")
_FENCE = Pattern(r"```[\w-]{0,20}+(?=\s|[\[{])")
_END_FENCE = Pattern(r"```")
_PRINT = Pattern(r"print\((?=[\w.]{1,200}+\()")
_KEYWORD = Pattern(r"([\w-]{1,200}+)\s{0,8}+[=:]")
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
_KEY_WITHOUT_TAG = Pattern(r"[\w-]{1,200}+ ?[>=]")
_MORE_MEMBERS = Pattern(r'\s{0,80}+,\s{0,80}+"')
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
        closer = cursor.fork(cursor.at).take_token(Role.CLOSE)
        if closer and closer.marker.template != "/>":
            self._inner.append(closer)
        block = self._finish(calls, None if self._inner else BARE)
        if not self._inner and not (may_be_bare and cursor.fork(cursor.at).skip_space().at_end):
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
        ahead = self._cursor.fork(self._cursor.at)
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
        ahead = self._cursor.fork(self._cursor.at).skip_space()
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
            if not cursor.fork(cursor.at).take_token(Role.CLOSE):
                raise Malformed
        while token := cursor.take_token(Role.CLOSE, Role.END_ARG, Role.CONTROL, Role.RESULT):
            if token.role is Role.RESULT:
                self._skip_result()
        families = [family] if family else self._families()
        return Block(calls, families, core, self._start, cursor.at, bool(self._wraps))

    def _skip_result(self) -> None:
        ahead = self._cursor.fork(self._cursor.at)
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
            self._expect(")")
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
        arguments_at = cursor.fork(cursor.at).skip_space().at
        try:
            arguments = self._arguments()
        except Malformed:
            if cursor.at <= arguments_at:  # It was only a word.
                cursor.at, self.has_content = start, had_content
            raise
        if is_printed:
            self._expect(")")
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
        calls = envelopes.unpack(self._json(), self._tools, is_marked=bool(self._wraps))
        while after := cursor.peek(_ENVELOPE):
            end, cursor.at = cursor.at, after.start("json")
            try:
                calls += envelopes.unpack(self._json(), self._tools, is_marked=bool(self._wraps))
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
        arguments: dict[str, Json] = {}
        if cursor.skip_space().character == "{":
            arguments = self._json()
        while not cursor.skip_space().text.startswith("</", cursor.at):
            if not (self._argument(arguments) or self._argument_as_element(arguments)):
                raise Incomplete if cursor.at_end else Malformed
        self._expect(f"</{opener['name']}>")
        return [Written(opener["name"], arguments)]

    # What follows the name.

    def _arguments(self) -> Json:
        cursor = self._cursor
        is_marked = bool(self._wraps or self._head)
        if cursor.character == "(":
            return self._keywords()
        if self._head and self._head.grammar.debris:
            self._skip_header()
        while token := cursor.take_token(Role.SEP):
            self._inner.append(token)
        value_at = cursor.at
        self._open_fence()
        if cursor.character == "{" and (is_marked or self._inner or cursor.at == value_at):
            return self._json()
        cursor.at = value_at
        if is_marked or self._inner or cursor.fork(cursor.at).take_token(Role.ARG):
            return self._tagged()
        raise Malformed

    def _skip_header(self) -> None:
        cursor = self._cursor
        for _ in range(8):
            if not (cursor.take_token(Role.CONTROL, Role.THINK) or cursor.take(_NOISE_IN_HEADER)):
                break
        if cursor.skip_space().character != "{":
            raise Incomplete if cursor.at_end else Malformed

    def _reader(self) -> Reader:
        cursor = self._cursor
        reader = Reader(cursor.text, cursor.at, final=cursor.final)
        reader.bare_text = bool(self._head and self._head.grammar.bare_text)
        reader.at_closer = lambda: bool(cursor.fork(reader.at).take_token(Role.CLOSE))
        return reader

    def _value(self, reader: Reader) -> Json:
        reader.at = self._cursor.at
        try:
            return reader.value()
        finally:
            self._cursor.at = reader.at

    def _json(self) -> Json:
        cursor = self._cursor
        value = self._value(self._reader())
        ahead = cursor.fork(cursor.at)
        for _ in range(3):  # Stray braces go, if the markup ends with them.
            if ahead.skip_space().character not in ("}", "]", ">") or ahead.token():
                break
            ahead.at += 1
            if ahead.fork(ahead.at).skip_space().at_end or ahead.fork(ahead.at).take_token(Role.CLOSE):
                cursor.at = ahead.at
                return value
        # An unescaped quote can end the JSON early, and leave the rest of it looking like text.
        ahead = cursor.fork(cursor.at)
        if ahead.character in ("}", '"') or (ahead.character == "," and ahead.peek(_MORE_MEMBERS)):
            raise Malformed
        return value

    def _keywords(self) -> Json:
        """`(key=value, ...)`. Values are literals: nothing is evaluated."""
        cursor, reader = self._cursor, self._reader()
        reader.python, reader.bare_text, self._shape = True, False, "python"
        cursor.at += 1
        named: dict[str, Json] = {}
        unnamed: list[Json] = []
        while cursor.skip_space().character != ")":
            keyword = cursor.take(_KEYWORD)
            if keyword and keyword[1] not in named:
                named[keyword[1]] = self._value(reader)
            elif keyword or named:
                raise Incomplete if cursor.at_end else Malformed
            else:
                reader.python = cursor.character != "{"
                unnamed.append(self._value(reader))
            if cursor.skip_space().character != ")":
                self._expect(",")
        cursor.at += 1
        if not named and len(unnamed) == 1 and isinstance(unnamed[0], dict):
            return unnamed[0]
        free = [field for field in (self.tool.required if self.tool else []) if field not in named]
        if unnamed and not (len(unnamed) == len(free) == 1 and (self._wraps or self._head)):
            raise Malformed  # The order of a schema's fields is no signature.
        return dict(zip(free, unnamed, strict=False)) | named

    def _expect(self, literal: str) -> None:
        cursor = self._cursor.skip_space()
        ahead = cursor.text[cursor.at : cursor.at + len(literal)]
        if ahead != literal:
            raise Incomplete if literal.startswith(ahead) else Malformed
        cursor.at += len(literal)

    def _tagged(self, first: Token | None = None) -> Json:
        """Tagged arguments. More could always follow, so only a closer or the next call shows that they are whole."""
        cursor, self._shape = self._cursor, "tagged"
        arguments: dict[str, Json] = {}
        if first:
            self._read_argument(first, arguments)
        while True:
            if self._argument(arguments):
                continue
            token = cursor.fork(cursor.at).skip_space().token()
            if token and (token.role is Role.CLOSE or (arguments and token.role in (Role.HEAD, Role.WRAP))):
                return arguments
            if token and token.role is Role.END_ARG and not arguments:
                cursor.at = token.end
            elif not (self._argument_as_element(arguments) or (not token and self._bare_value(arguments))):
                raise Incomplete if cursor.skip_space().at_end or cursor.ends_in_a_marker() else Malformed

    def _argument(self, arguments: dict[str, Json]) -> bool:
        cursor = self._cursor
        token = cursor.fork(cursor.at).skip_space().token(in_call=True)
        if token and token.role is Role.ARG:
            cursor.at = token.end
            self._read_argument(token, arguments)
            return True
        if token and token.role is Role.HEAD and token.is_empty and self.tool and token.name in self.tool.fields:
            cursor.at = token.end
            self._read_argument(token, arguments)
            return True
        return False

    def _read_argument(self, token: Token, arguments: dict[str, Json]) -> None:
        self._inner.append(token)
        key = html.unescape(token.name) if "key" in token.attrs else token.name
        if token.is_empty:
            inline = token.attrs.get("value", token.attrs.get("string", "true"))
            text = token.attrs.get("value", "") if inline in ("true", "false") else inline
        else:
            text = self._read_text(token, [key, *arguments])
            text = values.unpadded(text) if token.grammar.pads_values else text
        self._store(arguments, key, text, token.attrs)

    def _read_text(self, opener: Token, given: list[str]) -> str:
        fields = self.tool.fields if self.tool else {}
        return values.read_value(
            self._cursor, opener, lambda key: key in fields and key not in given, in_thought=self._in_thought
        )

    def _argument_as_element(self, arguments: dict[str, Json]) -> bool:
        ahead = self._cursor.fork(self._cursor.at).skip_space()
        opener = ahead.after_padding().peek(values.ELEMENT_OPENER)
        token = ahead.token()
        is_field = opener and self.tool and meanings(opener["name"], self.tool.fields)
        if not opener or (token and not is_field) or not (element := values.read_element(ahead)):
            return False
        self._cursor.at = ahead.at
        self._store(arguments, *element, {})
        return True

    def _bare_value(self, arguments: dict[str, Json]) -> bool:
        """A value whose opener was lost can only be for the one field that the tool requires."""
        ahead = self._cursor.fork(self._cursor.at).skip_space()
        if arguments or self._in_sentence or not (self._wraps and self._head and self.tool):
            return False
        if len(self.tool.required) != 1 or ahead.character in ("", "<", "[", "`") or ahead.peek(_KEY_WITHOUT_TAG):
            return False
        if not self._head.grammar.end_arg:
            return False
        text = self._read_text(self._head, self.tool.required).strip()
        if text.partition("\n")[0].strip(" :") in self.tool.fields or "</" in text:
            raise Malformed
        self._store(arguments, self.tool.required[0], text, {})
        return True

    def _store(self, arguments: dict[str, Json], key: str, text: str, attrs: dict[str, str]) -> None:
        tool = self.tool or Tool("")
        tool.schema.resume()
        field = key if key in tool.fields else next(iter(meanings(key, tool.fields)), "")
        value = values.typed(text, attrs, tool.schema, tool.fields.get(field, {}))
        if arguments.setdefault(key, value) != value:
            raise Malformed  # Two values for one key: a value held markup, or two calls ran together.
