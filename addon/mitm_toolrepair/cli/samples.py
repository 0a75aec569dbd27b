"""A small request in each format, in the shape that real agents give it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..common.jsonio import Json, dumps
from ..request.reasoning import SKIP_SIGNATURE
from ..wire.events import Object

_MOST_TOKENS = 1400  # A reasoning model needs about a thousand before it calls.
_CALL_ID = "a1b2c3d4e"  # Mistral's templates take only nine letters and digits.


class Function(NamedTuple):
    name: str
    description: str
    parameters: Json


class Done(NamedTuple):
    """A call that the model has made, and its result."""

    name: str
    arguments: Object
    result: str


@dataclass(frozen=True)
class Sample:
    model: str
    system: str
    ask: str
    tools: Sequence[Function]
    done: Sequence[Done] = ()
    is_stream: bool = True
    other_tools: Sequence[Object] = ()  # Of Codex's kinds.


def _messages(sample: Sample, arguments: Callable[[Object], Json]) -> Object:
    messages: list[Object] = [{"role": "system", "content": sample.system}] if sample.system else []
    messages.append({"role": "user", "content": sample.ask})
    for done in sample.done:
        call = {
            "id": _CALL_ID,
            "type": "function",
            "function": {"name": done.name, "arguments": arguments(done.arguments)},
        }
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": _CALL_ID, "content": done.result})
    tools = [{"type": "function", "function": tool._asdict()} for tool in sample.tools]
    return {"model": sample.model, "stream": sample.is_stream, "messages": messages, "tools": tools}


def _chat(sample: Sample) -> Object:
    usage = {"stream_options": {"include_usage": True}} if sample.is_stream else {}
    return _messages(sample, dumps) | usage | {"max_tokens": _MOST_TOKENS}


def _ollama(sample: Sample) -> Object:
    return _messages(sample, dict) | {"options": {"num_predict": _MOST_TOKENS}}


def _anthropic(sample: Sample) -> Object:
    messages: list[Object] = [{"role": "user", "content": [{"type": "text", "text": sample.ask}]}]
    for done in sample.done:
        use = {"type": "tool_use", "id": _CALL_ID, "name": done.name, "input": done.arguments}
        result = {"type": "tool_result", "tool_use_id": _CALL_ID, "content": done.result}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    system = [{"type": "text", "text": sample.system, "cache_control": {"type": "ephemeral"}}]
    tools = [{"name": name, "description": about, "input_schema": schema} for name, about, schema in sample.tools]
    request = {"model": sample.model, "stream": sample.is_stream, "messages": messages, "tools": tools}
    return request | {"max_tokens": _MOST_TOKENS} | ({"system": system} if sample.system else {})


def _responses(sample: Sample) -> Object:
    items: list[Object] = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": sample.ask}]}]
    for done in sample.done:
        items.append(
            {"type": "function_call", "call_id": _CALL_ID, "name": done.name, "arguments": dumps(done.arguments)}
        )
        items.append({"type": "function_call_output", "call_id": _CALL_ID, "output": done.result})
    tools = [*({"type": "function", "strict": False} | tool._asdict() for tool in sample.tools), *sample.other_tools]
    request = {"model": sample.model, "stream": sample.is_stream, "instructions": sample.system, "input": items}
    return request | {"tools": tools, "store": False, "max_output_tokens": _MOST_TOKENS}


def _gemini(sample: Sample) -> Object:
    contents: list[Object] = [{"role": "user", "parts": [{"text": sample.ask}]}]
    for name, arguments, result in sample.done:
        call = {
            "functionCall": {"name": name, "args": arguments},
            "thoughtSignature": SKIP_SIGNATURE,
        }
        contents.append({"role": "model", "parts": [call]})
        contents.append(
            {"role": "user", "parts": [{"functionResponse": {"name": name, "response": {"output": result}}}]}
        )
    tools = [
        {"name": name, "description": about, "parametersJsonSchema": schema} for name, about, schema in sample.tools
    ]
    request = {"contents": contents, "tools": [{"functionDeclarations": tools}]}
    system = {"systemInstruction": {"parts": [{"text": sample.system}]}} if sample.system else {}
    return request | system | {"generationConfig": {"maxOutputTokens": _MOST_TOKENS}}


class Shape(NamedTuple):
    title: str
    request: Callable[[Sample], Object]
    agents: tuple[str, ...]


SHAPES = {
    "chat": Shape("Chat", _chat, ("opencode", "pi", "Qwen Code")),
    "anthropic": Shape("Messages", _anthropic, ("Claude Code",)),
    "responses": Shape("Responses", _responses, ("Codex",)),
    "gemini": Shape("Gemini", _gemini, ("Gemini CLI",)),
    "ollama": Shape("Ollama", _ollama, ()),
}
