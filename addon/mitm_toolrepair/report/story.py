"""Words a report: briefly for the console and a comment, and in full for the commands."""

from collections.abc import Iterator

from ..common.findings import COSTLY_FIXES, UNFIXED, Finding, Outcome, Repair, Transcript
from .report import Report
from .text import Line, Style, printable, word


def _name(report: Report) -> str:
    return "toolrepair (observed)" if report.is_observed else "toolrepair"


def comment(report: Report) -> str:
    rows = [(each.outcome, printable(each.tool, 60), f"({', '.join(each.rules)})") for each in report.findings]
    parts = dict.fromkeys(" ".join(filter(None, row)) for row in rows)
    return f"{_name(report)}: {'; '.join(parts)}"[:500]


def _is_warning(finding: Finding) -> bool:
    if finding.status and not COSTLY_FIXES.isdisjoint(finding.rules):
        return True
    return finding.outcome in UNFIXED or finding.outcome is Outcome.FAILED or "as-written" in finding.rules


def _fields(finding: Finding) -> str:
    named = (f"{each.was} → {each.path}" if each.was else each.path for each in finding.repairs if each.path)
    listed = printable(", ".join(dict.fromkeys(named)), 200)
    return f" ({listed})" if listed else ""


def console_lines(report: Report, *, debug: bool) -> Iterator[tuple[bool, str]]:
    """Gives each line, and whether it is a warning. Values appear only for `debug`."""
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


def heading(number: int, time: str, *about: str) -> Line:
    """`time` is in ISO form."""
    when = f" {printable(time[:19].replace('T', ' '))} UTC" if time else ""
    return "label", f"== {number}.{when} " + ", ".join(printable(part, 100) for part in about if part)


def before_and_after(report: Report) -> Iterator[Line]:
    for before, after in report.answers:
        yield "heading", "The provider sent"
        yield from transcript_lines(before, "before" if after != before else "plain")
        if after != before:
            yield "heading", "The agent would get" if report.is_observed else "The agent got"
            yield from transcript_lines(after, "after")
    yield "heading", "Why" if report.findings or report.request_repairs else "Nothing to repair"
    yield from (("plain", f"  request: {explained(repair)}") for repair in report.request_repairs)
    for finding in report.findings:
        about = f"status {finding.status}" if finding.status else printable(finding.tool, 100)
        yield "warning" if finding.outcome in UNFIXED else "label", f"  {finding.outcome} {about}".rstrip()
        if finding.status:
            yield from barred("error", finding.before[:1000], "before")
        yield from (("plain", f"    {explained(repair)}") for repair in finding.repairs)
    if report.asking.times:
        yield "plain", f"  {report.asking}"


def transcript_lines(transcript: Transcript, style: Style) -> Iterator[Line]:
    rows = [("reasoning", transcript.reasoning), ("text", transcript.text), *(("call", c) for c in transcript.calls)]
    for label, text in [*rows, ("stop", transcript.stop)]:
        yield from barred(label, text, style)


def barred(label: str, text: str, style: Style) -> Iterator[Line]:
    """A model's text stands behind a bar, so that no line of it can pass for our own."""
    for number, line in enumerate(text.rstrip().split("\n") if text.strip() else []):
        yield style, f"  {'' if number else label:>9} | {printable(line.expandtabs(4))}".rstrip()


def explained(repair: Repair) -> str:
    place = f" at {printable(repair.path, 100)}" if repair.path else ""
    return f"{repair.rule}{place}: {printable(repair.hint, 300)}"
