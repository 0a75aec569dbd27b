"""The short path for plain text, which is nearly all of the traffic."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import orjson

from ..jsonio import encode
from ..turn.channel import Span
from .api import Counter, Hold

_SEQUENCE_NUMBER = re.compile(rb'("sequence_number": ?)\d+')


@dataclass(slots=True)
class Lane:
    """An event of text that passed as it came. The next needs no parsing if only its text differs, and is plain."""

    before: bytes
    after: bytes
    span: Span
    counter: Counter | None

    @classmethod
    def behind(cls, raw: bytes, holds: Sequence[Hold], counter: Counter | None) -> Self | None:
        spans = [hold for hold in holds if isinstance(hold, Span)]
        if len(spans) != 1 or b"\\" in raw:
            return None
        if counter:  # It becomes a format, with a place for the next number.
            raw, places = _SEQUENCE_NUMBER.subn(rb"\1%(next)d", raw.replace(b"%", b"%%"))
            counter = counter if places else None
        around = raw.split(b'"%b"' % encode(spans[0].channel.latest))
        return cls(around[0], around[1], spans[0], counter) if len(around) == 2 else None

    def takes(self, raw: bytes) -> bool:
        before, after = self.before, self.after
        if self.counter:
            number = {b"next": self.counter.last + 1}
            before, after = before % number, after % number
        if not (raw.startswith(before) and raw.endswith(after)):
            return False
        literal = raw[len(before) : -len(after)]
        try:
            text = orjson.loads(literal)
        except orjson.JSONDecodeError:
            return False
        if not (literal[0] == literal[-1] == ord('"') and self.span.channel.extend_if_plain(self.span, text)):
            return False
        if self.counter:
            self.counter.last += 1
        return True
