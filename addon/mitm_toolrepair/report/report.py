"""The report on one exchange, and the form in which a flow keeps it."""

from dataclasses import asdict, dataclass, field
from typing import Self

from ..common.findings import Asking, Finding, Outcome, Repair, Transcript
from ..common.jsonio import Json
from ..exchange.exchange import Exchange

METADATA_VERSION = 2


@dataclass
class Report:
    host: str
    model: str
    api: str
    findings: list[Finding] = field(default_factory=list)
    request_repairs: list[Repair] = field(default_factory=list)
    answers: list[tuple[Transcript, Transcript]] = field(default_factory=list)  # Before and after, for each choice.
    offered: list[str] = field(default_factory=list)  # Those tools in the findings that the request offered.
    is_observed: bool = False
    status: int = 200  # Of the provider's first response.
    request_id: str = ""
    asking: Asking = field(default_factory=Asking)

    @classmethod
    def of(cls, exchange: Exchange, host: str = "", request_id: str = "") -> Self:
        account, tools = exchange.account, exchange.request.tools
        return cls(
            host,
            exchange.request.model,
            exchange.setup.api.name,
            account.findings,
            account.request_repairs,
            account.answers,
            sorted({each.tool for each in account.findings if tools.named(each.tool)}),
            exchange.setup.settings.observe,
            exchange.attempts[0].head.status,
            request_id,
            account.asking,
        )

    def to_plain(self) -> dict[str, Json]:
        """Only types that mitmproxy can save in a flow. Its format has no place for half a surrogate pair."""
        return {"version": METADATA_VERSION} | _plain(asdict(self))  # type: ignore[no-any-return]

    @classmethod
    def from_plain(cls, plain: dict[str, Json]) -> Self:
        """Version 1 has no status, request id or asking."""
        findings = [
            Finding(**each | {"outcome": Outcome(each["outcome"]), "repairs": [Repair(**r) for r in each["repairs"]]})
            for each in plain["findings"]
        ]
        fields: dict[str, Json] = {key: value for key, value in plain.items() if key != "version"}
        fields["findings"] = findings
        fields["request_repairs"] = [Repair(**repair) for repair in plain["request_repairs"]]
        fields["answers"] = [(Transcript(**before), Transcript(**after)) for before, after in plain["answers"]]
        fields["asking"] = Asking(**plain.get("asking", {}))
        return cls(**fields)


def _plain(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value
