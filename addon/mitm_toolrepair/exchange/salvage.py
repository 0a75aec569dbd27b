"""Passes on a reply that toolrepair has given up on, but still no cut-off call."""

import re

from ..arguments.lenient import is_closed
from ..common.jsonio import as_text, loads_or
from ..common.limits import Limit
from ..wire.api import Pieces

_STRING = rb'("(?:[^"\\]++|\\.)*+")'
_LONGEST_SIGN = 64


class Salvage:
    def __init__(self, pieces: Pieces | None) -> None:
        self.has_cut_off_call = False
        self._pieces = pieces
        self._held = bytearray()
        self._has_call = False

    def feed(self, data: bytes) -> bytes:
        """Gives what may go out now: the whole lines before the first that has a part of a call."""
        searched = max(len(self._held) - _LONGEST_SIGN, 0)
        self._held += data
        if self._has_call:
            Limit.HELD_BYTES.check(len(self._held))
            return b""
        call = self._pieces.sign.search(self._held, searched) if self._pieces else None
        self._has_call = call is not None
        end = self._held.rfind(b"\n", searched, call.start() if call else len(self._held)) + 1
        if not call and len(self._held) > Limit.HELD_BYTES.most:
            end = len(self._held) - _LONGEST_SIGN
        free = bytes(self._held[:end])
        del self._held[:end]
        return free

    def rest(self) -> bytes:
        """Gives what was held back, unless it has a call that is cut off."""
        strings = re.findall(b"(?m)(?:%b)%b" % (self._pieces.key.pattern, _STRING), self._held) if self._pieces else []
        self.has_cut_off_call = not is_closed("".join(as_text(loads_or(bytes(each))) for each in strings))
        return b"" if self.has_cut_off_call else bytes(self._held)
