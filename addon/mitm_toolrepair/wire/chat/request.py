"""A Chat Completions request."""

from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

from ...common.jsonio import Json, Object, as_dict, as_int, as_list, as_text, dicts, dig, dumps, without
from ...turn.model import Request
from ..api import CALL_ID, MOST_TOKENS, Sample, asks_for_json, openai_request
from ..content import content_of, content_parts, lay_over, result_part, with_result_text
from ..conversation import TOOL, Conversation, Declaration, Message, Part, PartKind, name_of

_OF_OTHER_APIS = ("call_id", "response_item_id", "extra_content")  # Agents leave these in a history.
_DETAILS = "reasoning_details"  # OpenRouter's form, which holds the signatures.


def _allowed(choice: Json) -> frozenset[str] | None:
    if not isinstance(choice, dict):
        return frozenset() if choice == "none" else None
    names = set(map(name_of, dicts(dig(choice, "allowed_tools", "tools")) or [choice])) - {""}
    return frozenset(names) if names or choice.get("type") == "none" else None


def read_request(body: Object, _path: str) -> Request:
    request = openai_request(ChatConversation(body))
    request.allowed = _allowed(body.get("tool_choice"))
    request.choices = as_int(body.get("n"), 1)
    request.wants_json = asks_for_json(body.get("response_format"))
    request.has_stop_sequences = bool(body.get("stop"))
    return request


def _is_flat(tool: Object) -> bool:
    """Says whether a function has the shape that Responses gives it."""
    return tool.get("type") == "function" and "name" in tool and not tool.keys() & {"function", "input_schema"}


def _detail(raw: Object) -> Part:
    return Part(PartKind.THOUGHT, signature=as_text(raw.get("signature") or raw.get("data")), raw=raw)


def _signature(call: Object) -> str:
    return as_text(dig(call, "extra_content", "google", "thought_signature"))


class ChatConversation(Conversation):
    has_text_arguments = True
    takes_bare_thoughts = True
    needs_every_thought = True
    takes_json_schema = True
    signs_calls = True
    renamed_fields: ClassVar = {"max_completion_tokens": "max_tokens", "max_tokens": "max_completion_tokens"}
    optional_fields = ("metadata", "user", "prompt_cache_key", "max_completion_tokens", *_OF_OTHER_APIS)
    essential_fields = Conversation.essential_fields.union(
        ("function", "parameters", "arguments", "tool_calls", "tool_call_id", "url", "images"),
        ("response_format", "format", "options"),
    )
    user_limits = Conversation.user_limits | {"only", "ignore", "allow_fallbacks"}
    thinking_fields = (("think",), ("thinking",), ("enable_thinking",), ("reasoning",), ("reasoning_effort",))
    thought_key: ClassVar[str] = "reasoning_content"

    def _read_messages(self) -> Iterator[Message]:
        for raw in dicts(self.body.get("messages")):
            role, parts = as_text(raw.get("role")), self._parts(raw)
            yield Message(role, parts, raw, as_read=(role, *parts))

    def _parts(self, raw: Object) -> list[Part]:
        if raw.get("role") == TOOL:
            name = raw.get("name") or raw.get("tool_name")
            return [result_part(raw, raw.get("tool_call_id"), raw.get("content"), name)]
        thought = raw.get(self.thought_key)
        parts = [Part(PartKind.THOUGHT, thought)] if isinstance(thought, str) else []
        if details := raw.get(_DETAILS):
            parts += (_detail(each) for each in dicts(details))
        parts += content_parts(raw.get("content"))
        for call in dicts(raw.get("tool_calls")):
            arguments = call["function"].get("arguments") if isinstance(call.get("function"), dict) else "{}"
            call_id, signature = as_text(call.get("id")), _signature(call)
            parts.append(Part(PartKind.CALL, "", call_id, name_of(call), arguments, signature, raw=call))
        return parts

    def _write_messages(self, messages: list[Message]) -> None:
        self.body["messages"] = list(map(self._message, messages))

    def _message(self, message: Message) -> Object:
        if message.state == message.as_read:
            return message.raw
        if message.role == TOOL:
            return self._result(message.parts[0])
        raw = message.raw | {"role": message.role}
        before = Message(message.role, self._parts(raw))
        content = [part for part in message.parts if part.kind in (PartKind.TEXT, PartKind.OTHER)]
        if content != content_parts(raw.get("content")):
            raw["content"] = content_of(content)
        if (thoughts := message.of(PartKind.THOUGHT)) != before.of(PartKind.THOUGHT):
            raw = _set_or_remove(raw, self.thought_key, "".join(part.text for part in thoughts))
            raw = _set_or_remove(raw, _DETAILS, [part.raw for part in thoughts if part.raw])
        if (calls := message.of(PartKind.CALL)) != before.of(PartKind.CALL):
            raw = _set_or_remove(raw, "tool_calls", list(map(_call, calls)))
        return raw

    def _result(self, part: Part) -> Object:
        raw = lay_over(with_result_text(part.raw or {"role": TOOL}, "content", part), tool_call_id=part.id)
        return raw | {key: part.name for key in ("name", "tool_name") if raw.get(key)}

    def declarations(self) -> list[Declaration]:
        found = []
        for tool in dicts(self.body.get("tools")):
            is_custom = tool.get("type") == "custom"
            if about := tool if _is_flat(tool) else as_dict(tool.get("custom" if is_custom else "function")):
                found.append(Declaration(about, "parameters", is_free_text=is_custom))
        return found

    def use_only_functions(self) -> None:
        for tool in filter(_is_flat, dicts([*as_list(self.body.get("tools")), self.body.get("tool_choice")])):
            tool["function"] = {key: tool.pop(key) for key in list(tool) if key != "type"}

    def server_tools(self) -> list[Object]:
        return [tool for tool in dicts(self.body.get("tools")) if not name_of(tool)]

    def output_schemas(self) -> list[Json]:
        output = as_dict(self.body.get("response_format"))
        return [as_dict(output.get("json_schema", output)).get("schema")]

    def answer_by(self, schema: Object) -> None:
        self.body["response_format"] = {"type": "json_schema", "json_schema": {"name": "call", "schema": schema}}

    def thoughts_to_return(self, reasoning: str, signed: Sequence[Object]) -> list[Part]:
        """Some providers demand it and some refuse it, so the agent's own habit decides."""
        if all(part.raw for part in self.parts(PartKind.THOUGHT)):
            return []
        return [Part(PartKind.THOUGHT, reasoning or " ")]

    def stop_thinking(self) -> None:
        self.body.pop("reasoning_effort", None)
        self.body |= {"thinking": {"type": "disabled"}, "enable_thinking": False}  # Servers know one or the other.


def _set_or_remove(raw: Object, key: str, value: Json) -> Object:
    return raw | {key: value} if value else without(raw, key)


def _call(part: Part) -> Object:
    raw = lay_over(part.raw, id=part.id)
    if isinstance(raw.get("function"), dict):
        arguments = {} if part.arguments is None else {"arguments": part.arguments}
        raw["function"] = raw["function"] | {"name": part.name} | arguments
    if part.signature != _signature(raw):
        raw["extra_content"] = as_dict(raw.get("extra_content")) | {"google": {"thought_signature": part.signature}}
    return raw


def messages_of(sample: Sample, arguments: Callable[[Object], Json]) -> Object:
    messages: list[Object] = [{"role": "system", "content": sample.system}] if sample.system else []
    messages.append({"role": "user", "content": sample.ask})
    for done in sample.done:
        function = {"name": done.name, "arguments": arguments(done.arguments)}
        call = {"id": CALL_ID, "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": CALL_ID, "content": done.result})
    tools = [{"type": "function", "function": tool._asdict()} for tool in sample.tools]
    return {"model": sample.model, "stream": sample.is_stream, "messages": messages, "tools": tools}


def write_sample(sample: Sample) -> Object:
    usage = {"stream_options": {"include_usage": True}} if sample.is_stream else {}
    return messages_of(sample, dumps) | usage | {"max_tokens": MOST_TOKENS}
