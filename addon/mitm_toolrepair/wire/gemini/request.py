"""A Gemini request."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import ClassVar

from ...common.jsonio import Json, Object, as_dict, as_int, as_list, as_text, dicts, dumps, strings_in
from ...turn.model import Request
from ..api import MOST_TOKENS, Sample, toolbox
from ..content import lay_over, with_results_apart, with_results_joined
from ..conversation import ASSISTANT, SYSTEM, USER, Conversation, Declaration, Message, Part, PartKind

PATH = re.compile(r"(?:/models/(?P<model>[^/:]+))?:(?P<method>streamGenerateContent|generateContent)\Z")

SKIP_SIGNATURE = "skip_thought_signature_validator"  # This is Google's documented stand-in.
_FULL_SCHEMA = "parametersJsonSchema"


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)


def _key(holder: Json, name: str) -> str:
    """Requests may spell any field in camel case or in snake case."""
    return _snake(name) if _snake(name) in as_dict(holder) else name


def _get(holder: Json, *names: str) -> Json:
    for name in names:
        holder = as_dict(holder).get(_key(holder, name))
    return holder


def read_request(wrapper: Object, path: str) -> Request:
    found, conversation = PATH.search(path), GeminiConversation(wrapper)
    body, calling = conversation.body, conversation.calling
    names = frozenset(map(as_text, as_list(_get(calling, "allowedFunctionNames")))) or None
    return Request(
        model=(found and found["model"]) or as_text(wrapper.get("model")),
        tools=toolbox(conversation.declarations()),
        allowed=frozenset() if as_text(calling.get("mode")).upper() == "NONE" else names,
        choices=as_int(_get(body, "generationConfig", "candidateCount"), 1),
        wants_json=_get(body, "generationConfig", "responseMimeType") == "application/json",
        has_stop_sequences=bool(_get(body, "generationConfig", "stopSequences")),
        is_stream=found is not None and found["method"] == "streamGenerateContent",
    )


def _part(raw: Object) -> Part:
    signature = as_text(_get(raw, "thoughtSignature"))
    if call := as_dict(_get(raw, "functionCall")):
        call_id, name = as_text(call.get("id")), as_text(call.get("name"))
        return Part(PartKind.CALL, "", call_id, name, call.get("args", {}), signature, raw=raw)
    if result := as_dict(_get(raw, "functionResponse")):
        attachments = tuple(Part(PartKind.OTHER, raw=each) for each in dicts(result.get("parts")))
        text = dumps(result.get("response"))
        call_id, name = as_text(result.get("id")), as_text(result.get("name"))
        return Part(PartKind.RESULT, text, call_id, name, attachments=attachments, raw=raw)
    if isinstance(raw.get("text"), str):
        kind = PartKind.THOUGHT if raw.get("thought") else PartKind.TEXT
        return Part(kind, raw["text"], signature=signature, raw=raw)
    return Part(PartKind.OTHER, signature=signature, raw=raw)


def _raw(part: Part) -> Object:
    if part.raw and part == _part(part.raw):
        return part.raw
    raw = dict(part.raw)
    if part.kind is PartKind.CALL:
        key = _key(raw, "functionCall")
        raw[key] = lay_over(raw[key], id=part.id) | {"name": part.name, "args": part.arguments}
    elif part.kind is PartKind.RESULT:
        key = _key(raw, "functionResponse")
        result = as_dict(raw.get(key))
        if part.text != dumps(result.get("response")):
            result = result | {"response": {"error" if part.is_error else "output": part.text}}
        raw[key] = lay_over(result, id=part.id, name=part.name)
    elif part.kind is not PartKind.OTHER:
        raw["text"] = part.text
    key = _key(raw, "thoughtSignature")
    raw.pop(key, None)
    return raw | {key: part.signature} if part.signature else raw


class GeminiConversation(Conversation):
    history_key = "contents"
    essential_fields = Conversation.essential_fields.union(
        ("parts", "systemInstruction", "inlineData", "data", "toolConfig"),
        ("functionDeclarations", "parameters", "functionCall", "args", "functionResponse", "response"),
        ("generationConfig", "responseSchema", "responseJsonSchema"),
    )
    user_limits = Conversation.user_limits | {"safetySettings", "safety_settings"}
    history_pointers = ("cachedContent", "cached_content")
    has_call_ids = False
    signs_calls = True
    full_schema_key = _FULL_SCHEMA
    tool_fields = ("tools", "toolConfig", "tool_config")
    preamble_keys = ("systemInstruction", "system_instruction")
    thinking_fields = (("generationConfig", "thinkingConfig"), ("generation_config", "thinking_config"))
    text_item: ClassVar[Object] = {}

    def __init__(self, body: Object) -> None:
        super().__init__(as_dict(body.get("request")) or body)

    @property
    def calling(self) -> Object:
        return as_dict(_get(self.body, "toolConfig", "functionCallingConfig"))

    @property
    def has_history(self) -> bool:
        return any("parts" in item for item in dicts(self.history))

    def _allowances(self) -> list[tuple[Object, str]]:
        config = as_dict(_get(self.body, "generationConfig"))
        return [(config, _key(config, "maxOutputTokens"))]

    def _read_messages(self) -> Iterator[Message]:
        if system := as_dict(_get(self.body, "systemInstruction")):
            yield Message(SYSTEM, list(map(_part, dicts(system.get("parts")))), system, is_preamble=True)
        for raw in dicts(self.body.get("contents")):
            role = {"model": ASSISTANT, "system": SYSTEM}.get(as_text(raw.get("role")), USER)
            yield from with_results_apart(role, list(map(_part, dicts(raw.get("parts")))), raw)

    def _write_messages(self, messages: list[Message]) -> None:
        contents = []
        for message in with_results_joined(messages):
            content = message.raw | {"parts": list(map(_raw, message.parts))}
            if message.is_preamble:
                self.body[_key(self.body, "systemInstruction")] = content
            elif message.role == USER and message.raw and message.raw.get("role") not in (SYSTEM, "model"):
                contents.append(content)  # A user's turn may have another role, or none.
            else:
                contents.append(content | {"role": "model" if message.role == ASSISTANT else message.role})
        self.body["contents"] = contents

    def declarations(self) -> list[Declaration]:
        tools = self.body.get("tools")
        return [
            Declaration(each, _key(each, _FULL_SCHEMA) if _get(each, _FULL_SCHEMA) else "parameters")
            for group in dicts(tools) or [as_dict(tools)]
            for each in dicts(_get(group, "functionDeclarations"))
        ]

    def said(self) -> list[str]:
        parts = [each.get("parts") for each in dicts(self.body.get("contents")) if each.get("role") != "model"]
        return strings_in([_get(self.body, "systemInstruction"), parts])

    def output_schemas(self) -> list[Json]:
        return [_get(self.body, "generationConfig", key) for key in ("responseSchema", "responseJsonSchema")]

    @property
    def forced(self) -> str | None:
        if as_text(self.calling.get("mode")).upper() != "ANY":
            return None
        names = as_list(_get(self.calling, "allowedFunctionNames"))
        return as_text(names[0]) if len(names) == 1 else ""

    def force(self, name: str | None) -> None:
        calling = self.calling
        calling.pop(_key(calling, "allowedFunctionNames"), None)
        calling["mode"] = "AUTO" if name is None else "ANY"
        if name:
            calling["allowedFunctionNames"] = [name]

    def thoughts_to_return(self, reasoning: str, signed: Sequence[Object]) -> list[Part]:
        return list(map(_part, signed))

    def keep_only(self, name: str) -> None:
        kept = [each.holder for each in self.declarations() if each.name == name]
        self.body["tools"] = [{"functionDeclarations": kept}]


def write_sample(sample: Sample) -> Object:
    contents: list[Object] = [{"role": "user", "parts": [{"text": sample.ask}]}]
    for name, arguments, result in sample.done:
        call = {"functionCall": {"name": name, "args": arguments}, "thoughtSignature": SKIP_SIGNATURE}
        response = {"functionResponse": {"name": name, "response": {"output": result}}}
        contents += [{"role": "model", "parts": [call]}, {"role": "user", "parts": [response]}]
    tools = [{"name": name, "description": about, _FULL_SCHEMA: schema} for name, about, schema in sample.tools]
    request = {"contents": contents, "tools": [{"functionDeclarations": tools}]}
    system = {"systemInstruction": {"parts": [{"text": sample.system}]}} if sample.system else {}
    return request | system | {"generationConfig": {"maxOutputTokens": MOST_TOKENS}}
