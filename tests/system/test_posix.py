"""Signals and job control under `run`."""

import os
import select
import signal
import subprocess

import pytest
from rig.agents import agent_command
from rig.proxy import BIN, clean_environment, needs_posix
from rig.replies import LEAK, Answer, request

pytestmark = needs_posix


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
    ours, theirs = os.openpty()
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
    ours, theirs = os.openpty()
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
