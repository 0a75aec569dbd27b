"""Walks a schema and a value together, and applies the rules where the value fails."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ..common.findings import Repair
from ..common.jsonio import Json, depth_of
from ..common.limits import Limit
from ..common.settings import Settings
from .judge import Node
from .member_rules import MEMBER_RULES
from .place import Members, Place
from .schema import Schema
from .tools import FREE_TEXT_FIELD, Tool
from .value_rules import ROOT_RULES, VALUE_RULES, unwrap_arguments

_RULES_PER_VALUE = 3

Path = tuple[str | int, ...]


class Mended(NamedTuple):
    value: Json
    repairs: list[Repair]


def _name(rule: Callable[..., object]) -> str:
    return rule.__name__.replace("_", "-")


# These come before the schema is asked, as a native call is read.
_OF_READING = (
    "resolve-name",
    "lenient-json",
    "split-calls",
    "native-markup",
    "apply-patch",
    "empty-arguments",
    "free-text",
)
RULE_NAMES = (*map(_name, MEMBER_RULES), *map(_name, ROOT_RULES), *_OF_READING, "leaked-copy")


def _note(rule: Callable[..., object], hint: str, path: Path) -> Repair:
    return Repair(_name(rule), hint, "/".join(map(str, path)))


def has_undeclared(schema: Schema, value: Json, node: Node) -> bool:
    """Whether an object with declared fields has others too, at any depth."""
    if isinstance(value, list):
        items = schema.items(node)
        return bool(items) and any(has_undeclared(schema, item, items) for item in value)
    if isinstance(value, dict) and (fields := schema.fields(node)):
        branches = schema.branches(node)
        if not all(any(schema.provides_for(key, branch) for branch in branches) for key in value):
            return True
        return any(has_undeclared(schema, item, fields[key]) for key, item in value.items() if key in fields)
    return False


class Mender:
    def __init__(self, tool: Tool, settings: Settings, *, is_first_hand: bool = False) -> None:
        self._name = tool.name
        self._is_first_hand = is_first_hand
        self._schema = tool.schema
        self._is_free_text = tool.is_free_text
        self._own_aliases = settings.aliases
        self._rules = settings.rules

    def mend(self, value: Json) -> Mended | None:
        """Arguments that the schema accepts, or None. Sound arguments come back with no repairs."""
        Limit.NESTING_DEPTH.check(depth_of(value))
        if self._is_free_text and isinstance(value, dict) and len(value) == 1:
            value = {FREE_TEXT_FIELD: next(iter(value.values()))}  # The tool names no field, so any name is a guess.
        schema = self._schema
        as_it_is = Mended(value, []) if schema.is_valid(value) else None
        if as_it_is and not has_undeclared(schema, value, schema.root):
            return as_it_is
        mended = self._mend(value, {"type": ["object"], "allOf": [schema.root]}, (), _RULES_PER_VALUE)
        return mended if mended and mended.repairs and schema.is_valid(mended.value) else as_it_is

    def _mend(self, value: Json, node: Node, path: Path, rules_left: int) -> Mended | None:
        Limit.NESTING_DEPTH.check(len(path))
        schema = self._schema
        is_valid = schema.accepts(value, node)
        if is_valid and not has_undeclared(schema, value, node):
            return Mended(value, [])
        key = str(path[-1]) if path else ""
        about = (self._name, key, self._own_aliases, self._is_first_hand)
        places = [Place(schema, branch, *about) for branch in schema.branches(node)]
        if is_valid:
            places = [place for place in places if schema.accepts(value, place.node)]
        # Where every field is optional, a wrapper is valid and still wrong.
        is_wrapper = not path and any(any(unwrap_arguments(value, place)) for place in places if place.fields)
        if not is_wrapper and (mended := self._mend_in_any(value, node, places, path)):
            return mended
        if rules_left and (is_wrapper or not is_valid):
            for rule in [rule for rule in (VALUE_RULES if path else ROOT_RULES) if _name(rule) in self._rules]:
                for proposal, hint in (each for place in places for each in rule(value, place)):
                    if mended := self._mend(proposal, node, path, rules_left - 1):
                        return Mended(mended.value, [_note(rule, hint, path), *mended.repairs])
        if is_valid:
            return Mended(value, [])
        return self._mend_in_any(value, node, places, path) if is_wrapper else None

    def _mend_in_any(self, value: Json, node: Node, places: list[Place], path: Path) -> Mended | None:
        """The branch that needs the fewest repairs inside the value."""
        attempts = (self._mend_inside(value, place, path) for place in places)
        accepted = [mended for mended in attempts if mended and self._schema.accepts(mended.value, node)]
        return min(accepted, key=lambda mended: len(mended.repairs), default=None)

    def _mend_inside(self, value: Json, place: Place, path: Path) -> Mended | None:
        repairs: list[Repair] = []
        children: list[tuple[str | int, Node]]
        if isinstance(value, dict) and place.wants("object"):
            value = self._mend_members(dict(value), place, path, repairs)
            fields, others = place.fields, place.node.get("additionalProperties") or {}
            children = [(key, fields.get(key, others)) for key in value]
        elif isinstance(value, list) and place.wants("array"):
            value = list(value)
            first = place.node.get("prefixItems", [])
            children = [(i, first[i] if i < len(first) else place.node.get("items", {})) for i in range(len(value))]
        else:
            return None
        for key, node in children:
            mended = self._mend(value[key], node, (*path, key), _RULES_PER_VALUE)
            if not mended:
                return None
            value[key] = mended.value
            repairs += mended.repairs
        return Mended(value, repairs)

    def _mend_members(self, members: Members, place: Place, path: Path, repairs: list[Repair]) -> Members:
        for rule in MEMBER_RULES:
            while _name(rule) in self._rules and (change := rule(members, place)):
                self._schema.effort.spend(len(members))
                changed, key, hint = change
                was = ", ".join(name for name in members if name not in changed and name != key)
                repairs.append(replace(_note(rule, hint, (*path, key)), was=was))
                members = changed
        return members
