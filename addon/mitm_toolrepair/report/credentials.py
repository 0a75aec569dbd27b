"""Finds a request's credentials, and takes them out of anything that is shown or saved."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import parse_qsl, quote, urlsplit

from ..wire.formats import STREAMED_KEYS

HIDDEN = "[hidden]"

_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_SHORTEST = 8  # Shorter ones are stand-ins such as `ollama`, which text may hold by chance.
_NAMES_A_SECRET = re.compile(r"key|auth|token|secret|cookie|sig|password|credential", re.IGNORECASE)
_IN_A_BODY = re.compile(
    rb'"(?:[Aa]uthorization\w{0,9}|(?:[Xx]-)?[Aa]pi[_-]?[Kk]ey|(?:access|refresh)_token)": ?"(?:Bearer )?([^"\\]++)"'
)
_SHAPED_AS_A_KEY = re.compile(
    rb"(?<![A-Za-z0-9])(?:sk-|gsk_|hf_|xai-|nvapi-|gh[opsu]_|AIza|ya29\.|eyJhbG)[\w.*-]{16,}+"
)
_PIECE = re.compile(rf'"({"|".join(STREAMED_KEYS)})":\s*"((?:[^"\\]++|\\.)++)"'.encode())
_TOKEN = re.compile(r"[\w.*~+/=%-]++")


class Credentials:
    def __init__(self, headers: Iterable[tuple[str, str]] = (), url: str = "", body: bytes = b"") -> None:
        named = [*headers, *parse_qsl(urlsplit(url).query), ("password", urlsplit(url).password or "")]
        values = [value for name, value in named if _NAMES_A_SECRET.search(name)]
        values += [value.decode(errors="replace") for value in _IN_A_BODY.findall(body)]
        words = {word for value in values for word in re.split(r"[\s;,]|=(?=[^=])", value) if len(word) >= _SHORTEST}
        self._secrets = sorted(words | {quote(word, safe="") for word in words}, key=len, reverse=True)

    def out_of(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret.encode(errors="replace"), HIDDEN.encode())
        return _SHAPED_AS_A_KEY.sub(HIDDEN.encode(), data)

    def out_of_text(self, text: str) -> str:
        return self.out_of(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def out_of_error(self, text: str) -> str:
        """An error may quote only the start or the end of a key."""
        ends = [end for secret in self._secrets for end in (secret[:_SHORTEST], secret[-_SHORTEST:])]
        text = self.out_of_text(text)
        return _TOKEN.sub(lambda token: HIDDEN if any(end in token[0] for end in ends) else token[0], text)

    def out_of_reply(self, body: bytes, status: int) -> bytes:
        if status == 200:
            return self.out_of(self._out_of_pieces(body))
        return self.out_of_error(body.decode(errors="replace")).encode()

    def _out_of_pieces(self, body: bytes) -> bytes:
        """A model streams a key in pieces. Stars of the same length leave each event whole."""
        streams = defaultdict(list)
        for piece in _PIECE.finditer(body):
            streams[piece[1]].append(piece.span(2))
        clean = bytearray(body)
        for spans in streams.values():
            starred = io.BytesIO(self._starred(b"".join(body[start:end] for start, end in spans)))
            for start, end in spans:
                clean[start:end] = starred.read(end - start)
        return bytes(clean)

    def _starred(self, data: bytes) -> bytes:
        for secret in (each.encode(errors="replace") for each in self._secrets):
            data = data.replace(secret, b"*" * len(secret))
        return _SHAPED_AS_A_KEY.sub(lambda key: b"*" * len(key[0]), data)


def bare_url(url: str) -> str:
    """Takes out the user and the query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def key_header_among(names: Iterable[str]) -> str:
    present = set(map(str.lower, names))
    return next((name for name in _KEY_HEADERS if name in present), "")
