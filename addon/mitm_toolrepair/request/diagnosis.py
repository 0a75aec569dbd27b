"""Reads a provider's error once: by its structure first, and only then by its words."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from ..common.jsonio import Json, as_dict, as_list, as_text, loads_or
from ..common.limits import LimitExceeded
from ..turn.model import Request
from ..wire.http import Head
from . import causes
from .causes import Cause, matching
from .original import Original
from .walk import nodes

_LEAST_ROOM = 2000  # With less left to answer in, a history is as good as too long.
_MARGIN = 64  # Servers count the same prompt a little differently at different stages.
_COUNT = r"(?<![\w.-])(\d{1,3}(?:,\d{3})+|\d{4,9})(?![\w-]|,\d| characters)"
_BOUND = re.compile(r"(?i)(?:\+[^<>+]{1,40}|\d tokens )(?:>|<=)\D{0,30}?" + _COUNT)
_WINDOW = re.compile(r"(?i)(?:context|window|model.len|model token limit)\D{0,40}?" + _COUNT)
_BARE_TOTAL = re.compile(r"requested: \d+\)")  # Moonshot's, of the prompt and the allowance.
_ALLOWANCE = re.compile(
    r"(?is)max\w{0,12}tokens|num_predict|(?:output|completion).tokens|\A(?!.*(?:prompt|input|message)).*max\w* tokens"
)


def _number(written: str) -> int:
    return int(written.replace(",", ""))


@dataclass(frozen=True)
class Counts:
    window: int = 0
    prompt: int = 0
    limit: int = 0  # On the output of any request.
    room: int = 0  # For the output of this one.


def read_counts(text: str, asked: int) -> Counts:
    """`asked` is the request's own allowance. A count that the error does not give is zero."""
    numbers = set(map(_number, re.findall(_COUNT, text)))
    found = _BOUND.search(text) or _WINDOW.search(text)
    window = _number(found[1]) if found else 0
    others = numbers - {window, asked}
    if window and others:
        largest = max(others)
        is_bare_total = bool(_BARE_TOTAL.search(text)) and len(others) == 1
        is_total = largest > window and (is_bare_total or (asked in numbers and len(others) > 1))
        prompt = largest - asked if is_total else largest
        room = window - prompt - _MARGIN
        if prompt + asked == window + 1:  # vLLM stops counting there, so the prompt may be longer.
            room = asked // 2
        if (is_total or asked in numbers) and _LEAST_ROOM <= room < asked:
            return Counts(window, prompt, room=room)
        return Counts(window, prompt)
    if not _ALLOWANCE.search(text):
        return Counts(window)
    if window:
        return Counts(window, room=max(window // 4, _LEAST_ROOM) if _LEAST_ROOM < window <= asked else 0)
    limit = max((number for number in others if number < asked), default=0)
    return Counts(limit=limit - 1 if limit and "exclusive" in text else limit)


Place = tuple[str | int, ...]

_MOST_TEXT = 8000
_MOST_BODY = 1 << 20
_DEEPEST = 12
_CODE_KEYS = ("code", "type", "status", "http_code", "finishReason")
_PLACE_KEYS = ("param", "loc", "field")
_LABEL_KEYS = ("object", "@type", "provider_name", "model", "modelVersion", "role", "url", "event")
# These can quote the prompt, or repeat the request.
_NOT_THE_CAUSE = ("input", "request_id", "id", "failed_generation", "user_id", "instructions", "tools", "output")
_QUOTED_INPUT = re.compile(r"input_value=.*?(?:, input_type=\w+|\Z)", re.DOTALL)
_ABOUT_THE_REQUEST = (400, 422)
_MAY_TELL_OF_AN_OVERFLOW = (*_ABOUT_THE_REQUEST, 413)
_MAY_NAME_A_FAULT = (*_ABOUT_THE_REQUEST, 200, 404, 405, 500, 501, 502)
_LASTING_FAULTS = (501, 505)
_STATUS_OF_TYPE = (("invalid_request|invalid_argument", 400), ("overload|server_error|api_error|unavailable", 503))


@dataclass(frozen=True)
class Diagnosis:
    status: int  # For an error inside a reply, the one that it gives, or else 200.
    causes: tuple[Cause, ...]  # An error may name several, or be read in several ways.
    message: str = ""  # The provider's own sentences.
    text: str = ""  # The same, with its codes and places.
    places: tuple[Place, ...] = ()  # In the request, where the error's structure gives them.
    says_wait: bool = False
    counts: Counts = field(default_factory=Counts)
    labels: Mapping[str, str] = field(default_factory=dict)  # Agents go by `type` and `code`.

    @property
    def is_about_form(self) -> bool:
        return self.causes[0] is Cause.VAGUE or self.causes[0] in causes.FAULTS_OF_FORM

    @property
    def may_pass(self) -> bool:
        """Says whether the same request may be answered in a moment."""
        is_own_fault = self.status >= 500 and self.status not in _LASTING_FAULTS
        is_unexplained = self.causes[0] is Cause.SERVER or self.is_about_form
        return ((is_own_fault and is_unexplained) or self.causes[0] is Cause.PARSER) and not self.says_wait

    @property
    def invites_guessing(self) -> bool:
        """Says whether the request is surely malformed, in more than the field that is named."""
        is_about_one_field = self.causes[0] is Cause.FIELD
        return self.is_about_form and self.status in _ABOUT_THE_REQUEST and not is_about_one_field


def place_in(path: str) -> Place:
    """Reads a path such as `tools[1].function.name`, or `messages.2.content`."""
    return tuple(int(step) if step.isdecimal() else step for step in re.findall(r"[\w$-]{1,99}", path, re.ASCII))


def _fields(value: Json, key: str = "", depth: int = 0) -> Iterator[tuple[str, Json]]:
    """Gives each text, code and place in an error, with its key."""
    if depth > _DEEPEST or key in _NOT_THE_CAUSE or key in _LABEL_KEYS:
        return
    inner = loads_or(value) if isinstance(value, str) and value.lstrip()[:1] in ("{", "[") else None
    if inner is not None:  # Gateways nest the backend's JSON.
        yield from _fields(inner, "", depth + 1)
    elif isinstance(value, dict):
        for name, item in as_dict(value.get("error") if value.get("object") == "response" else value).items():
            yield from _fields(item, name, depth + 1)
    elif key in _PLACE_KEYS and value:
        yield key, ".".join(map(str, as_list(value) or [value]))
    elif isinstance(value, list):
        yield from (each for item in value for each in _fields(item, key, depth + 1))
    elif isinstance(value, str) or (key in _CODE_KEYS and isinstance(value, int)):
        yield key, str(value)


def _masked(text: str, names: Iterable[str]) -> str:
    """A plain word may be the error's own, unless it stands in quotes or in a path."""
    for name in sorted({name for name in names if name and name in text}, key=len, reverse=True):
        edge = r"(?<=['\"`./])" if name.isalpha() else r"(?<!\w)"
        text = re.sub(rf"{edge}{re.escape(name)}(?!\w)", "X", text)
    return text


def _field_names(request: Request) -> Iterator[str]:
    for tool in request.tools.tools:
        try:
            yield from (name for node in nodes(tool.parameters) for name in as_dict(node.get("properties")))
        except LimitExceeded:
            continue


def _settings_of(original: Original) -> Iterator[str]:
    """Gives the names and plain values of the fields that the format does not turn on."""
    conversation = original.conversation()
    known = {*conversation.essential_fields, *conversation.renamed_fields, *conversation.history_pointers}
    known |= {conversation.history_key, *(keys[0] for keys in conversation.thinking_fields)}
    for key, value in conversation.body.items():
        if key not in known:
            yield from (word for word in (key, *map(as_text, as_list(value) or [value])) if word not in known)


def _without_quotations(text: str, body: bytes) -> str:
    """Masks each word that is a whole key or value somewhere in the request."""
    return _masked(text, (word for word in set(re.findall(r"[\w-]+", text)) if f'"{word}"'.encode() in body))


def _status_within(codes: list[str]) -> int:
    given = [int(code) for code in codes if re.fullmatch(r"[45][0-9][0-9]", code)]
    named = [status for words, status in _STATUS_OF_TYPE if re.search(words, " ".join(codes), re.IGNORECASE)]
    return next(iter(given + named), 200)


def _is_overflow(status: int, words: str, text: str, counts: Counts) -> bool:
    """Agents give up or compact on an overflow, so a timeout must never pass for one."""
    if not causes.OVERFLOW_WORDS.search(words):
        return False
    if counts.prompt and counts.window:
        return True
    return status in _MAY_TELL_OF_AN_OVERFLOW and not causes.ONE_FIELD.search(text)


def _causes(status: int, codes: str, message: str, text: str, counts: Counts, original: Original) -> list[Cause]:
    if status in causes.BY_STATUS:
        return [causes.BY_STATUS[status]]
    if coded := matching(causes.BY_CODE, codes):
        return coded[:1]
    request = original.request
    names = [request.model, *(tool.name for tool in request.tools.tools), *_settings_of(original)]
    message, text = (_masked(_QUOTED_INPUT.sub("", each), names) for each in (message, text))
    pointers = original.api.conversation.history_pointers
    if request.server_keeps_history and any(pointer in text for pointer in pointers):
        return [Cause.AGENTS_STATE]
    own_words = _masked(message, _field_names(request))
    if beyond := matching(causes.BEYOND_MENDING, own_words):
        unquoted = matching(causes.BEYOND_MENDING, _without_quotations(own_words, original.body))
        beyond = [cause for cause in beyond if cause in unquoted]
    if beyond in ([], [Cause.MODEL]):  # Errors about a limit speak of the model too.
        if limits := matching(causes.LIMITS, own_words):
            return limits[:1]
        if _is_overflow(status, own_words, text, counts):
            return [Cause.OVERFLOW]
    if beyond:
        return beyond[:1]
    if status in _MAY_NAME_A_FAULT and (named := matching(causes.FAULTS_OF_FORM, text)):
        return named
    if status in _ABOUT_THE_REQUEST and (causes.SPEAKS_OF_FORM.search(message) or _says_nothing(message, codes)):
        return [Cause.VAGUE]
    return [Cause.SERVER if status >= 500 else Cause.UNKNOWN]


def _says_nothing(message: str, codes: str) -> bool:
    """An error with no body at all is how Cerebras tells of an overflow."""
    return bool(message.strip() or codes) and not causes.SAYS_NOTHING.sub("", message)


def diagnose(head: Head, body: bytes, original: Original, most_output: int = 0) -> Diagnosis:
    """`body` is an error, or an event that holds one. `most_output` is a mended allowance."""
    whole = body[:_MOST_BODY].decode(errors="replace")
    events = re.findall(r"(?m)^data: ?(.*)", whole)
    fields = [(key, html.unescape(value)) for event in events or [whole] for key, value in _fields(event)]
    codes = [value for key, value in fields if key in _CODE_KEYS]
    places = tuple(place_in(value) for key, value in fields if key in _PLACE_KEYS)
    message = "\n".join(value for key, value in fields if key not in (*_CODE_KEYS, *_PLACE_KEYS))[:_MOST_TEXT]
    text = "\n".join(value for _, value in fields)[:_MOST_TEXT]
    status = _status_within(codes) if head.status == 200 else head.status
    counts = read_counts(_masked(text, [original.request.model]), most_output or original.request.allowance)
    found = _causes(status, " ".join(codes), message, text, counts, original)
    if found[0] in (Cause.OVERFLOW, Cause.VAGUE, Cause.UNKNOWN, Cause.SERVER, *causes.FAULTS_OF_FORM):
        if counts.limit:
            found = [Cause.ALLOWANCE]
        elif counts.room:
            found = [Cause.ROOM, Cause.OVERFLOW]
    labels = {key: value for key, value in fields if key in ("type", "code") and "_" in value}
    return Diagnosis(status, tuple(found), message, text, places, head.says_wait, counts, labels)
