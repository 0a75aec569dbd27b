"""With default settings no key leaks, no file is lost, and a run leaves nothing broken."""

import json
import re
import socket
import subprocess
import time

import psutil
import pytest
from rig.agents import agent_command, run_agent
from rig.provider import Response
from rig.proxy import ADDON, BIN, clean_environment, started, toolrepair
from rig.replies import LEAK, LEAKED_CALL, Answer, Refused, chunks, request

KEY = "tok0123456789secret"
WITH_KEY = f"""
import urllib.request
opener = urllib.request.build_opener()
opener.addheaders = [("authorization", "Bearer {KEY}"), ("x-custom", "{KEY[::-1]}")]
urllib.request.install_opener(opener)
"""


@pytest.fixture
def leaking(provider):
    provider.script = Answer(LEAK)
    return provider.url


def write_settings(home, text):
    (home / ".config/toolrepair").mkdir(parents=True, exist_ok=True)
    (home / ".config/toolrepair/config.yaml").write_text(text)


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("detail", [1, 3])
def test_plain_mitmdump_is_on_loopback_and_prints_no_key(tmp_path, provider, detail):
    provider.script = Refused(f"Wrong key {KEY[:12]}...", 401)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [BIN / "mitmdump", "-s", ADDON, "-p", str(port), "--mode", f"reverse:{provider.url}"]
    flags = ["--flow-detail", str(detail), "--set", "toolrepair_debug=true"]
    with started([*command, *flags], tmp_path, r"(?s)(?=.*toolrepair \d)(?=.*at 127.0.0.1)", COLUMNS="300") as proxy:
        sockets = psutil.Process(proxy.process.pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        proxy.post(path=f"/v1/chat/completions?key={KEY}", headers={"x-api-key": KEY})
        proxy.wait_for("<< 401")
    assert KEY[:12] not in proxy.console


def test_saved_sessions_are_private_hold_no_key_and_are_added_to(tmp_path, provider):
    provider.script = Refused(f"No such key: {KEY}", 401)
    (old := tmp_path / time.strftime("%Y.flows")).touch(0o644)
    for _ in range(2):
        run_agent(tmp_path, [provider.url], "-w", "%Y.flows", "--set", "hardump=s.har", before=WITH_KEY)
    for file in (old, tmp_path / "s.har", tmp_path / "s-2.har"):
        assert file.stat().st_mode & 0o077 == 0 and b"No such key" in file.read_bytes()
        assert not re.search(f"{KEY}|{KEY[::-1]}".encode(), file.read_bytes())
    assert toolrepair(tmp_path, "explain", old).stdout.count("== ") == 2


def test_two_runs_share_a_file_and_a_torn_one_gives_its_whole_flows(tmp_path, leaking):
    command = [BIN / "toolrepair", "run", "-w", "s", "--", *agent_command([leaking] * 5)]
    runs = [subprocess.Popen(command, cwd=tmp_path, env=clean_environment(tmp_path)) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    (tmp_path / "s").write_bytes(torn := (tmp_path / "s").read_bytes()[:-50])
    ended = toolrepair(tmp_path, "explain", "s")
    assert ended.stdout.count("recovered read") == 9 and "torn after 9 whole flows" in ended.stderr
    assert "name another" in toolrepair(tmp_path, "run", "-w", "s", "--", "true").stderr
    assert (tmp_path / "s").read_bytes() == torn


def test_a_full_disk_costs_one_warning_and_no_traffic(tmp_path, leaking):
    calls, said = run_agent(tmp_path, [leaking] * 3, "-w", "/dev/full")
    assert calls == [[LEAKED_CALL]] * 3 and said.count("could not be saved") == 1


def test_a_flow_that_does_not_fit_leaves_the_file_whole(tmp_path, provider):
    provider.answer_in_turn(Answer(LEAK), Answer(" ".join(map(str, range(400_000)))), Answer(LEAK))
    command = ["sh", "-c", 'ulimit -f 2000; exec "$@"', "sh", BIN / "toolrepair", "run", "-w", "s", "--"]
    subprocess.run(
        [*command, *agent_command([provider.url] * 3)],
        cwd=tmp_path,
        env=clean_environment(tmp_path),
        capture_output=True,
    )
    ended = toolrepair(tmp_path, "explain", "s")
    assert (ended.stdout.count("== "), ended.stdout.count("recovered read"), ended.stderr) == (2, 2, "")


def test_only_a_models_traffic_is_saved_with_its_bodies(tmp_path, provider):
    provider.script = Refused({"session": "from-the-server"}, 200)
    login = f"import urllib.request; urllib.request.urlopen('{provider.url}/login', b'from-the-user')\n"
    run_agent(tmp_path, [], "-w", "s", before=login)
    saved = (tmp_path / "s").read_bytes()
    assert b"/login" in saved and b"from-the-" not in saved


def test_a_reply_that_the_user_cancelled_is_no_fault(tmp_path, provider):
    provider.script = Response([*chunks("chat", Answer("Hello there, how are you?"))[:3], 3.0])
    agent = f"""
import sys, time, urllib.request
with urllib.request.urlopen("{provider.url}/v1/chat/completions", sys.argv[1].encode()) as response:
    response.read(10)
time.sleep(0.5)
"""
    run_agent(tmp_path, [], "-w", "s", before=agent, body=request("chat"))
    shown = toolrepair(tmp_path, "explain", "s").stdout
    assert "hung up" in shown and "stop |" not in shown
    assert "shows no fault" in toolrepair(tmp_path, "export", "s", "-o", "out").stderr


def test_a_child_that_outlives_the_agent_keeps_its_proxy(tmp_path, leaking):
    script = '(while [ ! -e go ]; do sleep 0.1; done; "$@" > heard) >/dev/null 2>&1 &'
    ended = toolrepair(tmp_path, "run", "--", "sh", "-c", script, "sh", *agent_command([leaking]))
    assert "keeps the proxy" in ended.stderr and "NO_PROXY" not in ended.stderr
    (folder,) = tmp_path.glob("toolrepair-run-*")
    (tmp_path / "go").touch()
    until(lambda: not folder.exists())
    assert json.loads((tmp_path / "heard").read_text())["choices"][0]["message"]["tool_calls"]


def test_the_runs_address_does_not_stay_in_an_agents_settings(tmp_path):
    script = 'mkdir -p .pi/agent; echo "{\\"url\\": \\"http://$OLLAMA_HOST/v1\\"}" | tee .pi/agent/models.json'
    ended = toolrepair(tmp_path, "run", "--", "sh", "-c", script, OLLAMA_HOST="127.0.0.1:11434")
    assert "11434" not in ended.stdout and "models.json" in ended.stderr
    assert json.loads((tmp_path / ".pi/agent/models.json").read_text()) == {"url": "http://127.0.0.1:11434/v1"}


def test_a_file_from_before_the_run_is_not_changed_although_it_has_the_runs_port(tmp_path):
    script = 'echo "$OLLAMA_HOST" | tee .oldrc; touch -t 202001010000 .oldrc'
    ended = toolrepair(tmp_path, "run", "--", "sh", "-c", script, OLLAMA_HOST="127.0.0.1:11434")
    assert (tmp_path / ".oldrc").read_text() == ended.stdout


def test_only_a_providers_variable_is_changed(tmp_path):
    others = {"AI_DB_HOST": "127.0.0.1:5432", "QWEN_UPDATE_BASE_URL": "http://127.0.0.1:1"}
    own = {"CODE_ASSIST_ENDPOINT": "http://127.0.0.1:2", "OLLAMA_HOST": "[::]:11434"}
    lines = toolrepair(tmp_path, "run", "--", "env", **others, **own).stdout.splitlines()
    assert [name for name, value in (others | own).items() if f"{name}={value}" in lines] == list(others)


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
    assert run_agent(tmp_path, [leaking])[0] == [[LEAKED_CALL] if is_repaired else []]


def test_a_glob_without_quotes_gets_a_hint(tmp_path):
    write_settings(tmp_path, "toolrepair_hosts: *.example.com")
    assert "put quotes round" in toolrepair(tmp_path, "run", "--", "true").stderr


@pytest.mark.parametrize(("rule", "arguments"), [("rename-alias", '{"file": "a"}'), ("lenient-json", "{'path': 'a'}")])
def test_a_rule_is_turned_off_by_name(tmp_path, rule, arguments):
    reply = chunks("chat", Answer(calls=[("read", arguments)]), False)[0].decode()
    (tmp_path / "tools").write_text(json.dumps(request("chat")))
    for flags, outcome in (((), "  repaired"), (("--set", f"toolrepair_rules=-{rule}"), "  unrepairable")):
        shown = toolrepair(tmp_path, "explain", "-", "--tools", "tools", *flags, stdin=reply).stdout
        assert outcome in shown


def test_a_change_to_the_settings_applies_to_the_next_request_and_a_bad_one_is_ignored(tmp_path, leaking):
    write_settings(tmp_path, "")
    script = 'for each in "off" "wrong" "recover"; do echo "toolrepair_leaks: $each" > "$F"; "$@"; done'
    file = str(tmp_path / ".config/toolrepair/config.yaml")
    ended = toolrepair(tmp_path, "run", "--", "sh", "-c", script, "sh", *agent_command([leaking]), F=file)
    assert ['"tool_calls"' in line for line in ended.stdout.splitlines()] == [False, False, True]
    assert "the settings stay as they were" in ended.stderr
