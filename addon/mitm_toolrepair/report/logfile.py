"""The repair log: a line of JSON for each exchange. Nothing that goes wrong here may reach the traffic."""

import logging
import os
import secrets
import stat
from datetime import UTC, datetime

from ..common.jsonio import Json, dumps
from .report import Report, asking_as_plain

LOG_VERSION = 2

_UNKNOWN_TOOL = "(not offered)"


def new_session() -> str:
    return f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def log_record(report: Report, session: str, *, debug: bool) -> dict[str, Json]:
    """Nothing that a model, a user or an error wrote goes in, unless `debug` asks for the values."""
    findings = []
    for finding in report.findings:
        tool = finding.tool if debug or not finding.tool or finding.tool in report.offered else _UNKNOWN_TOOL
        values = {"input": finding.before, "result": finding.after} if debug else {}
        findings.append({"outcome": str(finding.outcome), "tool": tool, "rules": finding.rules} | values)
    return {
        "version": LOG_VERSION,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "session": session,
        "host": report.host,
        "port": report.port,
        "model": report.model[:200],
        "api": report.api,
        "request_id": report.request_id[:200],
        "status": report.status,
        "stop": report.answers[0][0].stop if report.answers else "",
        "observed": report.is_observed,
        "request_rules": [repair.rule for repair in report.request_repairs],
        "findings": findings,
        "asked": asking_as_plain(report.asking),
    }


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
