"""The other end of `sidecar.py`."""

import asyncio
import json
import logging
import shutil
import socket
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from mitmproxy import ctx, http, tls

from ..leaks import markers
from ..proxy.addon import ToolRepair
from ..reports import Report, printable
from .chain import Chain
from .common import Problem
from .master import run_master

_MOST_HOSTS = 20


class Tally:
    def __init__(self) -> None:
        self.replies = 0
        self.findings: Counter[str] = Counter()
        self.tunnelled: list[str] = []
        self.unmatched: list[str] = []  # Hosts whose requests could be read, and were no tool requests.

    def add(self, report: Report) -> None:
        self.replies += 1
        self.findings.update(f"{each.outcome} ({', '.join(each.rules)})" for each in report.findings)

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        if data.ignore_connection and data.context.server.address:
            self._note(self.tunnelled, data.context.server.address[0])

    def request(self, flow: http.HTTPFlow) -> None:
        self._note(self.unmatched, flow.request.host)

    @staticmethod
    def _note(hosts: list[str], host: str) -> None:
        if len(hosts) < _MOST_HOSTS and (name := printable(host, 100)) not in hosts:
            hosts.append(name)


class _LastError(logging.Handler):
    message = "the proxy did not start"

    def emit(self, record: logging.LogRecord) -> None:
        self.message = record.getMessage().partition("\n")[0]


def main() -> None:
    line = socket.socket(fileno=sys.stdin.fileno())
    order = json.loads(line.makefile("rb").readline() or "{}")
    if not order:
        return

    def answer(**fields: object) -> None:
        with suppress(OSError):
            line.sendall(json.dumps(fields).encode() + b"\n")

    def stop() -> None:
        asyncio.get_running_loop().remove_reader(line)
        ctx.master.shutdown()

    def announce(port: int) -> None:
        asyncio.get_running_loop().add_reader(line, stop)
        answer(port=port)
        markers.compile_all()  # While the agent starts.

    tally, last_error = Tally(), _LastError(logging.ERROR)
    logging.getLogger().addHandler(last_error)
    addons: list[object] = [ToolRepair(tally.add, warms_up=False), tally]
    if order["proxies"]:
        addons.append(Chain(order["proxies"], order["no_proxy"]))
    try:
        run_master(Path(order["confdir"]), order["specs"], addons, announce)
        answer(**vars(tally))
    except Problem as problem:
        answer(error=str(problem), status=problem.status)
    except SystemExit:
        answer(error=last_error.message)
    finally:
        shutil.rmtree(order["confdir"], ignore_errors=True)


if __name__ == "__main__":
    main()
