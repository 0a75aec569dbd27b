"""`toolrepair start`, `stop`, `status` and `web`: the commands about proxies that run elsewhere."""

import json
import os
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from ..report.text import Line, counted, printable
from ..system import login, state_folder, write_private
from .certs import own_variables
from .common import Given, Problem, config_file, show
from .running import OWN_COMMAND, Answer, Running, all_running, await_ready, free_port, launch

_FIRST_PORT = 18484  # No system hands out one this low by itself.
_STOP_SECONDS = 5


def console_log() -> Path:
    return state_folder() / "background.log"


def background_proxy() -> Running | None:
    return next((each for each in all_running() if each.kind == "start"), None)


def lasting_port(wanted: int | None = None) -> int:
    """It is chosen once for each user, since an agent's key goes there."""
    path = state_folder() / "port"
    with suppress(FileNotFoundError, ValueError):
        if not wanted:
            return int(path.read_bytes())
    for port in [wanted] if wanted else range(_FIRST_PORT, _FIRST_PORT + 100):
        with suppress(Problem):
            wanted = free_port(port)
            break
    write_private(path, b"%d" % (wanted or _FIRST_PORT))
    return wanted or _FIRST_PORT


def flags_of(arguments: Namespace) -> list[str]:
    return [f"--{name}={value}" for name in ("upstream", "set") for value in getattr(arguments, name)]


def start(arguments: Namespace) -> int:
    """Flags that the running proxy lacks are added to its own, and it is started again."""
    running, flags = background_proxy(), flags_of(arguments)
    Given.of(arguments).settings()  # A bad option must not cost the user the proxy that runs.
    moves = arguments.port and not (running and running.port == arguments.port)
    if moves:
        free_port(arguments.port)
    if running:
        flags = [*(each for each in running.flags if each not in flags), *flags]
        if moves or set(flags) != set(running.flags) or not running.ask("status"):
            _end(running)
    try:
        lasting_port(arguments.port if moves else None)
    except OSError as error:
        raise Problem(f"cannot write in {state_folder()}: {error.strerror}") from None
    command = ["serve", "--background", *flags]
    variables = own_variables(os.environ)
    os.environ.update(variables)  # The proxy has another working folder.
    if not background_proxy():
        try:
            await_ready(launch(command, str(state_folder())))
        except Problem:
            if not background_proxy():  # Else another `start` was quicker.
                raise
    if not (running := background_proxy()):
        raise Problem(f"the proxy ended at once; see {console_log()}")
    show(_lines_of(running, running.ask("status")))
    if arguments.at_login:
        folders = {name: os.environ[name] for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME") if name in os.environ}
        print(login.register([*OWN_COMMAND, *command], folders | variables))
    return 0


def _end(running: Running) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(running.pid)
        deadline = time.monotonic() + (_STOP_SECONDS if running.ask("stop") else 0)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                process.kill()
            time.sleep(0.05)


def stop(arguments: Namespace) -> int:
    if running := background_proxy():
        _end(running)
    print("Stopped the background proxy." if running else "No background proxy is running.")
    if arguments.at_login:
        login.unregister()
        print("It no longer starts at login.")
    return 0


def _lines_of(running: Running, answer: Answer) -> Iterator[Line]:
    title = f"`toolrepair {running.kind}` is on port {running.port}, as process {running.pid}"
    if not answer:
        yield "warning", f"{title}, and does not answer."
    elif running.kind == "run":
        users = ", ".join(map(str, answer["users"]))
        rest = f"has ended, and the proxy stays for process {users}" if answer["is_left_over"] else "is going on"
        yield "heading", f"{title}. Its session, {answer['session']}, {rest}."
    else:
        yield "heading", f"{title}. Its log is {console_log()}" if running.kind == "start" else f"{title}."
    for each in answer.get("upstreams", ()):
        yield "label", printable(each["url"])
        yield "plain", f"  Give the agent this base URL: {each['base_url']}"
        if each["problem"]:
            yield "warning", f"  It fails: {printable(each['problem'])}"
        else:
            yield "plain", "  It answers."
        if each["requests"]:
            counts = f"{each['repaired']} repaired, {each['unrepairable']} unrepairable"
            yield "plain", f"  {counted(each['requests'], 'request')}, {counts}; the last at {each['last_request']}"


def status(arguments: Namespace) -> int:
    answers = [(each, each.ask("status")) for each in all_running()]
    if arguments.json:
        upstreams = [upstream for _, answer in answers for upstream in answer.pop("upstreams", ())]
        proxies = [{"kind": each.kind, "pid": each.pid, "port": each.port} | answer for each, answer in answers]
        print(json.dumps({"version": 1, "upstreams": upstreams, "proxies": proxies}, indent=2))
    elif answers:
        show(line for each, answer in answers for line in _lines_of(each, answer))
    else:
        print(f"Nothing is running. `toolrepair start` serves the toolrepair_upstreams of {config_file()}")
    return 0 if answers else 1


def web(_: Namespace) -> int:
    """The agent's screen hides the address."""
    if not (addresses := [each.web_url for each in all_running() if each.web_url]):
        raise Problem("no session is being watched; start one with toolrepair run --web -- AGENT")
    print(*addresses, sep="\n")
    return 0
