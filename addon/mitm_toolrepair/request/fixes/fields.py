"""Finds the places that an error points at, and makes the smallest edit at each."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...arguments.aliases import spelling
from ...common.jsonio import Json, Object, dumps
from ..causes import ONLY_ONE_OF, TOO_MANY, UNKNOWN_KEY, Cause
from ..diagnosis import Diagnosis, place_in
from .base import Case, Fixes, Guess, Reach

Keys = tuple[str, ...]  # A path with no indexes, so that it holds for every message.

_OF_A_PART = frozenset({"role", "content", "type", "id", "name", "description"})  # Inside an item, these make it up.
_LABELS = ("id", "name")  # A message can do without them.
# What these hold is the agent's or the model's, whatever its keys are called.
_OPAQUE = frozenset({"parameters", "input_schema", "parametersJsonSchema", "schema", "arguments", "args", "response"})
_BLANKS: tuple[Json, ...] = (None, "", [], {})
_OF_A_FIELD = (Cause.FIELD, Cause.PLACE)
_DEEPEST = 8
_ADVICE = re.compile(
    r"""(?:(?<![\w'"`.])(?:expected|use|instead|when|while|with|supported (?:values|parameters))\b|, value:)[^;\n]*""",
    re.IGNORECASE,
)
_NAMED = re.compile(
    r"""(?m) ?([\w$]+(?:(?:\.|\[)[\w$]+\]?)+)|(?<=['"`:=(,]) ?(\w+)(?![ \w-]{3})|(\w+_\w+)"""
    r"""|(?:parameter|field|argument|property|key)s?:?(?= (\w+))|(\w+)(?= parameter)|^(\w+)(?::| is)"""
)
fixes = Fixes(Reach.JSON)


class Field(NamedTuple):
    keys: Keys
    value: str | None = None  # As JSON, if it is only this value that was refused.
    most: int = 0  # So many may stay, if it was refused for its number.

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


def _is_essential(case: Case, keys: Keys, holder: Object) -> bool:
    key = keys[-1]
    if holder.get("type") == key or ("role" in holder and key in ("role", "content")):
        return True
    if holder[key] is None or holder[key] == [] or ("role" in holder and key in _LABELS):
        return False
    if key == "id" and ("call_id" in holder or not case.conversation.has_call_ids):  # It pairs nothing.
        return False
    return key in case.conversation.essential_fields or (len(keys) > 1 and key in _OF_A_PART)


def _may_go(case: Case, keys: Keys, holder: Object) -> bool:
    conversation, limits = case.conversation, case.conversation.user_limits
    if keys == (conversation.history_key,) or keys[0] in conversation.history_pointers:
        return False
    if case.request.server_keeps_history and keys[0] == conversation.history_key:
        return False
    holds_a_limit = any(not limits.isdisjoint(inner) for _, inner in _holders(holder[keys[-1]]))
    return limits.isdisjoint(keys) and not holds_a_limit and not _is_essential(case, keys, holder)


def _located(named: Keys, present: dict[Keys, list[Object]]) -> list[Keys]:
    """An error's path may leave steps out, and add some, such as `body` or a union's tag."""
    alike = [keys for keys in present if named and spelling(keys[-1]) == spelling(named[-1])]
    if inside := [keys for keys in alike if len(named) > 1 and set(keys) <= set(named)]:
        return [max(inside, key=len)]
    return [named] if named in present else alike


def _with_its_setting(keys: Keys, diagnosis: Diagnosis) -> Keys:
    """A setting such as `thinking` is nothing without its type."""
    return keys[:1] if keys[1:] == ("type",) and keys[0] in diagnosis.text else keys


def complaint_of(diagnosis: Diagnosis) -> str:
    """Gives the error's words without its advice, which names things that are not at fault."""
    return _ADVICE.sub("", diagnosis.message)


def _pointed_at(diagnosis: Diagnosis, present: dict[Keys, list[Object]]) -> Iterator[list[Keys]]:
    """Yields the places that the error's structure gives, and then those in its words."""
    may_lose_any = Cause.FIELD in diagnosis.causes and not re.search(ONLY_ONE_OF, diagnosis.message, re.IGNORECASE)
    text = complaint_of(diagnosis) if may_lose_any else diagnosis.message
    in_words = [place_in("".join(found)) for found in _NAMED.findall(text)]
    phrases = {keys: " ".join(keys).replace("_", " ") for keys in present}
    spelt_out = [keys for keys, phrase in phrases.items() if " " in phrase and phrase in text.lower()]
    for places in (diagnosis.places, in_words + spelt_out):
        named = [tuple(step for step in place if isinstance(step, str)) for place in places]
        located = (keys for each in named for keys in _located(each, present))
        found = list(dict.fromkeys(_with_its_setting(keys, diagnosis) for keys in located))
        yield [keys for keys in found if not any(other[: len(keys)] == keys != other for other in found)]


def most_in(message: str, count: int) -> int:
    """Gives the limit that an error sets on something of which the request has so many, or zero."""
    limits = re.findall(rf"(?:{TOO_MANY})\D{{0,40}}(\d{{1,6}})", message, re.IGNORECASE)
    return next((limit for limit in map(int, limits) if limit < count), 0)


def _edits_at(keys: Keys, values: list[Json], diagnosis: Diagnosis, case: Case) -> list[Field]:
    text, last = diagnosis.text, values[-1]
    if re.search(f"(?!unknown variant)(?:{UNKNOWN_KEY}|unsupported.param)", text, re.IGNORECASE):
        return [Field(keys)]
    # A server that does not know `store` has no store, and one that does not know an allowance has its other name.
    if keys[-1] in ("store", *case.conversation.renamed_fields) and last is not None:
        return []
    if blanks := [Field(keys, dumps(blank)) for blank in _BLANKS if blank in values]:
        return blanks
    count = len(last) if isinstance(last, list) else len(_marked(case, keys[-1]))
    if most := most_in(diagnosis.message, count):
        return [Field(keys, most=most)]
    if Cause.FIELD not in diagnosis.causes and "does not match" not in text:
        return []
    if keys[-1] in _LABELS:  # Each has another value.
        return [Field(keys)]
    written = re.escape(dumps(last).strip('"'))
    is_about_value = re.search(rf"value|should be|one of|(?<![\w.]){written}(?!\w)", text, re.IGNORECASE)
    return [Field(keys, dumps(last) if is_about_value and not isinstance(last, dict | list) else None)]


def refused_fields(diagnosis: Diagnosis, case: Case) -> list[Field]:
    present: dict[Keys, list[Object]] = defaultdict(list)
    for keys, holder in _holders(case.conversation.body):
        for key in holder:
            present[*keys, key].append(holder)
    for places in _pointed_at(diagnosis, present):
        values = {keys: [each[keys[-1]] for each in present[keys] if _may_go(case, keys, each)] for keys in places}
        free = [keys for keys in places if values[keys]]
        if len(places) > 1 and re.search(ONLY_ONE_OF, diagnosis.message, re.IGNORECASE):
            fields = list(map(Field, free[1:] if free == places else free))
        else:
            fields = [field for keys in free for field in _edits_at(keys, values[keys], diagnosis, case)]
        if fields:
            return fields
    return []


def optional_fields(case: Case) -> Iterator[Field]:
    """Gives the fields that a guess may drop, since they change nothing that matters."""
    conversation = case.conversation
    history = conversation.history_key
    for keys in ((), (history,), (history, "tool_calls")):
        present = {key for holder in _at(conversation.body, keys) for key in holder}
        yield from (Field((*keys, key)) for key in sorted(present) if key in conversation.optional_fields)


def _at(value: Json, keys: Keys) -> Iterator[Object]:
    if isinstance(value, list):
        yield from (holder for item in value if isinstance(item, dict) for holder in _at(item, keys))
    elif isinstance(value, dict):
        yield from _at(value.get(keys[0]), keys[1:]) if keys else [value]


def _marked(case: Case, key: str) -> list[Object]:
    """Gives all that bears a mark such as `cache_control`, wherever it stands."""
    return [holder for _, holder in _holders(case.conversation.body) if isinstance(holder.get(key), dict)]


@fixes.lossy("stray-fields", *_OF_A_FIELD, aim=refused_fields, guessed_in=Guess.STRICT, guessed_at=optional_fields)
def drop_field(case: Case) -> None:
    """Leaves out, shortens or renames a field that the provider does not take."""
    conversation, (keys, value, most) = case.conversation, case.target
    key = keys[-1]
    for holder in _marked(case, key)[:-most] if most else ():  # The last marks stay, and the first items of a list.
        del holder[key]
    for holder in _at(conversation.body, keys[:-1]):
        if key not in holder or not _may_go(case, keys, holder):
            continue
        if most and isinstance(holder[key], list):
            del holder[key][most:]
        elif not most and value in (None, dumps(holder[key])):
            dropped = holder.pop(key)
            if len(keys) == 1 and key in conversation.renamed_fields and dropped is not None:
                holder.setdefault(conversation.renamed_fields[key], dropped)


def blank_fields(diagnosis: Diagnosis, case: Case) -> list[Field]:
    return [field for field in refused_fields(diagnosis, case) if field.value in [*map(dumps, _BLANKS)]]


@fixes.harmless("empty-fields", *_OF_A_FIELD, aim=blank_fields)
def drop_blank_field(case: Case) -> None:
    """Leaves out a field wherever it is null or empty."""
    drop_field(case)
