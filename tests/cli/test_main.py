"""What all commands share."""

import os
import subprocess
from pathlib import Path

import pytest
from rig.proxy import ADDON, BIN, NOTHING, needs_posix, toolrepair


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "required: COMMAND"),
        (["run"], 2, "name the agent"),
        (["run", "--", "no-such-agent"], 127, "no-such-agent: command not found"),
        (["run", "--set", "toolrepair_leaks=x", "--", *NOTHING], 2, "takes recover, strip or off"),
        (["run", "--set", "colour=red", "--", *NOTHING], 2, "colour"),
        (["run", "--set", "ssl_insecure=true", "--", *NOTHING], 2, "always verified"),
        (["run", "--set", "confdir=x", "--", *NOTHING], 2, "cannot honour the option confdir"),
        (["report", "--since", "noon", os.devnull], 2, "takes a time"),
        (["run", "--host", "*", "--", *NOTHING], 2, "cannot be limited"),
        (["serve", "--upstream", "example.test"], 2, "takes base URLs"),
        (["serve", "--port", "BUSY"], 1, "already in use by another program"),
        (["run", "--", os.path.join(".", "")], 126, "not executable"),
        (["report"], 1, "there is no log at"),
        (["report", "missing.jsonl"], 1, "missing.jsonl: No such file"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, provider, arguments, status, message):
    ended = toolrepair(tmp_path, *(provider.server_port if word == "BUSY" else word for word in arguments))
    assert (ended.returncode, ended.stderr.count("\n")) == (status, 1)
    assert message in ended.stderr


def test_script_and_version(tmp_path):
    assert Path(toolrepair(tmp_path, "script").stdout.strip()).read_text("utf-8") == ADDON.read_text("utf-8")
    assert toolrepair(tmp_path, "--version").stdout.startswith("toolrepair 0.")


@needs_posix
@pytest.mark.parametrize(("variables", "is_coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour(recorded, variables, is_coloured):
    ours, theirs = os.openpty()
    subprocess.run([BIN / "toolrepair", "report", recorded / "log"], stdout=theirs, env=variables, check=True)
    assert (b"\x1b[" in os.read(ours, 4096)) == is_coloured
    os.close(ours)
    os.close(theirs)
