"""A check's findings for a terminal, a bug report or a script."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict

from ...common.jsonio import Json
from ...report.text import Line, as_markdown, counted, printable, table
from ...wire.formats import APIS
from .findings import Checked
from .probes import probes_for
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
            {"api": row.api, "probe": row.probe.title, "direct": asdict(row.direct), "through": asdict(row.through)}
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


def _cells(checked: Checked) -> Iterator[list[str]]:
    """The APIs on which a probe had the same results share a row."""
    yield ["Request", "API", "Directly", "Through toolrepair"]
    for probe in probes_for(checked.model):
        apis = defaultdict(list)
        for row in (each for each in checked.rows if each.probe is probe):
            apis[row.direct.word, row.through.word].append(APIS[row.api].title)
        for words, titles in apis.items():
            yield [probe.title, "all" if 1 < len(titles) == len(checked.apis) else ", ".join(titles), *words]


def _details(checked: Checked, status: Status) -> list[str]:
    results = (row.direct for row in checked.rows)
    return list(dict.fromkeys(each.detail for each in results if each.status is status and each.detail))


def _remarks(checked: Checked) -> Iterator[tuple[str, list[str]]]:
    """Each is a line, and those that stand under it."""
    for fault in checked.faults:
        whose = "To change" if fault in checked.mistakes else f"{_WHOSE[fault.status]} ({fault.word})"
        yield f"{whose}: {fault.detail}", fault.cure.splitlines()
    if unclear := _details(checked, Status.INCONCLUSIVE):
        yield "Inconclusive:", unclear
    if not checked.faults:
        yield "No fault was found.", _details(checked, Status.OK)
    uses = checked.agents
    groups = [f"{', '.join(each for each in uses if uses[each] == use)}: {use}" for use in dict.fromkeys(uses.values())]
    if groups:
        yield "Which agents can use this server?", groups


def as_lines(checked: Checked, *, is_markdown: bool) -> Iterator[Line]:
    def text(line: str) -> str:
        return as_markdown(printable(line)) if is_markdown else printable(line)

    yield "heading", text(", ".join(filter(None, (checked.url, checked.kind, checked.model))))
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
