"""A Responses request, and how Codex's kinds of tool are written as plain functions."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import ClassVar

from ...arguments.tools import FREE_TEXT_FIELD, FREE_TEXT_SCHEMA, Tool
from ...common.jsonio import Json, Object, as_dict, as_text, dicts, dig, dumps, only, strings_in, without
from ...turn.model import Request
from ..api import CALL_ID, MOST_TOKENS, Sample, asks_for_json, openai_request
from ..content import content_of, content_parts, lay_over, result_part, with_result_text
from ..conversation import ASSISTANT, SYSTEM, TOOL, USER, Conversation, Declaration, Message, Part, PartKind, name_of
from .items import CALLS, SEARCH_NAMESPACE, SEARCH_TOOL, TOOL_LISTS, is_run_by_agent, text_part

_UNSPOKEN = ("", "functions", SEARCH_NAMESPACE)  # Namespaces that a tool's name need not show.
_RESULTS = ("function_call_output", "custom_tool_call_output")
_CLIENT_TOOLS = ("shell", "local_shell", "apply_patch")  # The agent runs these, though their schemas are OpenAI's.
_OTHER = "other"  # The role of an item that is neither said nor called.


def _flat_name(namespace: Json, name: Json) -> str:
    if as_text(namespace) in _UNSPOKEN:
        return as_text(name)
    return f"{namespace.rstrip('_')}__{as_text(name)}"


def _members(tools: Json, namespace: str = "") -> Iterator[tuple[str, Object]]:
    for tool in dicts(tools):
        if tool.get("type") == "namespace" and not namespace:
            yield from _members(tool.get("tools"), as_text(tool.get("name")))
        elif tool.get("type") == SEARCH_TOOL and is_run_by_agent(tool):
            yield SEARCH_NAMESPACE, tool | {"name": SEARCH_TOOL}
        elif isinstance(tool.get("function"), dict):  # This is the shape that Chat Completions gives it.
            yield namespace, {"type": "function"} | tool["function"]
        else:
            yield namespace, tool


def _function(name: str, tool: Object) -> Object:
    kept = only(tool, "description", "parameters", "strict")
    if tool.get("type") == "custom":
        grammar = as_text(dig(tool, "format", "definition"))
        about = f"{as_text(tool.get('description'))}\nGive the whole raw text as the string `{FREE_TEXT_FIELD}`."
        about += f" It must follow this grammar:\n{grammar}" if grammar else ""
        kept = {"description": about.strip(), "parameters": dict(FREE_TEXT_SCHEMA)}
    return {"type": "function", "name": name} | kept


def _as_function_item(item: Object) -> Object:
    kind, call = item.get("type"), {"type": "function_call", "call_id": item.get("call_id")}
    result = call | {"type": "function_call_output"}
    name = _flat_name(item.get("namespace"), item.get("name"))
    if kind == "function_call":
        return without(item, "namespace") | {"name": name}
    if kind == "custom_tool_call":
        return call | {"name": name, "arguments": dumps({FREE_TEXT_FIELD: item.get("input")})}
    if kind == "custom_tool_call_output":
        return result | {"output": item.get("output")}
    if kind == "tool_search_call":
        return call | {"name": SEARCH_TOOL, "arguments": dumps(item.get("arguments"))}
    if kind == "tool_search_output":
        found = [_flat_name(namespace, tool.get("name")) for namespace, tool in _members(item.get("tools"))]
        return result | {"output": f"These tools can now be called: {', '.join(found) or 'none'}."}
    return item


def flatten(body: Object) -> dict[str, tuple[str, str]]:
    """Gives the agent's namespace and name for each function that stands for another kind."""
    items = dicts(body.get("input"))
    lists = [body.get("tools"), *(item.get("tools") for item in items if item.get("type") in TOOL_LISTS)]
    tools: list[Object] = []
    renamed: dict[str, tuple[str, str]] = {}
    for namespace, tool in (member for each in lists for member in _members(each)):
        name = _flat_name(namespace, tool.get("name"))
        if not is_run_by_agent(tool) or (tool["type"] == "function" and not namespace):
            tools += [] if tool in tools else [tool]
        elif name not in renamed:
            tools.append(_function(name, tool))
            renamed[name] = namespace, as_text(tool.get("name"))
    if tools:
        body["tools"] = tools
    if items:
        body["input"] = [_as_function_item(item) for item in items if item.get("type") != "additional_tools"]
    choice = as_dict(body.get("tool_choice"))
    if forced := name_of(choice):
        body["tool_choice"] = {"type": "function", "name": _flat_name(choice.get("namespace"), forced)}
    return renamed


def _declared_in(tools: Json, namespace: str = "", *, is_late: bool = False) -> Iterator[Declaration]:
    for tool in dicts(tools):
        kind = tool.get("type")
        if kind == "namespace" and not namespace:
            yield from _declared_in(tool.get("tools"), as_text(tool.get("name")))
        elif kind in ("function", "custom"):
            is_deferred = is_late or bool(tool.get("defer_loading"))
            yield Declaration(as_dict(tool.get(kind)) or tool, "parameters", namespace, kind == "custom", is_deferred)


def _allowed(choice: Json) -> frozenset[str] | None:
    if not isinstance(choice, dict):
        return frozenset() if choice == "none" else None
    return frozenset(map(name_of, dicts(choice.get("tools")) or [choice]))


def _role(item: Object) -> str:
    kind = as_text(item.get("type"))
    if kind in _RESULTS:
        return TOOL
    if kind in CALLS or kind == "reasoning":
        return ASSISTANT
    return as_text(item.get("role")) if kind in ("", "message") else _OTHER


def read_request(body: Object, _path: str) -> Request:
    found = [tool for tool in dicts(body.get("tools")) if tool.get("type") == SEARCH_TOOL]
    searches = [Tool(SEARCH_TOOL, tool.get("parameters"), SEARCH_NAMESPACE) for tool in found if is_run_by_agent(tool)]
    request = openai_request(ResponsesConversation(body), searches)
    request.allowed = _allowed(body.get("tool_choice"))
    request.wants_json = asks_for_json(dig(body, "text", "format"))
    request.previous_response = as_text(body.get("previous_response_id"))
    request.server_keeps_history = bool(request.previous_response or body.get("conversation"))
    request.server_stores_reply = body.get("store") is not False
    return request


def _model_part(item: Object) -> Part:
    """Each of the model's items is one part of its turn."""
    kind = item.get("type")
    if kind == "reasoning":
        return Part(PartKind.THOUGHT, signature=as_text(item.get("encrypted_content")), raw=item)
    if kind in ("function_call", "custom_tool_call"):
        arguments = item.get("arguments") if kind == "function_call" else dumps({FREE_TEXT_FIELD: item.get("input")})
        return Part(PartKind.CALL, "", as_text(item.get("call_id")), as_text(item.get("name")), arguments, raw=item)
    parts = content_parts(item.get("content"))
    is_text = all(part.kind is PartKind.TEXT for part in parts)
    return Part(PartKind.TEXT if is_text else PartKind.OTHER, "".join(part.text for part in parts), raw=item)


def _model_item(part: Part) -> Object:
    if part.raw and part == _model_part(part.raw):
        return part.raw
    if part.kind is PartKind.CALL:
        arguments = {"arguments": part.arguments} if part.raw.get("type") == "function_call" else {}
        return lay_over(part.raw, call_id=part.id, name=part.name) | arguments
    return {"type": "message", "role": ASSISTANT, "content": [text_part("message", ("content", 0), part.text)]}


class ResponsesConversation(Conversation):
    has_text_arguments = True
    takes_json_schema = True
    history_key = "input"
    optional_fields = ("metadata", "user", "prompt_cache_key", "client_metadata")
    essential_fields = Conversation.essential_fields.union(
        ("input", "instructions", "function", "parameters", "arguments", "output", "call_id", "max_output_tokens"),
        ("format", "image_url", "file_id", "file_data", "file_url"),
    )
    user_limits = Conversation.user_limits | {"require_approval", "allowed_tools", "max_tool_calls"}
    history_pointers = ("previous_response_id", "conversation")
    preamble_keys = ("instructions",)
    thinking_fields = (("reasoning",),)
    text_item: ClassVar[Object] = {"type": "input_text"}

    @property
    def has_history(self) -> bool:
        if isinstance(self.body.get("input"), str):
            return True
        return any("role" in item or "type" in item for item in dicts(self.history))

    def _read_messages(self) -> Iterator[Message]:
        if instructions := as_text(self.body.get("instructions")):
            yield Message(SYSTEM, content_parts(instructions), is_preamble=True)
        given = self.body.get("input")
        history = [{"role": USER, "content": given}] if isinstance(given, str) else dicts(given)
        for role, items in groupby(history, _role):
            if role == ASSISTANT:
                yield Message(role, list(map(_model_part, items)))
            elif role == TOOL:
                for item in items:
                    yield Message(role, [result_part(item, item.get("call_id"), item.get("output"))])
            elif role == _OTHER:
                for item in items:  # A compaction item is encrypted as reasoning is.
                    part = Part(PartKind.OTHER, signature=as_text(item.get("encrypted_content")), raw=item)
                    yield Message(role, [part], item)
            else:
                yield from (Message(role, content_parts(item.get("content")), item) for item in items)

    def _write_messages(self, messages: list[Message]) -> None:
        items: list[Object] = []
        custom: set[str] = set()
        for message in messages:
            if message.is_preamble and not message.of(PartKind.OTHER):
                self.body["instructions"] = message.text
            elif message.role == ASSISTANT:
                items += map(_model_item, message.parts)
                custom |= {part.id for part in message.parts if part.raw.get("type") == "custom_tool_call"}
            elif message.role == TOOL:
                part = message.parts[0]
                item = part.raw or {"type": _RESULTS[1] if part.id in custom else _RESULTS[0]}
                items.append(lay_over(with_result_text(item, "output", part, "input_text"), call_id=part.id))
            elif message.role == _OTHER:
                items.append(message.raw)
            else:
                own = {"role": message.role, "content": content_of(message.parts, "input_text")}
                items.append((message.raw or {"type": "message"}) | own)
        if items != [{"role": USER, "content": self.body.get("input")}]:
            self.body["input"] = items

    def declarations(self) -> list[Declaration]:
        declared, has_begun = list(_declared_in(self.body.get("tools"))), False
        for item in dicts(self.body.get("input")):
            if item.get("type") in TOOL_LISTS:
                declared += _declared_in(item.get("tools"), is_late=has_begun)
            has_begun = has_begun or item.get("role") == USER
        return declared

    def said(self) -> list[str]:
        given = self.body.get("input")
        items = [item for item in dicts(given) if _role(item) != ASSISTANT and item.get("type") != "additional_tools"]
        return strings_in([self.body.get("instructions"), as_text(given), items])

    def output_schemas(self) -> list[Json]:
        return [dig(self.body, "text", "format", "schema")]

    def answer_by(self, schema: Object) -> None:
        output = {"type": "json_schema", "name": "call", "schema": schema, "strict": False}
        self.body["text"] = as_dict(self.body.get("text")) | {"format": output}

    def use_only_functions(self) -> None:
        self.renamed |= flatten(self.body)

    def server_tools(self) -> list[Object]:
        others = [tool for tool in dicts(self.body.get("tools")) if not is_run_by_agent(tool)]
        return [tool for tool in others if tool.get("type") not in _CLIENT_TOOLS]

    def stop_thinking(self) -> None:
        self.body["reasoning"] = {"effort": "none"}

    def without_reasoning_links(self, parts: list[Part]) -> list[Part]:
        return [replace(part, raw=without(part.raw, "id")) for part in parts]

    def remove_tools(self) -> None:
        super().remove_tools()
        self.messages = [message for message in self.messages if message.raw.get("type") != "additional_tools"]


def write_sample(sample: Sample) -> Object:
    items: list[Object] = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": sample.ask}]}]
    for done in sample.done:
        call = {"call_id": CALL_ID, "name": done.name, "arguments": dumps(done.arguments)}
        items.append({"type": "function_call"} | call)
        items.append({"type": "function_call_output", "call_id": CALL_ID, "output": done.result})
    tools = [*({"type": "function", "strict": False} | tool._asdict() for tool in sample.tools), *sample.other_tools]
    request = {"model": sample.model, "stream": sample.is_stream, "instructions": sample.system, "input": items}
    return request | {"tools": tools, "store": False, "max_output_tokens": MOST_TOKENS}
