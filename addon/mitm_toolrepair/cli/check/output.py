"""A check's findings for a terminal, a bug report or a script."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict

from ...common.jsonio import Json, without
from ...report.text import Line, as_markdown, counted, printable, table
from ...wire.formats import APIS
from .results import Kind, Result
from .trial import probes_for
from .verdict import Checked

_JSON_VERSION = 1


def _plain(result: Result) -> Json:
    return {"status": result.status, "word": result.kind, "detail": result.detail, "cure": result.cure}


def _untried(checked: Checked) -> list[str]:
    waiting = checked.waiting if checked.stopped_since else []
    return list(dict.fromkeys(probe.title for probe, api in waiting if api in checked.apis or not checked.rows))


def as_json(checked: Checked) -> Json:
    return {
        "version": _JSON_VERSION,
        "url": checked.url,
        "model": checked.model,
        "server": checked.software,
        "passes": checked.passes,
        "rows": [
            {"api": row.api, "probe": row.probe.title, "direct": _plain(row.direct), "through": _plain(row.through)}
            for row in checked.rows
        ],
        "faults": list(map(_plain, checked.faults)),
        "agents": checked.uses,
        "untried": _untried(checked),
        "command": checked.command,
        "spent": {"requests": checked.requests} | without(asdict(checked.spent), "cost"),
    }


def _cells(checked: Checked) -> Iterator[list[str]]:
    """The APIs on which a probe had the same results share a row."""
    yield ["Request", "API", "Directly", "Through toolrepair"]
    for probe in probes_for(checked.model):
        apis = defaultdict(list)
        for row in (each for each in checked.rows if each.probe is probe):
            apis[row.direct.kind, row.through.kind].append(APIS[row.api].title)
        for words, titles in apis.items():
            yield [probe.title, "all" if 1 < len(titles) == len(checked.apis) else ", ".join(titles), *words]


def _details(checked: Checked, kind: Kind) -> list[str]:
    results = (row.direct for row in checked.rows)
    return list(dict.fromkeys(each.detail for each in results if each.kind is kind and each.detail))


def _remarks(checked: Checked) -> Iterator[tuple[str, list[str]]]:
    """Each is a line, and those that stand under it."""
    for fault in checked.faults:
        whose = "To change" if fault in checked.mistakes else f"The {fault.status}'s fault ({fault.kind})"
        yield f"{whose}: {fault.detail}", fault.cure.splitlines()
    if unclear := _details(checked, Kind.INCONCLUSIVE):
        yield "Inconclusive:", unclear
    if checked.rows and not checked.faults:
        yield "No fault was found.", _details(checked, Kind.OK)
    elif remarks := _details(checked, Kind.OK):
        yield "Also:", remarks
    if untried := _untried(checked):
        yield f"Not tried, since {checked.stopped_since}:", [", ".join(untried)]
    uses = checked.uses
    groups = [f"{', '.join(each for each in uses if uses[each] == use)}: {use}" for use in dict.fromkeys(uses.values())]
    if groups:
        yield f"Which agents can use this server{', as far as it was tried' if untried else ''}?", groups


def as_lines(checked: Checked, *, is_markdown: bool) -> Iterator[Line]:
    def text(line: str) -> str:
        return as_markdown(printable(line)) if is_markdown else printable(line)

    yield "heading", text(", ".join(filter(None, (checked.url, checked.software, checked.model))))
    if checked.rows:
        apis = ", ".join(APIS[api].title for api in checked.apis)
        yield from (("plain", ""), ("plain", f"APIs: {apis}"), ("plain", ""))
        yield from table(list(_cells(checked)), is_markdown=is_markdown)
    for line, below in _remarks(checked):
        yield from (("plain", ""), ("label", text(line)))
        yield from (("plain", f"{'-' if is_markdown else ' '} {text(each)}") for each in below)
    if checked.command:
        yield from (("plain", ""), ("label", "To start:"), ("plain", ""))
        yield "plain", f"    {printable(checked.command)}"
    tokens = f"{checked.spent.input_tokens:,} input and {checked.spent.output_tokens:,} output tokens"
    yield from (("plain", ""), ("plain", f"{counted(checked.requests, 'request')}, {tokens}."))
