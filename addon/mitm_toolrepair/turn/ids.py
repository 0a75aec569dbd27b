"""Call ids. Some models break unless every id has the form that they were trained on."""

import hashlib
import re
import secrets
from collections.abc import Iterable

from ..common.jsonio import encode

_KIMI = re.compile(r"kimi", re.IGNORECASE)
_MISTRAL = re.compile(r"m(?:i[sx]|agis|inis)tral|devstral|codestral|pixtral", re.IGNORECASE)
_KIMI_ID = re.compile(r"(?:functions\.)?(?P<name>[^:]+):(?P<number>\d{1,9})")
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
WITH_OWN_FORM = (_KIMI, _MISTRAL)


class Ids:
    def __init__(self, model: str, used: Iterable[str] = (), prefix: str = "call_") -> None:
        self._model = model
        self._prefix = prefix
        self._used: set[str] = set()
        self._count = 0
        for call_id in used:
            self.claim(call_id)

    def claim(self, call_id: str) -> bool:
        if not call_id or call_id in self._used:
            return False
        self._used.add(call_id)
        numbered = _KIMI_ID.fullmatch(call_id)
        self._count = max(self._count + 1, int(numbered["number"]) + 1 if numbered else 0)
        return True

    def new(self, tool: str, seed: str | None = None) -> str:
        """Gives a free id. With the same seed and the same history, it is the same id."""
        digest = secrets.token_hex(12) if seed is None else seed
        while True:
            digest = hashlib.sha256(encode(digest)).hexdigest()
            if _KIMI.search(self._model):
                call_id = f"functions.{tool}:{self._count}"
            else:
                call_id = digest[:9] if _MISTRAL.search(self._model) else self._prefix + digest[:24]
            if self.claim(call_id):
                return call_id
            self._count += 1

    def fits(self, call_id: str, tool: str) -> bool:
        if _KIMI.search(self._model):
            found = _KIMI_ID.fullmatch(call_id)
            return found is not None and found["name"] == tool
        return bool(_MISTRAL_ID.fullmatch(call_id))
