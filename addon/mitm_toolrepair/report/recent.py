"""The latest exchanges that had a finding, one to a file, with no credential or history."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from ..common.findings import Finding, Transcript
from ..common.jsonio import Json, as_dict, dumps, loads_or
from ..exchange.attempt import KEPT_FOR_LAST
from ..exchange.exchange import Exchange
from ..system import open_private, state_folder
from .credentials import Credentials, bare_url, key_header_among
from .masking import Public
from .report import Report, restored, to_metadata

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
    body: str  # Of the provider's first response; empty if it was too large.
    is_masked: bool = False
    session: str = ""
    agent: str = ""  # This is the first word of its User-Agent.


def clipped(text: str, most: int = _MOST_CHARACTERS) -> str:
    left_out = len(text) - most
    if left_out <= 0:
        return text
    return f"{text[: most // 2]}\n[{left_out:,} characters left out]\n{text[-most // 2 :]}"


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
    return sorted(int(path.stem) for path in folder.glob("*.json") if path.stem.isdecimal())


def forget_old() -> None:
    with suppress(OSError):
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


def keep(exchange: Exchange, report: Report, session: str, url: str, headers: Mapping[str, str]) -> None:
    """Raises OSError."""
    credentials, agent = Credentials(headers.items(), url), headers.get("user-agent", "").partition(" ")[0]
    plain = _plain(exchange, report, credentials) | {"session": session, "agent": agent[:40]}
    plain |= {"url": bare_url(url), "key_header": key_header_among(headers)}
    content, folder = credentials.out_of(dumps(plain).encode()), _folder()
    for number in count(max(_numbers(folder), default=0) + 1):
        # Another proxy may have just taken the number.
        with suppress(FileExistsError), open_private(folder / f"{number}.json", "x") as file:
            file.write(content)
            break
    forget_old()


def read_all(after: int = 0) -> Iterator[Kept]:
    """Gives the oldest first. A file that is torn, or of a later version, is passed over."""
    forget_old()
    for number in (each for each in _numbers(_folder()) if each > after):
        with suppress(FileNotFoundError):
            plain = as_dict(loads_or((_folder() / f"{number}.json").read_bytes()))
            if plain.get("version") == _VERSION:
                yield restored(Kept, plain | {"number": number})
