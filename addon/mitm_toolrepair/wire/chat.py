"""OpenAI Chat Completions: its requests."""

from collections.abc import Iterator

from ..arguments.tools import Tool, Toolbox
from ..ids import IdField
from ..jsonio import Json, as_dict, as_text, dicts, strings_in
from ..leaks.quotations import Quotations
from ..settings import Settings
from ..turn.model import Request
from .api import Api, Reply, asks_for_json, id_fields
from .chat_reply import ChatBody
from .chat_stream import ChatStream
from .framing import Event, Framing, Whole


def declared_tools(body: Event) -> list[Tool]:
    tools = []
    for tool in dicts(body.get("tools")):
        is_custom = tool.get("type") == "custom"
        about = as_dict(tool.get("custom" if is_custom else "function"))
        tools.append(Tool(as_text(about.get("name")), about.get("parameters"), is_free_text=is_custom))
    return tools


def quotations(body: Event) -> Quotations:
    messages = dicts(body.get("messages"))
    return Quotations(lambda: strings_in([each.get("content") for each in messages if each.get("role") != "assistant"]))


def _allowed(choice: Json) -> frozenset[str] | None:
    if not isinstance(choice, dict):
        return frozenset() if choice == "none" else None
    named = dicts(as_dict(choice.get("allowed_tools")).get("tools")) or [choice]
    names = {as_text(as_dict(each.get("function") or each.get("custom")).get("name")) for each in named} - {""}
    return frozenset(names) if names or choice.get("type") == "none" else None


class Chat(Api):
    name = "chat"

    def serves(self, path: str) -> bool:
        return path.endswith(("/chat/completions", "/chatcompletion_v2"))

    def request(self, body: Event, path: str) -> Request:
        return Request(
            model=as_text(body.get("model")),
            tools=Toolbox(declared_tools(body)),
            allowed=_allowed(body.get("tool_choice")),
            wants_json=asks_for_json(body.get("response_format")),
            is_stream=bool(body.get("stream")),
            quotations=quotations(body),
            used_ids=lambda: self.used_ids(body),
        )

    def schemas(self, body: Event) -> Iterator[Json]:
        yield from (tool.parameters for tool in declared_tools(body))
        output = as_dict(body.get("response_format"))
        yield as_dict(output.get("json_schema", output)).get("schema")

    def history(self, body: Event) -> Iterator[IdField]:
        for message in dicts(body.get("messages")):
            for call in dicts(message.get("tool_calls")):
                yield from id_fields(call, "id", as_text(as_dict(call.get("function")).get("name")))
            yield from id_fields(message, "tool_call_id")

    def reply(self, request: Request, settings: Settings, framing: Framing) -> Reply:
        return (ChatBody if isinstance(framing, Whole) else ChatStream)(request, settings)
