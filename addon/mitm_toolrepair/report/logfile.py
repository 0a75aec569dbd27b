"""The repair log: a line of JSON for each exchange."""

import os
import secrets
from datetime import UTC, datetime
from pathlib import Path

from ..common.jsonio import Json, dumps
from ..system import append_line, state_folder
from .report import Report

LOG_VERSION = 2
_MOST_BYTES = 20 << 20  # This bounds the default log only.

_UNKNOWN_TOOL = "(not offered)"


def new_session() -> str:
    return f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def log_record(report: Report, session: str, *, debug: bool) -> dict[str, Json]:
    """Nothing that a model, a user or an error wrote goes in, unless `debug` is set."""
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
        "asked": vars(report.asking),
    }


def default_log() -> Path:
    return state_folder() / "repairs.jsonl"


def append(log: str, record: Json) -> None:
    """Raises OSError."""
    path = Path(os.path.expanduser(log))
    append_line(path, dumps(record).encode(), _MOST_BYTES if path == default_log() else None)
