"""Decompresses a body as it arrives, in pieces of bounded size."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

import brotli

from ..common.limits import Limit

CODINGS = ("", "identity", "gzip", "x-gzip", "deflate", "br", "zstd")

# These libraries cannot bound their output, so their input comes in slices that inflate to some megabytes at most.
_SLICES = {"br": 16, "zstd": 256}
_ZLIB_SLICE = 4096


def _zstd_module() -> Any:
    """Gives whichever this Python and this version of mitmproxy bring."""
    for name in ("compression.zstd", "backports.zstd"):
        with suppress(ImportError):
            return import_module(name)
    return import_module("zstandard")


_zstd = _zstd_module()


class Corrupt(Exception):
    pass


class Inflater:
    def __init__(self, coding: str) -> None:
        self._coding = coding
        self._stream: Any = None

    @property
    def is_finished(self) -> bool:
        return self._stream is None or bool(self._stream.is_finished() if self._coding == "br" else self._stream.eof)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if self._coding in ("", "identity"):
            yield chunk
            return
        size = _SLICES.get(self._coding, _ZLIB_SLICE)
        try:
            for start in range(0, len(chunk), size):
                yield from filter(None, self._inflate(chunk[start : start + size]))
        except (zlib.error, brotli.error, _zstd.ZstdError):
            raise Corrupt(f"the body is not valid {self._coding}") from None

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        while data:
            if self.is_finished:  # A body may be several streams in a row.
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


def inflate(body: bytes, coding: str, limit: Limit) -> bytes:
    if coding not in CODINGS:
        raise Corrupt("the body has an unknown content encoding")
    inflater, pieces, size = Inflater(coding), [], 0
    for piece in inflater.feed(body):
        limit.check(size := size + len(piece))
        pieces.append(piece)
    if not inflater.is_finished:
        raise Corrupt(f"the {coding} body is cut off")
    return b"".join(pieces)
