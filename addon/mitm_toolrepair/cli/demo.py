"""`toolrepair demo`: a provider that misbehaves, the real proxy and a few real requests, all on loopback."""

import json
import threading
from argparse import Namespace
from collections.abc import Iterator
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any, NamedTuple

from ..arguments.tools import Tool, Toolbox
from ..proxy.option_table import parse_settings
from ..report.story import barred, transcript_lines
from ..report.text import Line, Style
from ..wire.formats import APIS
from .common import show
from .run.sidecar import LAUNCHER, Order, Sidecar, holding, new_folder
from .saved_flows import Saved, replay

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
_GOOD_ARGUMENTS = '{"pattern":"TODO"}'
_NO_SUCH_ROLE = "unknown role: developer"


class Scene(NamedTuple):
    title: str
    text: str = ""
    arguments: str = ""
    role: str = "system"


_SCENES = (
    Scene("A call that leaked into the text", f"Let me look.\n{_LEAK}"),
    Scene("Arguments that miss the schema", arguments='{"query": "TODO", "include": "[\\"*.py\\"]", "limit": null}'),
    Scene("A request that the provider refuses", arguments=_GOOD_ARGUMENTS, role="developer"),
    Scene("A model that stops in the middle of its task", "Let me search the code."),
    Scene("An example, which must not run", f"GLM writes `{_LEAK}`."),
)


def _stream(scene: Scene) -> bytes:
    pieces = [scene.text[at : at + 5] for at in range(0, len(scene.text), 5)]
    deltas: list[dict[str, Any]] = [{"content": piece} for piece in pieces]
    if scene.arguments:
        function = {"name": "grep", "arguments": scene.arguments}
        deltas.append({"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]})
    choices: list[dict[str, Any]] = [{"index": 0, "delta": delta} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls" if scene.arguments else "stop"})
    events = [*(json.dumps({"choices": [choice]}) for choice in choices), "[DONE]"]
    return "".join(f"data: {event}\n\n" for event in events).encode()


class _Provider(BaseHTTPRequestHandler):
    """It knows no developer role, and makes its call when it is asked a second time."""

    def do_POST(self) -> None:
        first, question, *later = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        is_refused = first["role"] == "developer"
        scene = Scene("", arguments=_GOOD_ARGUMENTS) if later else _SCENES[int(question["content"])]
        body = _NO_SUCH_ROLE.encode() if is_refused else _stream(scene)
        self.send_response(400 if is_refused else 200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The demo's output is its own."""


def _ask(port: int, number: int, style: Style) -> list[Line]:
    messages = [{"role": _SCENES[number].role, "content": "Be brief."}, {"role": "user", "content": str(number)}]
    tools = [{"type": "function", "function": {"name": "grep", "parameters": _GREP}}]
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    request = {"stream": True, "messages": messages, "tools": tools}
    connection.request("POST", "/v1/chat/completions", json.dumps(request))
    response = connection.getresponse()
    body = response.read()
    connection.close()
    if response.status != 200:
        return list(barred(str(response.status), body.decode(), style))
    report = replay(Saved(body, APIS["chat"]), parse_settings({}), Toolbox([Tool("grep")]))
    as_it_came, _ = report.answers[0]
    return list(transcript_lines(as_it_came, style))


def _play(provider_port: int, proxy_port: int) -> Iterator[Line]:
    for number, scene in enumerate(_SCENES):
        sent, arrived = _ask(provider_port, number, "before"), _ask(proxy_port, number, "after")
        if number:
            yield "plain", ""
        yield "heading", f"{number + 1}. {scene.title}"
        yield "label", "The provider sent"
        if [text for _, text in sent] == [text for _, text in arrived]:
            yield from (("plain", text) for _, text in sent)
            yield "label", "The agent got the same"
        else:
            yield from (*sent, ("label", "The agent got"), *arrived)


def main(_: Namespace) -> int:
    with HTTPServer(("127.0.0.1", 0), _Provider) as provider, holding(new_folder(), LAUNCHER) as folder:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        options = {"mode": [f"reverse:http://127.0.0.1:{provider.server_port}"], "listen_port": ["0"]}
        options["toolrepair_last"] = ["false"]  # Its scenes would push out the user's own.
        proxy = Sidecar()
        try:
            show(_play(provider.server_port, proxy.start(Order(str(folder), options), print)))
        finally:
            proxy.stop()
        provider.shutdown()
    return 0
