"""`toolrepair report`: how often each provider and model breaks its calls."""

import json
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import starmap

from ..common.findings import FIXED, UNFIXED, Asking, Outcome
from ..common.jsonio import Json, as_dict, as_int, as_list, as_text, dicts, loads_or
from ..report.report import LOG_VERSION, default_log
from ..report.text import as_markdown, counted, printable, server_name, table
from ..system import older
from ..turn.model import StallKind
from .common import Problem, moment, show
from .saved import as_text_file, opened

Record = dict[str, Json]
_JSON_VERSION = 1
_COLUMNS = ("Provider", "Model", "Replies", "With faults", "Repaired", "Unrepairable", "Commonest rules")
_NUMBERS = range(2, 6)
_RULES_SHOWN = 3
# Showing markup in code, in a sentence or in a draft is no fault of the provider's.
_HARMLESS = frozenset({"in-code", "mention", "quoted", "draft", "unannounced"})


def records(paths: list[str]) -> Iterator[Record | None]:
    """None stands for a line that is no record."""
    for path in paths:
        with opened(path) as file:
            for line in filter(str.strip, as_text_file(file, errors="replace")):
                record = as_dict(loads_or(line))
                version = as_int(record.get("version"))
                if version > LOG_VERSION:
                    raise Problem(f"{path} has log format {version}, which needs a newer toolrepair")
                yield record if version > 0 and isinstance(record.get("findings"), list) else None


def _is_between(record: Record, since: datetime | None, until: datetime | None) -> bool:
    if since is None and until is None:
        return True
    try:
        time = datetime.fromisoformat(as_text(record.get("time"))).astimezone()
    except ValueError:
        return False
    return (since is None or since <= time) and (until is None or time < until)


def is_fault(outcome: str, rules: set[str]) -> bool:
    if outcome == Outcome.REWRITTEN:
        return False
    return outcome in FIXED or rules.isdisjoint(_HARMLESS)


@dataclass
class Row:
    replies: int = 0
    faults: int = 0
    repaired: int = 0
    unrepairable: int = 0
    rules: Counter[str] = field(default_factory=Counter)
    only_observed: int = 0  # It would have been repaired, but for `toolrepair_observe`.
    mended: int = 0
    refused: int = 0
    asked: Asking = field(default_factory=Asking)

    def add(self, record: Record) -> None:
        outcomes, rules = set(), set()
        for finding in dicts(record["findings"]):
            outcome, named = as_text(finding.get("outcome")), set(map(as_text, as_list(finding.get("rules"))))
            if is_fault(outcome, named):
                outcomes.add(outcome)
                rules |= named
        counts = {
            "replies": True,
            "faults": outcomes,
            "only_observed" if record.get("observed") else "repaired": outcomes & FIXED,
            "unrepairable": outcomes & UNFIXED,
            "mended": "mended" in outcomes and not record.get("observed"),
            "refused": "refused" in outcomes,
        }
        for name in filter(counts.__getitem__, counts):
            setattr(self, name, getattr(self, name) + 1)
        self.rules.update(sorted(rules))
        asked = as_dict(record.get("asked"))
        self.asked.add(Asking(*(as_int(asked.get(name)) for name in vars(self.asked))))

    def remarks(self) -> Iterator[str]:
        if self.only_observed:
            yield f"{self.only_observed} more would have been repaired, but were only observed"
        if self.mended or self.refused:
            yield f"{counted(self.mended, 'request')} mended, {self.refused} refused"
        if stalls := [f"{kind} {self.rules[kind]}" for kind in StallKind if self.rules[kind]]:
            yield f"replies that would stop the agent: {', '.join(stalls)}"
        if self.asked.times:
            yield str(self.asked)


Rows = dict[tuple[str, int, str], Row]


def _read(paths: list[str], arguments: Namespace) -> tuple[Rows, int]:
    since, until = moment(arguments.since, "--since"), moment(arguments.until, "--until")
    wanted = arguments.session or ""  # It is the start of an id, or `last`.
    by_session: dict[str, Rows] = defaultdict(lambda: defaultdict(Row))
    read = skipped = 0
    session = ""
    for record in records(paths):
        if record is None:
            skipped += 1
            continue
        read += 1
        own = as_text(record.get("session"))
        if (wanted == "last" or own.startswith(wanted)) and _is_between(record, since, until):
            session = own if wanted == "last" else ""
            host, port = as_text(record.get("host")), as_int(record.get("port"))
            by_session[session][host, port, as_text(record.get("model"))].add(record)
    if skipped and not read:
        raise Problem(f"none of the {skipped} lines is a toolrepair log record")
    if read and not by_session:
        raise Problem(f"none of the {counted(read, 'record')} is of that session or time")
    return dict(sorted(by_session[session].items())), skipped


def _cells(host: str, model: str, row: Row) -> list[str]:
    rules = ", ".join(f"{rule} {count}" for rule, count in row.rules.most_common(_RULES_SHOWN))
    numbers = (row.replies, f"{row.faults / row.replies:.1%}", row.repaired, row.unrepairable)
    return [printable(host, 60), printable(model, 60), *map(str, numbers), printable(rules, 200)]


def main(arguments: Namespace) -> int:
    paths = arguments.logs or [str(path) for path in (older(default_log()), default_log()) if path.exists()]
    if not paths:
        raise Problem(f"there is no log at {default_log()}; `toolrepair run` and `serve` write one, or name a file")
    rows, skipped = _read(paths, arguments)
    if arguments.json:
        models = []
        for (host, port, model), row in rows.items():
            counts = vars(row) | {"rules": dict(row.rules.most_common()), "asked": vars(row.asked)}
            models.append({"host": host, "port": port, "model": model} | counts)
        print(json.dumps({"version": _JSON_VERSION, "models": models, "skipped_lines": skipped}, indent=2))
        return 0
    named = [(server_name(host, port), model, row) for (host, port, model), row in rows.items()]
    cells = [list(_COLUMNS), *starmap(_cells, named)]
    show(table(cells, is_markdown=arguments.markdown, numbers=_NUMBERS))
    for host, model, row in named:
        if remarks := "; ".join(row.remarks()):
            line = f"{printable(host, 60)} {printable(model, 60)}: {remarks}"
            show([("plain", ""), ("plain", as_markdown(line) if arguments.markdown else line)])
    if skipped:
        show([("plain", ""), ("warning", f"Skipped {counted(skipped, 'unreadable line')}.")])
    return 0
