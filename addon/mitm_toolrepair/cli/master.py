"""Runs mitmproxy with the addon, in this process."""

import asyncio
import io
import logging
import signal
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

from mitmproxy import ctx
from mitmproxy.exceptions import OptionsError
from mitmproxy.master import Master
from mitmproxy.options import Options
from mitmproxy.tools.dump import DumpMaster

from ..proxy.option_table import OPTIONS, PREFIX, RETIRED
from ..proxy.options import could_be_used_by_others
from ..proxy.publisher import say
from ..report.report import default_log
from ..report.text import printable
from ..system import append_line
from .common import Given, Problem, check_mitmproxy_names, config_file, read_config
from .running import Control
from .saving import Saver

_MOST_CONSOLE_BYTES = 1 << 20


class _ConsoleFile(io.TextIOBase):
    """It is bounded, and never raises: mitmproxy exits when it cannot write to its console."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, text: str) -> int:
        if text.strip():
            with suppress(OSError):
                append_line(self._path, text.rstrip().encode(errors="backslashreplace"), _MOST_CONSOLE_BYTES)
        return len(text)


class _LastError(logging.Handler):
    message = "the proxy did not start"

    def emit(self, record: logging.LogRecord) -> None:
        self.message = record.getMessage().partition("\n")[0].removeprefix("Addon error: ")


@dataclass
class _Ready:
    control: Control

    async def running(self) -> None:
        addresses = ctx.master.addons.get("proxyserver").listen_addrs()
        await self.control.begin(addresses[0][1] if addresses else 0)


def _new_master(options: Options, web_url: str) -> Master:
    if not web_url:
        return DumpMaster(options, with_dumper=False)
    from .mitmweb import web_master  # It loads a web server, which most runs do not need.

    return web_master(options, web_url)


def _configure(options: Options, given: Given) -> None:
    check_mitmproxy_names(set(options.keys()))
    try:
        options.update(connection_strategy="lazy", onboarding=False)
        specs = given.specs()
        options.set(*(spec for spec in specs if not spec.startswith("web_") or spec.partition("=")[0] in options))
    except OptionsError as error:
        raise Problem(str(error), 2) from None
    if options.ssl_insecure:
        raise Problem("the provider's certificate is always verified; name its CA in SSL_CERT_FILE instead", 2)
    if "listen_host" not in given.values and not could_be_used_by_others(options.mode):
        options.update(listen_host="")


def run_master(confdir: Path, given: Given, addons: Sequence[object], control: Control, console: Path | None) -> None:
    """Serves on loopback until it is shut down. With a `console`, it prints only to that file."""

    def warn_once(warning: str) -> None:
        if (line := printable(warning)) not in control.warnings:
            control.warnings.append(line)
            say(logging.WARNING, f"toolrepair: {line}")

    async def serve() -> None:
        options = Options(confdir=str(confdir), listen_host="127.0.0.1")
        master = _new_master(options, control.own.web_url)
        master.addons.add(Reloader(given.fixed, warn_once), *addons, saver := Saver(master, warn_once), _Ready(control))
        _configure(options, given)
        saver.prepare()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: master.shutdown())
        await master.run()

    logging.getLogger().setLevel(logging.INFO)
    logging.getLogger().addHandler(last_error := _LastError(logging.ERROR))
    logging.getLogger("mitmproxy.proxy").setLevel(logging.WARNING)  # Else a connection is 4 lines.
    with closing(control), ExitStack() as redirects:
        if console:
            redirects.enter_context(redirect_stdout(_ConsoleFile(console)))
            redirects.enter_context(redirect_stderr(_ConsoleFile(console)))
        try:
            asyncio.run(serve())
        except SystemExit:
            raise Problem(last_error.message) from None


def _stamp() -> tuple[int, int] | None:
    try:
        status = config_file().stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


class Reloader:
    """Applies a changed settings file before the next request, but not over the command line."""

    def __init__(self, fixed: Collection[str], warn: Callable[[str], None]) -> None:
        self._fixed = fixed
        self._warn = warn
        self._stamp = _stamp()
        self._values = read_config()

    def requestheaders(self, _flow: object) -> None:
        if self._stamp == (stamp := _stamp()):
            return
        self._stamp = stamp
        try:
            values = read_config()
        except (Problem, OSError) as problem:
            self._warn(f"{problem}; the settings stay as they were")
            return
        for name in sorted((values.keys() | self._values.keys()) - {*self._fixed, *RETIRED}):
            if values.get(name) != self._values.get(name):
                self._apply(name, values.get(name))
        self._values = values

    http_connect = requestheaders

    def _apply(self, name: str, words: list[str] | None) -> None:
        if name not in OPTIONS:
            self._warn(f"the change to {name} needs a new start")
            return
        value: str | list[str] = OPTIONS[name].default
        if name in (f"{PREFIX}hosts", f"{PREFIX}upstreams"):  # Some come from elsewhere.
            value = [each for each in getattr(ctx.options, name) if each not in self._values.get(name, [])]
            value += words or []
        elif words is not None:
            value = words if OPTIONS[name].is_list else words[-1]
        elif name == f"{PREFIX}log":
            value = str(default_log())
        ctx.options.update(**{name: value})
        say(logging.INFO, f"toolrepair: {name} has changed")
