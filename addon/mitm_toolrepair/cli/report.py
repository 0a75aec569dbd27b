"""`toolrepair report`: how often each provider and model breaks its calls."""

import codecs
import json
import re
import sys
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import chain
from typing import IO

from ..findings import FIXED, UNFIXED
from ..jsonio import Json, as_dict, as_list, as_text, dicts, loads_or
from ..reports import FORMAT_VERSION, Line, printable
from .common import Problem, default_log
from .saved import encoding_of
from .terminal import show

_COLUMNS = ("Provider", "Model", "Replies", "With faults", "Repaired", "Unrepairable", "Commonest rules")
_RULES_SHOWN = 3
# Showing markup in code, in a sentence or in a draft is no fault of the provider's.
_HARMLESS = frozenset({"in-code", "mention", "quoted", "draft"})


@dataclass
class Row:
    replies: int = 0
    faults: int = 0
    repaired: int = 0
    unrepairable: int = 0
    rules: Counter[str] = field(default_factory=Counter)

    def add(self, findings: list[dict[str, Json]]) -> None:
        self.replies += 1
        outcomes, rules = set(), set()
        for finding in findings:
            outcome, named = as_text(finding.get("outcome")), set(map(as_text, as_list(finding.get("rules"))))
            if outcome in FIXED or not named <= _HARMLESS:
                outcomes.add(outcome)
                rules |= named
        self.faults += bool(outcomes)
        self.repaired += bool(outcomes & FIXED)
        self.unrepairable += bool(outcomes & UNFIXED)
        self.rules.update(sorted(rules))


def _lines(file: IO[bytes]) -> Iterator[str]:
    start = file.read(4)
    decoder = codecs.getincrementaldecoder(encoding_of(start))(errors="replace")
    rest = ""
    for block in chain([start], iter(lambda: file.read(1 << 16), b"")):
        *lines, rest = re.split("[\r\n]", rest + decoder.decode(block))
        yield from lines
    yield rest


def _read(paths: list[str]) -> tuple[dict[tuple[str, str], Row], int]:
    rows: dict[tuple[str, str], Row] = defaultdict(Row)
    skipped = 0
    for path in paths:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            for line in filter(str.strip, _lines(file)):
                record = as_dict(loads_or(line))
                if isinstance(record.get("version"), int) and record["version"] > FORMAT_VERSION:
                    raise Problem(f"{path} has log format {record['version']}, which needs a newer toolrepair")
                if record.get("version") == FORMAT_VERSION and isinstance(record.get("findings"), list):
                    rows[as_text(record.get("host")), as_text(record.get("model"))].add(dicts(record["findings"]))
                else:
                    skipped += 1
    return dict(sorted(rows.items())), skipped


def _cells(host: str, model: str, row: Row) -> list[str]:
    rules = ", ".join(f"{rule} {count}" for rule, count in row.rules.most_common(_RULES_SHOWN))
    numbers = (row.replies, f"{row.faults / row.replies:.1%}", row.repaired, row.unrepairable)
    return [printable(host, 60), printable(model, 60), *map(str, numbers), printable(rules, 200)]


def _table(cells: list[list[str]]) -> Iterator[Line]:
    widths = [max(map(len, column)) for column in zip(_COLUMNS, *cells, strict=True)]
    for number, row in enumerate([list(_COLUMNS), *cells]):
        padded = [f"{cell:{'>' if 2 <= n <= 5 else '<'}{widths[n]}}" for n, cell in enumerate(row)]
        yield "plain" if number else "heading", "  ".join(padded).rstrip()


def _as_markdown_text(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]|~!#$]|:(?=/)|(?<=www)\.)", r"\\\1", text)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "&#64;")


def _markdown(cells: list[list[str]]) -> Iterator[Line]:
    rule = ["---", "---", "---:", "---:", "---:", "---:", "---"]
    for row in (_COLUMNS, rule, *(list(map(_as_markdown_text, row)) for row in cells)):
        yield "plain", f"| {' | '.join(row)} |"


def main(arguments: Namespace) -> int:
    if not arguments.logs and not default_log().exists():
        raise Problem(f"there is no log at {default_log()}; `toolrepair run` writes one, or name a file")
    rows, skipped = _read(arguments.logs or [str(default_log())])
    if skipped and not rows:
        raise Problem(f"none of the {skipped} lines is a toolrepair log record")
    if arguments.json:
        models = [
            {"host": host, "model": model} | vars(row) | {"rules": dict(row.rules.most_common())}
            for (host, model), row in rows.items()
        ]
        print(json.dumps({"version": FORMAT_VERSION, "models": models, "skipped_lines": skipped}, indent=2))
        return 0
    cells = [_cells(host, model, row) for (host, model), row in rows.items()]
    show((_markdown if arguments.markdown else _table)(cells))
    if skipped:
        show([("plain", ""), ("warning", f"Skipped {skipped} unreadable line{'s' * (skipped > 1)}.")])
    return 0
