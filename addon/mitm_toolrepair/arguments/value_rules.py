"""Rules for a value that fails, in the order in which they are tried. Each yields what it may have been meant to be."""

import re
import shlex
from collections.abc import Iterator

from ..common.jsonio import Json, dumps, loads_or
from . import aliases
from .lenient import read_one
from .place import Place
from .schema import type_of

TAG = r"<[^<>\s=]{1,40}[>=]"

_TAGS_AT_THE_EDGES = re.compile(rf"^(?:\s*{TAG}){{1,8}}|(?:{TAG}\s{{0,8}}){{1,8}}\Z")
_LOOKS_LIKE_JSON = re.compile(r"""\s*(?:\[\s*["'{\[]|\{\s*["']|\[.*\]\s*\Z|\[\s*-?[\d.]+\s*,)""", re.DOTALL)
_BEGINS_AS_JSON = re.compile(r"""\s*(?:[{"]|\[\s*(?:["'{\[\d]|\Z))""")
_NO_VALUE = ("", "null", "Null", "NULL", "None", "undefined")  # Not `none`, which is often a choice.
_WRAPPER_KEYS = ("arguments", "args", "parameters", "params", "input", "kwargs", "properties")
_JOINT = re.compile(r"(?<=[^\W_])(?:[\s_]+(?=[^\W\d_])|-(?=[^\W\d_]))|(?<=[^\W\d_])[\s_]+(?=\d)")
_SHELL_OPERATOR = re.compile(r"[|&;<>]+|\d>.*")
_UNREADABLE = object()


def without_debris(text: str) -> str:
    text = _TAGS_AT_THE_EDGES.sub("", text).strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def says_no_value(value: Json) -> bool:
    return value is None or (isinstance(value, str) and value.strip() in _NO_VALUE)


Proposals = Iterator[tuple[Json, str]]


def parse_string(value: Json, place: Place) -> Proposals:
    if isinstance(value, str):
        parsed = read_one(value, _UNREADABLE)
        if parsed is not _UNREADABLE and type_of(parsed) in ("array", "object", "null"):
            yield parsed, "parsed JSON that came in a string"
        elif isinstance(parsed, str) and _LOOKS_LIKE_JSON.match(parsed):
            yield parsed, "parsed JSON that was encoded twice"


def unwrap_arguments(value: Json, place: Place) -> Proposals:
    if isinstance(value, dict) and len(value) == 1 and place.wants("object"):
        ((key, inner),) = value.items()
        if key in _WRAPPER_KEYS and key not in place.fields:
            yield inner, f"took the arguments out of {key!r}"


def unwrap_item(value: Json, place: Place) -> Proposals:
    is_wrapper = isinstance(value, dict) and list(value) in (["item"], ["items"]) and place.wants("array")
    if is_wrapper and not value.keys() & place.schema.fields(place.schema.items(place.node)).keys():
        yield next(iter(value.values())), "took the array out of its XML-style wrapper"
    is_file_text = aliases.spelling(place.key) in aliases.CONTENT  # A file may be meant to hold the brackets.
    if isinstance(value, list) and len(value) == 1 and not (place.wants("array") or is_file_text):
        yield value[0], "took the only item out of an array"


def join_argv(value: Json, place: Place) -> Proposals:
    is_command = aliases.spelling(place.key) in aliases.COMMAND and place.wants("string")
    if not (is_command and isinstance(value, list) and len(value) > 1 and all(isinstance(word, str) for word in value)):
        return
    # A list of whole commands is no argv, and an operator was meant for the shell.
    if value[0].split() == [value[0]] and not any(map(_SHELL_OPERATOR.fullmatch, value)):
        yield shlex.join(value), "quoted an argv array as one command"


def as_text(lines: Json) -> str | None:
    """If they are lines: all with their own line breaks, or all without."""
    if not (isinstance(lines, list) and len(lines) > 1 and all(isinstance(line, str) for line in lines)):
        return None
    if all(line.endswith("\n") for line in lines[:-1]):
        return "".join(lines)
    return None if any("\n" in line for line in lines) else "\n".join(lines)


def join_lines(value: Json, place: Place) -> Proposals:
    # Not for old and new text, where an array may as well be several edits.
    is_text = aliases.spelling(place.key) in (*aliases.CONTENT, "text", "body") and place.wants("string")
    if is_text and (text := as_text(value)) is not None:
        yield text, "joined an array of lines"


def wrap_array(value: Json, place: Place) -> Proposals:
    if not place.wants("array") or isinstance(value, list) or value == {} or says_no_value(value):
        return
    is_broken_json = isinstance(value, str) and _LOOKS_LIKE_JSON.match(value)
    if not is_broken_json and "array" not in place.schema.types(place.schema.items(place.node)):
        yield [value], "put a bare value into an array"


def convert_scalar(value: Json, place: Place) -> Proposals:
    if isinstance(value, str):
        parsed = loads_or(value.strip().lower()) if len(value) < 1000 else None
        if type_of(parsed) == "number" and not place.wants("number") and re.fullmatch(r"-?\d+\.0+", value.strip()):
            parsed = int(value.partition(".")[0])
        if type_of(parsed) in ("integer", "number", "boolean"):
            yield parsed, f"read {value!r} as {dumps(parsed)}"
    elif type_of(value) == "integer" and place.wants("string"):  # Not a fraction: 1.10 has lost its zero.
        yield str(value), "wrote a whole number as a string"


def _as_one_word(text: str) -> str:
    """Only what joins two words goes. A minus anywhere else is a sign, a grade or a range."""
    return _JOINT.sub("", text.strip()).lower()


def respell_enum(value: Json, place: Place) -> Proposals:
    if isinstance(value, str):
        options = [option for option in place.node.get("enum", []) if isinstance(option, str)]
        alike = [option for option in options if _as_one_word(option) == _as_one_word(value)]
        if len(alike) == 1:
            yield alike[0], f"spelt {value!r} as {alike[0]!r}"


def strip_anchors(value: Json, place: Place) -> Proposals:
    if isinstance(value, str) and ("matches" in place.node or "enum" in place.node):
        for bare in dict.fromkeys((value.lstrip("^"), value.rstrip("$"), value.lstrip("^").rstrip("$"))):
            if bare != value:
                yield bare, "removed regex anchors that bled from the schema"


def strip_tokens(value: Json, place: Place) -> Proposals:
    is_free_text = place.wants("string") and "enum" not in place.node and "matches" not in place.node
    if isinstance(value, str) and not is_free_text and (bare := without_debris(value)) != value:
        yield bare, "removed grammar tokens or quotes round the value"


def wrap_root(value: Json, place: Place) -> Proposals:
    """For the arguments as a whole only."""
    field = place.sole_field()
    if field and isinstance(value, str) and not says_no_value(value) and not _BEGINS_AS_JSON.match(value):
        yield {field: value}, f"put a bare string into {field!r}"
    elif field and isinstance(value, list) and "array" in place.schema.types(place.fields.get(field, {})):
        yield {field: value}, f"put a bare array into {field!r}"


VALUE_RULES = (
    parse_string,
    unwrap_arguments,
    unwrap_item,
    join_argv,
    join_lines,
    wrap_array,
    convert_scalar,
    respell_enum,
    strip_anchors,
    strip_tokens,
)
ROOT_RULES = (*VALUE_RULES, wrap_root)
