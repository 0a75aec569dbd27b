"""Finds the one field that an error refuses, and leaves out that and no other."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...common.jsonio import Json, dumps
from ...wire.events import Object
from ..causes import UNKNOWN_KEY, Cause
from ..diagnosis import Diagnosis, place_in
from .base import Case, Guess, Reach, lossy

Keys = tuple[str, ...]  # A path with no indexes, so that it holds for every message.

_ESSENTIAL = frozenset(
    {"model", "tools", "tool_choice", "stream", "role", "content", "text", "type", "id", "name", "description"}
)
# What these hold is the agent's or the model's, whatever its keys are called.
_OPAQUE = frozenset({"parameters", "input_schema", "parametersJsonSchema", "schema", "arguments", "args", "response"})
_DEEPEST = 8
_ADVICE = re.compile(r"\b(?:expected|use|instead|when|while|with|supported (?:values|parameters))\b.*", re.IGNORECASE)
_NAMED = re.compile(
    r"""([\w$]+(?:(?:\.|\[)[\w$]+\]?)+)|(?<=['"`:=(,]) ?(\w+)(?![ \w-]{3})|(\w+_\w+)"""
    r"""|(?:parameter|field|argument|property|key)s?:? (\w+)|^(\w+)(?::| is)""",
    re.MULTILINE,
)


class Field(NamedTuple):
    keys: Keys
    value: str | None = None  # As JSON, if it is only this value that was refused.

    def __str__(self) -> str:
        return ".".join(self.keys) + ("" if self.value is None else f"={self.value}")


def _holders(value: Json, keys: Keys = ()) -> Iterator[tuple[Keys, Object]]:
    if isinstance(value, list) and len(keys) < _DEEPEST:
        yield from (found for item in value if isinstance(item, dict) for found in _holders(item, keys))
    elif isinstance(value, dict) and len(keys) < _DEEPEST:
        yield keys, value
        for key, item in list(value.items()):
            if isinstance(item, dict | list) and key not in _OPAQUE and not (keys and key == "input"):
                yield from _holders(item, (*keys, key))


def _may_go(case: Case, keys: Keys, holder: Object) -> bool:
    conversation, key = case.conversation, keys[-1]
    limits = conversation.user_limits
    is_essential = key in _ESSENTIAL or key in conversation.essential_fields or holder.get("type") == key
    is_history = keys == (conversation.history_key,) or keys[0] in conversation.history_pointers
    is_kept_by_server = case.request.server_keeps_history and keys[0] == conversation.history_key
    holds_a_limit = any(not limits.isdisjoint(inner) for _, inner in _holders(holder[key]))
    return not (is_essential or is_history or is_kept_by_server or holds_a_limit) and limits.isdisjoint(keys)


def _located(named: Keys, present: dict[Keys, Json]) -> list[Keys]:
    """An error's path has steps that the request lacks, such as `body` or a union's tag, and may leave some out."""
    alike = [keys for keys in present if keys[-1:] == named[-1:]]
    if inside := [keys for keys in alike if len(named) > 1 and set(keys) <= set(named)]:
        return [max(inside, key=len)]
    return [named] if named in present else alike


def _named_in(message: str, present: dict[Keys, Json]) -> list[Keys]:
    text = _ADVICE.sub("", message)
    places = [place_in("".join(found)) for found in _NAMED.findall(text)]
    spelt_out = [
        keys for keys in present if len(keys) == 1 and "_" in keys[0] and keys[0].replace("_", " ") in text.lower()
    ]
    return [tuple(step for step in place if isinstance(step, str)) for place in places] + spelt_out


def refused_fields(diagnosis: Diagnosis, case: Case) -> list[Field]:
    conversation = case.conversation
    present = {(*keys, key): holder for keys, holder in _holders(conversation.body) for key in holder}
    is_unknown = bool(re.search(f"{UNKNOWN_KEY}|unsupported.param", diagnosis.text, re.IGNORECASE))
    is_unknown &= not re.search("unknown variant", diagnosis.text)
    by_structure = [tuple(step for step in place if isinstance(step, str)) for place in diagnosis.places]
    for named in (by_structure, _named_in(diagnosis.message, present)):
        found = list(dict.fromkeys(keys for each in named for keys in _located(each, present)))
        innermost = [keys for keys in found if not any(other[: len(keys)] == keys != other for other in found)]
        fields = [
            _field(keys, present[keys][keys[-1]], diagnosis, is_unknown=is_unknown)
            for keys in innermost
            if _may_go(case, keys, present[keys])
        ]
        # A server that does not know `store` has no store, and one that does not know an allowance has its other name.
        kept = () if is_unknown else ("store", *conversation.renamed_fields)
        if fields := [field for field in fields if field.keys[-1] not in kept]:
            return fields
    return []


def _field(keys: Keys, value: Json, diagnosis: Diagnosis, *, is_unknown: bool) -> Field:
    if is_unknown or isinstance(value, dict | list):
        return Field(keys)
    written = re.escape(dumps(value).strip('"'))
    is_about_value = re.search(rf"value|should be|one of|(?<![\w.]){written}(?!\w)", diagnosis.text, re.IGNORECASE)
    return Field(keys, dumps(value) if is_about_value else None)


def optional_fields(case: Case) -> list[Field]:
    """Gives the fields that a guess may drop: they change neither the answer nor the use of the data."""
    conversation = case.conversation
    history = conversation.history_key
    return [
        Field((*keys, key))
        for keys in ((), (history,), (history, "tool_calls"))
        for key in sorted({key for holder in _at(conversation.body, keys) for key in holder})
        if key in conversation.optional_fields
    ]


def _at(value: Json, keys: Keys) -> Iterator[Object]:
    if isinstance(value, list):
        yield from (holder for item in value if isinstance(item, dict) for holder in _at(item, keys))
    elif isinstance(value, dict):
        yield from _at(value.get(keys[0]), keys[1:]) if keys else [value]


@lossy(
    "stray-fields",
    Cause.FIELD,
    reach=Reach.JSON,
    aim=refused_fields,
    guessed_in=(Guess.STRICT,),
    guessed_at=optional_fields,
)
def drop_field(case: Case) -> None:
    """Leaves out or renames a field that the provider does not take."""
    conversation, (keys, value) = case.conversation, case.target
    for holder in _at(conversation.body, keys[:-1]):
        key = keys[-1]
        if key in holder and value in (None, dumps(holder[key])) and _may_go(case, keys, holder):
            dropped = holder.pop(key)
            if len(keys) == 1 and key in conversation.renamed_fields:
                holder.setdefault(conversation.renamed_fields[key], dropped)
