"""What the proxy has seen in one run, and the summary of it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...common.findings import COSTLY_FIXES, FIXED, UNFIXED, Asking, Outcome
from ...report.report import Report
from ...report.story import explained
from ...report.text import counted, printable

_MOST_NAMES = 20
_MOST_FINDINGS = 8
# With these the agent is worse off, and the console is hidden.
_FOR_THE_USER = ("prompt-cut", "tools-dropped", "tools-skipped", *COSTLY_FIXES)


@dataclass
class Tally:
    replies: int = 0
    errors: int = 0
    findings: dict[str, int] = field(default_factory=dict)
    unfixed: dict[str, int] = field(default_factory=dict)
    asking: Asking = field(default_factory=Asking)
    tunnelled: list[str] = field(default_factory=list)
    unnamed_providers: list[str] = field(default_factory=list)  # These got a model's requests.
    unreachable: list[str] = field(default_factory=list)  # Providers.
    untrusted: list[str] = field(default_factory=list)  # The agent refused the CA for these.
    filtered: list[str] = field(default_factory=list)  # Models that `toolrepair_models` left out.
    provider_requests: int = 0
    warnings: list[str] = field(default_factory=list)
    users: list[int] = field(default_factory=list)  # Children of the agent still use the proxy.

    def add(self, report: Report) -> None:
        if any(finding.outcome is Outcome.REFUSED for finding in report.findings):
            self.errors += 1
        else:
            self.replies += 1
        self.asking.add(report.asking)
        for finding in report.findings:
            would = "would be " if report.is_observed and finding.outcome in FIXED else ""
            details = [*finding.rules, f"status {finding.status}"] if finding.status else finding.rules
            name = f"{would}{finding.outcome} ({', '.join(details)})"
            counts = self.unfixed if finding.outcome in UNFIXED or finding.outcome is Outcome.FAILED else self.findings
            counts[name] = counts.get(name, 0) + 1
            if finding.rules == ["unreachable"]:
                self.note(self.unreachable, report.server)
            repairs = [] if finding.outcome is Outcome.REFUSED else finding.repairs
            told = [explained(each) for each in repairs if each.rule in _FOR_THE_USER]
            self.warnings += [line for line in told if line not in self.warnings]

    @staticmethod
    def note(names: list[str], name: str) -> None:
        if len(names) < _MOST_NAMES and printable(name, 100) not in names:
            names.append(printable(name, 100))

    def summary(self, advice: list[str]) -> Iterator[str]:
        if self.replies or self.errors:
            traffic = counted(self.replies, "reply", "replies")
            if self.errors:
                traffic += f" and {counted(self.errors, 'error')}"
            others = Counter(self.findings).most_common()
            shown = [*Counter(self.unfixed).most_common(), *others[:_MOST_FINDINGS]]
            findings = [f"{count} {name}" for name, count in shown]
            if rest := sum(count for _, count in others[_MOST_FINDINGS:]):
                findings.append(f"{rest} more of other kinds")
            yield f"{traffic}; {'; '.join(findings) or 'nothing to repair'}"
        if self.asking.times:
            yield str(self.asking)
        if self.filtered:
            yield f"toolrepair_models left out {', '.join(self.filtered)}"
        if self.unreachable:
            yield f"could not reach {', '.join(self.unreachable)}"
        for host in self.untrusted:
            yield f"the agent refused the CA, so {host} was passed on unrepaired; use `toolrepair start`"
        yield from self.warnings
        for host in self.unnamed_providers:
            yield f"a model's requests went to {host} unrepaired; add --host {host}"
        causes = self.filtered + self.unreachable + self.untrusted + self.unnamed_providers
        if self.users:
            yield f"a child of the agent (process {self.users[0]}) is still running, and keeps the proxy until it ends"
        elif not (self.replies or self.errors or causes):
            yield from advice or self._why_nothing()

    def _why_nothing(self) -> Iterator[str]:
        if self.provider_requests:
            yield f"saw {counted(self.provider_requests, 'request')} to a provider, but read no reply to one with tools"
            return
        yield "saw no provider traffic"
        if self.tunnelled:
            yield f"tunnelled {', '.join(self.tunnelled)}, unread; if your provider is among them, add it with --host"
        yield (
            "the agent may be going round the proxy: NO_PROXY can hide a local server (add --host localhost), Go never "
            "proxies loopback, and Java and Node 20's fetch ignore HTTPS_PROXY. For a local server in a variable, add "
            "--redirect; else use toolrepair start"
        )
