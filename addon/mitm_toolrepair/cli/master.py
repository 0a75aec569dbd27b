"""Runs mitmproxy with the addon, in this process."""

import asyncio
import logging
import signal
from collections.abc import Callable, Sequence
from pathlib import Path

from mitmproxy import ctx
from mitmproxy.exceptions import OptionsError
from mitmproxy.options import Options
from mitmproxy.tools.dump import DumpMaster

from .common import Problem


class _Ready:
    def __init__(self, announce: Callable[[int], None]) -> None:
        self._announce = announce

    def running(self) -> None:
        self._announce(ctx.master.addons.get("proxyserver").listen_addrs()[0][1])


def run_master(confdir: Path, specs: Sequence[str], addons: Sequence[object], announce: Callable[[int], None]) -> None:
    """Serves on loopback until it is shut down. `announce` gets the port."""

    async def serve() -> None:
        options = Options(confdir=str(confdir), listen_host="127.0.0.1")
        master = DumpMaster(options, with_dumper=False)
        master.addons.add(*addons, _Ready(announce))
        try:
            options.update(connection_strategy="lazy", onboarding=False)
            options.set(*specs)
        except OptionsError as error:
            raise Problem(str(error), 2) from None
        if options.ssl_insecure:
            raise Problem("the provider's certificate is always verified; name its CA in SSL_CERT_FILE instead", 2)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, master.shutdown)
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        await master.run()

    logging.getLogger().setLevel(logging.INFO)
    logging.getLogger("mitmproxy.proxy").setLevel(logging.WARNING)  # Else each connection is four lines.
    asyncio.run(serve())
