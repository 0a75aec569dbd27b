"""The repair log: a line of JSON for each exchange. Nothing that goes wrong here may reach the traffic."""

import logging
import os
import secrets
from datetime import UTC, datetime
from pathlib import Path

from ..common.jsonio import Json, dumps
from ..system import append_line, state_folder
from .report import Report, asking_as_plain

LOG_VERSION = 2
_MOST_BYTES = 20 << 20  # This bounds the default log only.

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


def default_log() -> Path:
    return state_folder() / "repairs.jsonl"


class LogFile:
    def __init__(self, path: str) -> None:
        self._path = os.path.expanduser(path)
        self._is_failing = False

    def append(self, record: Json) -> None:
        try:
            append_line(
                Path(self._path), dumps(record).encode(), _MOST_BYTES if Path(self._path) == default_log() else None
            )
        except (OSError, ValueError) as error:
            if not self._is_failing:
                logger.warning("toolrepair: cannot write the log %r: %s", self._path, getattr(error, "strerror", error))
            self._is_failing = True
        else:
            self._is_failing = False
