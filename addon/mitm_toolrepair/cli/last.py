"""`toolrepair last`: the recent exchanges that had a finding."""

import sys
import time
from argparse import Namespace
from datetime import datetime
from typing import NoReturn

from ..common.findings import UNFIXED
from ..report import recent
from ..report.recent import Kept
from ..report.story import before_and_after, heading
from .common import Problem, moment, show

_POLL_SECONDS = 0.3
_BRIEF = 1200  # Characters of each text, unless one exchange was picked.


def _is_picked(kept: Kept, arguments: Namespace, since: datetime | None) -> bool:
    report = kept.report
    words = [word for each in report.findings for word in (each.outcome, each.tool, *each.rules)]
    return (
        arguments.number in (None, kept.number)
        and arguments.match.lower() in " ".join([report.server, report.model, *words]).lower()
        and (since is None or datetime.fromisoformat(kept.time) >= since)
        and (not arguments.unfixed or any(each.outcome in UNFIXED for each in report.findings))
    )


def _follow(arguments: Namespace, since: datetime | None, seen: int) -> NoReturn:
    print("Waiting for findings; Ctrl-C ends this.", file=sys.stderr, flush=True)
    while True:
        for kept in recent.read_all(after=seen):
            seen = kept.number
            if _is_picked(kept, arguments, since):
                _show(kept)
        print(end="", flush=True)
        time.sleep(_POLL_SECONDS)


def _show(kept: Kept, *, is_whole: bool = False) -> None:
    report = kept.report if is_whole else recent.shortened(kept.report, _BRIEF)
    session = kept.session and f"session {kept.session}"
    title = heading(kept.number, kept.time, report.server, report.model, report.api, kept.agent, session)
    show([title, *before_and_after(report), ("plain", "")])


def main(arguments: Namespace) -> int:
    since, everything = moment(arguments.since, "--since"), list(recent.read_all())
    if arguments.count < 1:
        raise Problem("--count takes a number above 0", 2)
    if arguments.follow:
        _follow(arguments, since, max((kept.number for kept in everything), default=0))
    picked = [kept for kept in everything if _is_picked(kept, arguments, since)]
    if arguments.number is not None and not picked:
        raise Problem(f"exchange {arguments.number} is not among those that are kept and were asked for")
    if not everything:
        print(f"{recent.NOTHING_KEPT.capitalize()}.")
    elif not picked:
        print(f"None of the {len(everything)} that are kept matches.")
    for kept in picked[-arguments.count :]:
        _show(kept, is_whole=bool(arguments.number))
    if any(kept.is_masked for kept in picked[-arguments.count :]):
        print(recent.MASKED)
    if (earlier := len(picked) - arguments.count) > 0:
        print(f"{earlier} earlier ones are kept; --count {len(picked)} shows all.")
    return 0
