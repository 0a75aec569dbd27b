"""A proxy in its own process, which lives as long as the process that started it, or any that was given it."""

import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import IO, Any

from ..common import Problem

_PATIENCE_SECONDS = 60
_MOST_RESTARTS = 3


@dataclass
class Order:
    confdir: str  # The proxy deletes it if this process dies.
    values: dict[str, list[str]]
    session: str = ""
    proxies: dict[str, str] = field(default_factory=dict)
    no_proxy: list[str] = field(default_factory=list)
    local_servers: list[tuple[int, str]] = field(default_factory=list)
    web_url: str = ""
    fixed: list[str] = field(default_factory=list)
    began: float = field(default_factory=time.time)


class _Process:
    """Its standard input is a socket: orders and answers are JSON lines, and the end of it is the order to stop."""

    def __init__(self, console: IO[bytes] | int) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_PATIENCE_SECONDS)
        self._stays = False
        self._answers = self._socket.makefile("rb")
        # Its own session keeps the terminal's signals from it, and -P the working folder's modules.
        command = [sys.executable, "-uPm", f"{__package__}.sidecar_process"]
        with theirs:
            self.popen = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=console, stderr=console, start_new_session=True
            )

    def start(self, order: Order) -> int:
        with suppress(OSError):
            self._socket.sendall(json.dumps(asdict(order)).encode() + b"\n")
        answer = self._answer()
        if "port" not in answer:
            raise Problem(answer.get("error", "the proxy did not start"), answer.get("status", 1))
        return int(answer["port"])

    def stop(self) -> dict[str, Any]:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        answer = self._answer()
        self._stays = bool(answer.get("stays"))
        return answer

    def _answer(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._answers.readline()))
        except (OSError, ValueError):
            return {}

    def close(self) -> None:
        self._answers.close()
        self._socket.close()
        if self._stays:
            return
        try:
            self.popen.wait(5)
        except subprocess.TimeoutExpired:
            self.popen.kill()
            self.popen.wait()


class Sidecar:
    """It loads from the moment that it is made, and serves from `start`."""

    def __init__(self, console: IO[bytes] | int) -> None:
        self.restarts = 0
        self._console = console
        self._process = _Process(console)
        self._is_wanted = True
        self._lock = threading.Lock()

    def start(self, order: Order, tell: Callable[[str], None]) -> int:
        """Gives the port that it listens on."""
        port = self._process.start(order)
        again = replace(order, values=order.values | {"listen_port": [str(port)]})
        threading.Thread(target=self._watch, args=(again, tell), daemon=True).start()
        return port

    def _watch(self, order: Order, tell: Callable[[str], None]) -> None:
        while True:
            status = self._process.popen.wait()
            with self._lock:
                if not self._is_wanted:
                    return
                try:
                    self._restart(order)
                except Problem as problem:
                    tell(f"the proxy died (status {status}), so the agent has no network until a new run: {problem}")
                    return
                tell(f"the proxy died (status {status}), and was started again")

    def _restart(self, order: Order) -> None:
        if self.restarts == _MOST_RESTARTS:
            raise Problem("it keeps dying")
        self.restarts += 1
        self._process.close()
        self._process = _Process(self._console)
        self._process.start(order)

    def stop(self) -> dict[str, Any]:
        """What it has seen; empty if it is dead."""
        with self._lock:
            self._is_wanted = False
            return self._process.stop()

    def close(self) -> None:
        with self._lock:
            self._is_wanted = False
            self._process.close()


@contextmanager
def sidecar(console: IO[bytes] | int) -> Iterator[Sidecar]:
    proxy = Sidecar(console)
    try:
        yield proxy
    finally:
        proxy.close()
