"""Finds the replies in a text from a log, a terminal or a bug report."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..common.jsonio import Json, Object, as_dict, as_int, as_list, dicts, dig, dumps, encode, objects_in
from ..wire.api import Shape
from ..wire.formats import APIS
from ..wire.framing import Lines
from .common import Problem
from .saved_flows import Saved

_STATUS = re.compile(r"(?:HTTP/[\d.]+|[Ee]rror(?: code)?:?|[Ss]tatus(?: code)?:?) ([2-5]\d\d)\b")
# Outside the objects that were read, these show one that could not be.
_OF_A_REPLY = re.compile(
    r"""["'](?:choices|delta|candidates|(?:finish|stop|done)_reason)\\*["']\s*:|\b(?:finish|stop|done)_reason[=:]"""
    r"""|\bdata: ?\{"""
)
_NO_MODELS_TEXT = re.compile(
    r"""(?P<a_piece_of_JSON_or_of_a_program>["']role\\*["']\s*:|\b(?:role|content)=["']|\A\s*"(?:content|text)"\s*:|>\\n<)"""
    r"|(?P<a_web_page>\A\s*<(?i:!doctype|html))|(?P<a_traceback>\ATraceback \()|(?P<an_event_stream>^(?:data|event): )"
    r"|(?P<an_HTTP_exchange>^[<>] HTTP/|\A\s*curl )",
    re.MULTILINE,
)
_HEADERS = re.compile(r"\A(?:\s*HTTP/[\d.]+ \d{3}.*(?:\n.+)*\n\n)+")


@dataclass
class _Piece:
    kind: Shape
    api: str
    objects: list[Object] = field(default_factory=list)


def _piece(value: Object) -> _Piece | None:
    for api in APIS.values():
        if shape := api.shape_of(value):
            return _Piece(shape, api.name, [value])
    keys = value.keys()
    if keys & {"messages", "contents"} or {"model", "input"} <= keys:
        return _Piece(Shape.REQUEST, "", [value])
    if value.get("error") or "detail" in keys or value.get("object") == "error":
        return _Piece(Shape.ERROR, "chat", [value])
    return _inner_piece(value)


def _inner_piece(value: Object) -> _Piece | None:
    """Gives a part of a reply, as `jq` or a logger picks it out."""
    if value.get("role") == "assistant" and isinstance(value.get("content"), list):
        return _Piece(Shape.BODY, "anthropic", [{"type": "message", "stop_reason": "end_turn"} | value])
    if value.get("role") == "assistant" or ("tool_calls" in value and "content" in value):
        return _Piece(Shape.BODY, "chat", [{"choices": [{"message": value, "finish_reason": "stop"}]}])
    if "finish_reason" in value or isinstance(value.get("delta"), dict):
        return _piece({"choices": [value]})
    if value.get("role") == "model":
        return _piece({"candidates": [{"content": value, "finishReason": "STOP"}]})
    return None


def _pieces_in(value: Json) -> Iterator[_Piece]:
    if isinstance(value, dict) and (piece := _piece(value)):
        yield piece
    elif isinstance(value, str):
        yield from (piece for found in objects_in(value) for piece in _pieces_in(found.value))
    else:
        yield from (piece for item in [*as_dict(value).values(), *as_list(value)] for piece in _pieces_in(item))


def _ends_a_reply(event: Object) -> bool:
    has_finished = any(each.get("finishReason") for each in dicts(event.get("candidates")))
    return has_finished or bool(event.get("done")) or event.get("type") in ("message_stop", "response.completed")


def _joined(pieces: list[_Piece]) -> list[_Piece]:
    """Gives the events of each stream as one piece."""
    joined: list[_Piece] = []
    has_stopped = False
    for piece in pieces:
        last, choices = joined[-1] if joined else None, dicts(piece.objects[0].get("choices"))
        begins_anew = has_stopped and any(dig(each, "delta", "role") for each in choices)
        is_same = last and last.kind is piece.kind is Shape.EVENT and last.api == piece.api and not begins_anew
        if last and is_same and not _ends_a_reply(last.objects[-1]):
            last.objects += piece.objects
        else:
            joined.append(piece)
            has_stopped = False
        has_stopped |= any(each.get("finish_reason") for each in choices)
    return joined


def _body(piece: _Piece, text: str) -> bytes:
    written = list(map(dumps, piece.objects))
    if piece.kind is not Shape.EVENT or Lines in APIS[piece.api].writers:
        return encode("".join(f"{each}\n" for each in written))
    if piece.api == "chat" and "[DONE]" in text:
        written.append("[DONE]")
    return encode("".join(f"data: {each}\n\n" for each in written))


def _status(piece: _Piece, text: str) -> int:
    if piece.kind is not Shape.ERROR:
        return 200
    error = as_dict(piece.objects[0].get("error"))
    given = [*map(int, _STATUS.findall(text)), as_int(error.get("code"))]
    return next((status for status in given if 400 <= status < 600), 400)


def replies_in(text: str, name: str) -> list[Saved]:
    pieces, rest, at = [], [], 0
    for start, end, value in objects_in(text):
        if {"version", "findings"} <= value.keys():
            raise Problem(f"{name} is a repair log, which holds no replies; use toolrepair report")
        if inside := list(_pieces_in(value)):
            pieces += inside
            rest += [text[at:start].removesuffix("data: "), "\n" * text.count("\n", start, end)]
            at = end
    outside = "".join([*rest, text[at:]])
    if broken := _OF_A_REPLY.search(outside):
        line = outside.count("\n", 0, broken.start()) + 1
        fault = "is cut off, shortened or not JSON; give it as it was sent"
        raise Problem(f"{name} has a reply at line {line} that {fault}")
    requests = [encode(dumps(piece.objects[0])) for piece in pieces if piece.kind is Shape.REQUEST]
    if replies := _joined([piece for piece in pieces if piece.kind is not Shape.REQUEST]):
        request = requests[0] if len(requests) == 1 else None
        return [Saved(_body(each, outside), APIS[each.api], request, status=_status(each, outside)) for each in replies]
    if requests:
        raise Problem(f"{name} holds a request, not a reply")
    return [_as_models_text(text, name)]


def _as_models_text(text: str, name: str) -> Saved:
    headers, body = "".join(_HEADERS.findall(text)), _HEADERS.sub("", text)
    if (statuses := _STATUS.findall(headers)) and int(statuses[-1]) >= 400:
        return Saved(encode(body), APIS["chat"], status=int(statuses[-1]))
    if other := _NO_MODELS_TEXT.search(body):
        raise Problem(f"{name} holds {str(other.lastgroup).replace('_', ' ')}, with no reply that can be read")
    if not body.strip():
        raise Problem(f"{name} is empty")
    return Saved(encode(body))
