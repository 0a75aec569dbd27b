"""One conversation, written as a request in each wire format."""

import json
from dataclasses import dataclass

from .replies import TOOLS, request


@dataclass
class Said:
    role: str
    text: str = ""
    calls: tuple = ()  # Each is an id, a name and the arguments: an object, or raw text.
    thought: str = ""


@dataclass
class Result:
    id: str
    name: str
    text: str


def _raw(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _chat(step):
    if isinstance(step, Result):
        return [{"role": "tool", "tool_call_id": step.id, "content": step.text}]
    calls = [{"id": i, "type": "function", "function": {"name": n, "arguments": _raw(a)}} for i, n, a in step.calls]
    extra = {"tool_calls": calls, "reasoning_content": step.thought}
    return [{"role": step.role, "content": step.text} | {key: value for key, value in extra.items() if value}]


def _ollama(step):
    if isinstance(step, Result):
        return [{"role": "tool", "tool_name": step.name, "content": step.text}]
    extra = {"tool_calls": [{"function": {"name": n, "arguments": a}} for _, n, a in step.calls]}
    extra["thinking"] = step.thought
    return [{"role": step.role, "content": step.text} | {key: value for key, value in extra.items() if value}]


def _anthropic(step):
    if isinstance(step, Result):
        return [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": step.id, "content": step.text}]}]
    blocks = [{"type": "thinking", "thinking": step.thought, "signature": "S"}] if step.thought else []
    blocks += [{"type": "text", "text": step.text}] if step.text or not step.calls else []
    blocks += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in step.calls]
    return [{"role": step.role, "content": None if step.text is None else blocks}]


def _responses(step):
    if isinstance(step, Result):
        return [{"type": "function_call_output", "call_id": step.id, "output": step.text}]
    items = [{"type": "reasoning", "summary": [], "encrypted_content": "S"}] if step.thought else []
    is_reply = step.role == "assistant" and step.text is not None
    content = [{"type": "output_text", "text": step.text}] if is_reply else step.text
    items += [{"type": "message", "role": step.role, "content": content}] if step.text or not step.calls else []
    return items + [{"type": "function_call", "call_id": i, "name": n, "arguments": _raw(a)} for i, n, a in step.calls]


def _gemini(step):
    if isinstance(step, Result):
        return [{"role": "user", "parts": [{"functionResponse": {"name": step.name, "response": {"out": step.text}}}]}]
    parts = [{"text": step.thought, "thought": True, "thoughtSignature": "S"}] if step.thought else []
    parts += [{"text": step.text}] if step.text or not step.calls else []
    parts += [{"functionCall": {"name": n, "args": a}} for _, n, a in step.calls]
    return [{"role": "model" if step.role == "assistant" else "user", "parts": parts}]


_WRITERS = {"chat": _chat, "ollama": _ollama, "anthropic": _anthropic, "responses": _responses, "gemini": _gemini}


def history_key(api):
    return {"responses": "input", "gemini": "contents"}.get(api, "messages")


def next_turn(api, body):
    """The same conversation, after the model and the user have each spoken once more."""
    later = request_with(api, [Said("assistant", "Well."), Said("user", "Go on.")])
    return body | {history_key(api): body[history_key(api)] + later[history_key(api)]}


def request_with(api, steps, tools=TOOLS, stream=True, **extra):
    history = [item for step in steps for item in _WRITERS[api](step)]
    return request(api, stream, tools, **extra) | {history_key(api): history}
