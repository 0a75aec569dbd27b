"""Rules for an object's members, in the order in which they are tried. The schema decides whether a change stands."""

import math
import re

from ..common.jsonio import Json, dumps, dumps_spaced, loads_or
from . import aliases
from .place import Members, Place
from .schema import type_of
from .value_rules import TAG, as_text, says_no_value, without_debris

Change = tuple[Members, str, str] | None  # The changed object, the key and a hint.

_ATTRIBUTE_KEY = re.compile(r"""<?[\w:]*+\s*+(?:name|key)?=["']?([\w.-]+)["']?>?""")
_IN_MILLISECONDS = re.compile(r"(.+?)(?:ms|millis|milliseconds)")
_UNIT = re.compile(r"\b(?:(?P<milliseconds>milliseconds?|ms)|(?P<seconds>seconds?|secs?))\b", re.IGNORECASE)
_JSON_FILE = re.compile(r"\.(?:json[c5]?|geojson|ipynb|webmanifest|ya?ml|[a-z]+rc)\Z", re.IGNORECASE)


def _rename(members: Members, old: str, new: str) -> Members:
    return {new if key == old else key: value for key, value in members.items()}


def _drop(members: Members, unwanted: str) -> Members:
    return {key: value for key, value in members.items() if key != unwanted}


def clean_key(members: Members, place: Place) -> Change:
    for key in place.undeclared(members):
        attribute = _ATTRIBUTE_KEY.fullmatch(key)
        clean = attribute[1] if attribute else without_debris(key).strip("^$:=>")
        # A broken tag in the key and a whole one in the value show that the two were paired wrongly.
        is_scrambled = not attribute and isinstance(members[key], str) and re.search(TAG, members[key])
        is_field = aliases.relatives(clean, place.fields, place.own_aliases)
        if clean != key and clean not in members and is_field and not is_scrambled:
            return _rename(members, key, clean), clean, f"removed markup from the key {key!r}"
    return None


def _field_meant(key: str, members: Members, place: Place) -> str | None:
    """The one field that the key stands for, if neither the tool's purpose nor the value's type speaks against it."""
    kind = type_of(members[key])
    if meant := aliases.synonyms(key, place.fields, place.own_aliases):
        if any(field in members and members[field] != members[key] for field in meant):
            return None
        meant = [field for field in meant if field in place.missing(members)] or meant
        if kind in ("boolean", "integer", "number"):  # `regex: true` is a switch, and no pattern.
            meant = [field for field in meant if _is_spelt_as(key, field) or not _takes_only_text(field, place)]
    else:
        absent = [field for field in place.fields if field not in members]
        meant = aliases.meant_in(place.tool, key, absent, place.node["required"])
        meant = [field for field in meant if _fits(kind, place.schema.types(place.fields[field]))]
    return meant[0] if len(meant) == 1 else None


def _fits(kind: str, types: set[str]) -> bool:
    return kind in types or (kind == "integer" and "number" in types)


def _is_spelt_as(key: str, field: str) -> bool:
    return aliases.spelling(key) == aliases.spelling(field)


def _takes_only_text(field: str, place: Place) -> bool:
    return place.schema.types(place.fields[field]) - {"null"} == {"string"}


def rename_alias(members: Members, place: Place) -> Change:
    undeclared = place.undeclared(members)
    for key in undeclared:
        field = _field_meant(key, members, place)
        if field is None or (field in members and place.node.get("additionalProperties") is not False):
            continue
        # `directory` beside `filename` is a part of the path, and would be lost.
        rivals = [other for other in undeclared if field in aliases.relatives(other, place.fields, place.own_aliases)]
        if all(members[other] == members[key] or type_of(members[other]) == "boolean" for other in rivals):
            return _rename(members, key, field), field, f"renamed {key!r} to {field!r}"
    return None


def convert_unit(members: Members, place: Place) -> Change:
    """`timeoutMs` for `timeout`, where the field's description gives its unit."""
    for key in place.undeclared(members):
        named = _IN_MILLISECONDS.fullmatch(aliases.spelling(key))
        field = next(iter(aliases.synonyms(named[1], place.fields)), None) if named else None
        if field is None or field in members or type_of(members[key]) not in ("integer", "number"):
            continue
        about = " ".join(str(each.get("description", "")) for each in place.schema.branches(place.fields[field]))
        units = {found.lastgroup for found in _UNIT.finditer(about)}
        if units == {"milliseconds"}:
            return _rename(members, key, field), field, f"renamed {key!r} to {field!r}"
        if units == {"seconds"}:
            seconds = members[key] / 1000
            is_exact = "number" in place.schema.types(place.fields[field]) and not seconds.is_integer()
            changed = _rename(members, key, field) | {field: seconds if is_exact else math.ceil(seconds)}
            return changed, field, f"gave {key!r} in seconds"
    return None


def drop_null(members: Members, place: Place) -> Change:
    for key in place.failing_optionals(members, says_no_value):
        # An empty path or filter may be meant, and without it the call would reach further.
        if members[key] != "" or not place.takes_any_text(place.fields[key]):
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
            if members[key] in (None, "") and not aliases.relatives(key, place.fields, place.own_aliases):
                return _drop(members, key), key, "dropped an empty field that the tool does not have"
    return None


def nest_fields(members: Members, place: Place) -> Change:
    loose = place.undeclared(members)
    if len(missing := place.missing(members)) != 1 or not loose:
        return None
    node = place.fields.get(missing[0], {})
    inner = place.schema.fields(node)
    # Loose fields of several items repeat their keys, and a server's parser keeps only the last.
    if not inner and place.is_first_hand:
        inner = place.schema.fields(place.schema.items(node))
    if not all(key in inner or len(aliases.relatives(key, inner, place.own_aliases)) == 1 for key in loose):
        return None
    kept = {key: value for key, value in members.items() if key not in loose}
    return kept | {missing[0]: {key: members[key] for key in loose}}, missing[0], f"moved {loose} into the field"


def _is_json_file(key: str, value: Json) -> bool:
    return aliases.spelling(key) in aliases.PATH and isinstance(value, str) and bool(_JSON_FILE.search(value))


def _are_lines(value: Json, members: Members) -> bool:
    """Strings are a JSON file's items, unless together they are JSON."""
    text = as_text(value)
    is_plain_json = any(str(path).endswith(".json") for path in members.values())
    return text is not None and (not is_plain_json or isinstance(loads_or(text), dict | list))


def file_text(members: Members, place: Place) -> Change:
    """Only for a file that JSON is right for."""
    if any(_is_json_file(key, value) for key, value in members.items()):
        for key, value in members.items():
            is_text = key in place.fields and aliases.spelling(key) in aliases.CONTENT and _takes_only_text(key, place)
            if is_text and isinstance(value, dict | list) and not _are_lines(value, members):
                return members | {key: dumps_spaced(value)}, key, "wrote a JSON file's value as its text"
    return None


MEMBER_RULES = (
    clean_key,
    rename_alias,
    convert_unit,
    drop_null,
    drop_empty_object,
    drop_filler,
    nest_fields,
    file_text,
)
