"""`toolrepair run`: the agent's traffic is repaired, its world stays as it was, and nothing is left."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from rig.agents import AGENT, agent_command, run_agent
from rig.core import hear
from rig.proxy import BIN, NOTHING, ROOT, clean_environment, is_private, mitmdump, needs_posix, toolrepair, until
from rig.replies import LEAK, LEAKED_CALL, Answer

from mitm_toolrepair.cli.run.command import hosts_of, through_proxy
from mitm_toolrepair.proxy.hosts import base_urls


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


def proxy_of(home):
    (proxy,) = json.loads(toolrepair(home, "status", "--json").stdout)["proxies"]
    return psutil.Process(proxy["pid"])


def variables_under(home, *flags, **variables):
    command = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    return json.loads(toolrepair(home, "run", *flags, "--", *command, **variables).stdout)


def test_run_repairs_the_host_of_a_base_url_despite_no_proxy(tmp_path, secure_url, certificate):
    variables = {"OPENAI_BASE_URL": secure_url, "SSL_CERT_FILE": str(certificate.with_suffix(".crt")), "NO_PROXY": "*"}
    calls, said = run_agent(tmp_path, [secure_url], **variables)
    assert calls == [[LEAKED_CALL]]
    assert "1 reply; 1 recovered (qwen)" in said
    assert "outcome=recovered" in Path(said.split()[-1]).read_text("utf-8")
    assert "100.0%" in toolrepair(tmp_path, "report").stdout


def test_run_tunnels_other_hosts_with_their_ca_and_says_what_to_add(tmp_path, secure_url, certificate):
    calls, said = run_agent(tmp_path, [secure_url], SSL_CERT_FILE=str(certificate.with_suffix(".crt")))
    assert calls == [[]]
    assert "tunnelled localhost, unread" in said and "--host localhost;" not in said


ONCE_WITH_ONLY_THE_PROVIDERS_CA = """
import contextlib, ssl, sys, urllib.request
context = ssl.create_default_context(cafile={!r})
with contextlib.suppress(OSError):
    urllib.request.urlopen(sys.argv[2], context=context)
"""


def test_an_agent_that_refuses_the_ca_goes_on_unrepaired(tmp_path, secure_url, certificate):
    own = str(certificate.with_suffix(".crt"))
    before = ONCE_WITH_ONLY_THE_PROVIDERS_CA.format(own) + "ssl._create_default_https_context = lambda: context"
    calls, said = run_agent(tmp_path, [secure_url], before=before, OPENAI_BASE_URL=secure_url, SSL_CERT_FILE=own)
    assert calls == [[]]
    assert "refused the CA, so localhost was passed on unrepaired" in said and "--host" not in said


def test_a_later_client_that_refuses_the_ca_does_not_end_the_repairs(tmp_path, secure_url, certificate):
    own = str(certificate.with_suffix(".crt"))
    before = AGENT + ONCE_WITH_ONLY_THE_PROVIDERS_CA.format(own)
    calls, said = run_agent(tmp_path, [secure_url], before=before, OPENAI_BASE_URL=secure_url, SSL_CERT_FILE=own)
    assert calls == [[LEAKED_CALL]] * 2 and "refused the CA" not in said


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


def test_only_entries_that_hide_a_provider_leave_no_proxy():
    given = {"NO_PROXY": "localhost, .openai.com,10.0.0.0/8,intranet.test,llm.test:443"}
    assert through_proxy(given, 1, ["llm.test"])["no_proxy"] == "localhost,10.0.0.0/8,intranet.test"
    local = through_proxy(given, 1, ["llm.test"], has_local_provider=True)
    assert local["no_proxy"] == "10.0.0.0/8,intranet.test"


def test_only_base_urls_of_models_are_matched():
    given = {
        "ANTHROPIC_BASE_URL": "https://a.test/v1",
        "OLLAMA_HOST": "b.test:11434",
        "JIRA_BASE_URL": "https://c.test",
    }
    assert hosts_of(base_urls(given).values()) == ["a.test", "b.test"]


def test_a_dead_port_fails_for_the_agent_too(tmp_path, dead_address):
    code = "import http.client, os\nc = http.client.HTTPConnection(os.environ['HTTP_PROXY'][7:])\n"
    code += f"c.request('GET', 'http://{dead_address}/')\nprint(c.getresponse().status)"
    ended = toolrepair(tmp_path, "run", "--", sys.executable, "-c", code)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert "RemoteDisconnected" in ended.stderr


def test_an_agent_that_ignores_the_proxy_is_reached_through_its_base_url(tmp_path, leaking):
    direct = "import os, sys\nsys.argv.append(os.environ['OPENAI_BASE_URL'])\nos.environ['no_proxy'] = '*'\n"
    assert run_agent(tmp_path, [], "--redirect", before=direct, OPENAI_BASE_URL=leaking.url)[0] == [[LEAKED_CALL]]
    calls, said = run_agent(tmp_path, [leaking.url], before="import os\nos.environ['no_proxy'] = '*'\n")
    assert calls == [[]] and "Go never proxies loopback" in said


def test_a_proxy_that_dies_is_started_again(tmp_path, leaking):
    with waiting_run(tmp_path, urls=[leaking.url]) as run:
        run.stdout.readline()
        proxy_of(tmp_path).kill()
        assert "was started again" in run.stderr.readline()
        reply, _ = run.communicate("\n")
    assert hear("chat", reply.encode(), False).calls == [LEAKED_CALL]


def test_runs_ca_is_private_and_all_is_gone_afterwards(tmp_path):
    with waiting_run(tmp_path) as run:
        folder, proxy = Path(run.stdout.readline().strip()).parent, proxy_of(tmp_path)
        assert is_private(folder) and is_private(folder / "mitmproxy-ca.pem") and folder.is_relative_to(tmp_path)
        run.communicate("\n")
    assert not folder.exists() and not proxy.is_running()


def test_the_next_run_removes_the_ca_of_a_killed_one_and_not_of_a_live_one(tmp_path):
    (killed := tmp_path / "toolrepair-run-killed").mkdir()
    for name in ("mitmproxy-ca.pem", "launcher.lock", "proxy.lock"):
        (killed / name).touch()
    with waiting_run(tmp_path) as alive:
        folder = Path(alive.stdout.readline().strip()).parent
        assert not killed.exists()
        toolrepair(tmp_path, "run", "--", *NOTHING)
        assert folder.exists()
        alive.communicate("\n")


@needs_posix
def test_the_proxy_of_a_killed_run_cleans_up_once_its_agent_ends(tmp_path):
    with waiting_run(tmp_path) as run:
        folder = Path(run.stdout.readline().strip()).parent
        run.kill()
        until(lambda: "has ended, and the proxy stays" in toolrepair(tmp_path, "status").stdout)
        run.communicate("\n")
    until(lambda: not folder.exists())


def test_a_child_that_outlives_the_agent_keeps_its_proxy(tmp_path, leaking):
    child = agent_command([leaking.url], "import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)\n")
    agent = f"import subprocess as s; s.Popen({child}, stdin=s.DEVNULL, stdout=open('heard', 'w'), stderr=s.STDOUT)"
    ended = toolrepair(tmp_path, "run", "--", sys.executable, "-c", agent)
    assert "keeps the proxy" in ended.stderr and "NO_PROXY" not in ended.stderr
    assert "has ended, and the proxy stays for process" in toolrepair(tmp_path, "status").stdout
    (folder,) = tmp_path.glob("toolrepair-run-*")
    (tmp_path / "go").touch()
    until(lambda: not folder.exists())
    assert json.loads((tmp_path / "heard").read_text("utf-8"))["choices"][0]["message"]["tool_calls"]


def test_variables_are_redirected_only_if_that_is_asked_and_only_a_providers(tmp_path):
    others = {"AI_DB_HOST": "127.0.0.1:5432", "QWEN_UPDATE_BASE_URL": "http://127.0.0.1:1"}
    given = others | {"CODE_ASSIST_ENDPOINT": "http://127.0.0.1:2", "OLLAMA_HOST": "[::]:11434"}
    for flags, kept in (((), given), (("--redirect",), others)):
        seen = variables_under(tmp_path, *flags, NO_PROXY="localhost", **given)
        assert {name: value for name, value in given.items() if seen[name] == value} == kept
        assert not seen.get("NO_PROXY")


def test_no_proxy_keeps_loopback_while_no_provider_is_there(tmp_path):
    assert variables_under(tmp_path, NO_PROXY="localhost")["NO_PROXY"] == "localhost"


def test_a_home_that_cannot_be_used_does_not_keep_the_agent_from_its_repairs(tmp_path, leaking):
    (home := tmp_path / "file").touch()
    calls, said = run_agent(tmp_path, [leaking.url], HOME=str(home), USERPROFILE=str(home))
    assert calls == [[LEAKED_CALL]] and "has no console log" in said


def test_the_summary_names_the_host_that_got_the_models_requests_and_no_other(tmp_path, leaking):
    flags = ["-s", ROOT / "tests/rig/to_loopback.py"]
    telemetry = "import socket, os\ns = socket.create_connection(os.environ['HTTP_PROXY'][7:].split(':'))\n"
    telemetry += "s.sendall(b'GET http://stats.test:1/ HTTP/1.1\\r\\n\\r\\n'); s.recv(9)\n"
    with mitmdump(tmp_path / "network", *flags, addon=None) as network:
        url = f"http://lan.test:{leaking.server_port}"
        calls, said = run_agent(tmp_path, [url], before=telemetry, HTTP_PROXY=network.url)
    assert calls == [[]] and "add --host lan.test" in said and "stats.test" not in said
