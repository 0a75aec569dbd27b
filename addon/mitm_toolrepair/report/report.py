"""The report on one exchange, as a flow and the log store it. A key may be added, and none may change."""

import os
import secrets
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args, get_origin

from ..common.findings import Asking, Finding, Outcome, Repair, Transcript
from ..common.jsonio import Json, Object, dumps
from ..system import append_line, state_folder
from .text import server_name

METADATA_VERSION = 2  # Version 1 has no status, request id or asking.
REPORT_KEY = "toolrepair"
ORIGINAL_KEY = "toolrepair_original"  # The provider's first reply, if the agent got another.
ATTEMPTS_KEY = "toolrepair_attempts"  # This holds each request and response, if there were more.
# A HAR file keeps no metadata, so this header says that the body is not the provider's.
CHANGED_HEADER = "x-toolrepair-changed"
CLIENT_LEFT = ("Client disconnected", "stream reset by client")  # How a flow's error then begins.
LOG_VERSION = 2
_MOST_BYTES = 20 << 20  # This bounds the default log only.

_UNKNOWN_TOOL = "(not offered)"


@dataclass
class Report:
    """It is stored under the names of its fields, and of theirs."""

    host: str
    model: str
    api: str
    findings: list[Finding] = field(default_factory=list)
    request_repairs: list[Repair] = field(default_factory=list)
    answers: list[tuple[Transcript, Transcript]] = field(default_factory=list)  # Before and after.
    offered: list[str] = field(default_factory=list)  # The request offered these tools.
    is_observed: bool = False
    status: int = 200  # Of the provider's first response.
    request_id: str = ""
    asking: Asking = field(default_factory=Asking)
    port: int = 0  # If it is not the scheme's own.

    @property
    def server(self) -> str:
        return server_name(self.host, self.port)


class NewerMetadata(ValueError):
    pass


def _stored(value: Json) -> Json:
    """mitmproxy's format has no place for a tuple, an enum or half a surrogate pair."""
    if isinstance(value, str) and value.isascii():
        return str(value)
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, list | tuple):
        return list(map(_stored, value))
    if is_dataclass(value):
        return {each.name: _stored(getattr(value, each.name)) for each in fields(value) if each.compare}
    return value


def to_metadata(report: Report) -> Object:
    return {"version": METADATA_VERSION, **_stored(report)}


def restored(kind: Any, plain: Json) -> Any:
    """Reads a dataclass from JSON, without the keys that a later release has added."""
    if container := get_origin(kind):
        return plain if container is dict else container(restored(get_args(kind)[0], item) for item in plain)
    if kind is Outcome:
        return Outcome(plain)
    if not (isinstance(kind, type) and is_dataclass(kind)):
        return plain
    known = [each for each in fields(kind) if each.name in plain]
    return kind(**{each.name: restored(each.type, plain[each.name]) for each in known})


def report_in(metadata: Object) -> Report | None:
    plain = metadata.get(REPORT_KEY)
    if plain and plain["version"] > METADATA_VERSION:
        raise NewerMetadata(f"flow metadata of version {plain['version']}, which needs a newer toolrepair")
    return restored(Report, plain) if plain else None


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


def append_to_log(log: str, record: Json) -> None:
    """Raises OSError."""
    path = Path(os.path.expanduser(log))
    append_line(path, dumps(record).encode(), _MOST_BYTES if path == default_log() else None)
