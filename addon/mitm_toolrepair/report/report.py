"""The report on one exchange, and what is stored on its flow. A key may be added, and none may change."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from urllib.parse import urlsplit

from ..common.findings import Asking, Finding, Outcome, Repair, Transcript
from ..common.jsonio import Json, Object
from .text import server_name


@dataclass
class Report:
    """It is stored under the names of its fields, and of theirs."""

    host: str
    model: str
    api: str
    findings: list[Finding] = field(default_factory=list)
    request_repairs: list[Repair] = field(default_factory=list)
    answers: list[tuple[Transcript, Transcript]] = field(default_factory=list)  # Before and after.
    offered: list[str] = field(default_factory=list)  # Those tools in the findings that the request offered.
    is_observed: bool = False
    status: int = 200  # Of the provider's first response.
    request_id: str = ""
    asking: Asking = field(default_factory=Asking)
    port: int = 0  # If it is not the scheme's own.

    @property
    def server(self) -> str:
        return server_name(self.host, self.port)


METADATA_VERSION = 2  # Version 1 has no status, request id or asking.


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


def _known(kind: type, plain: Object) -> Object:
    """Leaves out the keys that a later release has added."""
    return {each.name: plain[each.name] for each in fields(kind) if each.name in plain}


def _repairs(plain: list[Object]) -> list[Repair]:
    return [Repair(**_known(Repair, each)) for each in plain]


def _finding(plain: Object) -> Finding:
    finding = Finding(**_known(Finding, plain))
    return replace(finding, outcome=Outcome(plain["outcome"]), repairs=_repairs(plain["repairs"]))


def _transcript(plain: Object) -> Transcript:
    return Transcript(**_known(Transcript, plain))


def from_metadata(plain: Object) -> Report:
    if plain["version"] > METADATA_VERSION:
        raise NewerMetadata(f"flow metadata of version {plain['version']}, which needs a newer toolrepair")
    return replace(
        Report(**_known(Report, plain)),
        findings=list(map(_finding, plain["findings"])),
        request_repairs=_repairs(plain["request_repairs"]),
        answers=[(_transcript(before), _transcript(after)) for before, after in plain["answers"]],
        asking=Asking(**_known(Asking, plain.get("asking", {}))),
    )


REPORT_KEY = "toolrepair"
ORIGINAL_KEY = "toolrepair_original"  # The provider's first reply, if the agent got another.
ATTEMPTS_KEY = "toolrepair_attempts"  # Each request and response, if the provider had more than the agent's own.
# A HAR file keeps no metadata, so this header of the response says that its body is not the provider's.
CHANGED_HEADER = "x-toolrepair-changed"

REQUEST_ID_HEADERS = (
    *("x-request-id", "request-id", "x-generation-id", "apim-request-id", "x-amzn-requestid"),
    *("x-ds-trace-id", "mistral-correlation-id", "x-log-id", "trace-id", "x-trace-id", "cf-ray"),
)

_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
CLIENT_LEFT = ("Client disconnected", "stream reset by client")  # How a flow's error then begins.


def bare_url(url: str) -> str:
    """Takes out the user and the query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def key_header_among(names: Iterable[str]) -> str:
    present = set(map(str.lower, names))
    return next((name for name in _KEY_HEADERS if name in present), "")


def request_id_in(headers: dict[str, str]) -> str:
    """Takes headers whose names are in lower case."""
    return next((headers[name] for name in REQUEST_ID_HEADERS if name in headers), "")
