"""A response's head, and a body that is decompressed as it arrives, in pieces of bounded size."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Self

import brotli

from ..common.limits import Limit

REQUEST_ID_HEADERS = (
    *("x-request-id", "request-id", "x-generation-id", "apim-request-id", "x-amzn-requestid"),
    *("x-ds-trace-id", "mistral-correlation-id", "x-log-id", "trace-id", "x-trace-id", "cf-ray"),
)
_CODINGS = ("", "identity", "gzip", "x-gzip", "deflate", "br", "zstd")

# These libraries cannot bound their output, so their input comes in small slices.
_SLICES = {"br": 16, "zstd": 256}
_ZLIB_SLICE = 4096


def _zstd_module() -> Any:
    """Gives whichever this Python and this version of mitmproxy bring."""
    for name in ("compression.zstd", "backports.zstd"):
        with suppress(ImportError):
            return import_module(name)
    return import_module("zstandard")


_zstd = _zstd_module()


@dataclass(frozen=True)
class Head:
    status: int
    headers: Mapping[str, str] = field(default_factory=dict)  # The names are in lower case.

    @classmethod
    def of(cls, status: int, headers: Iterable[tuple[str, str]]) -> Self:
        return cls(status, {name.lower(): value for name, value in headers})

    @property
    def request_id(self) -> str:
        return next((self.headers[name] for name in REQUEST_ID_HEADERS if name in self.headers), "")

    @property
    def is_whole_json(self) -> bool:
        return "content-length" in self.headers and "json" in self.headers.get("content-type", "")

    @property
    def says_wait(self) -> bool:
        asks_for_time = "retry-after" in self.headers or "retry-after-ms" in self.headers
        return asks_for_time or self.headers.get("x-should-retry") == "false"


class Corrupt(Exception):
    pass


class Inflater:
    """Its methods raise Corrupt or LimitExceeded."""

    def __init__(self, coding: str, limit: Limit) -> None:
        self._coding = coding.strip().lower()
        if self._coding not in _CODINGS:
            raise Corrupt("the body has an unknown content encoding")
        self._limit = limit
        self._size = 0
        self._stream: Any = None

    @property
    def _is_finished(self) -> bool:
        if self._stream is None:
            return True
        return bool(self._stream.is_finished() if self._coding == "br" else self._stream.eof)

    def feed(self, chunk: bytes) -> bytes:
        if self._coding in ("", "identity"):
            return chunk
        step, pieces = _SLICES.get(self._coding, _ZLIB_SLICE), []
        try:
            for start in range(0, len(chunk), step):
                for piece in self._inflate(chunk[start : start + step]):
                    self._size += len(piece)
                    self._limit.check(self._size)
                    pieces.append(piece)
        except (zlib.error, brotli.error, _zstd.ZstdError):
            raise Corrupt(f"the body is not valid {self._coding}") from None
        return b"".join(pieces)

    def close(self) -> None:
        if not self._is_finished:
            raise Corrupt(f"the {self._coding} body is cut off")

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        while data:
            if self._is_finished:  # A body may be several streams in a row.
                self._stream = self._open(data[0])
            if self._coding == "br":
                yield self._stream.process(data)
                return
            yield self._stream.decompress(data)
            data = self._stream.unused_data if self._stream.eof else b""

    def _open(self, first_byte: int) -> Any:
        if self._coding == "br":
            return brotli.Decompressor()
        if self._coding == "zstd":
            stream = _zstd.ZstdDecompressor()
            return stream.decompressobj() if _zstd.__name__ == "zstandard" else stream
        is_raw = self._coding == "deflate" and first_byte & 0x0F != zlib.DEFLATED
        return zlib.decompressobj(-zlib.MAX_WBITS if is_raw else zlib.MAX_WBITS | 32)
