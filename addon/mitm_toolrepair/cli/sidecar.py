"""A proxy in its own process, which lives as long as the process that started it."""

import json
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from .common import Problem

_PATIENCE_SECONDS = 60


class Sidecar:
    """Its standard input is a socket: orders and answers are JSON lines, and the end of it is the order to stop."""

    def __init__(self, console: IO[bytes] | int) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_PATIENCE_SECONDS)
        self._answers = self._socket.makefile("rb")
        # Its own session keeps the terminal's signals from it, and -P the working folder's modules.
        command = [sys.executable, "-uPm", f"{__package__}.sidecar_process"]
        with theirs:
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=console, stderr=console, start_new_session=True
            )

    def start(self, confdir: Path, specs: Sequence[str], proxies: dict[str, str], no_proxy: list[str]) -> int:
        """The port that it listens on. It deletes `confdir` when it ends."""
        order = {"confdir": str(confdir), "specs": list(specs), "proxies": proxies, "no_proxy": no_proxy}
        self._socket.sendall(json.dumps(order).encode() + b"\n")
        answer = self._answer()
        if "port" not in answer:
            raise Problem(answer.get("error", "the proxy did not start"), answer.get("status", 1))
        return int(answer["port"])

    def stop(self) -> dict[str, Any]:
        """What it has seen; empty if it died."""
        try:
            self._socket.shutdown(socket.SHUT_WR)
        except OSError:
            return {}
        return self._answer()

    def _answer(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._answers.readline()))
        except (OSError, ValueError):
            return {}

    def close(self) -> None:
        self._answers.close()
        self._socket.close()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


@contextmanager
def sidecar(console: IO[bytes] | int) -> Iterator[Sidecar]:
    proxy = Sidecar(console)
    try:
        yield proxy
    finally:
        proxy.close()
