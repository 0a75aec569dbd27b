"""A Messages request."""

import re
from collections.abc import Iterator, Sequence

from ...arguments.tools import Tool
from ...common.jsonio import Json, Object, as_dict, as_int, as_text, dicts, dig, without
from ...turn.model import Request
from .. import content as shared
from ..api import CALL_ID, MOST_TOKENS, Sample, asks_for_json, toolbox
from ..conversation import SYSTEM, Conversation, Declaration, Message, Part, PartKind

VERTEX_PATH = re.compile(r"/publishers/anthropic/models/(?!count-tokens)(?P<model>[^/:]+):(?:streamR|r)awPredict\Z")

# The agent runs these, though their schemas are Anthropic's. Any other type is run by the server.
_CLIENT_TOOLS = ("bash_", "text_editor_", "computer_2", "memory_", "wait_")
_LEAST_BUDGET = 1024


def _is_custom(tool: Object) -> bool:
    return tool.get("type") in (None, "custom", "function") or "input_schema" in tool


def _is_run_by_agent(tool: Object) -> bool:
    return as_text(tool.get("type")).startswith(_CLIENT_TOOLS)


def _offered(body: Object) -> list[Object]:
    """Gives the tools, after the changes that the conversation has made to them."""
    known = {as_text(tool.get("name")): tool for tool in dicts(body.get("tools"))}
    removed: set[str] = set()
    for message in dicts(body.get("messages")):
        for block in dicts(message.get("content")):
            if block.get("type") in ("tool_addition", "tool_removal"):
                change = as_dict(block.get("tool"))
                definition = as_dict(change.get("definition"))
                name = as_text((definition or change).get("name"))
                known |= {name: definition} if definition else {}
                removed = removed | {name} if block["type"] == "tool_removal" else removed - {name}
    return [tool for name, tool in known.items() if name not in removed]


def read_request(body: Object, path: str) -> Request:
    vertex = VERTEX_PATH.search(path)
    choice = as_dict(body.get("tool_choice"))
    allowed = {"none": frozenset[str](), "tool": frozenset([as_text(choice.get("name"))])}
    offered = _offered(body)
    built_in = [Tool(as_text(tool.get("name"))) for tool in offered if _is_run_by_agent(tool)]
    return Request(
        model=as_text(body.get("model")) or (vertex["model"] if vertex else ""),
        tools=toolbox((Declaration(tool, "input_schema") for tool in offered if _is_custom(tool)), built_in),
        allowed=allowed.get(as_text(choice.get("type"))),
        allows_parallel_calls=not choice.get("disable_parallel_tool_use"),
        wants_json=asks_for_json(_output_format(body)),
        is_stream=bool(body.get("stream")),
        has_stop_sequences=bool(body.get("stop_sequences")),
        server_keeps_history=bool(body.get("thread")),
        server_runs_tools=bool(body.get("mcp_servers")),
    )


def _output_format(body: Object) -> Object:
    return as_dict(dig(body, "output_config", "format") or body.get("output_format"))


def _part(block: Object) -> Part:
    match block.get("type"):
        case "tool_use":
            call_id, name = as_text(block.get("id")), as_text(block.get("name"))
            return Part(PartKind.CALL, id=call_id, name=name, arguments=block.get("input"), raw=block)
        case "tool_result":
            return shared.result_part(block, block.get("tool_use_id"), block.get("content"))
        case "thinking" | "redacted_thinking":
            signature = as_text(block.get("signature") or block.get("data"))
            return Part(PartKind.THOUGHT, as_text(block.get("thinking")), signature=signature, raw=block)
    return shared.content_part(block)


def _parts(content: Json) -> list[Part]:
    return shared.content_parts(content) if isinstance(content, str) else list(map(_part, dicts(content)))


def _block(part: Part) -> Object:
    match part.kind:
        case PartKind.CALL:
            return shared.lay_over(part.raw, id=part.id, name=part.name) | {"input": part.arguments}
        case PartKind.RESULT:
            block = part.raw or {"type": "tool_result", "is_error": part.is_error}
            return shared.lay_over(shared.with_result_text(block, "content", part), tool_use_id=part.id)
        case PartKind.THOUGHT:
            return part.raw or {"type": "thinking", "thinking": part.text, "signature": ""}
    return shared.content_item(part)


def _content(message: Message) -> Json:
    if message.raw and message.parts == _parts(message.raw.get("content")):
        return message.raw.get("content")
    is_plain = all(part.kind is PartKind.TEXT and not part.raw for part in message.parts)
    return shared.content_of(message.parts) if is_plain else list(map(_block, message.parts))


class AnthropicConversation(Conversation):
    takes_bare_thoughts = True
    optional_fields = ("metadata",)
    essential_fields = Conversation.essential_fields.union(
        ("system", "input_schema", "input", "tool_use_id", "source", "signature", "data", "max_tokens", "format")
    )
    user_limits = Conversation.user_limits | {"inference_geo", "max_uses"}
    history_pointers = ("thread", "previous_message_id")
    preamble_keys = ("system",)
    thinking_fields = (("thinking",), ("output_config", "effort"))

    def lower_allowance(self, most: int) -> None:
        """Thinking is paid out of it, and its budget must be smaller."""
        super().lower_allowance(most)
        thinking = as_dict(self.body.get("thinking"))
        if as_int(thinking.get("budget_tokens")) >= self.allowance > 0:
            thinking["budget_tokens"] = max(self.allowance // 2, _LEAST_BUDGET)

    def _read_messages(self) -> Iterator[Message]:
        if system := self.body.get("system"):
            yield Message(SYSTEM, _parts(system), is_preamble=True)
        for raw in dicts(self.body.get("messages")):
            yield from shared.with_results_apart(as_text(raw.get("role")), _parts(raw.get("content")), raw)

    def _write_messages(self, messages: list[Message]) -> None:
        written = []
        for message in shared.with_results_joined(messages):
            if message.is_preamble:
                self.body["system"] = _content(message)
            else:
                # A system message has fields that no other may have.
                others = message.raw if message.raw.get("role") == message.role else {}
                written.append(others | {"role": message.role, "content": _content(message)})
        self.body["messages"] = written

    def declarations(self) -> list[Declaration]:
        return [Declaration(tool, "input_schema") for tool in dicts(self.body.get("tools")) if _is_custom(tool)]

    def server_tools(self) -> list[Object]:
        tools = dicts(self.body.get("tools"))
        return [tool for tool in tools if not (_is_custom(tool) or _is_run_by_agent(tool))]

    def output_schemas(self) -> list[Json]:
        return [_output_format(self.body).get("schema")]

    @property
    def forced(self) -> str | None:
        choice = as_dict(self.body.get("tool_choice"))
        return as_text(choice.get("name")) if choice.get("type") in ("any", "tool") else None

    def force(self, name: str | None) -> None:
        others = without(self.body.get("tool_choice"), "name")
        choice = {"type": "tool", "name": name} if name else {"type": "auto" if name is None else "any"}
        self.body["tool_choice"] = others | choice

    def thoughts_to_return(self, reasoning: str, signed: Sequence[Object]) -> list[Part]:
        return list(map(_part, signed))

    def stop_thinking(self) -> None:
        self.body["thinking"] = {"type": "disabled"}
        management = as_dict(self.body.get("context_management"))
        if edits := dicts(management.get("edits")):  # One that clears thinking is refused without it.
            management["edits"] = [each for each in edits if "thinking" not in as_text(each.get("type"))]


def write_sample(sample: Sample) -> Object:
    messages: list[Object] = [{"role": "user", "content": [{"type": "text", "text": sample.ask}]}]
    for done in sample.done:
        use = {"type": "tool_use", "id": CALL_ID, "name": done.name, "input": done.arguments}
        result = {"type": "tool_result", "tool_use_id": CALL_ID, "content": done.result}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    system = [{"type": "text", "text": sample.system, "cache_control": {"type": "ephemeral"}}]
    tools = [{"name": name, "description": about, "input_schema": schema} for name, about, schema in sample.tools]
    request = {"model": sample.model, "stream": sample.is_stream, "messages": messages, "tools": tools}
    return request | {"max_tokens": MOST_TOKENS} | ({"system": system} if sample.system else {})
