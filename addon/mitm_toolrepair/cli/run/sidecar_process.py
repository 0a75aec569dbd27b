"""The other end of `sidecar.py`."""

import asyncio
import json
import logging
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

from mitmproxy import ctx

from ...leaks import markers
from ...proxy.addon import ToolRepair
from ..common import Problem
from ..master import run_master
from .chain import Chain
from .sidecar import Order
from .tally import Tally
from .watch import Watch


class _LastError(logging.Handler):
    message = "the proxy did not start"

    def emit(self, record: logging.LogRecord) -> None:
        self.message = record.getMessage().partition("\n")[0]


def main() -> None:
    line = socket.socket(fileno=sys.stdin.fileno())
    given = line.makefile("rb").readline()
    if not given:
        return
    order = Order(**json.loads(given))

    def answer(**fields: object) -> None:
        with suppress(OSError):
            line.sendall(json.dumps(fields).encode() + b"\n")

    def stop() -> None:
        asyncio.get_running_loop().remove_reader(line)
        shutil.rmtree(order.confdir, ignore_errors=True)
        ctx.master.shutdown()

    def announce(port: int) -> None:
        asyncio.get_running_loop().add_reader(line, stop)
        answer(port=port)
        markers.compile_all()  # While the agent starts.

    tally, last_error = Tally(), _LastError(logging.ERROR)
    logging.getLogger().addHandler(last_error)
    addon = ToolRepair(tally.add, session=order.session, warms_up=False)
    # The chain may replace a connection's layer, so it comes before the addon that adapts that layer.
    chain = [Chain(order.proxies, order.no_proxy)] if order.proxies else []
    try:
        addons = [*chain, addon, Watch(addon, tally, dict(order.local_servers))]
        run_master(Path(order.confdir), order.specs, addons, announce, order.web_url)
        answer(**tally.to_plain())
    except Problem as problem:
        answer(error=str(problem), status=problem.status)
    except SystemExit:
        answer(error=last_error.message)


if __name__ == "__main__":
    main()
