"""OpenAI Responses."""

from collections.abc import Iterable, Iterator, Sequence

from ..arguments.tools import Tool, Toolbox
from ..ids import IdField
from ..jsonio import Json, as_dict, as_text, dicts, strings_in
from ..leaks.quotations import Quotations
from ..settings import Settings
from ..turn.model import Request
from .api import Api, Hold, Reply, asks_for_json, id_fields
from .framing import Event, Frame, Framing, Whole
from .responses_items import Item, call_item
from .responses_stream import ResponsesStream, read_stop

_MODEL_ITEMS = ("reasoning", "function_call", "custom_tool_call", "additional_tools")


def _tools_in(declared: Json, namespace: str = "") -> Iterator[Tool]:
    for tool in dicts(declared):
        name, kind = as_text(tool.get("name")), tool.get("type")
        if kind == "namespace" and not namespace:
            yield from _tools_in(tool.get("tools"), name)
        elif kind in ("function", "custom"):
            yield Tool(name, tool.get("parameters"), namespace, is_free_text=kind == "custom")


def _tools(body: Event) -> Iterator[Tool]:
    yield from _tools_in(body.get("tools"))
    for item in dicts(body.get("input")):
        if item.get("type") in ("additional_tools", "tool_search_output"):
            yield from _tools_in(item.get("tools"))


def _allowed(choice: Json) -> frozenset[str] | None:
    if not isinstance(choice, dict):
        return frozenset() if choice == "none" else None
    return frozenset(as_text(each.get("name")) for each in dicts(choice.get("tools")) or [choice])


def _said(body: Event) -> list[str]:
    items = [item for item in dicts(body.get("input")) if item.get("role") != "assistant"]
    others = [item for item in items if item.get("type") not in _MODEL_ITEMS]
    return strings_in([body.get("instructions"), as_text(body.get("input")), others])


class Responses(Api):
    name = "responses"

    def serves(self, path: str) -> bool:
        return path.endswith("/responses")

    def request(self, body: Event, path: str) -> Request:
        return Request(
            model=as_text(body.get("model")),
            tools=Toolbox(_tools(body)),
            allowed=_allowed(body.get("tool_choice")),
            wants_json=asks_for_json(as_dict(body.get("text")).get("format")),
            is_stream=bool(body.get("stream")),
            server_keeps_history=bool(body.get("previous_response_id") or body.get("conversation")),
            quotations=Quotations(lambda: _said(body)),
            used_ids=lambda: self.used_ids(body),
        )

    def schemas(self, body: Event) -> Iterator[Json]:
        yield from (tool.parameters for tool in _tools(body))
        yield as_dict(as_dict(body.get("text")).get("format")).get("schema")

    def history(self, body: Event) -> Iterator[IdField]:
        for item in dicts(body.get("input")):
            if item.get("type") in ("function_call", "custom_tool_call"):
                yield from id_fields(item, "call_id", as_text(item.get("name")))
            elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
                yield from id_fields(item, "call_id")

    def reply(self, request: Request, settings: Settings, framing: Framing) -> Reply:
        return (ResponsesBody if isinstance(framing, Whole) else ResponsesStream)(request, settings)


class ResponsesBody(Reply):
    def read(self, event: Event) -> Sequence[Hold]:
        self.is_over = True
        items = [Item(self.turn, body, is_done=True) for body in dicts(event.get("output"))]
        for item in items:
            if item.kind == "function_call" and not isinstance(item.body.get("arguments"), str):
                item.is_malformed = True
                self.turn.note("call-shape", "a call's arguments were no string")
        read_stop(self.turn, event)
        return items

    def write(self, frame: Frame, event: Event, holds: Sequence[Hold]) -> Iterable[Frame]:
        output = [body for item in holds if isinstance(item, Item) for body in item.finished()]
        output += [call_item(call, {}) for call in self.turn.recovered]
        if output == dicts(event.get("output")):
            return (frame,)
        if "output_text" in event:
            parts = [part for body in output if body.get("type") == "message" for part in dicts(body.get("content"))]
            event["output_text"] = "".join(as_text(part.get("text")) for part in parts)
        return (frame.with_event(event | {"output": output}),)
