"""Passes on a reply that toolrepair has given up on. It reads no format, and still lets no cut-off call through."""

import re

from ..arguments.lenient import is_closed
from ..common.jsonio import as_text, loads_or
from ..common.limits import Limit

_CALL = re.compile(rb'"(?:arguments|partial_json)":\s*"|arguments\.delta|"type":\s*"(?:tool_use|function_call)"')
_STRING = rb'("(?:[^"\\]++|\\.)*+")'
_PIECE = re.compile(rb'"(?:arguments|partial_json)":\s*' + _STRING)
_DELTA = re.compile(rb'"delta":\s*' + _STRING)
_LONGEST_SIGN = 64


class Salvage:
    def __init__(self) -> None:
        self._held = bytearray()
        self._has_call = False

    def feed(self, data: bytes) -> bytes:
        """What may go out now: the whole lines before the first that has a part of a call."""
        searched = max(len(self._held) - _LONGEST_SIGN, 0)
        self._held += data
        if self._has_call:
            Limit.HELD_BYTES.check(len(self._held))
            return b""
        call = _CALL.search(self._held, searched)
        self._has_call = call is not None
        end = self._held.rfind(b"\n", searched, call.start() if call else len(self._held)) + 1
        if not call and len(self._held) > Limit.HELD_BYTES.most:
            end = len(self._held) - _LONGEST_SIGN
        free = bytes(self._held[:end])
        del self._held[:end]
        return free

    def rest(self) -> bytes | None:
        """None if it holds a call that is cut off."""
        lines = self._held.splitlines()
        pieces = [each for line in lines for each in (_DELTA if b"arguments.delta" in line else _PIECE).findall(line)]
        return bytes(self._held) if is_closed("".join(as_text(loads_or(bytes(each))) for each in pieces)) else None
