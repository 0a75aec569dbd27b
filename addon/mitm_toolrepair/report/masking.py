"""Masks an exchange for anyone to see. Markup and known names stay; values and prose go."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from ..common.findings import Finding, Transcript
from ..common.jsonio import Json, as_dict, as_list, dig, dumps, encode, loads_or, objects_in, strings_in
from ..leaks.cursor import Cursor
from ..leaks.envelopes import LABEL_KEYS
from ..leaks.grammars import TAG_PREFIXES
from ..leaks.markers import MARKERS, Role, with_roles
from ..leaks.shapes import ENVELOPE_KEYS
from ..request.causes import BEYOND_MENDING, SAYS_NOTHING, Cause, compiled
from ..request.original import Original
from ..wire.formats import STREAMED_KEYS
from .report import Report

MASK = "***"
MASKED_NUMBER = "1"

_LITERALS = ("true", "false", "null", "none", "json", "string", "functions", "default_api", "print", "data", "done")
_NAME = re.compile(r"[\w.:$-]{1,64}")
_NUMBER = re.compile(r"-?\d[\d.]*")
_WORD = re.compile(r"[^\W_]+")
_ELEMENT = re.compile(r"</?([\w.:-]{1,64})>")
_BARE = r"""[^\s{}\[\]()<>"',:=;\\`]++"""
_TOKEN = re.compile(
    rf"""(?s)"(?P<double>(?:[^"\\]++|\\.)*+)"?|'(?P<single>(?:[^'\\]++|\\.)*+)'?|(?P<bare>{_BARE}(?: ++{_BARE})*+)"""
)
_BEGINS_AS_CODE = re.compile(r"""[{\[("]|(?P<name>[\w.:-]++)(?:\s*+[{(=]|[\[>]|\s*+\Z)""")
_LINE = re.compile(r"\S.*")
_SIGNS_IN_MARKERS = "/|｜▁._- "


class Span(NamedTuple):
    start: int
    end: int
    stand_in: str


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower())


@cache
def _words_of_markup() -> frozenset[str]:
    templates = [re.sub(r"\{\w+\}", " ", marker.template) for marker in MARKERS]
    with_choices_joined = [re.sub(r"[(,)]", "", each) for each in templates]
    return frozenset(words_of(" ".join([*templates, *with_choices_joined, *TAG_PREFIXES, "DSML"])))


class Mask:
    """`names` are those of tools and fields, which may be shown."""

    def __init__(self, names: Iterable[str]) -> None:
        known = (*names, *ENVELOPE_KEYS, *LABEL_KEYS, *_LITERALS)
        self._names = {name.lower() for name in known if _NAME.fullmatch(name)}
        self._words = _words_of_markup() | set(words_of(" ".join(self._names)))

    def value(self, text: str) -> str:
        if not text.strip() or text.lower() in self._names:
            return text
        return MASKED_NUMBER if _NUMBER.fullmatch(text) else MASK

    def text(self, text: str) -> str:
        return self.pieces([text])[0]

    def pieces(self, pieces: list[str]) -> list[str]:
        """Masks a streamed text. A stand-in goes into the piece in which its value began."""
        text, masked, start = "".join(pieces), [], 0
        spans = list(self._spans(text))[::-1]
        at = 0
        for piece in pieces:
            end, kept = start + len(piece), []
            while spans and spans[-1].start < end:
                span = spans.pop()
                kept += [text[at : span.start], span.stand_in]
                at = span.end
            masked.append("".join([*kept, text[at:end]]))
            start, at = end, max(at, end)
        return masked

    def _spans(self, text: str) -> Iterator[Span]:
        at, is_in_value = 0, False
        for start, end, opens_value in self._tags(text):
            yield from self._between_tags(text, at, start, is_value=is_in_value)
            yield from self._in_code(text, start, end)
            at, is_in_value = end, opens_value
        yield from self._between_tags(text, at, len(text), is_value=is_in_value)

    def _tags(self, text: str) -> Iterator[tuple[int, int, bool]]:
        """Gives where each marker or known element lies, and whether a value follows it."""
        elements = [each for each in _ELEMENT.finditer(text) if each[1].lower() in self._names]
        at = 0
        for found in sorted([*with_roles(*Role).finditer(text), *elements], key=re.Match.start):
            if found.start() >= at:
                token = Cursor(text, found.start(), final=True).token()
                at = found.end()
                yield found.start(), at, token is not None and token.role is Role.ARG

    def _between_tags(self, text: str, start: int, end: int, *, is_value: bool) -> Iterator[Span]:
        lines = () if is_value else _LINE.finditer(text, start, end)
        code_start = next((line.start() for line in lines if self._begins_code(text, line)), end)
        if words := text[start:code_start].strip():
            start = text.index(words, start)
            yield Span(start, start + len(words), self.value(words))
        yield from self._in_code(text, code_start, end)

    def _begins_code(self, text: str, line: re.Match[str]) -> bool:
        code = _BEGINS_AS_CODE.match(line[0])
        if code and self._is_known(code["name"] or ""):
            return True
        return Cursor(text, line.start(), final=True).token() is not None

    def _in_code(self, text: str, start: int, end: int) -> Iterator[Span]:
        for token in _TOKEN.finditer(text, start, end):
            group = token.lastgroup or ""
            if token[group] and not (group == "bare" and self._is_known(token[group])):
                yield Span(*token.span(group), self.value(token[group]))

    def _is_known(self, text: str) -> bool:
        return self._words.issuperset(words_of(text)) and not _WORD.sub("", text).strip(_SIGNS_IN_MARKERS)


_SETTINGS = re.compile(
    r"model|modelVersion|role|type|object|status|(?:finish|stop|done)_?[rR]eason|reason|(?:reasoning_)?effort|display"
    r"|mode|tool_choice|service_tier|verbosity|summary|include|format|ttl|truncation|phase|syntax|keep_alive|think"
    r"|thinkingLevel|category|threshold|anthropic_version|(?:media_|mime_?|responseMime)[tT]ype|\$ref|\$schema|required"
    r"|(?:call_|item_|tool_call_|tool_use_)?id"
)
_SETTING = re.compile(r"[\w.:/#$|+-]{1,100}")
_KEY = re.compile(r'"([\w.-]+)":')
_FREE_FORM = ("args", "arguments", "metadata", "client_metadata", "labels", "headers", "default", "examples", "env")
_OF_AN_ERROR = ("", "error", "message", "msg", "detail", "description", "raw", "type", "code", "status", "param", "loc")
_QUOTED_OR_WORD = re.compile(
    r"""(?<!\w)(?P<quote>['"`])(?P<quoted>(?:\\.|(?!(?P=quote))[^\\])*+)(?:(?P=quote)|\Z)|\\.|[\w@]++(?:[.@-]\w++)*+"""
)
_PLAIN = re.compile(r"[A-Za-z][a-z]*")
_ID = re.compile(r".*@.*|(?=.*\d).*[^\W_]{12}.*|[\da-f-]{36}")
_MASKS_IN_A_ROW = re.compile(r"\*{3}(?:[^\w'\"`*]*+\*{3})+")
_MODELS_OUTPUT = re.compile(r"""['"{<\[]|(?<=: )(?!.*: )""", re.DOTALL)
_FRAMING = re.compile(r"event: ?[\w.]+|data: ?(?:\[DONE\])?|[\[\],]*")
_RUN = 4  # So many words in a row that the request has too are a quotation.
_LONGEST_ERROR = 4000

Slot = tuple[Any, Any, str]  # A container, an index in it, and the key that the value stands under.


def _slots(value: Json, key: str = "") -> Iterator[Slot]:
    """Gives the place of each plain value. A free-form object is one, under `arguments`."""
    members = value.items() if isinstance(value, dict) else enumerate(as_list(value))
    for index, item in members:
        name = index if isinstance(index, str) else key
        if not isinstance(item, dict | list):
            yield value, index, name
            continue
        is_payload = name in ("input", "response") and isinstance(item, dict) and as_dict(value).keys() & {"name", "id"}
        if key != "properties" and (name in _FREE_FORM or is_payload):
            yield value, index, "arguments"
        else:
            yield from _slots(item, name)


def _is_setting(value: Json, key: str) -> bool:
    return isinstance(value, str) and bool(key == "pattern" or (_SETTINGS.fullmatch(key) and _SETTING.fullmatch(value)))


def _names_in(original: Original, report: Report) -> Iterator[str]:
    """Gives the names of tools and fields, both as declared and as the model wrote them."""
    for tool in original.request.tools.tools:
        yield from (*tool.names, *_KEY.findall(dumps(tool.parameters)))
    for finding in report.findings:
        yield from (finding.tool, *(name for each in finding.repairs for name in (each.was, each.path)))
    for call in (call for answer in report.answers for transcript in answer for call in transcript.calls):
        name, _, arguments = call.partition(" ")
        yield from (name, *as_dict(loads_or(arguments)))


class Public:
    def __init__(self, original: Original, report: Report) -> None:
        self._request = original.body
        self._mask = Mask(_names_in(original, report))

    def report(self, report: Report) -> Report:
        answers = [(self._transcript(before), self._transcript(after)) for before, after in report.answers]
        return replace(report, findings=list(map(self._finding, report.findings)), answers=answers)

    def _transcript(self, whole: Transcript) -> Transcript:
        mask = self._mask.text
        return Transcript(mask(whole.reasoning), mask(whole.text), list(map(mask, whole.calls)), whole.stop)

    def _finding(self, whole: Finding) -> Finding:
        mask = self._mask.text
        before = self.own_words(whole.before) if whole.status else mask(whole.before)
        return replace(whole, tool=mask(whole.tool), before=before, after=mask(whole.after))

    def request(self) -> bytes:
        request = as_dict(loads_or(self._request))
        for container, index, key in _slots(request):
            value = container[index]
            if key == "arguments" and value:
                container[index] = type(value)() if isinstance(value, dict | list) else "{}"
            elif isinstance(value, str) and not _is_setting(value, key):
                container[index] = self._mask.value(value)
        return encode(dumps(request))

    def response(self, body: bytes, status: int) -> bytes:
        text = body.decode(errors="replace")
        found = list(objects_in(text))
        streams: dict[tuple[str, str], list[Slot]] = defaultdict(list)
        for event in (each.value for each in found):
            if status != 200 or event.get("error") or event.get("type") == "error":
                self._mask_error(event)
                continue
            for container, index, key in _slots(event):
                if key in STREAMED_KEYS and isinstance(container[index], str):
                    streams[key, str(event.get("type", ""))].append((container, index, key))
                elif not _is_setting(container[index], key):
                    container[index] = self._value(container[index], is_free_form=key == "arguments")
        for slots in streams.values():
            pieces = self._mask.pieces([container[index] for container, index, _ in slots])
            for (container, index, _), piece in zip(slots, pieces, strict=True):
                container[index] = piece
        between = self._framing if status == 200 else self.own_words
        written, at = [], 0
        for each in found:
            written += [between(text[at : each.start]), dumps(each.value)]
            at = each.end
        return encode("".join([*written, between(text[at:])]))

    def _framing(self, text: str) -> str:
        """Masks what stands between two events, unless it is the format's own."""
        lines = text.splitlines(keepends=True)
        return "".join(line if _FRAMING.fullmatch(line.strip()) else self._mask.text(line) for line in lines)

    def _value(self, value: Json, *, is_free_form: bool) -> Json:
        if isinstance(value, dict):
            return {self._mask.value(key): self._value(item, is_free_form=True) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, is_free_form=True) for item in value]
        if isinstance(value, str):
            return self._mask.value(value)
        if is_free_form and isinstance(value, int | float) and not isinstance(value, bool):
            return 1
        return value

    # An error keeps the provider's own words, and none that it quotes.

    def _mask_error(self, event: Json) -> None:
        error = as_dict(event.get("error"))
        if isinstance(raw := dig(error, "metadata", "raw"), str):  # OpenRouter's, with its backend's words.
            error["raw"] = raw
            del error["metadata"]
        for container, index, key in _slots(event):
            value = container[index]
            if key in _OF_AN_ERROR and isinstance(value, str):
                container[index] = self.own_words(value)
            elif not _is_setting(value, key):
                container[index] = self._value(value, is_free_form=key == "arguments")

    @cached_property
    def _prompt(self) -> tuple[str, set[str], set[str]]:
        """Gives all the words of the request, its short texts, and the words of its keys."""
        texts: set[str] = set()
        names: set[str] = set()
        for container, index, key in _slots(as_dict(loads_or(self._request))):
            value = container[index]
            names.update([key, *as_dict(container)])
            if _is_setting(value, key):
                names.add(value)
            else:
                texts.update(strings_in(value))
        short_texts = {text.lower() for text in texts if len(text) < 40}
        return " ".join(words_of(" ".join(texts))), short_texts, set(words_of(" ".join(names)))

    def own_words(self, text: str) -> str:
        if not (SAYS_NOTHING.sub("", text) or re.search(r"\d{5}", text)):  # This spares reading the request.
            return text
        text = text[:_LONGEST_ERROR]
        if isinstance(inner := loads_or(text), dict):  # Gateways nest the backend's JSON.
            self._mask_error(inner)
            return dumps(inner)
        parser = compiled(BEYOND_MENDING[Cause.PARSER]).search(text)
        if parser and (output := _MODELS_OUTPUT.search(text, parser.end())):
            return self._without_prompt(text[: output.start()]) + self._mask.text(text[output.start() :])
        return self._without_prompt(text)

    def _without_prompt(self, text: str) -> str:
        (prompt, short_texts, names), words = self._prompt, words_of(text)
        runs = (words[at : at + _RUN] for at in range(len(words) - _RUN + 1))
        quoted = {word for run in runs if " ".join(run) in prompt for word in run} | short_texts

        def is_private(found: re.Match[str]) -> bool:
            own = [word for word in words_of(found[0]) if word not in names]
            if found["quote"]:
                return "\\u" in found[0] or any(len(word) > 2 and word in prompt for word in own)
            if _PLAIN.fullmatch(found[0]):
                return bool(own) and found[0].lower() in quoted
            if own and _ID.fullmatch(found[0]):
                return True
            return bool(own) and " ".join(words_of(found[0])) in prompt

        def masked(found: re.Match[str]) -> str:
            if not is_private(found):
                return found[0]
            quote = found["quote"] or ""
            return quote + self._mask.value(found["quoted"] or found[0]) + quote

        return _MASKS_IN_A_ROW.sub(MASK, _QUOTED_OR_WORD.sub(masked, text))
