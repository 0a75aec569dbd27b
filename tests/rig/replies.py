"""One answer of a model, written in each wire format."""

import json
from dataclasses import dataclass, field


def tool(required=(), closed=False, **fields):
    properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in fields.items()}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return schema | {"additionalProperties": False} if closed else schema


STRINGS = {"type": "array", "items": {"type": "string"}}
TOOLS = {
    "read": tool(["path"], path="string", limit="integer"),
    "write": tool(["path", "content"], closed=True, path="string", content="string"),
    "bash": tool(["command"], command="string", timeout="integer", background="boolean"),
    "grep": tool(["pattern"], pattern="string", include=STRINGS, mode={"enum": ["count", "file_names"]}),
    "now": tool(),
}
LEAK = "<tool_call>\n<function=read>\n<parameter=path>\nnotes.txt\n</parameter>\n</function>\n</tool_call>"
LEAKED_CALL = ("read", {"path": "notes.txt"})
RESET = object()  # As a step of a response: the connection breaks.
APIS = ("chat", "anthropic", "responses", "gemini", "ollama")


@dataclass
class Answer:
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)  # Pairs of a name and its arguments: an object, or raw text.
    stop: str = ""  # stop, tools or length; by default the one that fits.
    step: int = 7  # Characters in each event.
    number: int = 1  # In its id. A provider gives each of its answers another.

    def __post_init__(self):
        self.stop = self.stop or ("tools" if self.calls else "stop")

    def pieces(self, text):
        return [text[at : at + self.step] for at in range(0, len(text), self.step)]

    @property
    def raw_calls(self):
        return [(name, given if isinstance(given, str) else json.dumps(given)) for name, given in self.calls]


@dataclass
class Refused:
    message: object  # Or the whole body.
    status: int = 400
    headers: dict = field(default_factory=dict)

    @property
    def body(self):
        return json.dumps(
            {"error": {"message": self.message}} if isinstance(self.message, str) else self.message
        ).encode()


def path_of(api, stream=True, model="model"):
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    paths = {"chat": "/v1/chat/completions", "anthropic": "/v1/messages", "responses": "/v1/responses"}
    return (paths | {"ollama": "/api/chat", "gemini": f"/v1beta/models/{model}:{method}"})[api]


def request(api, stream=True, tools=TOOLS, said="Go on.", **extra):
    functions = [{"name": name, "parameters": schema} for name, schema in tools.items()]
    if api == "gemini":
        declared = [{"functionDeclarations": functions}]
        return {"contents": [{"role": "user", "parts": [{"text": said}]}], "tools": declared} | extra
    declared = {
        "anthropic": [{"name": name, "input_schema": schema} for name, schema in tools.items()],
        "responses": [{"type": "function"} | each for each in functions],
    }.get(api, [{"type": "function", "function": each} for each in functions])
    history = {"input" if api == "responses" else "messages": [{"role": "user", "content": said}]}
    return {"model": "model", "stream": stream, "tools": declared} | history | extra


def chat_chunk(delta, finish=None, index=0, **extra):
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    return {"id": "c1", "object": "chat.completion.chunk", "created": 9, "model": "model", "choices": [choice]} | extra


def _chat(answer, stream):
    finish = "tool_calls" if answer.stop == "tools" else answer.stop
    usage = {"prompt_tokens": 3, "completion_tokens": 8, "total_tokens": 11}
    calls = [
        {"id": f"native{n}", "type": "function", "function": {"name": name, "arguments": raw}}
        for n, (name, raw) in enumerate(answer.raw_calls)
    ]
    if not stream:
        message = {"role": "assistant", "content": answer.text, "reasoning_content": answer.reasoning}
        choice = {"index": 0, "message": message | ({"tool_calls": calls} if calls else {}), "finish_reason": finish}
        return chat_chunk({}) | {"object": "chat.completion", "choices": [choice], "usage": usage}
    deltas = [{"role": "assistant"}, *({"reasoning_content": piece} for piece in answer.pieces(answer.reasoning))]
    deltas += [{"content": piece} for piece in answer.pieces(answer.text)]
    for index, call in enumerate(calls):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        pieces = answer.pieces(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in pieces]
    return [*map(chat_chunk, deltas), chat_chunk({}, finish, usage=usage), "[DONE]"]


def _anthropic(answer, stream):
    reason = {"stop": "end_turn", "tools": "tool_use", "length": "max_tokens"}[answer.stop]
    usage = {"input_tokens": 3, "output_tokens": 8}
    message = {"id": "m1", "type": "message", "role": "assistant", "model": "model", "usage": usage, "content": []}
    texts = [(kind, text) for kind, text in (("thinking", answer.reasoning), ("text", answer.text)) if text]
    uses = [({"type": "tool_use", "id": f"native{n}", "name": c[0]}, c[1]) for n, c in enumerate(answer.raw_calls)]
    unsigned = {"thinking": {"signature": ""}, "text": {}}
    if not stream:
        content = [{"type": kind, kind: text} | unsigned[kind] for kind, text in texts]
        content += [use | {"input": json.loads(raw)} for use, raw in uses]
        return message | {"content": content, "stop_reason": reason}
    blocks = [
        ({"type": kind, kind: ""} | unsigned[kind], [{"type": f"{kind}_delta", kind: p} for p in answer.pieces(text)])
        for kind, text in texts
    ]
    for use, raw in uses:
        blocks.append(
            (use | {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in answer.pieces(raw)])
        )
    events = [{"type": "message_start", "message": message}]
    for index, (start, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return [
        *events,
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(answer, stream):
    items, events = [], []

    def add(item, blank, steps):
        at = {"output_index": len(items)}
        events.append(("output_item.added", at | {"item": item | blank | {"status": "in_progress"}}))
        events.extend((kind, at | {"item_id": item["id"]} | fields) for kind, fields in steps)
        events.append(("output_item.done", at | {"item": item}))
        items.append(item)

    for kind, text, item in (
        ("reasoning_text", answer.reasoning, {"type": "reasoning", "id": "rs1", "summary": []}),
        ("output_text", answer.text, {"type": "message", "id": "m1", "role": "assistant"}),
    ):
        part, first = {"type": kind, "text": text, "annotations": []}, {"content_index": 0, "logprobs": []}
        steps = [("content_part.added", first | {"part": part | {"text": ""}})]
        steps += [(f"{kind}.delta", first | {"delta": piece}) for piece in answer.pieces(text)]
        steps += [(f"{kind}.done", first | {"text": text}), ("content_part.done", first | {"part": part})]
        if text:
            add(item | {"status": "completed", "content": [part]}, {"content": []}, steps)
    for n, (name, raw) in enumerate(answer.raw_calls):
        steps = [("function_call_arguments.delta", {"delta": piece}) for piece in answer.pieces(raw)]
        item = {"type": "function_call", "id": f"fc{n}", "call_id": f"native{n}", "name": name, "arguments": raw}
        add(item, {"arguments": ""}, [*steps, ("function_call_arguments.done", {"arguments": raw})])
    status = "incomplete" if answer.stop == "length" else "completed"
    usage = {"input_tokens": 3, "output_tokens": 8, "total_tokens": 11}
    response = {"id": "r1", "object": "response", "model": "model", "status": status, "output": items, "usage": usage}
    events = [("created", {"response": response | {"status": "in_progress", "output": []}}), *events]
    events.append((status, {"response": response}))
    numbered = [{"type": f"response.{kind}", "sequence_number": n} | fields for n, (kind, fields) in enumerate(events)]
    return numbered if stream else response


def _gemini(answer, stream):
    split = answer.pieces if stream else lambda text: [text] * bool(text)
    parts = [{"thought": True, "text": piece} for piece in split(answer.reasoning)]
    parts += [{"text": piece} for piece in split(answer.text)]
    parts += [{"functionCall": {"name": name, "args": json.loads(raw)}} for name, raw in answer.raw_calls]
    groups = [[part] for part in parts] if stream and parts else [parts]
    events = [{"candidates": [{"index": 0, "content": {"role": "model", "parts": group}}]} for group in groups]
    events[-1]["candidates"][0]["finishReason"] = "MAX_TOKENS" if answer.stop == "length" else "STOP"
    events[-1]["usageMetadata"] = {"totalTokenCount": 11}
    return events if stream else events[0]


def _ollama(answer, stream):
    def line(done=False, **message):
        return {"model": "model", "message": {"role": "assistant", "content": ""} | message, "done": done}

    calls = [{"function": {"name": name, "arguments": json.loads(raw)}} for name, raw in answer.raw_calls]
    end = {"done_reason": "length" if answer.stop == "length" else "stop", "eval_count": 8}
    if not stream:
        return line(True, content=answer.text, thinking=answer.reasoning, tool_calls=calls) | end
    lines = [line(thinking=piece) for piece in answer.pieces(answer.reasoning)]
    lines += [line(content=piece) for piece in answer.pieces(answer.text)]
    return [*lines, *(line(tool_calls=[call]) for call in calls), line(True) | end]


def events(api, answer, stream=True):
    """The events of a stream, or the one object of a body."""
    writers = {"chat": _chat, "anthropic": _anthropic, "responses": _responses, "gemini": _gemini, "ollama": _ollama}
    written = writers[api](answer, stream)
    for event in written if isinstance(written, list) else [written]:
        for holder in (event, event.get("message"), event.get("response")) if isinstance(event, dict) else ():
            if holder and "id" in holder:
                holder["id"] = f"{holder['id'][0]}{answer.number}"
    return written


def framed(api, stream_events):
    def frame(event):
        data = event if isinstance(event, str) else json.dumps(event)
        name = f"event: {event['type']}\n" if api in ("anthropic", "responses") and isinstance(event, dict) else ""
        return (f"{data}\n" if api == "ollama" else f"{name}data: {data}\n\n").encode()

    return list(map(frame, stream_events))


def chunks(api, answer, stream=True):
    written = events(api, answer, stream)
    return framed(api, written) if stream else [json.dumps(written).encode()]
