"""Runs mitmproxy with the addon, in this process."""

import asyncio
import logging
import signal
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from mitmproxy import ctx
from mitmproxy.exceptions import OptionsError
from mitmproxy.master import Master
from mitmproxy.options import Options
from mitmproxy.tools.dump import DumpMaster

from ..report.text import printable
from .common import Problem
from .given import Given, Reloader, check_mitmproxy_names
from .saving import Saver


class _Ready:
    def __init__(self, announce: Callable[[int], None]) -> None:
        self._announce = announce

    def running(self) -> None:
        self._announce(ctx.master.addons.get("proxyserver").listen_addrs()[0][1])


def run_master(
    confdir: Path,
    given: Given,
    addons: Sequence[object],
    announce: Callable[[int], None],
    web_url: str = "",
    on_warning: Callable[[str], None] = lambda _: None,
) -> None:
    """Serves on loopback until it is shut down. `announce` gets the port."""
    specs = given.specs()

    @cache
    def warn_once(warning: str) -> None:
        logging.getLogger("toolrepair").warning("toolrepair: %s", printable(warning))
        on_warning(printable(warning))

    def new_master(options: Options) -> Master:
        if not web_url:
            return DumpMaster(options, with_dumper=False)
        from .mitmweb import web_master  # It loads a web server, which most runs do not need.

        return web_master(options, web_url)

    async def serve() -> None:
        options = Options(confdir=str(confdir), listen_host="127.0.0.1")
        master = new_master(options)
        master.addons.add(Reloader(given.fixed, warn_once), *addons, Saver(master, warn_once), _Ready(announce))
        check_mitmproxy_names(set(options.keys()))
        try:
            options.update(connection_strategy="lazy", onboarding=False)
            options.set(*(spec for spec in specs if not spec.startswith("web_") or spec.partition("=")[0] in options))
        except OptionsError as error:
            raise Problem(str(error), 2) from None
        if options.ssl_insecure:
            raise Problem("the provider's certificate is always verified; name its CA in SSL_CERT_FILE instead", 2)
        Saver.prepare()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, master.shutdown)
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        await master.run()

    logging.getLogger().setLevel(logging.INFO)
    logging.getLogger("mitmproxy.proxy").setLevel(logging.WARNING)  # Else each connection is four lines.
    asyncio.run(serve())
