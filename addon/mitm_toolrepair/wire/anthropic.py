"""Anthropic Messages: its requests."""

from collections.abc import Iterable, Iterator

from ..arguments.tools import Tool, Toolbox
from ..ids import IdField
from ..jsonio import Json, as_dict, as_text, dicts, strings_in
from ..leaks.quotations import Quotations
from ..settings import Settings
from ..turn.model import Request
from .anthropic_reply import ERROR, AnthropicBody
from .anthropic_stream import AnthropicStream
from .api import (
    Api,
    Reply,
    asks_for_json,
    id_fields,
)
from .framing import Event, Framing, Whole

_SERVER_TOOLS = ("web_search", "web_fetch", "code_execution", "tool_search", "mcp_")


class Anthropic(Api):
    name = "anthropic"

    def serves(self, path: str) -> bool:
        return path.endswith("/messages")

    def request(self, body: Event, path: str) -> Request:
        tools = [tool for tool in dicts(body.get("tools")) if not as_text(tool.get("type")).startswith(_SERVER_TOOLS)]
        choice = as_dict(body.get("tool_choice"))
        allowed = {"none": frozenset[str](), "tool": frozenset([as_text(choice.get("name"))])}
        said = [each.get("content") for each in dicts(body.get("messages")) if each.get("role") != "assistant"]
        return Request(
            model=as_text(body.get("model")),
            tools=Toolbox(Tool(as_text(tool.get("name")), tool.get("input_schema")) for tool in tools),
            allowed=allowed.get(as_text(choice.get("type"))),
            wants_json=asks_for_json(_output_format(body)),
            is_stream=bool(body.get("stream")),
            quotations=Quotations(lambda: strings_in([body.get("system"), said])),
            used_ids=lambda: self.used_ids(body),
        )

    def schemas(self, body: Event) -> Iterable[Json]:
        return [*(tool.get("input_schema") for tool in dicts(body.get("tools"))), _output_format(body).get("schema")]

    def history(self, body: Event) -> Iterator[IdField]:
        for message in dicts(body.get("messages")):
            for block in dicts(message.get("content")):
                if block.get("type") == "tool_use":
                    yield from id_fields(block, "id", as_text(block.get("name")))
                elif block.get("type") == "tool_result":
                    yield from id_fields(block, "tool_use_id")

    def reply(self, request: Request, settings: Settings, framing: Framing) -> Reply:
        return (AnthropicBody if isinstance(framing, Whole) else AnthropicStream)(request, settings)

    def error(self) -> Event:
        return ERROR


def _output_format(body: Event) -> Event:
    return as_dict(as_dict(body.get("output_config")).get("format") or body.get("output_format"))
