"""`toolrepair web`: the address of each `run --web` that is going on, since the agent's screen hides it."""

import socket
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from ..report.folders import state_folder
from ..report.text import printable
from .common import Problem
from .ports import WEB_LINE


def _addresses() -> Iterator[str]:
    for log in sorted(state_folder().glob("console-*.log")):
        with log.open(errors="replace") as file:
            _, is_watched, url = file.readline(200).strip().partition(WEB_LINE)
        if is_watched:
            with suppress(OSError, ValueError), socket.create_connection(("127.0.0.1", urlsplit(url).port or 0), 2):
                yield printable(url)


def main(arguments: Namespace) -> int:
    if not (addresses := list(_addresses())):
        raise Problem("no session is being watched; start one with toolrepair run --web -- AGENT")
    print(*addresses, sep="\n")
    return 0
