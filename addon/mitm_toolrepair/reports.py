"""The account of one reply, and its forms: console lines, a comment, a log record and a before-and-after."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Literal, Self

from .findings import UNFIXED, Finding, Outcome, Repair, Transcript
from .jsonio import Json
from .wire.engine import Engine

FORMAT_VERSION = 1

Style = Literal["heading", "label", "before", "after", "warning", "plain"]
Line = tuple[Style, str]

_UNKNOWN_TOOL = "(not offered)"


def printable(text: str, most: int | None = None) -> str:
    """Text from a model or a user, unable to move a cursor, start a line or turn the writing round."""
    shown = text if most is None or len(text) <= most else text[:most] + "…"
    return shown if shown.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)


def _word(text: str) -> str:
    """The same, unable to pass for two fields of a line."""
    shown = printable(text, 100)
    return repr(shown) if not shown or " " in shown else shown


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

    @classmethod
    def of(cls, engine: Engine, host: str = "") -> Self:
        findings, tools = engine.findings, engine.request.tools
        offered = sorted({each.tool for each in findings if (tool := tools.find(each.tool)) and tool.name == each.tool})
        return cls(host, engine.request.model, engine.api.name, findings, [], engine.transcripts(), offered)

    def to_plain(self) -> dict[str, Json]:
        """Only types that mitmproxy can save in a flow. Its format has no place for half a surrogate pair."""
        return {"version": FORMAT_VERSION} | _plain(asdict(self))  # type: ignore[no-any-return]

    @classmethod
    def from_plain(cls, plain: dict[str, Json]) -> Self:
        findings = [
            Finding(**each | {"outcome": Outcome(each["outcome"]), "repairs": [Repair(**r) for r in each["repairs"]]})
            for each in plain["findings"]
        ]
        answers = [(Transcript(**before), Transcript(**after)) for before, after in plain["answers"]]
        request_repairs = [Repair(**repair) for repair in plain["request_repairs"]]
        about = (plain["host"], plain["model"], plain["api"])
        return cls(*about, findings, request_repairs, answers, plain["offered"], plain["is_observed"])

    @property
    def comment(self) -> str:
        parts = dict.fromkeys(
            " ".join(filter(None, (each.outcome, printable(each.tool, 60), f"({', '.join(each.rules)})")))
            for each in self.findings
        )
        return f"toolrepair{' (observed)' * self.is_observed}: {'; '.join(parts)}"[:500]

    def console_lines(self, *, debug: bool) -> Iterator[tuple[bool, str]]:
        """Each line, and whether it is a warning. Values appear only for `debug`."""
        where = f"toolrepair{' (observed)' * self.is_observed}: {_word(self.host)} model={_word(self.model)}"
        if debug and self.request_repairs:
            yield False, f"{where} request rules={','.join(repair.rule for repair in self.request_repairs)}"
        for finding in self.findings:
            is_warning = (
                finding.outcome in UNFIXED or finding.outcome is Outcome.FAILED or "as-written" in finding.rules
            )
            tool = f" tool={_word(finding.tool)}" if finding.tool else ""
            line = f"{where}{tool} outcome={finding.outcome} rules={','.join(finding.rules)}"
            if is_warning or finding.outcome is Outcome.LEFT:
                line += f": {printable(finding.repairs[-1].hint, 200)}"
            yield is_warning, line
            if debug:
                values = (("input", finding.before), ("result", finding.after))
                yield from ((False, f"  {label}: {printable(text, 2000)}") for label, text in values if text)
                yield from ((False, f"  {_explained(repair)}") for repair in finding.repairs[:50])

    def log_record(self, *, debug: bool) -> dict[str, Json]:
        """Nothing that a model or a user wrote goes in, unless `debug` asks for the values."""
        findings = []
        for finding in self.findings:
            tool = finding.tool if debug or not finding.tool or finding.tool in self.offered else _UNKNOWN_TOOL
            values = {"input": finding.before, "result": finding.after} if debug else {}
            findings.append({"outcome": str(finding.outcome), "tool": tool, "rules": finding.rules} | values)
        return {
            "version": FORMAT_VERSION,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "host": self.host,
            "model": self.model[:200],
            "api": self.api,
            "observed": self.is_observed,
            "request_rules": [repair.rule for repair in self.request_repairs],
            "findings": findings,
        }

    def before_and_after(self) -> Iterator[Line]:
        for before, after in self.answers:
            yield "heading", "The provider sent"
            yield from transcript_lines(before, "before" if after != before else "plain")
            if after != before:
                yield "heading", "The agent would get" if self.is_observed else "The agent got"
                yield from transcript_lines(after, "after")
        yield from self.reasons()

    def reasons(self) -> Iterator[Line]:
        yield "heading", "Why" if self.findings or self.request_repairs else "Nothing to repair"
        yield from (("plain", f"  request: {_explained(repair)}") for repair in self.request_repairs)
        for finding in self.findings:
            yield (
                "warning" if finding.outcome in UNFIXED else "label",
                f"  {finding.outcome} {printable(finding.tool, 100)}".rstrip(),
            )
            yield from (("plain", f"    {_explained(repair)}") for repair in finding.repairs)


def transcript_lines(transcript: Transcript, style: Style) -> Iterator[Line]:
    """Every line of a model's text stands behind a bar, so that none can pass for toolrepair's own."""
    rows = [("reasoning", transcript.reasoning), ("text", transcript.text), *(("call", c) for c in transcript.calls)]
    for label, text in [*rows, ("stop", transcript.stop)]:
        for number, line in enumerate(text.rstrip().split("\n") if text.strip() else []):
            yield style, f"  {'' if number else label:>9} | {printable(line.expandtabs(4))}".rstrip()


def _explained(repair: Repair) -> str:
    place = f" at {printable(repair.path, 100)}" if repair.path else ""
    return f"{repair.rule}{place}: {printable(repair.hint, 300)}"


def _plain(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value
