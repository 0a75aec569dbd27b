"""The report on one exchange."""

from dataclasses import dataclass, field

from ..common.findings import Asking, Finding, Repair, Transcript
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
