"""The report on one exchange, and what is stored on its flow. A key may be added, and none may change."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ..common.findings import Asking, Finding, Outcome, Repair, Transcript
from ..common.jsonio import Json
from .text import server_name


@dataclass
class Report:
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

Plain = dict[str, Json]


class NewerMetadata(ValueError):
    pass


def _text(text: str) -> str:
    """mitmproxy's format has no place for half a surrogate pair."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _repair(repair: Repair) -> Plain:
    return {"rule": repair.rule, "hint": _text(repair.hint), "path": _text(repair.path)}


def _transcript(transcript: Transcript) -> Plain:
    return {
        "reasoning": _text(transcript.reasoning),
        "text": _text(transcript.text),
        "calls": list(map(_text, transcript.calls)),
        "stop": transcript.stop,
    }


def _finding(finding: Finding) -> Plain:
    return {
        "outcome": str(finding.outcome),
        "repairs": list(map(_repair, finding.repairs)),
        "tool": _text(finding.tool),
        "before": _text(finding.before),
        "after": _text(finding.after),
        "status": finding.status,
    }


def asking_as_plain(asking: Asking) -> Plain:
    return {
        "times": asking.times,
        "helped": asking.helped,
        "input_tokens": asking.input_tokens,
        "output_tokens": asking.output_tokens,
    }


def to_metadata(report: Report) -> Plain:
    return {
        "version": METADATA_VERSION,
        "host": _text(report.host),
        "model": _text(report.model),
        "api": report.api,
        "findings": list(map(_finding, report.findings)),
        "request_repairs": list(map(_repair, report.request_repairs)),
        "answers": [[_transcript(before), _transcript(after)] for before, after in report.answers],
        "offered": list(map(_text, report.offered)),
        "is_observed": report.is_observed,
        "status": report.status,
        "request_id": _text(report.request_id),
        "asking": asking_as_plain(report.asking),
        "port": report.port,
    }


def _read_repairs(plain: list[Plain]) -> list[Repair]:
    return [Repair(each["rule"], each["hint"], each["path"]) for each in plain]


def _read_transcript(plain: Plain) -> Transcript:
    return Transcript(plain["reasoning"], plain["text"], list(plain["calls"]), plain["stop"])


def _read_finding(plain: Plain) -> Finding:
    return Finding(
        outcome=Outcome(plain["outcome"]),
        repairs=_read_repairs(plain["repairs"]),
        tool=plain["tool"],
        before=plain["before"],
        after=plain["after"],
        status=plain.get("status", 0),
    )


def from_metadata(plain: Mapping[str, Json]) -> Report:
    if plain["version"] > METADATA_VERSION:
        raise NewerMetadata(f"flow metadata of version {plain['version']}, which needs a newer toolrepair")
    asking = plain.get("asking", {})
    return Report(
        host=plain["host"],
        model=plain["model"],
        api=plain["api"],
        findings=list(map(_read_finding, plain["findings"])),
        request_repairs=_read_repairs(plain["request_repairs"]),
        answers=[(_read_transcript(before), _read_transcript(after)) for before, after in plain["answers"]],
        offered=list(plain["offered"]),
        is_observed=plain["is_observed"],
        status=plain.get("status", 200),
        request_id=plain.get("request_id", ""),
        asking=Asking(*(asking.get(key, 0) for key in ("times", "helped", "input_tokens", "output_tokens"))),
        port=plain.get("port", 0),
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
