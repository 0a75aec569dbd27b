"""A real mitmdump with the addon, and the real `toolrepair` command."""

import ctypes
import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from http.client import HTTPConnection
from pathlib import Path
from unittest import mock

import pytest

from mitm_toolrepair.cli.main import main

from . import replies
from .forked import CAN_FORK, ForkedMitmdump

ROOT = Path(__file__).parents[2]
# CI points this at an installed wheel.
BIN = Path(os.environ.get("INSTALLED_BIN") or sysconfig.get_path("scripts"))
ADDON = ROOT / "addon/toolrepair.py"
NEED_A_PROCESS = ("run", "serve", "start", "certs", "--version")
IS_WINDOWS = os.name == "nt"
IS_WINE = IS_WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")
NOTHING = (sys.executable, "-c", "")  # This agent ends at once.

needs_posix = pytest.mark.skipif(IS_WINDOWS, reason="it needs signals, links, a shell or a device that Windows lacks")
needs_windows = pytest.mark.skipif(not IS_WINDOWS, reason="it is about Windows")


def clean_environment(home, **extra):
    kept = {name: os.environ[name] for name in ("SYSTEMROOT", "COMSPEC", "PATHEXT") if name in os.environ}
    path = os.pathsep.join(map(str, [BIN, Path(sys.executable).parent, os.defpath]))
    folders = dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR"), str(home))
    return kept | folders | {"PATH": path, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"} | extra


def copied(folder, to):
    """wine 8 aborts in the call that `copytree` makes by default."""
    return shutil.copytree(folder, to, copy_function=shutil.copy)


def is_private(path):
    """On Windows, modes do nothing, and the tests' home is the user's profile."""
    return IS_WINDOWS or path.stat().st_mode & 0o077 == 0


def script_agent(folder, name, code):
    """Makes a command of some Python code, as npm does of a script. Gives the PATH that has it."""
    (folder / f"{name}.py").write_text(code, "utf-8")
    if IS_WINDOWS:
        (folder / f"{name}.cmd").write_text(f'@"{sys.executable}" "%~dp0{name}.py" %*\n')
    else:
        (folder / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" "$0.py" "$@"\n')
        (folder / name).chmod(0o755)
    return f"{folder}{os.pathsep}{clean_environment(folder)['PATH']}"


def as_a_process(home, *arguments, stdin=None, patience=60, **variables):
    environment = clean_environment(home, **variables)
    command = [BIN / "toolrepair", *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, env=environment, cwd=home, capture_output=True, encoding="utf-8", timeout=patience
    )


def toolrepair(home, *arguments, stdin=None, **variables):
    """Runs a command in this process, unless it needs one of its own."""
    if "INSTALLED_BIN" in os.environ or (arguments and arguments[0] in NEED_A_PROCESS):
        return as_a_process(home, *arguments, stdin=stdin, **variables)
    given = io.TextIOWrapper(io.BufferedReader(io.BytesIO((stdin or "").encode())), "utf-8")
    with (
        mock.patch.dict(os.environ, clean_environment(home, **variables), clear=True),
        mock.patch("sys.stdin", given),
        chdir(home),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
    ):
        status = main(list(map(str, arguments)))
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())


def mitmdump_command(folder, *arguments, addon=ADDON, detail=0):
    settings = ["--set", f"confdir={folder}", "--set", f"flow_detail={detail}"]
    return [BIN / "mitmdump", *settings, *(["-s", addon] if addon else []), *map(str, arguments)]


class Proxy:
    def __init__(self, process, console_path, ready):
        self.process, self._console_path = process, console_path
        self.port = int(self.wait_for(r"(?:listening at|base URL:) \S*?:(\d+)")[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.wait_for(ready)

    @property
    def console(self):
        return self._console_path.read_text("utf-8", "replace")

    def wait_for(self, pattern):
        deadline = time.monotonic() + 60
        while not (found := re.search(pattern, self.console)):
            assert self.process.poll() is None and time.monotonic() < deadline, self.console
            time.sleep(0.02)
        return found

    def open(self, api="chat", stream=True, body=None, headers=None, path=None, **request):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        body = body or json.dumps(replies.request(api, stream, **request)).encode()
        connection.request(
            "POST", path or replies.path_of(api, stream), body, {"connection": "close"} | (headers or {})
        )
        return connection.getresponse()

    def post(self, *arguments, **request):
        with self.open(*arguments, **request) as response:
            return response.read()


@contextmanager
def started(command, folder, ready="", *, may_fork=False, **variables):
    folder.mkdir(exist_ok=True)
    console, environment = folder / "console.txt", clean_environment(folder, **variables)
    with console.open("wb") as file:
        if may_fork and CAN_FORK:
            process = ForkedMitmdump(command[1:], console, environment)
        else:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment)
    try:
        yield Proxy(process, console, ready)
    finally:
        process.terminate()
        process.wait(30)


def mitmdump(folder, *arguments, upstream=None, addon=ADDON, variables=None, may_fork=True, **options):
    arguments += ("--listen-host", "127.0.0.1", "-p", "0", *(["--mode", f"reverse:{upstream.url}"] if upstream else []))
    arguments += tuple(word for name, value in options.items() for word in ("--set", f"toolrepair_{name}={value}"))
    command = mitmdump_command(folder, *arguments, addon=addon)
    ready = r"toolrepair \d" if addon == ADDON else ""
    return started(
        command, folder, ready, may_fork=may_fork and addon in (ADDON, None) and not variables, **(variables or {})
    )


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def write_settings(home, content):
    (path := home / ".config/toolrepair/config.yaml").parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
