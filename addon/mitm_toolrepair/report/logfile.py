"""Appends to the repair log. Nothing that goes wrong here may reach the traffic."""

import logging
import os
import stat

from ..common.jsonio import Json, dumps

logger = logging.getLogger("toolrepair")


class LogFile:
    def __init__(self, path: str) -> None:
        self._path = os.path.expanduser(path)
        self._is_failing = False

    def append(self, record: Json) -> None:
        try:
            self._write(dumps(record).encode() + b"\n")
        except (OSError, ValueError) as error:
            if not self._is_failing:
                logger.warning("toolrepair: cannot write the log %r: %s", self._path, getattr(error, "strerror", error))
            self._is_failing = True
        else:
            self._is_failing = False

    def _write(self, line: bytes) -> None:
        # Opened for each line, so that it can be rotated, and shared between proxies.
        file = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_NONBLOCK", 0), 0o600)
        try:
            about = os.fstat(file)
            if stat.S_ISREG(about.st_mode):
                if about.st_mode & 0o077:
                    os.chmod(self._path, 0o600)
                os.lseek(file, max(about.st_size - 1, 0), os.SEEK_SET)
                if os.read(file, 1) not in (b"", b"\n"):
                    line = b"\n" + line  # A torn line must not spoil this one.
            os.write(file, line)
        finally:
            os.close(file)
