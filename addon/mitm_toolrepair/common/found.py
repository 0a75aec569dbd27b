"""The JSON objects in a text, whatever stands round them."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from .jsonio import Json

_START = re.compile(r'\{\s*+"')
_MOST_FAILURES = 500  # Each costs a pass over the text.


class Found(NamedTuple):
    start: int
    end: int
    value: dict[str, Json]


def objects_in(text: str) -> Iterator[Found]:
    decoder, at, failures = json.JSONDecoder(strict=False), 0, 0
    while failures < _MOST_FAILURES and (start := _START.search(text, at)):
        try:
            value, at = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            at, failures = start.end(), failures + 1
        else:
            yield Found(start.start(), at, value)
