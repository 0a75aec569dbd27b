"""The outline of a tool's JSON Schema: enough of it to see where a value fails and to propose a repair."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice, product
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft202012Validator, ValidationError, validators

from ..common.jsonio import Json, as_dict, as_list
from ..common.limits import Effort, Limit, LimitExceeded
from .judge import Judge, Node, in_standard_words, matches, run

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_MOST_BRANCHES = 64


def _follow(validator: Any, target: Callable[[], Node], value: Json, _node: Node) -> Iterator[ValidationError]:
    yield from validator.descend(value, target())


# It is given no schema of its own: its registry would keep one for ever, hidden from the garbage collector.
_VALIDATOR = validators.extend(Draft202012Validator, {"step": run, "matches": run, "ref": _follow})({})


def type_of(value: Json) -> str:
    kinds = ((bool, "boolean"), (int, "integer"), (float, "number"), (str, "string"), (list, "array"), (dict, "object"))
    return next((name for kind, name in kinds if isinstance(value, kind)), "null")


def resolve(schema: Json, pointer: str) -> Json:
    """What a `$ref` points to in the schema, or None."""
    found = schema if pointer == "#" or pointer.startswith("#/") else None
    for step in pointer.split("/")[1:]:
        members = {str(i): item for i, item in enumerate(as_list(found))} or as_dict(found)
        found = members.get(unquote(step).replace("~1", "/").replace("~0", "~"))
    return found


def _merge(parts: tuple[Node, ...]) -> Node:
    merged: Node = {key: value for part in parts for key, value in part.items()}
    merged["properties"] = {}
    for part in parts:
        for name, field in part.get("properties", {}).items():
            earlier = merged["properties"].get(name)
            merged["properties"][name] = {"allOf": [earlier, field]} if earlier else field
    merged["required"] = [name for part in parts for name in part.get("required", [])]
    return merged


class Schema:
    """A `$ref` is looked up in the schema, and nowhere else. The last word on a value is the judge's."""

    def __init__(self, source: Json) -> None:
        self._source = source
        self._targets: dict[str, Node] = {}
        self.effort = Effort(Limit.VALIDATION_EFFORT)
        self.root = self._clean(source, 0)

    def accepts(self, value: Json, node: Node | None = None) -> bool:
        try:
            return next(_VALIDATOR.descend(value, self.root if node is None else node), None) is None
        except RecursionError:
            raise LimitExceeded(Limit.NESTING_DEPTH) from None

    @cached_property
    def judge(self) -> Judge:
        return Judge(self._source, Effort(Limit.VALIDATION_EFFORT))

    def is_valid(self, arguments: Json) -> bool:
        return isinstance(arguments, dict) and self.judge.first_error(arguments) is None

    def complaint(self, value: Json) -> str:
        """Where a value fails, and by which keyword. It quotes no value."""
        error = self.judge.first_error(value)
        if error is None:
            return "they are not an object"
        if error.validator == "required":
            return str(error.message)
        return f"{'/'.join(map(str, error.absolute_path)) or 'the whole'} fails the schema's {error.validator}"

    def branches(self, node: Node, depth: int = 0) -> list[Node]:
        """The alternatives that a node allows, each with its `$ref` and `allOf` merged in."""
        self.effort.spend()
        Limit.NESTING_DEPTH.check(depth)
        choices = [[part] for part in node.get("allOf", [])]
        if "ref" in node:
            choices.append([node["ref"]()])
        if "anyOf" in node:
            choices.append(node["anyOf"])
        own = {key: value for key, value in node.items() if key not in ("allOf", "anyOf", "ref")}
        options = [[branch for part in parts for branch in self.branches(part, depth + 1)] for parts in choices]
        return [_merge(parts) for parts in islice(product([own], *options), _MOST_BRANCHES)]

    def types(self, node: Node) -> set[str]:
        """The types that a node names; empty if it does not say."""
        found: set[str] = set()
        for branch in self.branches(node):
            found.update(branch.get("type") or map(type_of, branch.get("enum", [])))
            if "type" not in branch and (branch["properties"] or "items" in branch):
                found.add("object" if branch["properties"] else "array")
        return found

    def fields(self, node: Node) -> dict[str, Node]:
        """The properties that any branch declares."""
        found: dict[str, list[Node]] = {}
        for branch in self.branches(node):
            for name, field in branch["properties"].items():
                found.setdefault(name, []).append(field)
        return {name: nodes[0] if len(nodes) == 1 else {"anyOf": nodes} for name, nodes in found.items()}

    def items(self, node: Node) -> Node:
        found = [branch["items"] for branch in self.branches(node) if "items" in branch]
        return {"anyOf": found} if found else {}

    def declares(self, key: str, branch: Node) -> bool:
        """By name, by a pattern, or by a schema for all other keys."""
        return key in branch["properties"] or self._matches_any(branch.get("keys", []), key)

    def provides_for(self, key: str, branch: Node) -> bool:
        """Whether the key may be meant as it is: the schema mentions it anywhere, or says that the object is open."""
        is_mentioned = key in self.judge.mentioned or self._matches_any(self.judge.key_patterns, key)
        return is_mentioned or branch.get("is_open", False) or self.declares(key, branch)

    def _matches_any(self, patterns: list[str], key: str) -> bool:
        return any(matches(self.effort, pattern, key) for pattern in patterns)

    def _step(self, _value: Json) -> bool:
        self.effort.spend()
        return True

    def _target(self, pointer: str) -> Node:
        if pointer not in self._targets:
            self._targets[pointer] = self._clean(resolve(self._source, pointer), 0)
        return self._targets[pointer]

    def _clean(self, source: Json, depth: int) -> Node:
        Limit.NESTING_DEPTH.check(depth)
        if not isinstance(source, dict):
            return {"enum": []} if source is False else {}
        source = in_standard_words(source)
        node: Node = {"step": self._step} | self._value_keywords(source)
        clean = partial(self._clean, depth=depth + 1)
        if isinstance(pointer := source.get("$ref"), str):
            node["ref"] = partial(self._target, pointer)
        if parts := as_list(source.get("allOf")):
            node["allOf"] = [clean(part) for part in parts]
        if parts := as_list(source.get("anyOf") or source.get("oneOf")):
            node["anyOf"] = [clean(part) for part in parts]
        items = source.get("items")
        if parts := as_list(source.get("prefixItems") or items):
            node["prefixItems"] = [clean(part) for part in parts]
        if isinstance(items, dict):
            node["items"] = clean(items)
        fields = as_dict(source.get("properties"))
        node["properties"] = {name: clean(field) for name, field in fields.items()}
        node["required"] = source["required"]
        if any(source.get(key, False) is not False for key in ("additionalProperties", "unevaluatedProperties")):
            node["is_open"] = True
        others = True if source.get("patternProperties") else source.get("additionalProperties")
        if as_dict(source.get("additionalProperties")):
            node["keys"] = [""]
        elif patterns := list(as_dict(source.get("patternProperties"))):
            node["keys"] = patterns
        if others is not None:
            node["additionalProperties"] = others is not False and clean(others)
        return {"anyOf": [node, {"type": ["null"]}]} if source.get("nullable") is True else node

    def _value_keywords(self, source: dict[str, Json]) -> Node:
        node: Node = {key: source[key] for key in _BOUNDS + _SIZES if type_of(source.get(key)) in ("integer", "number")}
        node |= {key: source[key] for key in ("type", "description") if key in source}
        if options := [source["const"]] if "const" in source else as_list(source.get("enum")):
            node["enum"] = options
        if isinstance(pattern := source.get("pattern"), str):
            node["matches"] = partial(matches, self.effort, pattern)
        return node
