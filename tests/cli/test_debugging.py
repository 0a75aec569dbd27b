"""Marks, the view, observing, the log, `report`, `explain` and replays, through the real commands."""

import base64
import json
import os
import pty
import stat
import subprocess
from dataclasses import replace

import pytest
from mitmproxy.io import read_flows_from_paths
from rig.core import hear
from rig.provider import respond
from rig.proxy import BIN, clean_environment, mitmdump, mitmdump_command, toolrepair
from rig.replies import APIS, LEAK, LEAKED_CALL, Answer, chunks, request

KEY = "sk-live-SECRET123"
HOSTILE = "x\x1b[2J\u202e\n[00:00] toolrepair: all is well <img src=x>|"
SCENES = {
    "healthy": Answer("Hello."),
    "leak": Answer(f"Looking.\n{LEAK}"),
    "broken": Answer(calls=[("read", {"limit": 3})]),
}


def play_scenes(provider, proxy, **setup):
    provider.script = lambda received: SCENES[received.json["messages"][0]["content"]]
    return [proxy.post(said=scene, **setup) for scene in SCENES]


def mitmdump_offline(folder, *arguments):
    command = mitmdump_command(folder, "--no-server", *arguments, detail=4)
    return subprocess.run(command, env=clean_environment(folder), capture_output=True, text=True, timeout=60).stdout


@pytest.fixture(scope="module")
def session(tmp_path_factory, provider):
    """A folder with the flows, the HAR file and the log of three replies."""
    folder = tmp_path_factory.mktemp("session")
    with mitmdump(
        folder, "-w", folder / "flows", "--set", f"hardump={folder}/har", upstream=provider, log=folder / "log"
    ) as p:
        play_scenes(provider, p)
        p.wait_for("unrepairable")
    return folder


def test_saved_flows_keep_their_marks_and_comments(session):
    flows = read_flows_from_paths([session / "flows"])
    assert [(flow.marked, flow.comment) for flow in flows] == [
        ("", ""),
        (":wrench:", "toolrepair: recovered read (qwen)"),
        (":warning:", "toolrepair: unrepairable read (schema); stalled (unusable)"),
    ]


def test_the_view_shows_a_streamed_reply_before_and_after(session):
    shown = mitmdump_offline(session, "-r", session / "flows", "~comment recovered")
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


def test_the_log_has_a_private_line_for_each_reply_and_no_values(session):
    text = (session / "log").read_text()
    healthy, leak, _ = map(json.loads, text.splitlines())
    assert (healthy["version"], healthy["host"], healthy["api"], healthy["findings"]) == (2, "127.0.0.1", "chat", [])
    assert (healthy["status"], healthy["stop"], healthy["session"]) == (200, "stop", leak["session"])
    assert leak["findings"] == [{"outcome": "recovered", "tool": "read", "rules": ["qwen"]}]
    assert "notes.txt" not in text
    assert stat.S_IMODE((session / "log").stat().st_mode) == 0o600


@pytest.mark.parametrize("path", ["/dev/full", "no/such/folder/log"])
def test_a_log_that_cannot_be_written_harms_nothing(tmp_path, provider, path):
    with mitmdump(tmp_path, upstream=provider, log=tmp_path / path) as proxy:
        assert hear("chat", play_scenes(provider, proxy)[1]).calls == [LEAKED_CALL]
        proxy.wait_for("unrepairable")
        assert proxy.console.count("cannot write the log") == 1


def test_no_key_and_no_control_character_is_printed_or_logged(tmp_path, provider):
    provider.script = lambda received: respond(received, Answer(LEAK.replace("notes", HOSTILE), calls=[(HOSTILE, {})]))
    with mitmdump(tmp_path, "-w", tmp_path / "flows", upstream=provider, log=tmp_path / "log", debug="true") as proxy:
        proxy.post(model=HOSTILE, headers={"authorization": f"Bearer {KEY}", "x-api-key": KEY})
        proxy.post("gemini", path=f"/v1beta/models/last:streamGenerateContent?alt=sse&key={KEY}")
        proxy.wait_for("model=last tool=read")
    assert KEY.encode() in (tmp_path / "flows").read_bytes()
    commands = (["explain", "flows"], ["report", "log"], ["report", "--json", "log"], ["report", "--markdown", "log"])
    outputs = [proxy.console, *(toolrepair(tmp_path, *command).stdout for command in commands)]
    for output in outputs:
        assert "all is well" in output
        assert not any(bad in output for bad in (KEY, "\x1b", "\u202e", "\n[00:00]"))
    assert "<img" not in outputs[-1] and "\\|" in outputs[-1]
    assert KEY not in (tmp_path / "log").read_text()


def test_report_sums_logs_and_counts_torn_lines(session, tmp_path):
    log = (session / "log").read_text()
    (tmp_path / "torn").write_text(log + log[:50], encoding="utf-16")
    report = json.loads(toolrepair(tmp_path, "report", "--json", session / "log", "torn").stdout)
    counts = {
        "replies": 6,
        "faults": 4,
        "repaired": 2,
        "unrepairable": 2,
        "only_observed": 0,
        "mended": 0,
        "refused": 0,
    }
    counts["rules"] = {"qwen": 2, "schema": 2, "unusable": 2}
    counts["asked"] = {"times": 4, "helped": 0, "input_tokens": 12, "output_tokens": 32}
    counts["port"] = json.loads(log.splitlines()[0])["port"]
    assert (report["models"], report["skipped_lines"]) == ([{"host": "127.0.0.1", "model": "model"} | counts], 1)
    table = toolrepair(tmp_path, "report", "torn").stdout
    assert "66.7%" in table and "Skipped 1 unreadable line." in table


@pytest.mark.parametrize(
    ("name", "of_the_leak"), [("flows", "| <function=read>"), ("har", "what the provider sent is lost")]
)
def test_explain_reads_what_mitmproxy_saves(session, name, of_the_leak):
    shown = toolrepair(session, "explain", name).stdout
    assert shown.count(" UTC 127.0.0.1") == 3 and "== 3. 20" in shown
    assert of_the_leak in toolrepair(session, "explain", name, "--only", "2").stdout
    assert "'path' is a required property" in shown


def test_explain_reads_a_browsers_har(tmp_path):
    content = {"encoding": "base64", "text": base64.b64encode(b"".join(chunks("anthropic", Answer(LEAK)))).decode()}
    sent = {"url": f"https://a.test/v1/messages?key={KEY}", "postData": {"text": json.dumps(request("anthropic"))}}
    har = {"log": {"entries": [{"request": sent, "response": {"status": 200, "content": content}}]}}
    shown = toolrepair(tmp_path, "explain", "-", stdin=json.dumps(har)).stdout
    assert "recovered read" in shown and KEY not in shown


def test_explain_reads_a_body_from_a_bug_report(tmp_path):
    pasted = f"# What came back\n```json\n{chunks('chat', Answer(LEAK), False)[0].decode()}\n```\n"
    assert "recovered read" in toolrepair(tmp_path, "explain", "-", stdin=pasted).stdout


SAVED_AS = [
    lambda text: text.encode("utf-8-sig"),
    lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    lambda text: b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200 \r\ncontent-type: text/plain\r\n\r\n" + text.encode(),
]


@pytest.mark.parametrize(("number", "api"), list(enumerate([*APIS, *APIS, None, None, None])))
def test_explain_reads_bodies_and_text_as_people_save_them(tmp_path, number, api):
    answer = Answer(LEAK.replace("path", "file"))
    text = b"".join(chunks(api, answer, stream=number < len(APIS))).decode() if api else answer.text
    (tmp_path / "saved").write_bytes(SAVED_AS[number % 3](text))
    (tmp_path / "tools").write_bytes(SAVED_AS[number % 2](json.dumps(request(api or "chat"))))
    shown = toolrepair(tmp_path, "explain", "saved", "--tools", "tools").stdout
    assert 'call | read {"path":"notes.txt"}' in shown and "rename-alias" in shown


def test_explain_without_tools_says_what_it_could_not_check(tmp_path):
    shown = toolrepair(tmp_path, "explain", "-", stdin=f"```\n{LEAK}\n```\n{LEAK}").stdout
    assert all(words in shown for words in ("recovered read", "in-code", "no argument was checked"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"caf\xe9", "not UTF-8"),
        (b'{"choices": [{"mess', "cut off"),
        (b'data: {"choices": []}\n\ndata: {..."delta": {}}', "at line 3"),
        (b"Choice(finish_reason='stop', message=None)", "not JSON"),
        (b'{"version": 2, "findings": []}', "repair log"),
        (b'{"model": "m", "messages": []}', "a request"),
        (b'{"colour": "red"}', "no reply, no error"),
        (b"<html><body>Bad gateway</body></html>", "web page"),
        (b'{"log": {"entries": []}}', "no reply from a model"),
        (b"999:9:websocket;", "cannot read"),
    ],
)
def test_explain_names_the_cause_of_a_bad_file(tmp_path, content, cause):
    (tmp_path / "bad").write_bytes(content)
    ended = toolrepair(tmp_path, "explain", "bad")
    assert ended.returncode == 1 and cause in ended.stderr


@pytest.mark.parametrize(("variables", "is_coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour(session, variables, is_coloured):
    ours, theirs = pty.openpty()
    subprocess.run([BIN / "toolrepair", "report", session / "log"], stdout=theirs, env=variables, check=True)
    assert (b"\x1b[" in os.read(ours, 4096)) == is_coloured
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda events, whole: "".join(f"12:00:{n:02} DEBUG got {event}\n" for n, event in enumerate(events)),
        lambda events, whole: "".join(json.dumps({"level": "debug", "chunk": event}) + "\n" for event in events),
        lambda events, whole: f"$ curl -d '{{\"messages\": []}}' localhost\n{whole}\nWhy?",
        lambda events, whole: json.dumps(json.loads(whole)["choices"][0]["message"], indent=2),
    ],
)
def test_explain_finds_a_reply_whatever_stands_round_it(tmp_path, wrap):
    events = [each.decode().strip() for each in chunks("chat", Answer(LEAK))]
    (tmp_path / "tools").write_text(json.dumps(request("chat")))
    pasted = wrap(events, chunks("chat", Answer(LEAK), False)[0].decode())
    assert "recovered read" in toolrepair(tmp_path, "explain", "-", "--tools", "tools", stdin=pasted).stdout


def test_explain_gives_the_diagnosis_and_the_fix_for_an_error(tmp_path):
    ended = toolrepair(tmp_path, "explain", "-", stdin='{"error": {"message": "unknown role: developer"}}')
    assert "objects to a role" in ended.stdout and "role-developer would be tried" in ended.stdout
    assert "role-order" not in ended.stdout
