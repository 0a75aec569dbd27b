"""The proxies that this user has running. Each holds a file that says how to reach it."""

import asyncio
import hmac
import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ..system import is_held, native, open_private, state_folder
from .common import Given, Problem

OWN_COMMAND = (sys.executable, "-Pm", f"{__package__}.main")  # -P keeps out local modules.
Answer = dict[str, Any]

_PATIENCE_SECONDS = 20


@dataclass
class Running:
    kind: Literal["start", "serve", "run"]
    flags: list[str] = field(default_factory=list)  # `start` was given these.
    web_url: str = ""
    port: int = 0
    control_port: int = 0
    pid: int = field(default_factory=os.getpid)
    token: str = field(default_factory=secrets.token_hex)

    def ask(self, command: Literal["status", "stop"]) -> Answer:
        """Gives nothing if the proxy does not answer."""
        address = ("127.0.0.1", self.control_port)
        with suppress(OSError, ValueError), socket.create_connection(address, _PATIENCE_SECONDS) as connection:
            connection.sendall(f"{self.token} {command}\n".encode())
            with connection.makefile("rb") as answer:
                return dict(json.loads(answer.readline()))
        return {}


def all_running() -> list[Running]:
    """Also removes the files of proxies that were killed."""
    found = []
    for path in sorted((state_folder() / "running").glob("*.json")):
        with suppress(OSError, ValueError, TypeError):
            content = path.read_bytes()
            if is_held(path):
                found.append(Running(**json.loads(content)))
            elif content:  # An empty one is about to be locked.
                path.unlink()
    return found


class Control:
    """Answers `Running.ask`, and calls `announce` once the proxy serves."""

    def __init__(self, own: Running, answer: Callable[[str], Awaitable[Answer]], announce: Callable[[], None]) -> None:
        self.own = own
        self.warnings: list[str] = []  # These were logged, where the user may not see them.
        self._answer = answer
        self._announce = announce
        self._cleanup = ExitStack()

    async def begin(self, port: int) -> None:
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self._cleanup.callback(server.close)
        self.own.port, self.own.control_port = port, server.sockets[0].getsockname()[1]
        path = state_folder() / "running" / f"{self.own.pid}-{secrets.token_hex(4)}.json"
        try:
            file = open_private(path, "x")
            self._cleanup.callback(path.unlink, missing_ok=True)
            native.lock(self._cleanup.enter_context(file).fileno())
            file.write(json.dumps(asdict(self.own)).encode())
        except OSError:
            if self.own.kind == "start":  # Nothing could find it again.
                raise
        self._announce()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError), closing(writer):
            token, _, command = (await reader.readline()).strip().partition(b" ")
            if hmac.compare_digest(token, self.own.token.encode()):
                writer.write(json.dumps(await self._answer(command.decode())).encode() + b"\n")
                await writer.drain()

    def close(self) -> None:
        with suppress(OSError):
            self._cleanup.close()


def launch(arguments: Sequence[str], folder: str | None = None) -> "subprocess.Popen[bytes]":
    """Starts one of toolrepair's own commands, apart from the terminal."""
    pipe = subprocess.PIPE
    command = [*OWN_COMMAND, *arguments]
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, cwd=folder, **native.DETACHED)


def await_ready(process: "subprocess.Popen[bytes]", order: bytes = b"") -> Answer:
    """The process prints JSON once it serves. If it ends first, its last line is the cause."""
    assert process.stdin and process.stdout
    with suppress(OSError), process.stdin:
        process.stdin.write(order)
    cause = "the proxy did not start"
    with process.stdout:
        for line in process.stdout:
            if line.startswith(b"{"):
                return dict(json.loads(line))
            cause = line.decode(errors="replace").strip().removeprefix("toolrepair: ") or cause
    raise Problem(cause, max(process.wait(), 1))


def free_port(wanted: int = 0, advice: str = "") -> int:
    try:
        # Windows and macOS would bind beside a server on all addresses, and take its traffic.
        with socket.socket() as client:
            client.settimeout(0.3)
            if wanted and client.connect_ex(("127.0.0.1", wanted)) == 0:
                raise Problem(f"cannot listen on port {wanted}: it is already in use by {_holder_of(wanted)}{advice}")
        with socket.create_server(("127.0.0.1", wanted)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        cause = (getattr(error, "strerror", None) or "there is no such port").partition(" (")[0]
        raise Problem(f"cannot listen on port {wanted}: {cause}{advice}") from None


def _holder_of(port: int) -> str:
    own = (f"`toolrepair {each.kind}` (process {each.pid})" for each in all_running() if each.port == port)
    return next(own, "another program")


def new_web_url(given: Given) -> str:
    """Takes the port out of the options, since the address must be known before mitmweb starts."""
    if refused := given.values.keys() & {"web_host", "web_password"}:
        raise Problem(f"--web serves loopback only, with a token of its own, so it cannot honour {min(refused)}", 2)
    (*_, wanted) = given.values.pop("web_port", None) or ["0"]
    if not wanted.isdecimal():
        raise Problem(f"web_port takes a number; got {wanted!r}", 2)
    return f"http://127.0.0.1:{free_port(int(wanted))}/?token={secrets.token_hex(16)}"
