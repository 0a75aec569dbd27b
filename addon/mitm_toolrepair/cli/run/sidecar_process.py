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
from ...report.text import printable
from ..common import Problem
from ..given import Given
from ..master import run_master
from . import aftermath
from .chain import Chain
from .scratch import locked
from .sidecar import Order
from .tally import Tally
from .watch import Watch

_POLL_SECONDS = 2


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

    def restore_addresses() -> None:
        for path in aftermath.restore_addresses(dict(order.local_servers), order.began - 1):
            tally.warnings.append(f"put the server's own address back in {printable(str(path))}")

    async def stop_when_unused(port: int) -> None:
        await asyncio.get_running_loop().sock_recv(line, 1)
        tally.stays = aftermath.is_in_use(port)
        if tally.stays:
            restore_addresses()
            answer(**tally.to_plain())
            while await asyncio.to_thread(aftermath.is_in_use, port):
                await asyncio.sleep(_POLL_SECONDS)
        restore_addresses()
        shutil.rmtree(order.confdir, ignore_errors=True)
        ctx.master.shutdown()

    def announce(port: int) -> None:
        line.setblocking(False)
        waiting.append(asyncio.create_task(stop_when_unused(port)))
        answer(port=port)
        markers.compile_all()  # While the agent starts.

    waiting: list[asyncio.Task[None]] = []
    tally, last_error = Tally(), _LastError(logging.ERROR)
    logging.getLogger().addHandler(last_error)
    addon = ToolRepair(tally.add, session=order.session, warms_up=False)
    # The chain may replace a connection's layer, so it comes before the addon that adapts that layer.
    chain = [Chain(order.proxies, order.no_proxy)] if order.proxies else []
    try:
        addons = [*chain, addon, Watch(addon, tally, dict(order.local_servers))]
        with locked(folder := Path(order.confdir)):
            run_master(folder, Given(order.values, order.fixed), addons, announce, order.web_url, tally.warnings.append)
        answer(**tally.to_plain())
    except Problem as problem:
        answer(error=str(problem), status=problem.status)
    except SystemExit:
        answer(error=last_error.message)


if __name__ == "__main__":
    main()
