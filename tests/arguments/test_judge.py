"""The whole schema has the last word. The oracle is plain jsonschema."""

import json
import random

import pytest
from jsonschema import Draft202012Validator
from rig.core import play
from rig.replies import Answer, tool

from mitm_toolrepair.arguments.repair import Mender
from mitm_toolrepair.arguments.tools import Tool
from mitm_toolrepair.proxy.option_table import parse_settings

KEYS = ["path", "file", "filename", "cmd", "command", "limit", "input"]
SCALARS = [1, 2, "1", "a", "true", True, None, "", "[1]", 1.5]
LEAVES = [{"type": name} for name in ("string", "integer", "boolean", "array", "null")]
LEAVES += [{"enum": ["a", 1]}, {"multipleOf": 2}, {"pattern": "^a"}, {"$ref": "#/$defs/leaf"}, True]


def schema_from(chance, depth):
    def inner():
        return schema_from(chance, depth - 1) if depth and chance.random() < 0.6 else chance.choice(LEAVES)

    def fields():
        return {key: inner() for key in chance.sample(KEYS, 2)}

    def keys():
        return chance.sample(KEYS, 1)

    makers = dict.fromkeys(("allOf", "anyOf", "oneOf", "prefixItems"), lambda: [inner(), inner()])
    makers |= dict.fromkeys(("not", "if", "then", "else", "items", "contains", "unevaluatedItems"), inner)
    makers |= dict.fromkeys(("additionalProperties", "unevaluatedProperties"), lambda: chance.choice([False, inner()]))
    makers |= {"dependentSchemas": fields, "dependentRequired": lambda: {keys()[0]: keys()}, "required": keys}
    makers |= {
        "patternProperties": lambda: {"^file": inner()},
        "propertyNames": lambda: {"enum": chance.sample(KEYS, 5)},
    }
    makers |= {"uniqueItems": lambda: True}
    return {"properties": fields()} | {keyword: makers[keyword]() for keyword in chance.sample(list(makers), 2)}


def value_from(chance, depth):
    def inner():
        if depth and chance.random() < 0.3:
            return chance.choice([value_from(chance, depth - 1), chance.sample(SCALARS, 2)])
        return chance.choice(SCALARS)

    return {key: inner() for key in chance.sample(KEYS, chance.randint(1, 2))}


def keys_in(value):
    return set(value).union(*map(keys_in, value.values())) if isinstance(value, dict) else set()


@pytest.mark.parametrize("seed", range(4))
def test_a_change_ends_valid_and_a_valid_value_with_mentioned_keys_is_untouched(seed):
    chance, changed, kept = random.Random(seed), 0, 0
    for _ in range(250):
        schema = schema_from(chance, 2) | {"$defs": {"leaf": {"type": "integer"}}}
        is_valid, text = Draft202012Validator(schema).is_valid, json.dumps(schema)
        for value in (value_from(chance, 1) for _ in range(5)):
            mended = Mender(Tool("t", schema), parse_settings({})).mend(value)
            if mended and mended.value != value:
                changed += 1
                assert is_valid(mended.value), (schema, value)
            if is_valid(value) and all(f'"{key}"' in text for key in keys_in(value)):
                kept += 1
                assert mended == (value, []), (schema, value)
    assert changed > 20 and kept > 20


def sent(schema, arguments, name="t"):
    return play(Answer(calls=[(name, arguments)]), tools={name: schema}).calls[0][1]


DRAFT = "http://json-schema.org/draft-0{}/schema#"


def test_an_open_object_keeps_its_keys():
    assert sent(tool(query="string") | {"additionalProperties": True}, {"search": "x"}) == {"search": "x"}
    assert sent(tool(query="string"), {"search": "x"}) == {"query": "x"}


@pytest.mark.parametrize(
    "fault",
    [
        {"$ref": "https://example.invalid/a"},
        {"minProperties": "x"},
        {"$ref": "#/nowhere"},
        {"propertyNames": {"pattern": "["}},
        {"propertyNames": {"pattern": "(((a{999}){999}){999})"}},
        {"propertyNames": {"pattern": "n|" + "a" * 1000}},
        {"patternProperties": {"(a+)+$": {}}},
        {"patternProperties": {"a" * 300: {}}},
    ],
)
def test_a_schema_that_cannot_be_judged_changes_nothing(fault):
    assert sent(tool(n="integer") | fault, {"n": "1"}) == {"n": "1"}


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (tool(n={"type": "integer", "minimum": 1, "exclusiveMinimum": True}), "1"),
        (tool(n={"type": "integer", "minimum": 1, "exclusiveMinimum": False}), 1),
        (tool(n={"type": "integer", "minimum": 1, "exclusiveMinimum": True}) | {"$schema": DRAFT.format(4)}, "1"),
        (tool(n={"type": "integer", "maximum": None, "pattern": None}), 1),
        (tool(n={"type": "integer", "const": None}), "1"),
    ],
)
def test_older_and_looser_forms_of_a_keyword_are_judged(schema, expected):
    assert sent(schema, {"n": "1"}) == {"n": expected}


@pytest.mark.parametrize(
    ("kind", "about", "expected"),
    [
        ("integer", "Timeout in seconds", {"timeout": 2}),
        ("number", "Timeout in seconds", {"timeout": 1.5}),
        ("integer", "In milliseconds", {"timeout": 1500}),
        ("integer", "How long to wait", {"timeoutMs": 1500}),
        ("integer", "In ms, up to 600 seconds", {"timeoutMs": 1500}),
    ],
)
def test_milliseconds_are_given_in_the_unit_that_the_schema_names(kind, about, expected):
    assert sent(tool(timeout={"type": kind, "description": about}), {"timeoutMs": 1500}) == expected


def test_options_have_aliases_in_the_tools_that_they_are_known_from():
    window = tool(offset="number", limit="number")
    assert sent(window, {"start": 5, "max": 9}, "read") == {"offset": 5, "limit": 9}
    assert sent(window, {"start": 5, "max": 9}, "prices") == {"start": 5, "max": 9}
    grep = tool(["pattern"], pattern="string", glob="string", ignoreCase="boolean")
    written = {"pattern": "x", "globPattern": "*.py", "caseInsensitive": True}
    assert sent(grep, written, "grep") == {"pattern": "x", "glob": "*.py", "ignoreCase": True}


@pytest.mark.parametrize(
    ("path", "lines", "text"),
    [
        ("a.py", ["a", "b"], "a\nb"),
        ("a.py", ["a\n", "b\n"], "a\nb\n"),
        ("a.yaml", ["a: 1", "b: 2"], "a: 1\nb: 2"),
        ("a.json", ["{", "}"], "{\n}"),
        ("a.json", ["a", "b"], '["a", "b"]'),
    ],
)
def test_an_array_of_lines_becomes_text(path, lines, text):
    assert sent(tool(path="string", content="string"), {"path": path, "content": lines})["content"] == text
