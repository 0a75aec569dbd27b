"""Fixes for tools' schemas. A constraint that leaves a schema goes into its description."""

import re
from collections.abc import Iterator
from copy import deepcopy

from ...arguments.judge import TYPE_NAMES
from ...arguments.schema import resolve
from ...common.jsonio import Json, Object, as_dict, as_list, as_text, dicts, dig, dumps, strings_in, without
from ..causes import Cause
from ..walk import DEFINITIONS, UNIONS, nodes
from .base import EVERY_ROUND, LOSSY_ROUNDS, Case, Fixes, Reach

_MOST_INLINED = 200  # A reference may hold more, so the size could explode.
_CORE = frozenset({"type", "description", "properties", "required", "items", "enum", "anyOf"})
_SAYS_NOTHING = frozenset({"$schema", "$id", "$comment", "title", *DEFINITIONS})
_OPENAPI = _CORE | {"format", "title", "nullable", "default", "example", "pattern", "minimum", "maximum"}
_OPENAPI |= {"minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties", "propertyOrdering"}
_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]?|.", re.DOTALL)
_EXOTIC_PATTERN = re.compile(r"\(\?[=!<]|\\[pPb1-9]")
fixes = Fixes(Reach.SETTINGS)


def _roots(case: Case) -> list[Object]:
    return [tool.schema for tool in case.conversation.declarations() if isinstance(tool.schema, dict)]


def _all_nodes(case: Case) -> Iterator[Object]:
    return (node for root in _roots(case) for node in nodes(root))


def _describe(node: Object, sentence: str) -> None:
    if sentence not in as_text(node.get("description")):
        node["description"] = f"{as_text(node.get('description'))} {sentence}".strip()


def _move_to_description(node: Object, key: str) -> None:
    _describe(node, f"({key}: {dumps(node.pop(key))})")


def _inline(node: Object, root: Object) -> None:
    """The node's own keywords win, but both descriptions stay."""
    target = deepcopy(as_dict(resolve(root, node.pop("$ref"))))
    if "description" in node and isinstance(target.get("description"), str):
        _describe(node, target["description"])
    node.update({key: value for key, value in target.items() if key not in node and key not in DEFINITIONS})


def _leads_back(root: Object, pointer: str) -> bool:
    """Says whether what a reference points to refers to itself, also by way of others."""
    seen: set[str] = set()
    waiting = [pointer]
    while waiting:
        found = {as_text(node.get("$ref")) for node in nodes(resolve(root, waiting.pop()))} - seen
        seen |= found
        waiting += found
    return pointer in seen


def _inline_references(root: Object, *, everywhere: bool) -> None:
    original, budget = deepcopy(root), _MOST_INLINED
    for node in nodes(root):
        while isinstance(pointer := node.get("$ref"), str):
            target = resolve(original, pointer)
            is_plain = (pointer == "#" or pointer.startswith("#/$defs/")) and "type" not in node and target is not None
            if is_plain and not everywhere:
                break
            is_recursive = _leads_back(original, pointer)
            budget -= 1
            if is_recursive and not everywhere and pointer.startswith("#/$defs/"):
                del node["type"]
            elif target is None or is_recursive or budget < 0:
                _move_to_description(node, "$ref")
                if "type" in as_dict(target):
                    node["type"] = target["type"]
            else:
                _inline(node, original)


def standalone(root: Object) -> Object:
    """Writes out every reference, so that the schema can stand inside another."""
    _inline_references(root, everywhere=True)
    return without(root, *_SAYS_NOTHING)


def _flatten(node: Object, root: Object, depth: int = 0) -> None:
    """Takes in every branch's properties, required only if every branch requires them."""
    if isinstance(node.get("$ref"), str):
        _inline(node, root)
    for key in UNIONS if depth < len(UNIONS) else ():
        branches = dicts(node.pop(key, None))
        properties = as_dict(node.get("properties"))
        for branch in branches:
            _flatten(branch, root, depth + 1)
            if isinstance(branch.get("description"), str):
                _describe(node, branch["description"])
            for name, field in as_dict(branch.get("properties")).items():
                properties[name] = _either(properties[name], field) if name in properties else field
        objects = [each for each in branches if each.get("type") != "null"]
        lists = [[n for n in as_list(each.get("required")) if isinstance(n, str)] for each in objects]
        always = [name for names in lists for name in names if key == "allOf" or all(name in other for other in lists)]
        if any(set(names) - set(always) for names in lists):
            _describe(node, f"Give one of these sets of fields: {' or '.join(map(dumps, lists))}.")
        if branches:
            node["properties"] = properties
        if always:
            node["required"] = list(dict.fromkeys([*as_list(node.get("required")), *always]))


def _either(first: Json, second: Json) -> Json:
    options = first["anyOf"] if list(as_dict(first)) == ["anyOf"] else [first]
    return first if second in options else {"anyOf": [*options, second]}


def _usual_type(name: Json, *, keeps_case: bool) -> Json:
    return name if keeps_case or not isinstance(name, str) else TYPE_NAMES.get(name.lower(), name)


def _usual_properties(node: Object) -> None:
    properties = as_dict(node.get("properties"))
    for name, field in properties.items():
        if isinstance(field, bool):
            properties[name] = {} if field else {"description": "Do not give this field."}
        elif dig(field, "required") is True and name not in as_list(node.get("required")):
            node["required"] = [*as_list(node.get("required")), name]
    for key in UNIONS:
        if isinstance(node.get(key), list):
            node[key] = [{} if branch is True else branch for branch in node[key] if branch is not False]


def _is_openapi(node: Object) -> bool:
    values = [node.get("type", ""), *as_list(node.get("enum"))]
    return all(isinstance(value, str) for value in values) and node.keys() <= _OPENAPI


def unanchored(pattern: str) -> str | None:
    """Gives the pattern without its anchors, or None if it means too much else without them."""
    pieces = _PIECE.findall(pattern)
    inner = pieces[1:] if pieces[:1] == ["^"] else pieces
    inner = inner[:-1] if inner[-1:] == ["$"] else inner
    if "^" in inner or "$" in inner:
        return None
    if len(inner) < len(pieces) and ("|" in inner or not inner):
        return None
    return "".join(inner)


@fixes.harmless("anchors", ahead_for=lambda given: given.anchor_models, logged_as="schema-anchors")
def remove_anchors(case: Case) -> None:
    """Removes regex anchors from the request's schemas."""
    conversation = case.conversation
    for schema in (*(tool.schema for tool in conversation.declarations()), *conversation.output_schemas()):
        for node in nodes(schema):
            if isinstance(node.get("pattern"), str):
                node["pattern"] = unanchored(node["pattern"])
                if node["pattern"] is None:
                    del node["pattern"]


@fixes.harmless("schema-json", Cause.SCHEMA_DIALECT, guessed_in=EVERY_ROUND)
def full_json_schema(case: Case) -> None:
    """Sends schemas in the field that takes all of JSON Schema."""
    key = case.conversation.full_schema_key
    for tool in case.conversation.declarations() if key else ():
        if tool.schema_key == "parameters" and not all(map(_is_openapi, nodes(tool.schema))):
            tool.holder[key] = tool.holder.pop(tool.schema_key)
            for node in nodes(tool.holder[key]):
                if "const" in node:  # It is ignored there.
                    node["enum"] = [node.pop("const")]
                if isinstance(node.get("type"), str):
                    node["type"] = node["type"].lower()


@fixes.harmless("schema-root", Cause.SCHEMA_ROOT, guessed_in=EVERY_ROUND)
def plain_roots(case: Case) -> None:
    """Makes each schema one plain object."""
    for tool in case.conversation.declarations():
        if tool.is_free_text or (tool.schema is None and case.conversation.full_schema_key):
            continue
        root = tool.holder[tool.schema_key] = as_dict(tool.schema)
        _flatten(root, deepcopy(root))
        for key in [key for key in root if key in ("enum", "const", "not")]:
            _move_to_description(root, key)
        if root.get("type") not in ("object", "OBJECT"):
            root |= {"type": "object", "properties": as_dict(root.get("properties"))}


@fixes.harmless("schema-refs", Cause.SCHEMA_REFERENCE, guessed_in=EVERY_ROUND)
def inline_references(case: Case) -> None:
    """Writes out references."""
    for root in _roots(case):
        _inline_references(root, everywhere=False)


@fixes.harmless("schema-unions", Cause.SCHEMA_UNION, guessed_in=EVERY_ROUND, guessed_for="^(?!.*gemini)")
def types_into_branches(case: Case) -> None:
    """Moves types into the branches of anyOf."""
    for root in _roots(case):
        for node in nodes(root):
            if node is not root and "type" in node and (branches := dicts(node.get("anyOf"))):
                kind = node.pop("type")
                for branch in branches:
                    if "$ref" not in branch:
                        branch.setdefault("type", kind)


@fixes.harmless("schema-forms", Cause.SCHEMA_FORM, guessed_in=EVERY_ROUND)
def usual_forms(case: Case) -> None:
    """Writes schemas in the forms that every server reads."""
    keeps_case = bool(case.conversation.full_schema_key)
    for node in _all_nodes(case):
        if isinstance(kind := node.get("type"), list):
            node["type"] = [_usual_type(each, keeps_case=keeps_case) for each in kind]
        elif kind:
            node["type"] = _usual_type(kind, keeps_case=keeps_case)
        is_array = "array" in map(str.lower, strings_in(node.get("type")))
        if isinstance(node.get("items"), bool) or (is_array and node.get("items") is None):
            node["items"] = {}
        for key in ("required", "properties", "enum"):
            if key in node and not isinstance(node[key], list | dict):
                del node[key]
        _usual_properties(node)


@fixes.lossy("schema-patterns", Cause.SCHEMA_PATTERN, rivals=("anchors",), guessed_in=LOSSY_ROUNDS)
def describe_patterns(case: Case) -> None:
    """Moves patterns that a server cannot compile into descriptions."""
    for node in _all_nodes(case):
        pattern = node.get("pattern")
        if isinstance(pattern, str) and (pattern[:1] + pattern[-1:] != "^$" or _EXOTIC_PATTERN.search(pattern)):
            _move_to_description(node, "pattern")


@fixes.lossy("schema-enums", Cause.SCHEMA_ENUM, guessed_in=LOSSY_ROUNDS)
def describe_enums(case: Case) -> None:
    """Moves enums with a slash or a blank into descriptions."""
    for node in _all_nodes(case):
        if any(isinstance(option, str) and ("/" in option or not option) for option in as_list(node.get("enum"))):
            _move_to_description(node, "enum")


@fixes.lossy("schema-required", Cause.SCHEMA_REQUIRED, guessed_in=LOSSY_ROUNDS)
def describe_required(case: Case) -> None:
    """Moves required fields that a schema does not define into its description."""
    for node in _all_nodes(case):
        required, defined = as_list(node.get("required")), list(as_dict(node.get("properties")))
        if undefined := [name for name in required if name not in defined]:
            node["required"] = [name for name in required if name in defined]
            _describe(node, f"(required: {dumps(undefined)})")


@fixes.lossy("schema-strict", Cause.STRICT_MODE, guessed_in=LOSSY_ROUNDS)
def not_strict(case: Case) -> None:
    """Turns strict mode off."""
    for tool in case.conversation.declarations():
        if tool.holder.get("strict"):
            tool.holder["strict"] = False


@fixes.last_resort("schema-keywords", Cause.SCHEMA_KEYWORD)
def core_keywords(case: Case) -> None:
    """Moves all but the core keywords of schemas into descriptions."""
    for root in _roots(case):
        _inline_references(root, everywhere=True)
        for node in nodes(root):
            if "oneOf" in node and "anyOf" not in node:
                node["anyOf"] = node.pop("oneOf")
            if "const" in node and "enum" not in node:
                node["enum"] = [node.pop("const")]
            if kinds := as_list(node.get("type")):
                _move_to_description(node, "type")
                node["type"] = next((kind for kind in kinds if kind != "null"), "string")
            for key in list(node):
                if key in _SAYS_NOTHING:
                    del node[key]
                elif key not in _CORE or (key == "enum" and not all(isinstance(v, str) for v in as_list(node[key]))):
                    _move_to_description(node, key)
