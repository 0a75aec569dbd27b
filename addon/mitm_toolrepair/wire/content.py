"""Reads and writes the content of messages, in the ways that several formats share."""

from collections.abc import Iterator

from ..common.jsonio import Json, Object, as_text, dicts, dumps
from .conversation import TOOL, USER, Message, Part, PartKind


def content_part(item: Object) -> Part:
    if isinstance(item.get("text"), str):
        return Part(PartKind.TEXT, item["text"], raw=item)
    return Part(PartKind.OTHER, raw=item)


def content_parts(content: Json) -> list[Part]:
    """Reads content that is a string, or a list of objects with a `text`."""
    return [Part(PartKind.TEXT, content)] if isinstance(content, str) else list(map(content_part, dicts(content)))


def content_of(parts: list[Part], text_type: str = "text") -> Json:
    """Writes parts as content. It is a plain string unless a part has more than its text."""
    if not any(part.raw for part in parts):
        return "\n\n".join(part.text for part in parts)
    return [content_item(part, text_type) for part in parts]


def content_item(part: Part, text_type: str = "text") -> Object:
    return (part.raw or {"type": text_type}) | {"text": part.text} if part.kind is PartKind.TEXT else part.raw


def result_part(raw: Object, call_id: Json, content: Json, name: Json = "") -> Part:
    result = Part(PartKind.RESULT, as_text(content), as_text(call_id), as_text(name), raw=raw)
    result.is_error = raw.get("is_error") is True
    if isinstance(content, dict):
        result.text = dumps(content)
    elif isinstance(content, list):
        parts = content_parts(content)
        result.text = "\n".join(part.text for part in parts if part.kind is PartKind.TEXT)
        result.attachments = tuple(part for part in parts if part.kind is PartKind.OTHER)
    return result


def with_result_text(raw: Object, key: str, result: Part, text_type: str = "text") -> Object:
    """Gives the result's object, with its content written anew only if the text has changed."""
    if result.raw and result.text == result_part(raw, "", raw.get(key)).text:
        return raw
    return raw | {key: content_of([Part(PartKind.TEXT, result.text), *result.attachments], text_type)}


def with_results_apart(role: str, parts: list[Part], raw: Object) -> Iterator[Message]:
    """Parts a message, for the formats that put results among a user's other parts."""
    run: list[Part] = []
    for part in parts:
        if part.kind is not PartKind.RESULT:
            run.append(part)
            continue
        if run:
            yield Message(role, run, raw)
        yield Message(TOOL, [part], raw)
        run = []
    if run or not parts:
        yield Message(role, run, raw)


def with_results_joined(messages: list[Message]) -> list[Message]:
    """Undoes `with_results_apart`: results in a row are one user message."""
    joined: list[Message] = []
    previous: Message | None = None
    for message in messages:
        role = USER if message.role == TOOL else message.role
        shares_raw = previous is not None and bool(message.raw) and previous.raw is message.raw
        if previous and joined[-1].role == role and (shares_raw or previous.role == message.role == TOOL):
            joined[-1].parts += message.parts
        else:
            joined.append(Message(role, list(message.parts), message.raw, message.is_preamble))
        previous = message
    return joined


def lay_over(raw: Object, **fields: Json) -> Object:
    """A field that is empty is written only where the agent had it."""
    return raw | {key: value for key, value in fields.items() if value or (raw.get(key))}
