"""A report in full: the reply before and after, and why. The view, `explain` and the demo show it."""

from collections.abc import Iterator

from ..common.findings import UNFIXED, Repair, Transcript
from .report import Report
from .text import Line, Style, printable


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
    """Every line of a model's text stands behind a bar, so that none can pass for toolrepair's own."""
    for number, line in enumerate(text.rstrip().split("\n") if text.strip() else []):
        yield style, f"  {'' if number else label:>9} | {printable(line.expandtabs(4))}".rstrip()


def explained(repair: Repair) -> str:
    place = f" at {printable(repair.path, 100)}" if repair.path else ""
    return f"{repair.rule}{place}: {printable(repair.hint, 300)}"
