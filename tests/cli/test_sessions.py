"""Daily use, through the real command: the agent's world under `run`, settings, mitmweb, flows and logs."""

import json
import os
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from mitmproxy.io import read_flows_from_paths
from rig.agents import agent_command, run_agent
from rig.core import hear
from rig.provider import Response, respond
from rig.proxy import BIN, clean_environment, started, toolrepair
from rig.replies import LEAK, LEAKED_CALL, Answer, Refused, request

from mitm_toolrepair.proxy import authority


@pytest.fixture
def leaking(provider):
    provider.script = Answer(LEAK)
    return provider


def write_config(home, content):
    (path := home / ".config/toolrepair/config.yaml").parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_a_dead_port_fails_for_the_agent_too(tmp_path, dead_address):
    code = "import http.client, os\nc = http.client.HTTPConnection(os.environ['HTTP_PROXY'][7:])\n"
    code += f"c.request('GET', 'http://{dead_address}/')\nprint(c.getresponse().status)"
    ended = toolrepair(tmp_path, "run", "--", sys.executable, "-c", code)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert "RemoteDisconnected" in ended.stderr


def test_no_proxy_keeps_loopback_unless_the_provider_is_there(tmp_path, provider):
    def no_proxy(**variables):
        return toolrepair(tmp_path, "run", "--", "sh", "-c", "echo $NO_PROXY", NO_PROXY="localhost", **variables).stdout

    assert (no_proxy(), no_proxy(OPENAI_BASE_URL=provider.url)) == ("localhost\n", "\n")


def test_an_agent_that_ignores_the_proxy_is_reached_through_its_base_url(tmp_path, leaking):
    direct = "import os, sys\nsys.argv.append(os.environ['OPENAI_BASE_URL'])\nos.environ['no_proxy'] = '*'\n"
    assert run_agent(tmp_path, [], before=direct, OPENAI_BASE_URL=leaking.url)[0] == [[LEAKED_CALL]]
    calls, said = run_agent(tmp_path, [leaking.url], before="import os\nos.environ['no_proxy'] = '*'\n")
    assert calls == [[]] and "Go never proxies loopback" in said


def waiting_run(home, *flags, urls=()):
    """An agent that prints its CA's file, and goes on after a line of input."""
    before = "import os\nprint(os.environ['SSL_CERT_FILE'], flush=True)\ninput()\n"
    command = [BIN / "toolrepair", "run", *flags, "--", *agent_command(urls, before)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, env=clean_environment(home), cwd=home, text=True, **pipes)


def proxy_of(run):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_child = f"PPid:\t{run.pid}\n" in (process / "status").read_text()
            if is_child and b"sidecar_process" in (process / "cmdline").read_bytes():
                return int(process.name)
    raise AssertionError("the run has no proxy")


def test_a_proxy_that_dies_is_started_again(tmp_path, leaking):
    with waiting_run(tmp_path, urls=[leaking.url]) as run:
        run.stdout.readline()
        os.kill(proxy_of(run), signal.SIGKILL)
        assert "was started again" in run.stderr.readline()
        reply, _ = run.communicate("\n")
    assert hear("chat", reply.encode(), False).calls == [LEAKED_CALL]


def test_the_next_run_removes_the_ca_of_a_killed_one_and_not_of_a_live_one(tmp_path):
    with waiting_run(tmp_path) as killed, waiting_run(tmp_path) as alive:
        folders = [Path(run.stdout.readline().strip()).parent for run in (killed, alive)]
        proxy = proxy_of(killed)
        os.kill(proxy, signal.SIGSTOP)  # Else it would clean up itself.
        killed.kill()
        killed.wait()
        os.kill(proxy, signal.SIGKILL)
        assert all(folder.exists() for folder in folders)
        toolrepair(tmp_path, "run", "--", "true")
        assert [folder.exists() for folder in folders] == [False, True]


@pytest.mark.parametrize(
    ("script", "flags", "said", "unsaid"),
    [
        ([Refused("Bad request.")], [], "1 error; 1 refused (provider-error, status 400)", "--host"),
        ([Answer(LEAK)], ["--set", "toolrepair_models=kimi"], "toolrepair_models left out model", "--host"),
        ([Answer(LEAK)], ["--set", "toolrepair_observe=true"], "1 would be recovered", "1 recovered"),
        ([Answer(), Answer(LEAK)], [], "asked again 1, helped 1, 3 input and 8 output tokens more", "--host"),
    ],
)
def test_the_summary_tells_the_truth(tmp_path, provider, script, flags, said, unsaid):
    provider.answer_in_turn(*script)
    _, summary = run_agent(tmp_path, [provider.url], *flags)
    assert said in summary and unsaid not in summary


def test_report_does_not_count_what_was_only_observed_as_repaired(tmp_path, leaking):
    run_agent(tmp_path, [leaking.url], "--set", "toolrepair_observe=true")
    (row,) = json.loads(toolrepair(tmp_path, "report", "--json").stdout)["models"]
    assert (row["repaired"], row["only_observed"]) == (0, 1)


def test_settings_stay_and_set_wins(tmp_path, leaking):
    write_config(tmp_path, "toolrepair_leaks: off\n")
    assert run_agent(tmp_path, [leaking.url])[0] == [[]]
    assert run_agent(tmp_path, [leaking.url], "--set", "toolrepair_leaks=recover")[0] == [[LEAKED_CALL]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_explain_reads_settings_as_people_save_them(tmp_path, encoding):
    write_config(tmp_path, "# Mine\r\ntoolrepair_grammars:\r\n  - -qwen\r\n".encode(encoding))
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
    path = write_config(tmp_path, content)
    ended = toolrepair(tmp_path, "run", "--", "true")
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
    assert str(path) in ended.stderr and cause in ended.stderr


def assert_mitmweb_shows_a_repair(url):
    with httpx.Client(base_url=url.partition("/?")[0], follow_redirects=True, trust_env=False) as browser:
        assert browser.get("/flows").status_code == 403
        assert browser.get(url).status_code == 200
        assert [flow["comment"] for flow in browser.get("/flows").json()] == ["toolrepair: recovered read (qwen)"]


def test_run_serves_mitmweb_before_the_agent_starts(tmp_path, leaking):
    command = agent_command([leaking.url])
    command[2] += "sys.stdout.flush(); input()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    run = [BIN / "toolrepair", "run", "--web", "--", *command]
    with subprocess.Popen(run, env=clean_environment(tmp_path), text=True, **pipes) as process:
        url = process.stderr.readline().split()[-1]
        assert url.startswith("http://127.0.0.1:") and process.stdout.readline()
        assert_mitmweb_shows_a_repair(url)
        process.communicate("\n")


def test_serve_has_settings_mitmweb_flows_and_a_log(tmp_path, leaking):
    write_config(tmp_path, "toolrepair_debug: true\n")
    flags = ["--upstream", leaking.url, "--port", "0", "--web", "-w", tmp_path / "flows"]
    with started([BIN / "toolrepair", "serve", *flags], tmp_path, "base URL") as proxy:
        proxy.url = proxy.wait_for(r"base URL: (\S+)")[1]
        proxy.port = int(proxy.url.rpartition(":")[2])
        proxy.post()
        proxy.wait_for("result: read")
        assert_mitmweb_shows_a_repair(proxy.wait_for(r"Watch the traffic at (\S+)")[1])
    assert len(read_flows_from_paths([tmp_path / "flows"])) == 1
    assert "qwen 1" in toolrepair(tmp_path, "report").stdout


def test_a_saved_flow_holds_what_the_provider_sent_for_every_attempt(tmp_path, provider):
    provider.answer_in_turn(Refused("unknown role: developer"), Answer("Let me read it."), Answer(LEAK))
    body = request("chat", False, messages=[{"role": "developer", "content": "Hi."}])
    calls, said = run_agent(tmp_path, [provider.url], "-w", "flows", body=body)
    assert (calls, stat.S_IMODE((tmp_path / "flows").stat().st_mode)) == ([[LEAKED_CALL]], 0o600)
    shown = toolrepair(tmp_path, "explain", "flows").stdout
    assert all(words in shown for words in ("unknown role: developer", "| Let me read it.", "| <function=read>"))
    assert "outcome=mended rules=role-developer status=400" in Path(said.split()[-1]).read_text()
    assert (
        "1 request mended, 0 refused; replies that would stop the agent: announced 1; asked again 2, helped 2"
        in toolrepair(tmp_path, "report").stdout
    )


@pytest.mark.parametrize("debug", ["false", "true"])
def test_an_errors_text_reaches_the_log_only_with_debug(tmp_path, provider, debug):
    provider.script = Refused("Cannot take: my secret plan")
    run_agent(tmp_path, [provider.url], "--set", f"toolrepair_debug={debug}", "--set", "toolrepair_log=log")
    assert ("secret plan" in (tmp_path / "log").read_text()) == (debug == "true")


def test_report_selects_by_session_and_time(tmp_path, provider):
    def with_id(received):
        response = respond(received, Answer(LEAK))
        return Response(response.steps, response.headers | {"x-request-id": "req-7"})

    provider.script = with_id
    for count in (1, 2):
        run_agent(tmp_path, [provider.url] * count)
    first = json.loads((tmp_path / ".local/state/toolrepair/repairs.jsonl").read_text().splitlines()[0])
    assert first["request_id"] == "req-7"

    def replies(*flags):
        return json.loads(toolrepair(tmp_path, "report", "--json", *flags).stdout)["models"][0]["replies"]

    assert [replies("--session", first["session"]), replies("--session", "last"), replies("--since", "1h")] == [1, 2, 3]
    assert "none of the 3 records" in toolrepair(tmp_path, "report", "--until", "1h").stderr


@pytest.mark.parametrize(
    ("damage", "status", "message"),
    [("lost", 1, "has lost its key"), ("wrong", 1, "is not that of its certificate"), ("old", 0, "the CA expires on")],
)
def test_a_damaged_or_ageing_ca_gets_a_clear_message(tmp_path, lasting_ca, damage, status, message):
    folder, command = lasting_ca
    authority.create(folder, [], days=5 if damage == "old" else 90)
    key = folder / authority.KEY_FILE
    if damage == "lost":
        key.unlink()
    elif damage == "wrong":
        authority.create(tmp_path / "other", [], days=90)
        secret = (tmp_path / "other" / authority.KEY_FILE).read_text().partition("-----BEGIN CERT")[0]
        key.write_text(secret + (folder / authority.CERTIFICATE_FILE).read_text())
    ended = command("--quiet")
    assert (ended.returncode, ended.stderr.count("\n")) == (status, 1)
    assert message in ended.stderr and "toolrepair certs --force" in ended.stderr
