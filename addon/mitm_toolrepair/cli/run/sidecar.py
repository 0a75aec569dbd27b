"""A run's proxy process and its CA's folder. Both last while the run or a child of it does."""

import json
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ...proxy.authority import KEY_FILE
from ...system import is_held, native, open_private, state_folder
from ..common import Problem
from ..running import Answer, Running, await_ready, launch

LAUNCHER, PROXY = "launcher.lock", "proxy.lock"  # Each process holds its own while it lives.

_PREFIX = "toolrepair-run-"
_MOST_RESTARTS = 3


@contextmanager
def holding(folder: Path, lock: str) -> Iterator[Path]:
    """The last process that lets go of the folder removes it."""
    try:
        with open_private(folder / lock, "a") as file:
            native.lock(file.fileno())
            yield folder
    finally:
        _remove_unless_held(folder)


def _remove_unless_held(folder: Path) -> None:
    with suppress(OSError):
        if not (is_held(folder / LAUNCHER) or is_held(folder / PROXY)):
            shutil.rmtree(folder)


def new_folder() -> Path:
    """Also removes the folders of runs that were killed."""
    parent = Path(tempfile.gettempdir())
    if not native.can_be_private(parent):
        with suppress(OSError):
            state_folder().mkdir(parents=True, exist_ok=True)
            parent = state_folder()
    for old in parent.glob(f"{_PREFIX}*"):
        # A run locks before it makes its key, so a folder with no key may be just starting.
        if os.path.exists(old / KEY_FILE) and os.path.exists(old / LAUNCHER):
            _remove_unless_held(old)
    return Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))


@dataclass
class Order:
    confdir: str
    values: dict[str, list[str]]
    fixed: list[str]
    console: str
    session: str
    web_url: str
    proxies: dict[str, str]
    no_proxy: list[str]
    local_servers: list[tuple[int, str]]


class Sidecar:
    """It loads from the moment that it is made, and serves from `start`."""

    def __init__(self) -> None:
        self.restarts = 0
        self._process = launch(["sidecar"])
        self._running: Running | None = None
        self._lock = threading.Lock()

    def start(self, order: Order, tell: Callable[[str], None]) -> int:
        """Gives the port that it listens on."""
        port = self._give(order).port
        again = replace(order, values=order.values | {"listen_port": [str(port)]})
        threading.Thread(target=self._watch, args=(again, tell), daemon=True).start()
        return port

    def _give(self, order: Order) -> Running:
        self._running = Running(**await_ready(self._process, json.dumps(asdict(order)).encode()))
        return self._running

    def _watch(self, order: Order, tell: Callable[[str], None]) -> None:
        while True:
            status = self._process.wait()
            with self._lock:
                if self._running is None:
                    return
                try:
                    if self.restarts == _MOST_RESTARTS:
                        raise Problem("it keeps dying")
                    self.restarts += 1
                    self._process = launch(["sidecar"])
                    self._give(order)
                except Problem as problem:
                    tell(f"the proxy died (status {status}), so the agent has no network until a new run: {problem}")
                    return
                tell(f"the proxy died (status {status}), and was started again")

    def stop(self) -> Answer:
        """Gives what it has seen, if it lives. It stays if a child of the agent still uses it."""
        with self._lock:
            running, self._running = self._running, None
        seen = running.ask("stop") if running else {}
        if not seen.get("users"):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5 if seen else 0)
            self._process.kill()
            self._process.wait()
        return seen
