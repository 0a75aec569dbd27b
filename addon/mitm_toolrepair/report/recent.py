"""The latest exchanges that had a finding, each in a file of its own. They hold no credential or history."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from ..common.findings import Finding, Transcript
from ..common.jsonio import Json, as_dict, dumps, loads_or
from ..exchange.attempt import KEPT_FOR_LAST
from ..exchange.exchange import Exchange
from .credentials import Credentials
from .folders import state_folder
from .public import Public
from .report import Report, from_metadata, to_metadata

MOST_FILES, MOST_DAYS = 50, 7
NOTHING_KEPT = f"no exchange has had a finding in the last {MOST_DAYS} days, or toolrepair_last is off"
MASKED = "Words and values are masked as ***. With toolrepair_last=full, later exchanges keep them."
_VERSION = 1
_MOST_CHARACTERS = 20_000  # Of each text.
_MOST_ITEMS = 20  # Findings, calls or schemas.
_MOST_NAMES = 200
_ECHOED_PROMPT = re.compile(rb'("instructions":\s*)"(?:[^"\\]++|\\.)*+"')


@dataclass
class Kept:
    number: int
    time: str
    url: str
    key_header: str  # The name of the header that held the key.
    report: Report
    is_stream: bool
    tools: dict[str, Json]  # Their names, with the schemas of those that had a finding.
    body: bytes  # Of the provider's first response; empty if it was too large.
    is_masked: bool


def clipped(text: str, most: int = _MOST_CHARACTERS) -> str:
    left_out = len(text) - most
    return text if left_out <= 0 else f"{text[: most // 2]}\n[{left_out:,} characters left out]\n{text[-most // 2 :]}"


def shortened(report: Report, most: int = _MOST_CHARACTERS) -> Report:
    def transcript(whole: Transcript) -> Transcript:
        calls = [clipped(call, most) for call in whole.calls[:_MOST_ITEMS]]
        return Transcript(clipped(whole.reasoning, most), clipped(whole.text, most), calls, whole.stop)

    def finding(whole: Finding) -> Finding:
        repairs = [replace(each, hint=each.hint[:300], path=each.path[:100]) for each in whole.repairs[:_MOST_ITEMS]]
        return Finding(whole.outcome, repairs, whole.tool[:100], whole.before[:1000], "", whole.status)

    answers = [(transcript(before), transcript(after)) for before, after in report.answers]
    return replace(report, findings=list(map(finding, report.findings[:_MOST_ITEMS])), answers=answers)


def _folder() -> Path:
    return state_folder() / "last"


def _numbers(folder: Path) -> list[int]:
    return sorted(int(name[:-5]) for name in os.listdir(folder) if name.endswith(".json") and name[:-5].isdecimal())


def forget_old() -> None:
    with suppress(OSError, RuntimeError):  # The second is for a user with no home.
        folder, oldest = _folder(), time.time() - MOST_DAYS * 86400
        for place, number in enumerate(numbers := _numbers(folder)):
            path = folder / f"{number}.json"
            if place >= len(numbers) - MOST_FILES and path.stat().st_mtime >= oldest:
                break
            path.unlink(missing_ok=True)


def _plain(exchange: Exchange, report: Report, credentials: Credentials) -> dict[str, Json]:
    original, first = exchange.job.original, exchange.attempts[0]
    is_masked = exchange.job.settings.last != "full"
    body = b"" if len(first.body) >= KEPT_FOR_LAST else _ECHOED_PROMPT.sub(rb"\1null", bytes(first.body))
    body = credentials.out_of_reply(body, first.head.status)
    public, report = Public(original, report), shortened(report)
    errors = [finding for finding in report.findings if finding.status]
    if is_masked or errors:  # An error may quote the history, which is never kept.
        body = public.response(body, first.head.status)
    if is_masked:
        report = public.report(report)
    else:
        for finding in errors:
            finding.before = public.own_words(finding.before)
    tools = {tool.name: None for tool in original.request.tools.tools[:_MOST_NAMES]}
    tools |= {tool.name: tool.parameters for name in report.offered if (tool := original.request.tools.named(name))}
    return {
        "version": _VERSION,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "report": to_metadata(report),
        "is_masked": is_masked,
        "is_stream": original.request.is_stream,
        "tools": tools,
        "body": body.decode(errors="replace"),
    }


def keep(exchange: Exchange, report: Report, url: str, key_header: str, credentials: Credentials) -> None:
    """Raises OSError."""
    plain = _plain(exchange, report, credentials) | {"url": url, "key_header": key_header}
    content, folder = credentials.out_of(dumps(plain).encode()), _folder()
    if not folder.is_dir():
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
    number = max(_numbers(folder), default=0)
    while True:
        number += 1
        with suppress(FileExistsError):  # Another proxy has just taken the number.
            descriptor = os.open(folder / f"{number}.json", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            with open(descriptor, "wb") as file:
                file.write(content)
            break
    forget_old()


def read_all() -> Iterator[Kept]:
    """Gives the oldest first. A file that is torn, or of a later version, is passed over."""
    forget_old()
    for number in _numbers(_folder()) if _folder().is_dir() else ():
        with suppress(FileNotFoundError):
            plain = as_dict(loads_or((_folder() / f"{number}.json").read_bytes()))
            if plain.get("version") == _VERSION:
                where = plain["time"], plain["url"], plain["key_header"]
                report = from_metadata(plain["report"])
                body, is_masked = plain["body"].encode(), plain.get("is_masked", False)
                yield Kept(number, *where, report, plain["is_stream"], plain["tools"], body, is_masked)
