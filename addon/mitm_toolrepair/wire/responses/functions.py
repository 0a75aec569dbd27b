"""Writes Codex's kinds of tool as plain functions, for a server that knows no others."""

from collections.abc import Iterator

from ...arguments.tools import FREE_TEXT_FIELD, FREE_TEXT_SCHEMA
from ...common.jsonio import Json, Object, as_dict, as_text, dicts, dig, dumps, only, without
from ..conversation import name_of
from .items import SEARCH_NAMESPACE, SEARCH_TOOL, TOOL_LISTS, is_run_by_agent

_UNSPOKEN = ("", "functions", SEARCH_NAMESPACE)  # Namespaces that a tool's name need not show.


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


def _item(item: Object) -> Object:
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
    """Gives the agent's namespace and name for each function that stands for another kind of tool."""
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
        body["input"] = [_item(item) for item in items if item.get("type") != "additional_tools"]
    choice = as_dict(body.get("tool_choice"))
    if forced := name_of(choice):
        body["tool_choice"] = {"type": "function", "name": _flat_name(choice.get("namespace"), forced)}
    return renamed
