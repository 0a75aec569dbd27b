"""`toolrepair run`, `serve`, `certs` and `script`, through the real command."""

import os
import pty
import select
import signal
import socket
import ssl
import stat
import subprocess
from pathlib import Path

import pytest
from rig.agents import agent_command, run_agent
from rig.core import hear
from rig.provider import Provider, write_certificate
from rig.proxy import ADDON, BIN, ROOT, clean_environment, mitmdump, started, toolrepair
from rig.replies import LEAK, LEAKED_CALL, Answer, request

from mitm_toolrepair.cli.run import environment
from mitm_toolrepair.proxy import authority


@pytest.fixture
def secure_url(tls_provider):
    tls_provider.script = Answer(LEAK)
    return f"https://localhost:{tls_provider.server_port}"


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


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_run_passes_a_signal_on_and_dies_of_it(tmp_path, number):
    command = [BIN / "toolrepair", "run", "--", "sh", "-c", "echo up; exec sleep 60"]
    environment = clean_environment(tmp_path)
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, start_new_session=True, preexec_fn=default
    ) as p:
        p.stdout.readline()
        p.send_signal(number)
        assert p.wait(30) == -number


def test_ctrl_c_reaches_the_agent_once_and_the_proxy_survives_it(tmp_path, provider):
    provider.script = Answer(LEAK)
    counting = "import signal, time; seen = []; signal.signal(2, lambda *_: seen.append(1)); print('up', flush=True)\n"
    counting += "while not seen: time.sleep(0.05)\ntime.sleep(0.3); print('interrupts', len(seen))\n"
    command = ["toolrepair", "run", "--", *agent_command([provider.url], counting, request("chat"))]
    ours, theirs = pty.openpty()
    environment = clean_environment(tmp_path)
    with subprocess.Popen(command, env=environment, preexec_fn=lambda: os.login_tty(theirs)) as process:
        os.close(theirs)
        with open(ours, "r+b", buffering=0) as terminal:
            assert terminal.readline().strip() == b"up"
            terminal.write(b"\x03")
            assert b"interrupts 1" in terminal.readline()
            assert any(b"tool_calls" in line for line in terminal)
            assert process.wait(30) == 0


def test_job_control_works_as_without_the_wrapper(tmp_path):
    (tmp_path / "agent").write_text("echo up; read word < gate; sleep 0.3; echo resumed; kill -STOP $$; exit 3")
    os.mkfifo(tmp_path / "gate")
    ours, theirs = pty.openpty()
    environment = clean_environment(tmp_path, TERM="dumb")
    with (
        subprocess.Popen(["bash", "--norc"], env=environment, cwd=tmp_path, preexec_fn=lambda: os.login_tty(theirs)),
        open(ours, "r+b", buffering=0) as terminal,
    ):
        os.close(theirs)
        for typed, awaited in [
            (b"toolrepair run -- sh agent\n", b"up"),
            (b"\x1a", b"Stopped"),
            (b"(echo > gate &); fg\n", b"resumed"),
            (b"", b"Stopped"),
            (b"fg; echo status-$?\n", b"status-3"),
        ]:
            terminal.write(typed)
            seen = b""
            while awaited not in seen:
                assert select.select([terminal], [], [], 30)[0], seen
                seen += terminal.read(1)


def test_serve_takes_a_base_url_with_a_path(tmp_path, provider):
    provider.script = Answer(LEAK)
    command = [BIN / "toolrepair", "serve", "--upstream", f"{provider.url}/team/v1/", "--port", "0"]
    with started(command, tmp_path, "base URL") as proxy:
        assert f"{proxy.url}/team/v1\n" in proxy.console
        assert hear("chat", proxy.post(path="/team/v1/chat/completions")).calls == [LEAKED_CALL]
    assert provider.received[-1].path == "/team/v1/chat/completions"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "required: COMMAND"),
        (["run"], 2, "name the agent"),
        (["run", "--", "no-such-agent"], 127, "no-such-agent: command not found"),
        (["run", "--set", "toolrepair_leaks=x", "--", "true"], 2, "takes recover, strip or off"),
        (["run", "--set", "colour=red", "--", "true"], 2, "colour"),
        (["run", "--set", "ssl_insecure=true", "--", "true"], 2, "always verified"),
        (["run", "--set", "confdir=x", "--", "true"], 2, "cannot honour the option confdir"),
        (["report", "--since", "noon", "/dev/null"], 2, "takes a time"),
        (["run", "--host", "*", "--", "true"], 2, "cannot be limited"),
        (["serve", "--upstream", "example.test"], 2, "takes a base URL"),
        (["serve", "--port", "BUSY"], 1, "Address already in use"),
        (["report", "missing.jsonl"], 1, "missing.jsonl: No such file"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, provider, arguments, status, message):
    ended = toolrepair(tmp_path, *(provider.server_port if word == "BUSY" else word for word in arguments))
    assert (ended.returncode, ended.stderr.count("\n")) == (status, 1)
    assert message in ended.stderr


def test_script_and_version(tmp_path):
    assert Path(toolrepair(tmp_path, "script").stdout.strip()).read_text() == ADDON.read_text()
    assert toolrepair(tmp_path, "--version").stdout.startswith("toolrepair 0.")


def test_certs_never_replaces_a_ca_unasked(lasting_ca):
    folder, certs = lasting_ca
    key = folder / authority.KEY_FILE
    assert f"export NODE_EXTRA_CA_CERTS={folder}" in certs().stdout
    first = key.read_bytes()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert certs().returncode == 0
    assert "needs a new CA: toolrepair certs --force --host new.test" in certs("--host", "new.test").stderr
    assert key.read_bytes() == first
    certs("--force", "--host", "new.test")
    assert key.read_bytes() != first and certs("--host", "api.new.test").returncode == 0


@pytest.mark.parametrize(
    ("host", "is_refused"),
    [
        ("api.openai.com", False),
        ("us-east5-aiplatform.googleapis.com", False),
        ("a.corp.test", False),
        ("bank.test", True),
        ("storage.googleapis.com", True),
    ],
)
def test_the_ca_vouches_for_providers_only(tmp_path, host, is_refused):
    authority.create(tmp_path, ["*.corp.test"], days=1)
    forged = write_certificate(tmp_path / "server.pem", [host], signed_by=tmp_path / authority.KEY_FILE)
    client = ssl.create_default_context(cafile=tmp_path / authority.CERTIFICATE_FILE)
    with Provider(forged) as server, socket.create_connection(server.server_address) as connection:
        if is_refused:
            with pytest.raises(ssl.SSLCertVerificationError, match="permitted subtree violation"):
                client.wrap_socket(connection, server_hostname=host)
        else:
            client.wrap_socket(connection, server_hostname=host).close()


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
