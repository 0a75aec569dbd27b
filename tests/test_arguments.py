"""Native calls against their schemas. docs/rules.md has one plain example of each rule, which test_docs.py runs."""

import json

import pytest
from rig.core import play
from rig.replies import STRINGS, TOOLS, Answer, tool

from mitm_toolrepair.arguments.anchors import remove_anchors, unanchored
from mitm_toolrepair.arguments.lenient import Incomplete, Malformed, read_all

EDIT = tool(["oldText", "newText"], closed=True, oldText="string", newText="string")
TASK = tool(
    ["title"], closed=True, title="string", done="boolean", parts={"type": "array", "items": {"$ref": "#/$defs/t"}}
)
MORE = TOOLS | {
    "edit": tool(["path", "edits"], path="string", edits={"type": "array", "items": EDIT}),
    "tasks": tool(["root"], root={"$ref": "#/$defs/t"}) | {"$defs": {"t": TASK}},
    "find": tool(path="string", tags={"anyOf": [STRINGS, {"type": "null"}]}, size={"type": ["number", "null"]}),
    "exec": tool(["cmd"], cmd="string", shell="string", workdir="string"),
    "sort": tool(by={"enum": ["date", "size"]}, version="string"),
    "old": {"type": "OBJECT", "properties": {"n": {"type": "INTEGER", "nullable": True}, "on": {"type": "BOOLEAN"}}},
}


def send(name, arguments, stop="", **setup):
    return play(Answer(calls=[(name, arguments)], stop=stop), **{"tools": MORE} | setup)


@pytest.mark.parametrize(
    ("name", "sent", "wanted"),
    [
        (
            "tasks",
            {"root": '{"title": 7, "parts": {"title": "b", "done": "True", "parts": null}}'},
            {"root": {"title": "7", "parts": [{"title": "b", "done": True}]}},
        ),
        (
            "edit",
            {"file_path": "a", "old_string": "x", "new_string": ""},
            {"path": "a", "edits": [{"oldText": "x", "newText": ""}]},
        ),
        ("find", {"tags": "a", "size": None}, {"tags": ["a"], "size": None}),
        ("find", {"directory": "src", "size": "1.50"}, {"path": "src", "size": 1.5}),
        ("find", {"arguments": {"path": "src"}}, {"path": "src"}),
        ("exec", {"command": "ls", "shell": "zsh", "cwd": "/"}, {"cmd": "ls", "shell": "zsh", "workdir": "/"}),
        ("write", {"path": "a", "file_path": "a", "text": "[1]"}, {"path": "a", "content": "[1]"}),
        ("old", {"n": None, "on": "false"}, {"n": None, "on": False}),
        ("read", {"path": ["a"], "limit": "20.0"}, {"path": "a", "limit": 20}),
        ("grep", {"pattern": "x", "include": "[ab]*.c"}, {"pattern": "x", "include": ["[ab]*.c"]}),
        ("now", "", {}),
        ("bash", {"name": "bash", "arguments": {"command": "ls"}}, {"command": "ls"}),
        ("bash", {"bash": {"command": "ls"}}, {"command": "ls"}),
        ("grep", {"pattern": "x", "include": '["a"]}'}, {"pattern": "x", "include": ["a"]}),
        ("now", "null", {}),
        ("bash", '"{\\"command\\": \\"ls\\"}"', {"command": "ls"}),
        ("bash", '{"command": "ls"}{"command": "ls"}', {"command": "ls"}),
        ("bash", '{"command": "ls"}<|tool_call_end|>', {"command": "ls"}),
        ("bash", "<parameter=command>\nls\n</parameter>", {"command": "ls"}),
        (
            "write",
            {"content": 'Hi</content>\n<parameter name="path">a.md'},
            {"content": "Hi", "path": "a.md"},
        ),
    ],
)
def test_repairs(name, sent, wanted):
    assert send(name, sent).calls == [(name, wanted)]


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("bash", '{ "command" :"ls", "timeout": 1e2 }'),
        ("bash", {"command": "ls", "description": "an extra field"}),
        ("write", {"path": "a", "content": ' ["x"] </arg_value>\n'}),
        ("find", {"path": "a", "dir": "b"}),
        ("read", {"file": "a", "filename": "b"}),
        ("read", {"path": None}),
        ("read", {"file_path": "a", "limit": "many"}),
        ("write", {"path": "a", "content": "b", "mode": "append"}),
        ("grep", {"pattern": "x", "include": '["a", "b'}),
        ("sort", {"by": "-date"}),
        ("sort", {"version": 1.10}),
        ("write", '"a.txt"'),
        ("bash", "rm -rf /tmp/x"),
        ("bash", '{"command": "rm -rf /tmp/bu'),
        ("bash", '{"command": "ls"'),
        ("bash", '"{\\"command\\": \\"rm -rf /tm"'),
        ("read", '{"path": "a"}{"path": "b"}'),
        ("bash", '{"cmd": "ls"}'.encode("utf-16-be").decode()),
        ("reed", {"path": "a"}),
    ],
)
def test_sound_ambiguous_and_cut_off_calls_pass_untouched(name, sent):
    assert send(name, sent).is_untouched


def test_numbers_keep_their_digits_through_a_repair():
    heard = send("find", '{"tags": "a", "size": 0.12345678901234567890123, "id": 123456789012345678901234567890}')
    assert (
        heard.raw_calls[0][1] == '{"tags":["a"],"size":0.12345678901234567890123,"id":123456789012345678901234567890}'
    )


@pytest.mark.parametrize(
    "name", ["READ", "readread", "functions.read:1", "read<|channel|>commentary", "default_api:read", " read\n"]
)
def test_a_name_is_matched_by_case_and_prefix(name):
    assert send(name, {"path": "a"}).calls == [("read", {"path": "a"})]


def test_a_name_that_fits_two_tools_is_left():
    assert send("READ", {}, tools={"read": tool(), "Read": tool()}).is_untouched


def test_arguments_are_taken_out_of_the_name():
    assert send("bash<arg_key>command</arg_key><arg_value>ls</arg_value>", {}).calls == [("bash", {"command": "ls"})]


def test_users_add_aliases():
    assert send("bash", {"run": "ls"}, options={"aliases": "command=run,do"}).calls == [("bash", {"command": "ls"})]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('"a\nb\tc"', "a\nb\tc"),
        (r'"\bword\d+"', r"\bword\d+"),
        (r'"C:\Users\new folder\test"', r"C:\Users\new folder\test"),
        (r'"import re\nre.match(r\'\d\')"', "import re\nre.match(r'\\d')"),
        (r""" "echo 'it'\''s'" """, r"echo 'it'\''s'"),
        (r"'\x41\u00e9\n\q'", "Aé\n\\q"),
        (r'"\ud83c\udf0a \d"', "🌊 \\d"),
        ("{a: True, 'b': (1, None,), c d: r'\\n',}", {"a": True, "b": [1, None], "c d": "\\n"}),
        ('```json\n{"a": """x"y"""}}\n```', {"a": 'x"y'}),
    ],
)
def test_lenient_reader(text, value):
    assert read_all(text) == [value]


def test_a_key_that_ends_in_an_equals_sign_is_only_malformed():
    with pytest.raises(Malformed):
        read_all("{'a=' x}")


def test_the_lenient_reader_closes_no_prefix():
    text = json.dumps({"a": [1, -2.5e3, "x\\y", {"b": None}], "c": True})
    for end in range(len(text)):
        with pytest.raises((Incomplete, Malformed)):
            read_all(text[:end])


@pytest.mark.parametrize(
    ("pattern", "wanted"),
    [
        ("^[a-z]+$", "[a-z]+"),
        (r"^[^/$]+\$", r"[^/$]+\$"),
        (r"a\\$", r"a\\"),
        ("a|b", "a|b"),
        ("^a$|^b$", None),
        ("^(a|b)$", None),
        ("^[a|b]$", "[a|b]"),
    ],
)
def test_only_true_anchors_go(pattern, wanted):
    assert unanchored(pattern) == wanted


def test_anchors_go_only_from_schema_positions():
    schema = tool(pattern={"type": "string", "pattern": "^a$", "default": {"pattern": "^b$"}})
    assert remove_anchors(schema)
    assert schema["properties"] == {"pattern": {"type": "string", "pattern": "a", "default": {"pattern": "^b$"}}}
