"""Lets jsonschema judge a value by the agent's whole schema, with no remote reference and with bounded effort."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import regex
from jsonschema import Draft4Validator, Draft202012Validator, ValidationError, validators
from referencing import Registry

from ..common.jsonio import Json, as_dict, as_list
from ..common.limits import Effort, Limit, LimitExceeded

Node = dict[str, Any]

TYPE_NAMES = {name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")}
TYPE_NAMES |= {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
TYPE_NAMES |= {"list": "array", "dict": "object"}

_BY_FIELD = ("properties", "dependentSchemas", "dependentRequired", "dependencies")
_BY_NAME = (*_BY_FIELD, "patternProperties", "$defs", "definitions")
_DATA = ("enum", "const", "default", "examples")
_PATTERN_TRIES = ((0.001, 40), (0.1, 8000))  # The seconds that a match may take, and the steps that it costs.
# Compiling has no timeout, and the engine unrolls counted repeats.
_LONGEST_PATTERN = 1000
_MOST_UNROLLED = 20_000
# jsonschema matches keys with no timeout, so only patterns that cannot backtrack far are given to it.
_MAY_BACKTRACK = regex.compile(r"\)[*+{]|(?:[*+?{|].*){5}|(?:[*+{].*){3}")
_LONGEST_KEY = 256


class CannotJudge(Exception):
    """The schema has a fault, or refers to another."""


def run(_validator: Any, check: Callable[[Json], bool], value: Json, _node: Node) -> Iterator[ValidationError]:
    if not check(value):
        yield ValidationError("refused")


def matches(effort: Effort, pattern: str, value: Json) -> bool:
    if not isinstance(value, str):
        return True
    counts = [max(int(count), 1) for count in regex.findall(r"\{(\d{1,9})", pattern[:_LONGEST_PATTERN])]
    if len(pattern) > _LONGEST_PATTERN or (math.prod(counts) if "){" in pattern else sum(counts)) > _MOST_UNROLLED:
        raise CannotJudge("a pattern in the schema is too large")
    for seconds, steps in _PATTERN_TRIES:
        effort.spend(steps if pattern else 0)
        try:
            return bool(regex.search(pattern, value, timeout=seconds))
        except TimeoutError:
            continue
        except (regex.error, ValueError, OverflowError):
            raise CannotJudge("a pattern in the schema cannot be read") from None
    raise LimitExceeded(Limit.VALIDATION_EFFORT)


def _step(effort: Effort, source: Node, value: Json) -> bool:
    effort.spend(1 + (len(as_list(value)) ** 2 // 100 if source.get("uniqueItems") else 0))
    if value and isinstance(value, dict) and (patterns := as_dict(source.get("patternProperties"))):
        effort.spend(len(value) * len(patterns))
        if max(map(len, [*value, *patterns])) > _LONGEST_KEY or any(map(_MAY_BACKTRACK.search, patterns)):
            raise CannotJudge("a pattern for keys could take too long")
    return True


@cache
def _with_own_keywords(dialect: Any) -> Any:
    return validators.extend(dialect, {"step": run, "pattern": run})


def in_standard_words(source: Node) -> Node:
    """Gemini's schemas, OpenAPI's and those written by hand say some things in their own way."""
    node = dict(source)
    named = [str(name).lower() for name in as_list(node.get("type")) or [node.get("type", "")]]
    node.pop("type", None)
    is_nullable = node.get("nullable") is True
    if all(name in TYPE_NAMES for name in named):
        node["type"] = [TYPE_NAMES[name] for name in named] + (["null"] if is_nullable else [])
    if options := as_list(node.get("enum")):
        if "string" not in node.get("type", ["string"]):  # Gemini writes every enum as strings.
            options = options + [int(text) for text in options if regex.fullmatch(r"-?[0-9]{1,18}", str(text))]
        node["enum"] = [*options, None] if is_nullable else options
    marked = [name for name, field in as_dict(node.get("properties")).items() if as_dict(field).get("required") is True]
    node["required"] = [name for name in as_list(node.get("required")) if isinstance(name, str)] + marked
    return node


class Judge:
    """It keeps every keyword. No part of its copy refers back to it: the registry would hide that cycle."""

    def __init__(self, source: Json, effort: Effort) -> None:
        self.mentioned: set[str] = set()  # The keys that the schema names, anywhere.
        self.key_patterns: list[str] = []
        self._effort = effort
        named = {"$schema": str(as_dict(source).get("$schema"))}
        self._dialect = validators.validator_for(named, default=Draft202012Validator)
        self._schema = self._copy(as_dict(source), 0)

    def first_error(self, value: Json) -> ValidationError | None:
        try:
            validator = _with_own_keywords(self._dialect)(self._schema, registry=Registry())
            return next(validator.iter_errors(value), None)
        except (LimitExceeded, CannotJudge):
            raise
        except RecursionError:
            raise LimitExceeded(Limit.NESTING_DEPTH) from None
        except Exception as error:  # jsonschema trusts its schema, and fails in any way on a faulty one.
            raise CannotJudge("the schema has a fault, or refers to another") from error

    def _copy(self, source: Json, depth: int) -> Any:
        Limit.NESTING_DEPTH.check(depth)
        if isinstance(source, list):
            return [self._copy(each, depth + 1) for each in source]
        if not isinstance(source, dict):
            return source
        node: Node = {"step": partial(_step, self._effort, source)}
        for keyword, value in in_standard_words(source).items():
            if keyword in _BY_NAME:
                node[keyword] = {name: self._copy(each, depth + 1) for name, each in as_dict(value).items()}
            elif keyword == "pattern" and isinstance(value, str):
                node[keyword] = partial(matches, self._effort, value)
            elif keyword not in ("$schema", "step") and (value is not None or keyword in _DATA):
                node[keyword] = value if keyword in _DATA else self._copy(value, depth + 1)
        self._note_keys(node)
        return self._in_dialect(node)

    def _note_keys(self, node: Node) -> None:
        by_field = [each for keyword in _BY_FIELD for each in node.get(keyword, {}).items()]
        names = as_dict(node.get("propertyNames"))
        listed = [name for _, needed in by_field for name in as_list(needed)] + as_list(names.get("enum"))
        self.mentioned.update(map(str, [*node["required"], *listed, *(name for name, _ in by_field)]))
        self.key_patterns += node.get("patternProperties", {})

    def _in_dialect(self, node: Node) -> Node:
        """For the forms of older drafts, in a schema that does not name one."""
        if self._dialect is Draft202012Validator and isinstance(node.get("items"), list):
            node["prefixItems"], node["items"] = node["items"], node.get("additionalItems", True)
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            is_switch = isinstance(node.get(exclusive), bool) and self._dialect is not Draft4Validator
            if is_switch and node.pop(exclusive) and bound in node:
                node[exclusive] = node.pop(bound)
        return node
