"""A real mitmdump with the addon, and the real `toolrepair` command."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

from . import replies

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ.get("INSTALLED_BIN") or Path(sys.executable).parent)  # CI points this at an installed wheel.
ADDON = ROOT / "addon/toolrepair.py"


def clean_environment(home, **extra):
    return {"PATH": f"{BIN}:{os.defpath}", "HOME": str(home), "TMPDIR": str(home), "PYTHONUNBUFFERED": "1"} | extra


def toolrepair(home, *arguments, stdin=None, patience=60, **variables):
    environment = clean_environment(home, **variables)
    command = [BIN / "toolrepair", *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, env=environment, cwd=home, capture_output=True, text=True, timeout=patience
    )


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
        return self._console_path.read_text()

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
def started(command, folder, ready="", **variables):
    folder.mkdir(exist_ok=True)
    console = folder / "console.txt"
    with console.open("wb") as file:
        environment = clean_environment(folder, **variables)
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment)
    try:
        yield Proxy(process, console, ready)
    finally:
        process.terminate()
        process.wait(30)


def mitmdump(folder, *arguments, upstream=None, addon=ADDON, variables=None, **options):
    arguments += ("--listen-host", "127.0.0.1", "-p", "0", *(["--mode", f"reverse:{upstream.url}"] if upstream else []))
    arguments += tuple(word for name, value in options.items() for word in ("--set", f"toolrepair_{name}={value}"))
    command = mitmdump_command(folder, *arguments, addon=addon)
    return started(command, folder, r"toolrepair \d" if addon == ADDON else "", **(variables or {}))
