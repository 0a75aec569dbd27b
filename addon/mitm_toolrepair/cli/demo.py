"""`toolrepair demo`: a provider that misbehaves, and what an agent gets from it."""

from argparse import Namespace
from collections.abc import Iterator
from typing import NamedTuple

from ..arguments.tools import Tool, Toolbox
from ..common.jsonio import Object, dumps, loads
from ..exchange.exchange import Exchange, drive
from ..exchange.job import Job, Memory
from ..proxy.option_table import parse_settings
from ..report.story import barred, transcript_lines
from ..report.text import Line, Style
from ..request.original import Original
from ..wire.chat import CHAT
from ..wire.http import Head
from .common import show
from .saved_flows import Saved, replay

_SETTINGS = parse_settings({})
_TEXT = {"type": "string"}
_FIELDS = {"pattern": _TEXT, "include": {"type": "array", "items": _TEXT}, "limit": {"type": "integer"}}
_GREP = {"name": "grep", "parameters": {"type": "object", "properties": _FIELDS, "required": ["pattern"]}}
_LEAK = "<tool_call>grep<arg_key>pattern</arg_key><arg_value>TODO</arg_value></tool_call>"
_GOOD_ARGUMENTS = '{"pattern":"TODO"}'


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


def _respond(scene: Scene, request: bytes) -> tuple[Head, bytes]:
    """This provider knows no developer role, and makes its call when it is asked again."""
    first, _, *later = loads(request)["messages"]
    if first["role"] == "developer":
        return Head(400), b"unknown role: developer"
    if later:
        scene = Scene("", arguments=_GOOD_ARGUMENTS)
    message: Object = {"role": "assistant", "content": scene.text}
    if scene.arguments:
        message["tool_calls"] = [{"id": "call_1", "function": {"name": "grep", "arguments": scene.arguments}}]
    choice = {"message": message, "finish_reason": "tool_calls" if scene.arguments else "stop"}
    return Head(200), dumps({"choices": [choice]}).encode()


def _lines_of(head: Head, body: bytes, style: Style) -> Iterator[Line]:
    if head.status != 200:
        return barred(str(head.status), body.decode(), style)
    as_it_came, _ = replay(Saved(body, CHAT), _SETTINGS, Toolbox([Tool("grep")])).answers[0]
    return transcript_lines(as_it_came, style)


def _play(scene: Scene) -> Iterator[Line]:
    messages = [{"role": scene.role, "content": "Be brief."}, {"role": "user", "content": "Find the TODOs."}]
    request = dumps({"messages": messages, "tools": [{"type": "function", "function": _GREP}]}).encode()
    exchange = Exchange(Job(Original.read(CHAT, request, "", _SETTINGS), _SETTINGS), Memory())
    drive(exchange, lambda ask: _respond(scene, ask.built.body))
    (head, sent), arrived = _respond(scene, request), exchange.outbox.take()
    yield "label", "The provider sent"
    if arrived == sent:
        yield from (*_lines_of(head, sent, "plain"), ("label", "The agent got the same"))
    else:
        yield from _lines_of(head, sent, "before")
        yield from (("label", "The agent got"), *_lines_of(Head(200), arrived, "after"))


def main(_: Namespace) -> int:
    for number, scene in enumerate(_SCENES, 1):
        if number > 1:
            print()
        show([("heading", f"{number}. {scene.title}"), *_play(scene)])
    return 0
