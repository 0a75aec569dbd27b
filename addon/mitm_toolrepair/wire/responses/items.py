"""The kinds of item in a Responses reply, and the events that make up a new one."""

import secrets
from collections.abc import Iterator

from ...common.jsonio import Object, as_text, dicts, without
from ...turn.model import Call

ADDED, DONE = "response.output_item.added", "response.output_item.done"
ENDS = ("response.completed", "response.incomplete", "response.done")
ERRORS = ("error", "response.failed")
PROSE = ("message", "reasoning")
CALLS = {"function_call": "arguments", "custom_tool_call": "input"}  # And the key of their arguments.
ARGUMENT_EVENTS = {"function_call": "function_call_arguments", "custom_tool_call": "custom_tool_call_input"}
# Codex's search for tools has its own item type, and this namespace in the toolbox.
SEARCH_TOOL, SEARCH_NAMESPACE = "tool_search", "client"
TOOL_LISTS = ("additional_tools", "tool_search_output")  # Items of a history that declare tools.

TextKey = tuple[str, int]  # The item's list that holds a text, and the place in it.


def is_run_by_agent(tool: Object) -> bool:
    if tool.get("type") == SEARCH_TOOL:
        return bool(tool.get("execution", "client" if tool.get("parameters") else "") == "client")
    return tool.get("type") in ("function", "custom", "namespace")


def subject_of(event: Object) -> tuple[str, str]:
    """Gives `output_text` and `delta` for `response.output_text.delta`."""
    subject, _, step = as_text(event.get("type")).removeprefix("response.").rpartition(".")
    return subject, step


def text_key(event: Object) -> TextKey:
    name = "summary" if "summary_index" in event else "content"
    position = event.get(f"{name}_index")
    return name, position if isinstance(position, int) else 0


def text_part(item_kind: str, key: TextKey, text: str) -> Object:
    if item_kind == "message":
        return {"type": "output_text", "text": text, "annotations": []}
    return {"type": "summary_text" if key[0] == "summary" else "reasoning_text", "text": text}


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def call_item(call: Call) -> Object:
    if (call.namespace, call.name) == (SEARCH_NAMESPACE, SEARCH_TOOL):
        about = {"type": "tool_search_call", "id": new_id("tsc"), "execution": "client", "status": "completed"}
        return about | {"call_id": call.id, "arguments": call.value}
    kind = "custom_tool_call" if call.is_free_text else "function_call"
    item = without(call.original, *CALLS.values(), "namespace")
    if item.get("type") != kind or not item.get("id"):
        item["id"] = new_id("ctc" if call.is_free_text else "fc")
    if item.get("status") != "incomplete":
        item["status"] = "completed"
    item |= {"type": kind, "call_id": call.id, "name": call.name, CALLS[kind]: call.arguments}
    return item | {"namespace": call.namespace} if call.namespace else item


def events_of(body: Object, index: int) -> Iterator[tuple[str, Object]]:
    """Gives the whole run of events for a finished item."""
    kind, at = as_text(body.get("type")), {"item_id": body.get("id"), "output_index": index}
    empty: Object = {"content": []} if body.get("content") else {}
    if kind in CALLS:
        empty = {CALLS[kind]: ""}
    yield "output_item.added", {"output_index": index, "item": body | empty | {"status": "in_progress"}}
    if kind in CALLS:
        arguments = body[CALLS[kind]]
        yield f"{ARGUMENT_EVENTS[kind]}.delta", at | {"delta": arguments}
        yield f"{ARGUMENT_EVENTS[kind]}.done", at | {"name": body["name"], CALLS[kind]: arguments}
    for position, part in enumerate(dicts(body.get("content"))):
        if part.get("type") in ("output_text", "reasoning_text"):
            place = at | {"content_index": position}
            yield "content_part.added", place | {"part": part | {"text": ""}}
            yield f"{part['type']}.delta", place | {"delta": part.get("text"), "logprobs": []}
            yield f"{part['type']}.done", place | {"text": part.get("text"), "logprobs": []}
            yield "content_part.done", place | {"part": part}
    yield "output_item.done", {"output_index": index, "item": body}
