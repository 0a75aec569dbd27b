"""Native calls against their schemas. docs/rules.md has one plain example of each rule, which test_docs.py runs."""

import json

import pytest
from rig.core import play
from rig.replies import STRINGS, TOOLS, Answer, tool

from mitm_toolrepair.arguments.failures import Incomplete, Malformed
from mitm_toolrepair.arguments.lenient import read_all

EDIT = tool(["oldText", "newText"], closed=True, oldText="string", newText="string")
TASK = tool(
    ["title"], closed=True, title="string", done="boolean", parts={"type": "array", "items": {"$ref": "#/$defs/t"}}
)
MORE = TOOLS | {
    "edit": tool(["path", "edits"], path="string", edits={"type": "array", "items": EDIT}),
    "tasks": tool(["root"], root={"$ref": "#/$defs/t"}) | {"$defs": {"t": TASK}},
    "find": tool(path="string", tags={"anyOf": [STRINGS, {"type": "null"}]}, size={"type": ["number", "null"]}),
    "exec": tool(["cmd"], cmd="string", shell="string", workdir="string"),
    "env": tool(env=tool(PATH="string") | {"additionalProperties": {"type": "string"}}),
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
        ("bash", {"command": ["grep", "-r", "it's $HOME", "."]}, {"command": "grep -r 'it'\"'\"'s $HOME' ."}),
        ("write", {"path": "a.json", "content": {"a": [1]}}, {"path": "a.json", "content": '{"a": [1]}'}),
        ("read", {'name="path"': "a"}, {"path": "a"}),
        ("bash", r'{"command": "type C:\Users\me\temp"}', {"command": r"type C:\Users\me\temp"}),
        ("write", r'{"path": "C:\new\t.txt", "content": "\d"}', {"path": r"C:\new\t.txt", "content": r"\d"}),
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
        ("bash", r'{"command": "echo \"\d\"\nls"}'),
        ("env", {"env": {"DIR": "y"}}),
        ("edit", {"path": "a", "oldText": "x", "newText": "y"}),
        ("bash", '{"cmd": "ls", "timeout": 1, "timeout": 2}'),
        ("sort", {"by": "+size"}),
        ("write", {"path": "a.txt", "content": ["one\ntwo", "three"]}),
        ("find", '{"size": 1000.0}'),
        ("read", '{"path": "a"}{"path": "b"}'),
        ("bash", '{"cmd": "ls"}'.encode("utf-16-be").decode()),
        ("reed", {"path": "a"}),
    ],
)
def test_sound_and_ambiguous_calls_pass_untouched(name, sent):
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


def test_loose_fields_go_into_a_list_only_where_no_server_can_have_dropped_some():
    leak = '<tool_call>{"name": "edit", "arguments": {"path": "a", "old_string": "x", "new_string": ""}}</tool_call>'
    assert play(leak, tools=MORE).calls == [("edit", {"path": "a", "edits": [{"oldText": "x", "newText": ""}]})]
    assert play(leak.replace('"path"', '"old_string": "y", "path"'), tools=MORE).calls == []


@pytest.mark.parametrize("name", ["functionsread3", "functions_read_3"])
def test_a_kimi_id_without_its_punctuation_names_its_tool(name):
    assert send(name, {"path": "a"}).calls == [("read", {"path": "a"})]


def test_a_leaked_none_is_null_only_for_a_field_that_takes_null():
    leak = "<function=find><parameter=size>None</parameter><parameter=path>None</parameter></function>"
    assert play(leak, tools=MORE).calls == [("find", {"size": None, "path": "None"})]


def test_users_add_names_for_tools():
    assert send("read_file", {"path": "a"}).is_untouched
    assert send("read_file", {"path": "a"}, options={"aliases": "read=read_file"}).calls == [("read", {"path": "a"})]


def test_users_add_aliases():
    assert send("bash", {"run": "ls"}, options={"aliases": "command=run,do"}).calls == [("bash", {"command": "ls"})]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('"a\nb\tc"', "a\nb\tc"),
        (r'"\bword\d+"', r"\bword\d+"),
        (r'"C:\Users\new folder\test"', r"C:\Users\new folder\test"),
        (r""" "echo 'it'\''s'" """, r"echo 'it'\''s'"),
        (r"'\x41\u00e9\n'", "Aé\n"),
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
