"""Reads a provider's error, in whichever wrapper it comes."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from ..common.jsonio import Json, loads_or

_MOST_TEXT = 20_000
_DEEPEST = 12
_NOT_THE_CAUSE = ("input", "request_id", "id", "failed_generation", "user_id")  # These can quote the prompt.
_ABOUT_THE_REQUEST = (400, 422)
_MAY_NAME_A_FAULT = (200, 404, 405, 500, 501, 502)
_HOPELESS = re.compile(
    r"api.?key|authenticat|unauthori[sz]ed|permission|forbidden(?!\W*(?:\n|field|extra|param))(?<!extra_forbidden)"
    r"|credential"
    r"|credit|billing|balance|quota|payment|arrear|subscription|rate.?limit|too many requests|overloaded"
    r"|context.(?:length|window|size|limit)|(?:prompt|input|request|conversation) (?:is )?too (?:long|large)"
    r"|too many tokens|token (?:count|limit)|(?:input|prompt) (?:length|tokens?)|maximum (?:number of )?tokens"
    r"|model\b[^.\n]{0,80}(?:not (?:found|exist|available|loaded)|n['’]t exist|decommissioned)"
    r"|(?:unknown|invalid|no such) model|model_not_found"
    r"|content.(?:policy|filter|management)|tool_use_failed|inappropriate|sensitive content|余额|欠费|模型不存在|敏感"
    r"|超长",
    re.IGNORECASE,
)


def _texts(value: Json, depth: int = 0) -> Iterator[str]:
    if depth > _DEEPEST:
        return
    if isinstance(value, str):
        inner = loads_or(value) if value.lstrip()[:1] in ("{", "[") else None  # Gateways nest the backend's JSON.
        yield from [value] if inner is None else _texts(inner, depth + 1)
    elif isinstance(value, list):
        is_path = all(isinstance(step, str | int) for step in value)
        yield from [".".join(map(str, value))] if is_path else (t for item in value for t in _texts(item, depth + 1))
    elif isinstance(value, dict):
        yield from (t for key, item in value.items() if key not in _NOT_THE_CAUSE for t in _texts(item, depth + 1))


@dataclass(frozen=True)
class Refusal:
    status: int
    text: str

    @classmethod
    def of(cls, status: int, body: bytes) -> Self:
        whole = body.decode(errors="replace")
        events = re.findall(r"(?m)^data: ?(.*)", whole)
        return cls(status, html.unescape("\n".join(t for each in events or [whole] for t in _texts(each)))[:_MOST_TEXT])

    @property
    def may_be_mended(self) -> bool:
        return self.status in (*_ABOUT_THE_REQUEST, *_MAY_NAME_A_FAULT) and not _HOPELESS.search(self.text)

    @property
    def invites_guessing(self) -> bool:
        """Whether the fault is surely in the request, even if the words do not say where."""
        return self.status in _ABOUT_THE_REQUEST

    def says(self, words: str) -> bool:
        return bool(words and re.search(words, self.text, re.IGNORECASE | re.DOTALL))
