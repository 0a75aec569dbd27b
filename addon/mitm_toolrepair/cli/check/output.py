"""A check's findings for a terminal, a bug report or a script."""

from collections.abc import Iterator
from dataclasses import asdict

from ...common.jsonio import Json
from ...report.text import Line, as_markdown, counted, printable, table
from ..samples import SHAPES
from .findings import Checked
from .results import Status

_JSON_VERSION = 1
_WHOSE = {Status.SERVER: "The server's fault", Status.MODEL: "The model's fault"}


def as_json(checked: Checked) -> Json:
    return {
        "version": _JSON_VERSION,
        "url": checked.url,
        "model": checked.model,
        "server": checked.kind,
        "passes": checked.passes,
        "rows": [
            {"api": row.api, "probe": row.probe, "direct": asdict(row.direct), "through": asdict(row.through)}
            for row in checked.rows
        ],
        "faults": list(map(asdict, checked.faults)),
        "agents": checked.agents,
        "command": checked.command,
        "spent": {
            "requests": checked.requests,
            "input_tokens": checked.spent.input_tokens,
            "output_tokens": checked.spent.output_tokens,
        },
    }


def _cells(checked: Checked) -> list[list[str]]:
    cells = {(row.probe, row.api): f"{row.direct.word} / {row.through.word}" for row in checked.rows}
    probes = dict.fromkeys(row.probe for row in checked.rows)
    head = ["Request", *(SHAPES[api].title for api in checked.apis)]
    return [head, *([probe, *(cells.get((probe, api), "") for api in checked.apis)] for probe in probes)]


def _remarks(checked: Checked) -> Iterator[tuple[str, list[str]]]:
    """Each is a line, and those that stand under it."""
    for fault in checked.faults:
        whose = "To change" if fault in checked.mistakes else f"{_WHOSE[fault.status]} ({fault.word})"
        yield f"{whose}: {fault.detail}", fault.cure.splitlines()
    if unclear := dict.fromkeys(row.direct.detail for row in checked.rows if row.direct.status is Status.INCONCLUSIVE):
        yield f"Inconclusive: {' '.join(unclear)}", []
    if checked.rows and not checked.faults:
        yield "No fault was found.", []
    uses = checked.agents
    groups = [f"{', '.join(each for each in uses if uses[each] == use)}: {use}" for use in dict.fromkeys(uses.values())]
    if groups:
        yield "Which agents can use this server?", groups


def as_lines(checked: Checked, *, is_markdown: bool) -> Iterator[Line]:
    def text(line: str) -> str:
        return as_markdown(printable(line)) if is_markdown else printable(line)

    yield "heading", text(", ".join(filter(None, (checked.url, checked.kind, checked.model))))
    if checked.rows:
        yield from (("plain", ""), ("plain", "Each result is given directly / through toolrepair."), ("plain", ""))
        yield from table(_cells(checked), is_markdown=is_markdown)
    for line, below in _remarks(checked):
        yield from (("plain", ""), ("label", text(line)))
        yield from (("plain", f"{'-' if is_markdown else ' '} {text(each)}") for each in below)
    if checked.command:
        yield from (("plain", ""), ("label", "To start:"), ("plain", ""))
        yield "plain", f"    {printable(checked.command)}"
    tokens = f"{checked.spent.input_tokens:,} input and {checked.spent.output_tokens:,} output tokens"
    yield from (("plain", ""), ("plain", f"{counted(checked.requests, 'request')}, {tokens}."))
