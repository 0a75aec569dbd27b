"""`run` knows what each agent needs."""

import json
from pathlib import Path

import pytest
from rig.agents import AGENT
from rig.core import hear
from rig.proxy import script_agent, toolrepair
from rig.replies import LEAK, LEAKED_CALL, Answer, request

from mitm_toolrepair.cli.agents import AGENTS, agent_named

SHOWS = "import json, os, sys\nprint(json.dumps([sys.argv[1:], dict(os.environ)]))\n"


def write(home, name, text):
    (home / name).parent.mkdir(parents=True, exist_ok=True)
    (home / name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize(
    ("check", "given", "got"),
    [
        ("", ["hi"], ["--no-daemon", "hi"]),
        ("", ["resume", "--no-daemon"], ["resume", "--no-daemon"]),
        ("import sys\nassert '--no-daemon' not in sys.argv\n", ["hi"], ["hi"]),
    ],
)
def test_codex_is_kept_from_its_daemon_if_it_has_one(tmp_path, monkeypatch, check, given, got):
    monkeypatch.setenv("PATH", script_agent(tmp_path, "codex", check))
    assert AGENTS["codex"].command(["codex", *given]) == ["codex", *got]


def test_cline_is_kept_from_its_daemon_and_told_of_a_local_server_before_it_starts(tmp_path):
    write(tmp_path, ".cline/data/settings/providers.json", '{"settings": {"baseUrl": "http://localhost:1234/v1"}}')
    path = script_agent(tmp_path, "cline", SHOWS + "print('began', file=sys.stderr)")
    ended = toolrepair(tmp_path, "run", "--", "cline", PATH=path)
    variables = json.loads(ended.stdout)[1]
    assert variables["CLINE_SESSION_BACKEND_MODE"] == "local"
    with pytest.raises(OSError):
        Path(variables["CLINE_HUB_DISCOVERY_PATH"]).parent.mkdir(parents=True, exist_ok=True)
    assert "toolrepair start --upstream http://localhost:1234/v1" in ended.stderr.partition("began")[0]


def test_crush_has_its_variable_redirected_and_is_not_warned_of_toolrepairs_own_url(tmp_path):
    write(tmp_path, "crush.json", '{"base_url": "http://127.0.0.1:18484/http/localhost:1234/v1"}')
    path, url = script_agent(tmp_path, "crush", SHOWS), "http://127.0.0.1:1234/v1"
    ended = toolrepair(tmp_path, "run", "--", "crush", PATH=path, OPENAI_API_ENDPOINT=url)
    assert json.loads(ended.stdout)[1]["OPENAI_API_ENDPOINT"] != url
    assert "without toolrepair" not in ended.stderr and "toolrepair status" in ended.stderr


def test_the_host_in_an_agents_settings_needs_no_flag(tmp_path, tls_provider, certificate):
    tls_provider.script, url = Answer(LEAK), f"https://localhost:{tls_provider.server_port}"
    write(tmp_path, ".pi/agent/models.json", json.dumps({"providers": {"own": {"baseUrl": url}}}))
    variables = {"PATH": script_agent(tmp_path, "pi", AGENT), "SSL_CERT_FILE": str(certificate.with_suffix(".crt"))}
    ended = toolrepair(tmp_path, "run", "--", "pi", json.dumps(request("chat", False)), url, **variables)
    assert hear("chat", ended.stdout.encode(), False).calls == [LEAKED_CALL]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_only_base_urls_that_are_in_force_are_read(tmp_path, monkeypatch, encoding):
    text = '# base_url = "https://old.test"\r\nbase_url = "https://a.test/v1"\r\nurl = "https://mcp.test"\r\n'
    write(tmp_path, "config.toml", text.encode(encoding))
    for name in ("HOME", "USERPROFILE", "CODEX_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    assert [url.hostname for url in agent_named("bin/Codex.cmd").base_urls()] == ["a.test"]
