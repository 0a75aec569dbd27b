"""The settings file and `--set`."""

import json
import sys

import pytest
from rig.agents import agent_command, run_agent
from rig.proxy import NOTHING, toolrepair, write_settings
from rig.replies import LEAK, LEAKED_CALL, Answer, chunks, request


def test_settings_stay_and_set_wins(tmp_path, leaking):
    write_settings(tmp_path, "toolrepair_leaks: off\n")
    assert run_agent(tmp_path, [leaking.url])[0] == [[]]
    assert run_agent(tmp_path, [leaking.url], "--set", "toolrepair_leaks=recover")[0] == [[LEAKED_CALL]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_explain_reads_settings_as_people_save_them(tmp_path, encoding):
    write_settings(tmp_path, "# Mine\r\ntoolrepair_grammars:\r\n  - -qwen\r\n".encode(encoding))
    assert "grammar-off" in toolrepair(tmp_path, "explain", "-", stdin=LEAK).stdout


def test_settings_are_never_read_from_the_working_folder(tmp_path):
    for path in ("config.yaml", "toolrepair/config.yaml"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text("toolrepair_grammars: none\n")
    assert "recovered read" in toolrepair(tmp_path, "explain", "-", stdin=LEAK, XDG_CONFIG_HOME=".").stdout
    assert "grammar-off" in toolrepair(tmp_path, "explain", "-", stdin=LEAK, XDG_CONFIG_HOME=str(tmp_path)).stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("toolrepair_leaks: [", "this is not YAML"),
        ("- a\n", "OPTION: VALUE"),
        ("toolrepair_leaks: yes\n", "takes recover, strip or off"),
        ("leaks: off\n", "did you mean toolrepair_leaks"),
        ("colour: red\n", "no option 'colour'"),
        (b"# caf\xe9\n", "this is not YAML"),
    ],
)
def test_a_bad_settings_file_gets_one_line(tmp_path, content, cause):
    path = write_settings(tmp_path, content)
    ended = toolrepair(tmp_path, "run", "--", *NOTHING)
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
    assert str(path) in ended.stderr and cause in ended.stderr


@pytest.mark.parametrize(
    ("text", "is_repaired"),
    [
        ("toolrepair_models: other, mod.{1,2}", True),
        ("toolrepair_models: other", False),
        ("toolrepair_grammars:\n#  - +fenced\ntoolrepair_ask_again: off\ntoolrepair_aliases:\n  a: [b, c]", True),
        ("toolrepair_leaks: none", False),
    ],
)
def test_settings_mean_what_they_appear_to(tmp_path, leaking, text, is_repaired):
    write_settings(tmp_path, text)
    assert run_agent(tmp_path, [leaking.url])[0] == [[LEAKED_CALL] if is_repaired else []]


def test_a_glob_without_quotes_gets_a_hint(tmp_path):
    write_settings(tmp_path, "toolrepair_hosts: *.example.com")
    assert "put quotes round" in toolrepair(tmp_path, "run", "--", *NOTHING).stderr


@pytest.mark.parametrize(("rule", "arguments"), [("rename-alias", '{"file": "a"}'), ("lenient-json", "{'path': 'a'}")])
def test_a_rule_is_turned_off_by_name(tmp_path, rule, arguments):
    reply = chunks("chat", Answer(calls=[("read", arguments)]), False)[0].decode()
    (tmp_path / "tools").write_text(json.dumps(request("chat")))
    for flags, outcome in (((), "  repaired"), (("--set", f"toolrepair_rules=-{rule}"), "  unrepairable")):
        shown = toolrepair(tmp_path, "explain", "-", "--tools", "tools", *flags, stdin=reply).stdout
        assert outcome in shown


def test_a_change_to_the_settings_applies_to_the_next_request_and_a_bad_one_is_ignored(tmp_path, leaking):
    write_settings(tmp_path, "")
    agent = f"""
import pathlib, subprocess
for each in ("off", "wrong", "recover"):
    pathlib.Path(".config/toolrepair/config.yaml").write_text("toolrepair_leaks: " + each)
    subprocess.run({agent_command([leaking.url])})
"""
    ended = toolrepair(tmp_path, "run", "--", sys.executable, "-c", agent)
    assert ['"tool_calls"' in line for line in ended.stdout.splitlines()] == [False, False, True]
    assert "the settings stay as they were" in ended.stderr
