"""Gemini `generateContent` and `streamGenerateContent`. A body and an event have the same form."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from ..arguments.tools import Tool, Toolbox
from ..jsonio import Json, as_dict, as_list, as_text, dicts, dumps, loads, strings_in
from ..leaks.quotations import Quotations
from ..settings import Settings
from ..turn.channel import TEXT
from ..turn.model import Call, Native, Request, Stop
from .api import Api, Hold, Reply, TextField, add_texts, apply_cuts, text_fields
from .framing import ArrayItems, Event, Frame, Framing, Lines, ServerSentEvents, sse

_PATH = re.compile(r"(?:/(?P<model>[^/:]+))?:(?P<method>streamGenerateContent|generateContent)\Z")
_STOPS = {"STOP": Stop.PLAIN, "MALFORMED_FUNCTION_CALL": Stop.PLAIN, "MAX_TOKENS": Stop.LENGTH}
_THOUGHT = "thought"
_NOTHING = [{"text": ""}]


def _get(holder: Json, name: str) -> Json:
    """Requests may spell any field in camel case or in snake case."""
    members = as_dict(holder)
    return members.get(name, members.get(re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)))


def _tools(body: Event) -> list[Tool]:
    groups = dicts(body.get("tools")) or [as_dict(body.get("tools"))]
    return [
        Tool(as_text(each.get("name")), _get(each, "parametersJsonSchema") or each.get("parameters"))
        for group in groups
        for each in dicts(_get(group, "functionDeclarations"))
    ]


class Gemini(Api):
    name = "gemini"
    json_stream: ClassVar[dict[bytes, type[Lines | ArrayItems]]] = {b"[": ArrayItems}

    def serves(self, path: str) -> bool:
        return bool(_PATH.search(path))

    def request(self, body: Event, path: str) -> Request:
        found = _PATH.search(path)
        calling = _get(_get(body, "toolConfig"), "functionCallingConfig")
        names = frozenset(map(as_text, as_list(_get(calling, "allowedFunctionNames")))) or None
        said = [each.get("parts") for each in dicts(body.get("contents")) if each.get("role") != "model"]
        return Request(
            model=(found and found["model"]) or "",
            tools=Toolbox(_tools(body)),
            allowed=frozenset() if as_text(_get(calling, "mode")).upper() == "NONE" else names,
            wants_json=_get(_get(body, "generationConfig"), "responseMimeType") == "application/json",
            is_stream=found is not None and found["method"] == "streamGenerateContent",
            quotations=Quotations(lambda: strings_in([_get(body, "systemInstruction"), said])),
        )

    def schemas(self, body: Event) -> Iterator[Json]:
        yield from (tool.parameters for tool in _tools(body))
        yield from (_get(_get(body, "generationConfig"), key) for key in ("responseSchema", "responseJsonSchema"))

    def reply(self, request: Request, settings: Settings, framing: Framing) -> Reply:
        return GeminiReply(request, settings, framing)


def _parts(candidate: Event) -> list[Event]:
    return dicts(as_dict(candidate.get("content")).get("parts"))


def _texts(part: Event) -> list[TextField]:
    return text_fields(part, "text", _THOUGHT if part.get("thought") else TEXT)


def _function_call(call: Call, original: Event) -> Event:
    return original | {"name": call.name, "args": loads(call.arguments)}


class GeminiReply(Reply):
    id_prefix = None

    def __init__(self, request: Request, settings: Settings, framing: Framing) -> None:
        super().__init__(request, settings)
        self._framing = framing

    def read(self, event: Event) -> Sequence[Hold]:
        self.has_error = bool(event.get("error"))
        holds: list[Hold] = []
        for candidate in dicts(event.get("candidates")):
            turn = self.turn_at(candidate.get("index"))
            for part in _parts(candidate):
                if part.get("thoughtSignature") and part.get("thought"):
                    turn.sign(_THOUGHT)
                holds += add_texts(turn, _texts(part))
                if call := as_dict(part.get("functionCall")):
                    self.has_error |= "partialArgs" in call or "willContinue" in call  # Not a form that is repaired.
                    holds.append(native := turn.add_call(Call(as_text(call.get("name")), dumps(call.get("args", {})))))
                    turn.release_if_sound(native)
            if candidate.get("finishReason"):
                turn.infer_stop(_STOPS.get(as_text(candidate["finishReason"]), Stop.REFUSED))
                holds += [] if turn.is_clean else [turn]
        self.is_over = bool(self.turns) and all(turn.stop for turn in self.turns.values())
        return holds

    def write(self, frame: Frame, event: Event, holds: Sequence[Hold]) -> Iterable[Frame]:
        candidates = dicts(event.get("candidates"))
        changed = apply_cuts((each for one in candidates for part in _parts(one) for each in _texts(part)), holds)
        natives = (hold for hold in holds if isinstance(hold, Native))
        for candidate in candidates:
            parts: list[Event] = []
            for part in _parts(candidate):
                if (original := as_dict(part.get("functionCall"))) and (native := next(natives)).is_changed:
                    parts += [part | {"functionCall": _function_call(call, original)} for call in native.becomes or []]
                    changed = True
                elif part.get("text") != "" or part.keys() - {"text", "thought"}:
                    parts.append(part)
            if candidate.get("finishReason") and (recovered := self.turn_at(candidate.get("index")).recovered):
                parts += [{"functionCall": _function_call(call, {})} for call in recovered]
                if candidate["finishReason"] == "MALFORMED_FUNCTION_CALL":
                    candidate["finishReason"] = "STOP"
                changed = True
            if changed:
                candidate["content"] = (
                    {"role": "model"} | as_dict(candidate.get("content")) | {"parts": parts or _NOTHING}
                )
        is_emptied = changed and all(_parts(candidate) == _NOTHING for candidate in candidates)
        return (frame.with_event(event, is_emptied=is_emptied) if changed else frame,)

    def keep_alive(self) -> bytes:
        if isinstance(self._framing, ServerSentEvents):
            return sse({"candidates": [{"content": {"role": "model", "parts": _NOTHING}, "index": 0}]}).raw
        return b"\n" if isinstance(self._framing, ArrayItems) else b""
