"""Flows that `run` and `serve` save."""

import re
import subprocess
import time
from pathlib import Path

from rig.agents import agent_command, run_agent
from rig.provider import Response
from rig.proxy import BIN, NOTHING, clean_environment, is_private, needs_posix, toolrepair
from rig.replies import LEAK, LEAKED_CALL, Answer, Refused, chunks, request
from rig.scenes import TOKEN

WITH_TOKEN = f"""
import urllib.request
opener = urllib.request.build_opener()
opener.addheaders = [("authorization", "Bearer {TOKEN}"), ("x-custom", "{TOKEN[::-1]}")]
urllib.request.install_opener(opener)
"""


def test_a_saved_flow_holds_what_the_provider_sent_for_every_attempt(tmp_path, provider):
    provider.answer_in_turn(Refused("unknown role: developer"), Answer("Let me read it."), Answer(LEAK))
    body = request("chat", False, messages=[{"role": "developer", "content": "Hi."}])
    calls, said = run_agent(tmp_path, [provider.url], "-w", "flows", body=body)
    assert calls == [[LEAKED_CALL]] and is_private(tmp_path / "flows")
    shown = toolrepair(tmp_path, "explain", "flows").stdout
    assert all(words in shown for words in ("unknown role: developer", "| Let me read it.", "| <function=read>"))
    assert "outcome=mended rules=role-developer status=400" in Path(said.split()[-1]).read_text("utf-8")
    assert (
        "1 request mended, 0 refused; replies that would stop the agent: announced 1; asked again 2, helped 2"
        in toolrepair(tmp_path, "report").stdout
    )


def test_saved_sessions_are_private_hold_no_key_and_are_added_to(tmp_path, provider):
    provider.script = Refused(f"No such key: {TOKEN}", 401)
    (old := tmp_path / time.strftime("%Y.flows")).touch(0o644)
    for _ in range(2):
        run_agent(tmp_path, [provider.url], "-w", "%Y.flows", "--set", "hardump=s.har", before=WITH_TOKEN)
    for file in (old, tmp_path / "s.har", tmp_path / "s-2.har"):
        assert is_private(file) and b"No such key" in file.read_bytes()
        assert not re.search(f"{TOKEN}|{TOKEN[::-1]}".encode(), file.read_bytes())
    assert toolrepair(tmp_path, "explain", old).stdout.count("== ") == 2


def test_two_runs_share_a_file_and_a_torn_one_gives_its_whole_flows(tmp_path, leaking):
    command = [BIN / "toolrepair", "run", "-w", "s", "--", *agent_command([leaking.url] * 5)]
    runs = [subprocess.Popen(command, cwd=tmp_path, env=clean_environment(tmp_path)) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    (tmp_path / "s").write_bytes(torn := (tmp_path / "s").read_bytes()[:-50])
    ended = toolrepair(tmp_path, "explain", "s")
    assert ended.stdout.count("recovered read") == 9 and "torn after 9 whole flows" in ended.stderr
    assert "name another" in toolrepair(tmp_path, "run", "-w", "s", "--", *NOTHING).stderr
    assert (tmp_path / "s").read_bytes() == torn


@needs_posix
def test_a_full_disk_costs_one_warning_and_no_traffic(tmp_path, leaking):
    calls, said = run_agent(tmp_path, [leaking.url] * 3, "-w", "/dev/full")
    assert calls == [[LEAKED_CALL]] * 3 and said.count("could not be saved") == 1


@needs_posix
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
