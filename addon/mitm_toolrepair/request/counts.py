"""Reads the token counts in an error. They tell an overflow from a request for too much output."""

import re
from dataclasses import dataclass

_LEAST_ROOM = 2000  # With less left to answer in, a history is as good as too long.
_MARGIN = 64  # Servers count the same prompt a little differently at different stages.
_COUNT = r"(?<![\w.-])(\d{1,3}(?:,\d{3})+|\d{4,9})(?![\w-])"
_WINDOW = [
    re.compile(pattern + _COUNT, re.IGNORECASE)
    for pattern in (
        r"(?:\+[^<>+]{1,40}|\d tokens )(?:>|<=)\D{0,30}?",
        r"(?:context|window|model.len|model token limit)\D{0,40}?",
    )
]
_BARE_TOTAL = re.compile(r"requested: \d+\)")  # Moonshot's, of the prompt and the allowance.
_ALLOWANCE = re.compile(
    r"max\w{0,12}tokens|num_predict|(?:output|completion).tokens|\A(?!.*(?:prompt|input|message)).*max\w* tokens",
    re.IGNORECASE | re.DOTALL,
)


def _number(written: str) -> int:
    return int(written.replace(",", ""))


@dataclass(frozen=True)
class Counts:
    window: int = 0
    prompt: int = 0
    limit: int = 0  # On the output of any request.
    room: int = 0  # For the output of this one.


def read_counts(text: str, asked: int) -> Counts:
    """`asked` is the request's own allowance. A count that the error does not give is zero."""
    numbers = set(map(_number, re.findall(_COUNT, text)))
    window = next((_number(found[1]) for each in _WINDOW if (found := each.search(text))), 0)
    others = numbers - {window, asked}
    if window and others:
        largest = max(others)
        is_bare_total = bool(_BARE_TOTAL.search(text)) and len(others) == 1
        is_total = largest > window and (is_bare_total or (asked in numbers and len(others) > 1))
        prompt = largest - asked if is_total else largest
        room = window - prompt - _MARGIN
        if prompt + asked == window + 1:  # vLLM stops counting there, so the prompt may be longer.
            room = asked // 2
        return Counts(
            window, prompt, room=room if (is_total or asked in numbers) and _LEAST_ROOM <= room < asked else 0
        )
    if not _ALLOWANCE.search(text):
        return Counts(window)
    if window:
        return Counts(window, room=max(window // 4, _LEAST_ROOM) if _LEAST_ROOM < window <= asked else 0)
    limit = max((number for number in others if number < asked), default=0)
    return Counts(limit=limit - 1 if limit and "exclusive" in text else limit)
