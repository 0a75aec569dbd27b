"""The rules, in the order in which they are tried. Each proposes a change; the schema decides whether it stands."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..jsonio import Json, dumps, loads_or
from . import aliases
from .lenient import read_one
from .schema import Node, Schema, type_of

Members = dict[str, Json]

_TOKEN = r"<\|[^<>\s]{1,40}>|<[^<>\s]{1,40}\|>|</?(?:arg_key|arg_value|tool_call|parameter|function|invoke)=?>?"
_TOKENS_AT_THE_EDGES = re.compile(rf"^(?:\s*(?:{_TOKEN})){{1,8}}|(?:(?:{_TOKEN})\s{{0,8}}){{1,8}}\Z")
_LOOKS_LIKE_JSON = re.compile(r"""\s*(?:\[\s*["'{\[]|\{\s*["']|\[.*\]\s*\Z|\[\s*-?[\d.]+\s*,)""", re.DOTALL)
_NULL_WORDS = ("null", "none", "undefined")
_WRAPPER_KEYS = ("arguments", "args", "parameters", "params", "input", "kwargs", "properties")
_UNREADABLE = object()


@dataclass(frozen=True)
class Place:
    """One branch of the schema, at the value that is being repaired."""

    schema: Schema
    node: Node
    own_aliases: Sequence[aliases.Group]

    @property
    def fields(self) -> dict[str, Node]:
        return dict(self.node["properties"])

    def wants(self, *types: str) -> bool:
        return not self.schema.types(self.node).isdisjoint(types)

    def undeclared(self, members: Members) -> list[str]:
        return [key for key in members if key not in self.node["properties"]]

    def missing(self, members: Members) -> list[str]:
        return [name for name in self.node["required"] if name not in members]

    def failing_optionals(self, members: Members, looks_empty: Callable[[Json], bool]) -> list[str]:
        optional = [key for key in members if key in self.node["properties"] and key not in self.node["required"]]
        empty = [key for key in optional if looks_empty(members[key])]
        return [key for key in empty if not self.schema.accepts(members[key], self.node["properties"][key])]

    def sole_field(self) -> str | None:
        """The field that a bare value must have been meant for."""
        names = list(dict.fromkeys(self.node["required"])) or list(self.fields)
        return names[0] if len(names) == 1 else None


def _without_debris(text: str) -> str:
    text = _TOKENS_AT_THE_EDGES.sub("", text).strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def _is_null(value: Json) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in ("", *_NULL_WORDS))


def _rename(members: Members, old: str, new: str) -> Members:
    return {new if key == old else key: value for key, value in members.items()}


def _drop(members: Members, unwanted: str) -> Members:
    return {key: value for key, value in members.items() if key != unwanted}


# Rules for an object's members. Each gives the changed object, the key and a hint, or nothing.

Change = tuple[Members, str, str] | None


def clean_key(members: Members, place: Place) -> Change:
    for key in place.undeclared(members):
        clean = _without_debris(key).strip("^$:=>")
        is_scrambled = isinstance(members[key], str) and re.search(_TOKEN, members[key])  # Then so is the pairing.
        if (
            clean != key
            and clean not in members
            and not is_scrambled
            and aliases.meanings(clean, place.fields, place.own_aliases)
        ):
            return _rename(members, key, clean), clean, f"removed markup from the key {key!r}"
    return None


def rename_alias(members: Members, place: Place) -> Change:
    missing = place.missing(members)
    claims: dict[str, list[str]] = {}
    for key in place.undeclared(members):
        meant = aliases.meanings(key, place.fields, place.own_aliases)
        strong = [field for field in meant if not aliases.is_weak(key, field, place.own_aliases)]
        if any(field in members and members[field] != members[key] for field in strong):
            continue
        meant = [field for field in meant if field in missing] or strong
        if len(meant) == 1:
            claims.setdefault(meant[0], []).append(key)
    for field, keys in claims.items():
        is_needed = field not in members or place.node.get("additionalProperties") is False
        if is_needed and all(members[key] == members[keys[0]] for key in keys):
            return _rename(members, keys[0], field), field, f"renamed {keys[0]!r} to {field!r}"
    return None


def drop_null(members: Members, place: Place) -> Change:
    for key in place.failing_optionals(members, _is_null):
        return _drop(members, key), key, f"dropped {dumps(members[key])}, since the field is optional"
    return None


def drop_empty_object(members: Members, place: Place) -> Change:
    for key in place.failing_optionals(members, lambda value: value in ({}, "{}")):
        if "array" in place.schema.types(place.fields[key]):
            return _drop(members, key), key, "dropped {} where an array belongs"
    return None


def drop_filler(members: Members, place: Place) -> Change:
    if place.node.get("additionalProperties") is False:
        for key in place.undeclared(members):
            # An empty alias may be meant: `new_string: ""` deletes.
            if members[key] in (None, "", [], {}) and not aliases.meanings(key, place.fields, place.own_aliases):
                return _drop(members, key), key, "dropped an empty field that the tool does not have"
    return None


def nest_fields(members: Members, place: Place) -> Change:
    loose = place.undeclared(members)
    if len(missing := place.missing(members)) != 1 or not loose:
        return None
    node = place.fields.get(missing[0], {})
    inner = place.schema.fields(node) or place.schema.fields(place.schema.items(node))
    if not all(key in inner or len(aliases.meanings(key, inner, place.own_aliases)) == 1 for key in loose):
        return None
    kept = {key: value for key, value in members.items() if key not in loose}
    return kept | {missing[0]: {key: members[key] for key in loose}}, missing[0], f"moved {loose} into the field"


MEMBER_RULES = (clean_key, rename_alias, drop_null, drop_empty_object, drop_filler, nest_fields)


# Rules for a value that fails. Each yields what it may have been meant to be, with a hint.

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
    elif isinstance(value, list) and len(value) == 1 and not place.wants("array"):
        yield value[0], "took the only item out of an array"


def wrap_array(value: Json, place: Place) -> Proposals:
    if not place.wants("array") or isinstance(value, list) or value == {} or _is_null(value):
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


def respell_enum(value: Json, place: Place) -> Proposals:
    if isinstance(value, str):
        options = [option for option in place.node.get("enum", []) if isinstance(option, str)]
        alike = [option for option in options if aliases.spelling(option) == aliases.spelling(value)]
        # A leading minus is a sign or a sort order, not a spelling.
        if len(alike) == 1 and alike[0].startswith("-") == value.startswith("-"):
            yield alike[0], f"spelt {value!r} as {alike[0]!r}"


def strip_anchors(value: Json, place: Place) -> Proposals:
    if isinstance(value, str) and ("matches" in place.node or "enum" in place.node):
        for bare in dict.fromkeys((value.lstrip("^"), value.rstrip("$"), value.lstrip("^").rstrip("$"))):
            if bare != value:
                yield bare, "removed regex anchors that bled from the schema"


def strip_tokens(value: Json, place: Place) -> Proposals:
    is_free_text = place.wants("string") and "enum" not in place.node and "matches" not in place.node
    if isinstance(value, str) and not is_free_text and (bare := _without_debris(value)) != value:
        yield bare, "removed grammar tokens or quotes round the value"


def wrap_root(value: Json, place: Place) -> Proposals:
    """For the arguments as a whole only."""
    field = place.sole_field()
    if field and isinstance(value, str) and not _is_null(value) and not value.lstrip().startswith("{"):
        yield {field: value}, f"put a bare string into {field!r}"
    elif field and isinstance(value, list) and "array" in place.schema.types(place.fields.get(field, {})):
        yield {field: value}, f"put a bare array into {field!r}"


VALUE_RULES = (
    parse_string,
    unwrap_arguments,
    unwrap_item,
    wrap_array,
    convert_scalar,
    respell_enum,
    strip_anchors,
    strip_tokens,
)
ROOT_RULES = (*VALUE_RULES, wrap_root)
