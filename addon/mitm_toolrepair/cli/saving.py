"""Saves flows. mitmproxy's own addons keep keys, overwrite files and exit on a full disk."""

import json
import os
import zlib
from collections.abc import Callable
from datetime import datetime
from itertools import count
from pathlib import Path

from mitmproxy import ctx, flowfilter, http
from mitmproxy.io import tnetstring
from mitmproxy.master import Master

from ..proxy.scrubbing import without_credentials
from ..system import native, open_private
from .common import Problem


def _path(spec: str) -> Path:
    """Reads it as mitmproxy does. Its `+` for appending changes nothing here."""
    return Path(datetime.now().strftime(spec.removeprefix("+"))).expanduser()


def _holds_whole_flows(path: Path) -> bool:
    """Each is its length, a colon, its fields and a brace."""
    with path.open("rb") as file:
        native.lock(file.fileno())
        while start := file.read(12):
            digits = start.partition(b":")[0]
            if not digits.isdigit():
                return False
            file.seek(len(digits) + 1 + int(digits) - len(start), os.SEEK_CUR)
            if file.read(1) != b"}":
                return False
    return True


def _append(path: Path, data: bytes) -> None:
    """Writes all of it or none, and never amid another run's."""
    with open_private(path, "a") as file:
        native.lock(file.fileno())
        size, rest = os.fstat(file.fileno()).st_size, memoryview(data)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            if len(rest) < len(data):
                file.truncate(size)
            raise


class Saver:
    def __init__(self, master: Master, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._har = master.addons.get("savehar")
        self._for_har: list[http.HTTPFlow] = []
        self._unfinished: dict[str, http.HTTPFlow] = {}
        for name in ("save", "savehar"):
            master.addons.remove(master.addons.get(name))

    def prepare(self) -> None:
        for name in filter(None, (ctx.options.save_stream_file, ctx.options.hardump, ctx.options.toolrepair_log)):
            if name not in ("-", "off") and not native.can_be_private(_path(name)):
                self._warn(f"{_path(name)} is outside your profile, so other users may be able to read it")
        if spec := ctx.options.save_stream_file:
            path = _path(spec)
            if path.is_file() and not _holds_whole_flows(path):
                raise Problem(f"{path} is torn or is no flow file, so nothing can be added to it; name another")
            try:
                _append(path, b"")
            except OSError as error:
                raise Problem(f"{path}: {error.strerror}") from None

    def request(self, flow: http.HTTPFlow) -> None:
        if ctx.options.save_stream_file or ctx.options.hardump:
            self._unfinished[flow.id] = flow

    def response(self, flow: http.HTTPFlow) -> None:
        if not (self._unfinished.pop(flow.id, None) and flowfilter.match(ctx.options.save_stream_filter, flow)):
            return
        copy = without_credentials(flow)
        if ctx.options.hardump:
            self._for_har.append(copy)
        if spec := ctx.options.save_stream_file:
            self._write(_path(spec), tnetstring.dumps(copy.get_state()))

    error = response

    def done(self) -> None:
        for flow in list(self._unfinished.values()):
            self.response(flow)
        if not (name := ctx.options.hardump):
            return
        har = json.dumps(self._har.make_har(self._for_har), indent=4)
        if name == "-":
            print(har)
            return
        wanted = Path(name).expanduser()
        others = (wanted.with_stem(f"{wanted.stem}-{number}") for number in count(2))
        path = next(each for each in others if not each.exists()) if wanted.is_file() else wanted
        if path != wanted:
            self._warn(f"{wanted} is there already, so this session is in {path}")
        self._write(path, zlib.compress(har.encode()) if path.suffix == ".zhar" else har.encode())

    def _write(self, path: Path, data: bytes) -> None:
        try:
            _append(path, data)
        except OSError as error:
            self._warn(f"some flows could not be saved in {path}: {error.strerror}")
