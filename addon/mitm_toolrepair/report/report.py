"""The report on one exchange, and its stored form. A key may be added, but never changed."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, get_args, get_origin

from ..common.findings import Asking, Finding, Outcome, Repair, Transcript
from ..common.jsonio import Json, Object
from .text import server_name

METADATA_VERSION = 2  # Version 1 has no status, request id or asking.
REPORT_KEY = "toolrepair"
ORIGINAL_KEY = "toolrepair_original"  # The provider's first reply, if the agent got another.
ATTEMPTS_KEY = "toolrepair_attempts"  # This holds each request and response, if there were more.
# A HAR file keeps no metadata, so this header says that the body is not the provider's.
CHANGED_HEADER = "x-toolrepair-changed"
CLIENT_LEFT = ("Client disconnected", "stream reset by client")  # How a flow's error then begins.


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
