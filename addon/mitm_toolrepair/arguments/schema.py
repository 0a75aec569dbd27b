"""A tool's JSON Schema, made safe to use: schemas come from third parties, in every dialect."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, product
from typing import Any
from urllib.parse import unquote

import regex
from jsonschema import Draft202012Validator, ValidationError, validators

from ..common.jsonio import Json, as_dict, as_list
from ..common.limits import Effort, Limit, LimitExceeded

Node = dict[str, Any]

TYPE_NAMES = {name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")}
TYPE_NAMES |= {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_MOST_BRANCHES = 64
_PATTERN_TRIES = ((0.001, 40), (0.1, 8000))  # The seconds that a match may take, and the steps that it costs.
# Compiling has no timeout, and the engine unrolls counted repeats.
_LONGEST_PATTERN = 1000
_MOST_UNROLLED = 20_000


def _run(_validator: Any, check: Callable[[Json], bool], value: Json, _node: Node) -> Iterator[ValidationError]:
    if not check(value):
        yield ValidationError("refused")


def _follow(validator: Any, target: Callable[[], Node], value: Json, _node: Node) -> Iterator[ValidationError]:
    yield from validator.descend(value, target())


# It is given no schema of its own: its registry would keep one for ever, hidden from the garbage collector.
_VALIDATOR = validators.extend(Draft202012Validator, {"step": _run, "matches": _run, "ref": _follow})({})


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


def _is_cheap_to_compile(pattern: str) -> bool:
    counts = [max(int(count), 1) for count in regex.findall(r"\{(\d{1,9})", pattern[:_LONGEST_PATTERN])]
    unrolled = math.prod(counts) if "){" in pattern else sum(counts)
    return len(pattern) <= _LONGEST_PATTERN and unrolled <= _MOST_UNROLLED


class Schema:
    """Validates against a copy that has only known keywords. A `$ref` is looked up in the schema, and nowhere else."""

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

    def complaint(self, value: Json) -> str:
        """Where a value fails, and by which keyword. It quotes no value."""
        error = next(_VALIDATOR.descend(value, self.root), None)
        if error is None:
            return "they are not an object"
        if error.validator == "required":
            return str(error.message)
        keyword = "pattern" if error.validator == "matches" else error.validator
        return f"{keyword!r} fails at /{'/'.join(map(str, error.absolute_path))}"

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

    def provides_for(self, key: str, branch: Node) -> bool:
        """Whether the key is declared: by name, by a pattern, or by a schema for all other keys."""
        return key in branch["properties"] or any(self._matches(pattern, key) for pattern in branch.get("keys", ()))

    def _step(self, _value: Json) -> bool:
        self.effort.spend()
        return True

    def _matches(self, pattern: str, value: Json) -> bool:
        if not isinstance(value, str) or not _is_cheap_to_compile(pattern):
            return True
        for seconds, steps in _PATTERN_TRIES:
            self.effort.spend(steps if pattern else 0)
            try:
                return bool(regex.search(pattern, value, timeout=seconds))
            except TimeoutError:
                continue
            except (regex.error, ValueError, OverflowError):
                return True  # A pattern that cannot be read cannot condemn a value.
        raise LimitExceeded(Limit.VALIDATION_EFFORT)

    def _target(self, pointer: str) -> Node:
        if pointer not in self._targets:
            self._targets[pointer] = self._clean(resolve(self._source, pointer), 0)
        return self._targets[pointer]

    def _clean(self, source: Json, depth: int) -> Node:
        Limit.NESTING_DEPTH.check(depth)
        if not isinstance(source, dict):
            return {"enum": []} if source is False else {}
        node: Node = {"step": self._step} | self._value_keywords(source)
        clean = partial(self._clean, depth=depth + 1)
        if isinstance(pointer := source.get("$ref"), str):
            node["ref"] = partial(self._target, pointer)
        if parts := as_list(source.get("allOf")):
            node["allOf"] = [clean(part) for part in parts]
        # Tools write `oneOf` where they mean `anyOf`, and no repair could settle an overlap.
        if parts := as_list(source.get("anyOf") or source.get("oneOf")):
            node["anyOf"] = [clean(part) for part in parts]
        items = source.get("items")
        if parts := as_list(source.get("prefixItems") or items):
            node["prefixItems"] = [clean(part) for part in parts]
        if isinstance(items, dict):
            node["items"] = clean(items)
        fields = as_dict(source.get("properties"))
        node["properties"] = {name: clean(field) for name, field in fields.items()}
        node["required"] = [name for name in as_list(source.get("required")) if isinstance(name, str)]
        node["required"] += [name for name, field in fields.items() if as_dict(field).get("required") is True]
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
        named = [str(name).lower() for name in as_list(source.get("type")) or [source.get("type", "")]]
        if all(name in TYPE_NAMES for name in named):
            node["type"] = [TYPE_NAMES[name] for name in named]
        if options := [source["const"]] if "const" in source else as_list(source.get("enum")):
            if "string" not in node.get("type", ["string"]):  # Gemini writes every enum as strings.
                options = options + [int(text) for text in options if regex.fullmatch(r"-?[0-9]{1,18}", str(text))]
            node["enum"] = [*options, None] if "null" in node.get("type", []) else options
        if isinstance(pattern := source.get("pattern"), str):
            node["matches"] = partial(self._matches, pattern)
        return node
