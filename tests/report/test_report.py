"""The repair log."""

import json
import sys

import pytest
from rig.agents import run_agent
from rig.core import hear
from rig.provider import respond
from rig.proxy import is_private, mitmdump, needs_posix, toolrepair
from rig.replies import LEAK, LEAKED_CALL, Answer, Refused
from rig.scenes import LIVE_KEY, play_scenes

HOSTILE = "x\x1b[2J\u202e\n[00:00] toolrepair: all is well <img src=x>|"


@pytest.mark.parametrize("debug", ["false", "true"])
def test_an_errors_text_reaches_the_log_only_with_debug(tmp_path, provider, debug):
    provider.script = Refused("Cannot take: my secret plan")
    run_agent(tmp_path, [provider.url], "--set", f"toolrepair_debug={debug}", "--set", "toolrepair_log=log")
    assert ("secret plan" in (tmp_path / "log").read_text("utf-8")) == (debug == "true")


def test_the_log_has_a_private_line_for_each_reply_and_no_values(recorded):
    text = (recorded / "log").read_text("utf-8")
    healthy, leak, _ = map(json.loads, text.splitlines())
    assert (healthy["version"], healthy["host"], healthy["api"], healthy["findings"]) == (2, "127.0.0.1", "chat", [])
    assert (healthy["status"], healthy["stop"], healthy["session"]) == (200, "stop", leak["session"])
    assert leak["findings"] == [{"outcome": "recovered", "tool": "read", "rules": ["qwen"]}]
    assert "notes.txt" not in text
    assert is_private(recorded / "log")


@pytest.mark.parametrize("path", [pytest.param("/dev/full", marks=needs_posix), f"{sys.executable}/log"])
def test_a_log_that_cannot_be_written_harms_nothing(tmp_path, provider, path):
    with mitmdump(tmp_path, upstream=provider, log=tmp_path / path) as proxy:
        assert hear("chat", play_scenes(provider, proxy)[1]).calls == [LEAKED_CALL]
        proxy.wait_for("unrepairable")
        assert proxy.console.count("cannot write the log") == 1


def test_no_key_and_no_control_character_is_printed_or_logged(tmp_path, provider):
    provider.script = lambda received: respond(received, Answer(LEAK.replace("notes", HOSTILE), calls=[(HOSTILE, {})]))
    with mitmdump(tmp_path, "-w", tmp_path / "flows", upstream=provider, log=tmp_path / "log", debug="true") as proxy:
        proxy.post(model=HOSTILE, headers={"authorization": f"Bearer {LIVE_KEY}", "x-api-key": LIVE_KEY})
        proxy.post("gemini", path=f"/v1beta/models/last:streamGenerateContent?alt=sse&key={LIVE_KEY}")
        proxy.wait_for("model=last tool=read")
    assert LIVE_KEY.encode() in (tmp_path / "flows").read_bytes()
    commands = (["explain", "flows"], ["report", "log"], ["report", "--json", "log"], ["report", "--markdown", "log"])
    outputs = [proxy.console, *(toolrepair(tmp_path, *command).stdout for command in commands)]
    for output in outputs:
        assert "all is well" in output
        assert not any(bad in output for bad in (LIVE_KEY, "\x1b", "\u202e", "\n[00:00]"))
    assert "<img" not in outputs[-1] and "\\|" in outputs[-1]
    assert LIVE_KEY not in (tmp_path / "log").read_text("utf-8")
