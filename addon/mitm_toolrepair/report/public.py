"""A request and its response as anyone may see them. Only what is allowed here stays; all else gets a stand-in."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from ..arguments.tools import Toolbox
from ..common.found import objects_in
from ..common.jsonio import Json, as_dict, dumps, encode, loads_or, strings_in
from ..common.limits import LimitExceeded
from ..leaks.ledger import Gate
from ..leaks.scanner import Scanner
from ..request.causes import SAYS_NOTHING
from ..words import cues
from ..words.rows import Cue
from .credentials import STREAMED_KEYS
from .disguise import Disguise, words_of

LEFT_OUT = "[left out]"

_SETTINGS = re.compile(
    r"model|modelVersion|role|type|object|status|(?:finish|stop|done)_?[rR]eason|reason|(?:reasoning_)?effort|display"
    r"|mode|tool_choice|service_tier|verbosity|summary|include|format|ttl|truncation|phase|syntax|keep_alive|think"
    r"|thinkingLevel|category|threshold|anthropic_version|(?:media_|mime_?|responseMime)[tT]ype|\$ref|\$schema|required"
)
_NAME = re.compile(r"[\w.:/#$@+-]{1,100}")
_FREE_FORM = ("args", "arguments", "metadata", "client_metadata", "labels", "headers", "default", "examples", "env")
_OF_AN_ERROR = ("", "error", "message", "msg", "detail", "description", "raw", "type", "code", "status", "param", "loc")
_QUOTED_OR_WORD = re.compile(r"""(?<!\w)(['"`])(?:\\.|(?!\1)[^\\])*+(?:\1|\Z)|\\.|[\w@]++(?:[.@-]\w++)*+""")
_PLAIN = re.compile(r"[A-Za-z][a-z]*")
_ID = re.compile(r".*@.*|(?=.*\d).*[^\W_]{12}.*|[\da-f-]{36}")
_RUN = 4  # So many words in a row that the request has too are a quotation.
_LONGEST_ERROR = 4000

Slot = tuple[Any, Any, str]  # A container, an index in it, and the key that the value stands under.


def _slots(value: Json, key: str = "") -> Iterator[Slot]:
    """Of every value that is no container. All that a free-form object holds stands under no key."""
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for index, item in members:
        name = index if isinstance(index, str) else key
        is_payload = name in ("input", "response") and isinstance(item, dict) and as_dict(value).keys() & {"name", "id"}
        if key != "properties" and isinstance(item, dict | list) and (name in _FREE_FORM or is_payload):
            yield value, index, "arguments"
        elif isinstance(item, dict | list):
            yield from _slots(item, name)
        else:
            yield value, index, name


def _is_setting(value: Json, key: str) -> bool:
    return isinstance(value, str) and bool(key == "pattern" or (_SETTINGS.fullmatch(key) and _NAME.fullmatch(value)))


class Public:
    """`calls` and `texts` are the reply's, as toolrepair read them."""

    def __init__(self, request: bytes, tools: Toolbox, calls: list[str], texts: list[str]) -> None:
        self._request = request
        self._disguise = disguise = Disguise()
        for tool in tools.tools:
            disguise.allow(
                [*tool.names, *(each.group(1) for each in re.finditer(r'"([\w.-]+)":', dumps(tool.parameters)))]
            )
        for call in calls:
            name, _, arguments = call.partition(" ")
            disguise.allow([*_NAME.findall(name)[:1], *as_dict(loads_or(arguments))])
        for text in texts:
            self._allow_markup(text, tools)

    def _allow_markup(self, text: str, tools: Toolbox) -> None:
        scanner = Scanner(tools, lambda _: Gate.MENTION, reads_fenced=True)
        with suppress(LimitExceeded):
            scanner.feed(text)
            scanner.close()
        for call in (call for leak in scanner.ledger.leaks for call in leak.block.calls):
            self._disguise.allow([call.name, *as_dict(call.arguments)])
        if cues.tells_of_action(last := cues.last_sentence(text)):  # An announcement stays one.
            verbs = [word for word in words_of(last) if cues.says(f"I'll {word}", Cue.WILL)]
            self._disguise.allow(["let me I ll will now need to going", *verbs])

    def text(self, text: str) -> str:
        return self._disguise.of(text)

    def request(self) -> Json:
        request = as_dict(loads_or(self._request))
        for container, index, key in _slots(request):
            value = container[index]
            is_prose = isinstance(value, str) and value.strip() and not _NAME.fullmatch(value)
            if key == "arguments":
                container[index] = type(value)() if isinstance(value, dict | list) else "{}" if value else value
            elif isinstance(value, str) and not _is_setting(value, key):
                is_short = key == "enum" or (key == "description" and "second" in value)
                container[index] = LEFT_OUT if is_prose and not is_short else self.text(value)
        return request

    def response(self, body: bytes, status: int) -> bytes:
        text = body.decode(errors="replace")
        found = list(objects_in(text))
        streams: dict[tuple[str, str], list[Slot]] = defaultdict(list)
        for event in (each.value for each in found):
            self._disguise.allow([event["type"]] if _is_setting(event.get("type"), "type") else [])
            if status != 200 or event.get("error") or event.get("type") == "error":
                self._disguise_error(event)
                continue
            for container, index, key in _slots(event):
                if key in STREAMED_KEYS and isinstance(container[index], str):
                    streams[key, str(event.get("type", ""))].append((container, index, key))
                elif not _is_setting(container[index], key):
                    container[index] = self._value(container[index], is_free=key == "arguments")
        for slots in streams.values():  # A word may be split between two events.
            whole, at = self.text("".join(container[index] for container, index, _ in slots)), 0
            for container, index, _ in slots:
                container[index], at = whole[at : at + len(container[index])], at + len(container[index])
        between = self.text if status == 200 else self.own_words
        starts, ends = [*(each.start for each in found), len(text)], [0, *(each.end for each in found)]
        written = [*(dumps(each.value) for each in found), ""]
        return encode("".join(between(text[a:b]) + each for a, b, each in zip(ends, starts, written, strict=True)))

    def _value(self, value: Json, *, is_free: bool) -> Json:
        if isinstance(value, dict):
            return {self.text(key): self._value(item, is_free=True) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, is_free=True) for item in value]
        if isinstance(value, str):
            return self.text(value)
        return loads_or(self.text(dumps(value)), 1.5) if is_free and isinstance(value, int | float) else value

    # An error keeps the provider's own words, and none that it quotes.

    def _disguise_error(self, event: Json) -> None:
        error = as_dict(event.get("error"))
        if isinstance(raw := as_dict(error.get("metadata")).get("raw"), str):  # OpenRouter's, with its backend's words.
            error["raw"] = raw
            del error["metadata"]
        for container, index, key in _slots(event):
            value = container[index]
            if key in _OF_AN_ERROR and isinstance(value, str):
                container[index] = self.own_words(value)
            elif not _is_setting(value, key):
                container[index] = self._value(value, is_free=key == "arguments")

    @cached_property
    def _private(self) -> tuple[str, set[str]]:
        """The words of all that the request says, and its strings of one word."""
        request = as_dict(loads_or(self._request))
        texts: set[str] = set()
        names: set[str] = set()
        for container, index, key in _slots(request):
            value = container[index]
            names.add(key)
            if _is_setting(value, key):
                names.add(value)
            else:
                names.update(as_dict(container))
                texts.update([value] if isinstance(value, str) else strings_in(value))
        self._disguise.allow(filter(_NAME.fullmatch, names))
        return " ".join(words_of(" ".join(texts))), {text.lower() for text in texts if len(text) < 40}

    def own_words(self, text: str) -> str:
        if not (SAYS_NOTHING.sub("", text) or re.search(r"\d{5}", text)):  # This spares reading the request.
            return text
        text, (private, short) = text[:_LONGEST_ERROR], self._private
        if isinstance(inner := loads_or(text), dict):  # Gateways nest the backend's JSON.
            self._disguise_error(inner)
            return dumps(inner)
        words = words_of(text)
        runs = (words[at : at + _RUN] for at in range(len(words) - _RUN + 1))
        quoted = {word for run in runs if " ".join(run) in private for word in run} | short

        def replace(found: re.Match[str]) -> str:
            own = words_of(found[0])
            if found[1]:
                is_private = "\\u" in found[0] or any(len(word) > 2 and word in private for word in own)
                return self.text(found[0]) if is_private else found[0]
            if _PLAIN.fullmatch(found[0]):
                return self.text(found[0]) if found[0].lower() in quoted else found[0]
            is_private = bool(_ID.fullmatch(found[0])) or " ".join(own) in private
            return self.text(found[0]) if is_private else found[0]

        return _QUOTED_OR_WORD.sub(replace, text)
