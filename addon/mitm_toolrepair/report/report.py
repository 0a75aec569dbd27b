"""The report on one exchange."""

from dataclasses import dataclass, field
from typing import Self

from ..common.findings import Asking, Finding, Repair, Transcript
from ..exchange.exchange import Exchange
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

    @classmethod
    def of(cls, exchange: Exchange, host: str = "", request_id: str = "", port: int = 0) -> Self:
        account, job = exchange.account, exchange.job
        return cls(
            host=host,
            model=job.request.model,
            api=job.original.api.name,
            findings=account.findings,
            request_repairs=account.request_repairs,
            answers=[account.answer] if account.answer else [],
            offered=sorted({each.tool for each in account.findings if job.request.tools.named(each.tool)}),
            is_observed=job.settings.observe,
            status=exchange.attempts[0].head.status,
            request_id=request_id,
            asking=account.asking,
            port=port,
        )
