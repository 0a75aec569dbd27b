"""`toolrepair explain`."""

import base64
import json

import pytest
from rig.proxy import needs_posix, toolrepair
from rig.replies import APIS, LEAK, Answer, chunks, request
from rig.scenes import LIVE_KEY

SAVED_AS = [
    lambda text: text.encode("utf-8-sig"),
    lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    lambda text: b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200 \r\ncontent-type: text/plain\r\n\r\n" + text.encode(),
]


@pytest.mark.parametrize(
    ("name", "of_the_leak"),
    # mitmdump writes a HAR file when a signal ends it.
    [("flows", "| <function=read>"), pytest.param("har", "what the provider sent is lost", marks=needs_posix)],
)
def test_explain_reads_what_mitmproxy_saves(recorded, name, of_the_leak):
    shown = toolrepair(recorded, "explain", name).stdout
    assert shown.count(" UTC 127.0.0.1") == 3 and "== 3. 20" in shown
    assert of_the_leak in toolrepair(recorded, "explain", name, "--only", "2").stdout
    assert "'path' is a required property" in shown


def test_explain_reads_a_browsers_har(tmp_path):
    content = {"encoding": "base64", "text": base64.b64encode(b"".join(chunks("anthropic", Answer(LEAK)))).decode()}
    sent = {"url": f"https://a.test/v1/messages?key={LIVE_KEY}", "postData": {"text": json.dumps(request("anthropic"))}}
    har = {"log": {"entries": [{"request": sent, "response": {"status": 200, "content": content}}]}}
    shown = toolrepair(tmp_path, "explain", "-", stdin=json.dumps(har)).stdout
    assert "recovered read" in shown and LIVE_KEY not in shown


def test_explain_reads_a_body_from_a_bug_report(tmp_path):
    pasted = f"# What came back\n```json\n{chunks('chat', Answer(LEAK), False)[0].decode()}\n```\n"
    assert "recovered read" in toolrepair(tmp_path, "explain", "-", stdin=pasted).stdout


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
