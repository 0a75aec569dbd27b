"""A report in few words: its console lines, and its flow's comment."""

from collections.abc import Iterator

from ..common.findings import UNFIXED, Finding, Outcome
from .report import Report
from .story import explained
from .text import printable, word


def _name(report: Report) -> str:
    return "toolrepair (observed)" if report.is_observed else "toolrepair"


def comment(report: Report) -> str:
    parts = dict.fromkeys(
        " ".join(filter(None, (each.outcome, printable(each.tool, 60), f"({', '.join(each.rules)})")))
        for each in report.findings
    )
    return f"{_name(report)}: {'; '.join(parts)}"[:500]


def _is_warning(finding: Finding) -> bool:
    return finding.outcome in UNFIXED or finding.outcome is Outcome.FAILED or "as-written" in finding.rules


def _fields(finding: Finding) -> str:
    named = (f"{each.was} → {each.path}" if each.was else each.path for each in finding.repairs if each.path)
    listed = printable(", ".join(dict.fromkeys(named)), 200)
    return f" ({listed})" if listed else ""


def console_lines(report: Report, *, debug: bool) -> Iterator[tuple[bool, str]]:
    """Each line, and whether it is a warning. Values appear only for `debug`."""
    where = f"{_name(report)}: {word(report.server)} model={word(report.model)}"
    if report.request_repairs:
        yield False, f"{where} request rules={','.join(repair.rule for repair in report.request_repairs)}"
    for finding in report.findings:
        tool = f" tool={word(finding.tool)}" if finding.tool else ""
        status = f" status={finding.status}" if finding.status else ""
        line = f"{where}{tool} outcome={finding.outcome} rules={','.join(finding.rules)}{status}{_fields(finding)}"
        if _is_warning(finding) or finding.outcome is Outcome.LEFT or finding.status:
            line += f": {printable(finding.repairs[-1].hint, 200)}"
        yield _is_warning(finding), line
        if debug:
            values = (("input", finding.before), ("result", finding.after))
            yield from ((False, f"  {label}: {printable(text, 2000)}") for label, text in values if text)
            yield from ((False, f"  {explained(repair)}") for repair in finding.repairs[:50])
    if report.asking.times:
        yield False, f"{where} {report.asking}"
