"""`toolrepair demo`: a provider that misbehaves, the real proxy and a few real requests, all on loopback."""

import json
import subprocess
import threading
from argparse import Namespace
from collections.abc import Iterator
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ..findings import Transcript
from ..reports import Line, transcript_lines
from ..settings import Settings
from ..turn.model import Request
from ..wire.requests import APIS
from .explain import run_engine
from .saved import Saved
from .sidecar import sidecar
from .terminal import show

_GREP = {
    "type": "object",
    "properties": {
        "pattern": {"type": "string"},
        "include": {"type": "array", "items": {"type": "string"}},
        "limit": {"type": "integer"},
    },
    "required": ["pattern"],
}
_LEAK = "<tool_call>grep<arg_key>pattern</arg_key><arg_value>TODO</arg_value></tool_call>"


class Scene(NamedTuple):
    title: str
    text: str = ""
    arguments: str = ""


_SCENES = (
    Scene("A call that leaked into the text", f"Let me look.\n{_LEAK}"),
    Scene("Arguments that miss the schema", arguments='{"query": "TODO", "include": "[\\"*.py\\"]", "limit": null}'),
    Scene("An example, which must not run", f"GLM writes `{_LEAK}`."),
)


def _stream(scene: Scene) -> bytes:
    deltas: list[dict[str, Any]] = [{"content": scene.text[at : at + 5]} for at in range(0, len(scene.text), 5)]
    if scene.arguments:
        function = {"name": "grep", "arguments": scene.arguments}
        deltas.append({"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]})
    choices: list[dict[str, Any]] = [{"index": 0, "delta": delta} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls" if scene.arguments else "stop"})
    return (
        "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices).encode() + b"data: [DONE]\n\n"
    )


class _Provider(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body = _stream(_SCENES[int(request["messages"][0]["content"])])
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The demo's output is its own."""


def _ask(port: int, number: int) -> Transcript:
    request = {
        "model": "demo",
        "stream": True,
        "messages": [{"role": "user", "content": str(number)}],
        "tools": [{"type": "function", "function": {"name": "grep", "parameters": _GREP}}],
    }
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("POST", "/v1/chat/completions", json.dumps(request), {"content-type": "application/json"})
    body = connection.getresponse().read()
    connection.close()
    as_it_came, _ = run_engine(Saved(body, APIS["chat"]), Request(), Settings()).answers[0]
    return as_it_came


def _play(provider_port: int, proxy_port: int) -> Iterator[Line]:
    for number, scene in enumerate(_SCENES):
        sent, arrived = _ask(provider_port, number), _ask(proxy_port, number)
        yield "heading", "\n" * bool(number) + f"{number + 1}. {scene.title}"
        yield "label", "The provider sent"
        yield from transcript_lines(sent, "plain" if arrived == sent else "before")
        yield "label", "The agent got the same" if arrived == sent else "The agent got"
        yield from transcript_lines(arrived, "after") if arrived != sent else ()


def main(_: Namespace) -> int:
    with (
        HTTPServer(("127.0.0.1", 0), _Provider) as provider,
        TemporaryDirectory(prefix="toolrepair-", ignore_cleanup_errors=True) as scratch,
        sidecar(subprocess.DEVNULL) as proxy,
    ):
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        specs = [f"mode=reverse:http://127.0.0.1:{provider.server_port}", "listen_port=0"]
        show(_play(provider.server_port, proxy.start(Path(scratch), specs, {}, [])))
        provider.shutdown()
    return 0
