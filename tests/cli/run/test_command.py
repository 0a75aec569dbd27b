"""`toolrepair run`: the agent's traffic is repaired, its world stays as it was, and nothing is left."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from rig.agents import agent_command, run_agent
from rig.core import hear
from rig.proxy import BIN, ROOT, clean_environment, mitmdump, toolrepair, until
from rig.replies import LEAK, LEAKED_CALL, Answer

from mitm_toolrepair.cli.run import environment


@pytest.fixture
def secure_url(tls_provider):
    tls_provider.script = Answer(LEAK)
    return f"https://localhost:{tls_provider.server_port}"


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


def test_run_repairs_the_host_of_a_base_url_despite_no_proxy(tmp_path, secure_url, certificate):
    variables = {"OPENAI_BASE_URL": secure_url, "SSL_CERT_FILE": str(certificate.with_suffix(".crt")), "NO_PROXY": "*"}
    calls, said = run_agent(tmp_path, [secure_url], **variables)
    assert calls == [[LEAKED_CALL]]
    assert "1 reply; 1 recovered (qwen)" in said
    assert "outcome=recovered" in Path(said.split()[-1]).read_text()
    assert "100.0%" in toolrepair(tmp_path, "report").stdout


def test_run_tunnels_other_hosts_with_their_ca_and_says_what_to_add(tmp_path, secure_url, certificate):
    calls, said = run_agent(tmp_path, [secure_url], SSL_CERT_FILE=str(certificate.with_suffix(".crt")))
    assert calls == [[]]
    assert "add --host localhost" in said


def test_run_verifies_the_providers_certificate(tmp_path, secure_url):
    calls, said = run_agent(tmp_path, [secure_url], "--host", "localhost")
    assert calls == []
    assert "502" in said


def test_run_chains_an_existing_proxy(tmp_path, provider, tls_provider, certificate):
    provider.script = tls_provider.script = Answer(LEAK)
    flags = [
        "-s",
        ROOT / "tests/rig/to_loopback.py",
        "--proxyauth",
        "me:p@ss",
        "--ignore-hosts",
        f":{tls_provider.server_port}",
    ]
    with mitmdump(tmp_path / "corporate", *flags, addon=None) as corporate:
        url = f"http://me:p%40ss@127.0.0.1:{corporate.port}"
        # Only the corporate proxy can resolve these names.
        urls = [f"https://{host}:{tls_provider.server_port}" for host in ("llm.corp.test", "private.test")]
        urls += [f"http://llm.corp.test:{provider.server_port}", provider.url]
        variables = {"HTTPS_PROXY": url, "HTTP_PROXY": url, "SSL_CERT_FILE": str(certificate.with_suffix(".crt"))}
        calls, said = run_agent(tmp_path, urls, "--host", "llm.corp.test", **variables)
    assert calls == [[LEAKED_CALL], [], [LEAKED_CALL], [LEAKED_CALL]], said
    assert "proxy-authorization" not in provider.received[-1].headers | tls_provider.received[-1].headers


def test_runs_ca_is_private_and_all_is_gone_afterwards(tmp_path):
    script = 'd=$(dirname "$SSL_CERT_FILE"); ls -ld "$d" "$d/mitmproxy-ca.pem"; echo "$HTTPS_PROXY"; exit 7'
    ended = toolrepair(tmp_path, "run", "--", "sh", "-c", script)
    folder, key, url = ended.stdout.splitlines()
    assert (ended.returncode, folder[:10], key[:10]) == (7, "drwx------", "-rw-------")
    assert not Path(folder.split()[-1]).exists()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))


def test_only_entries_that_hide_a_provider_leave_no_proxy():
    given = {"NO_PROXY": "localhost, .openai.com,10.0.0.0/8,intranet.test,llm.test:443"}
    assert environment.through_proxy(given, 1, ["llm.test"])["no_proxy"] == "localhost,10.0.0.0/8,intranet.test"
    local = environment.through_proxy(given, 1, ["llm.test"], has_local_provider=True)
    assert local["no_proxy"] == "10.0.0.0/8,intranet.test"


def test_only_base_urls_of_models_are_matched():
    given = {
        "ANTHROPIC_BASE_URL": "https://a.test/v1",
        "OLLAMA_HOST": "b.test:11434",
        "JIRA_BASE_URL": "https://c.test",
    }
    assert environment.base_url_hosts(given) == ["a.test", "b.test"]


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


def test_a_child_that_outlives_the_agent_keeps_its_proxy(tmp_path, leaking):
    script = '(while [ ! -e go ]; do sleep 0.1; done; "$@" > heard) >/dev/null 2>&1 &'
    ended = toolrepair(tmp_path, "run", "--", "sh", "-c", script, "sh", *agent_command([leaking.url]))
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
