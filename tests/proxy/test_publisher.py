"""What the console and a flow are told, and that no fault there reaches traffic."""

import socket
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import httpx
import psutil
import pytest
from mitmproxy.io import read_flows_from_paths
from rig.core import hear
from rig.provider import Response
from rig.proxy import ADDON, BIN, clean_environment, mitmdump, mitmdump_command, started, toolrepair
from rig.replies import APIS, LEAK, LEAKED_CALL, Answer, Refused, chunks, path_of, request
from rig.scenes import MISNAMED, SCENES, TOKEN, play_scenes


def mitmdump_offline(folder, *arguments):
    command = mitmdump_command(folder, "--no-server", *arguments, detail=4)
    return subprocess.run(command, env=clean_environment(folder), capture_output=True, text=True, timeout=60).stdout


@pytest.mark.parametrize("detail", [1, 3])
def test_plain_mitmdump_is_on_loopback_and_prints_no_key(tmp_path, provider, detail):
    provider.script = Refused(f"Wrong key {TOKEN[:12]}...", 401)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [BIN / "mitmdump", "-s", ADDON, "-p", str(port), "--mode", f"reverse:{provider.url}"]
    flags = ["--flow-detail", str(detail), "--set", "toolrepair_debug=true"]
    with started([*command, *flags], tmp_path, r"(?s)(?=.*toolrepair \d)(?=.*at 127.0.0.1)", COLUMNS="300") as proxy:
        sockets = [each for each in psutil.net_connections() if each.laddr and each.laddr.port == port]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        proxy.post(path=f"/v1/chat/completions?key={TOKEN}", headers={"x-api-key": TOKEN})
        proxy.wait_for("<< 401")
    assert TOKEN[:12] not in proxy.console


def test_saved_flows_keep_their_marks_and_comments(recorded):
    flows = read_flows_from_paths([recorded / "flows"])
    assert [(flow.marked, flow.comment) for flow in flows] == [
        ("", ""),
        (":wrench:", "toolrepair: recovered read (qwen)"),
        (":warning:", "toolrepair: unrepairable read (schema); stalled (unusable)"),
    ]


def test_the_view_shows_a_streamed_reply_before_and_after(recorded):
    shown = mitmdump_offline(recorded, "-r", recorded / "flows", "~comment recovered")
    before, after = shown.split("The provider sent")[1].split("The agent got")
    assert "| <function=read>" in before
    assert 'call | read {"path":"notes.txt"}' in after and "qwen: read qwen markup" in after


def test_flows_that_were_saved_without_the_addon_are_repaired(tmp_path, provider):
    with mitmdump(tmp_path, "-w", tmp_path / "raw", upstream=provider, addon=None) as bare:
        play_scenes(provider, bare)
    assert "outcome=recovered" in mitmdump_offline(tmp_path, "-r", tmp_path / "raw", "-w", tmp_path / "fixed")
    assert hear("chat", read_flows_from_paths([tmp_path / "fixed"])[1].response.content).calls == [LEAKED_CALL]
    requests_so_far = len(provider.received)
    with mitmdump(tmp_path, "-S", tmp_path / "raw", upstream=provider) as replaying:
        assert hear("chat", replaying.post(said="leak")).calls == [LEAKED_CALL]
    assert len(provider.received) == requests_so_far
    assert "recovered read" in toolrepair(tmp_path, "explain", "raw").stdout


def test_observing_reports_everything_and_changes_nothing(tmp_path, provider):
    with mitmdump(tmp_path, upstream=provider, observe="true") as proxy:
        for stream in (True, False):
            provider.received.clear()
            assert play_scenes(provider, proxy, stream=stream) == [
                b"".join(chunks("chat", replace(each, number=n), stream)) for n, each in enumerate(SCENES.values(), 1)
            ]
        provider.received.clear()
        provider.script = Answer(stop="tools")
        assert proxy.post() == b"".join(chunks("chat", provider.script))
        proxy.wait_for(r"(?s)\(observed\).*outcome=recovered.*outcome=failed")


def test_the_console_names_the_field_that_stayed_broken(session):
    assert "fit the schema: limit fails the schema's type" in session.console


def test_mitmdump_does_not_call_a_streamed_reply_missing(tmp_path, provider):
    provider.script = Response(
        [*chunks("chat", Answer("Some words."), True)[:3], 0.2, *chunks("chat", Answer(LEAK), True)[1:]]
    )
    with mitmdump(tmp_path, "--flow-detail", "1", upstream=provider) as proxy:
        proxy.post()
        proxy.wait_for(r"200 OK \(streamed\)")


def test_a_console_that_lacks_a_character_stops_nothing(tmp_path, provider):
    provider.script = MISNAMED
    with mitmdump(tmp_path, upstream=provider, variables={"PYTHONIOENCODING": "ascii"}) as proxy:
        assert b"pattern" in proxy.post()
        proxy.wait_for(r"query \\u2192 pattern")


def test_a_fault_in_reporting_stops_nothing(tmp_path, provider):
    provider.script = MISNAMED
    saboteur = tmp_path / "saboteur.py"
    saboteur.write_text("from mitm_toolrepair.proxy import publisher\npublisher.console_lines = None")
    with mitmdump(tmp_path, "-s", saboteur, upstream=provider) as proxy:
        assert b"pattern" in proxy.post()
        proxy.wait_for("cannot report on an exchange: TypeError")


def test_a_server_that_is_down_gives_one_line_in_the_agents_format(tmp_path, dead_address):
    with mitmdump(tmp_path, upstream=SimpleNamespace(url=f"http://{dead_address}")) as proxy:
        replies = {api: httpx.post(proxy.url + path_of(api), json=request(api), trust_env=False) for api in APIS}
    assert all(each.status_code == 502 and f"could not reach {dead_address}" in each.text for each in replies.values())
    assert replies["anthropic"].json()["error"]["type"] == "api_error" and "\n" not in replies["ollama"].json()["error"]
