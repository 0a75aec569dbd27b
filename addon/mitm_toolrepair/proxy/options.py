"""Declares the settings as mitmproxy options, and reads them back.

All are strings or lists of strings, and are checked here: mitmproxy drops an addon without a word if a value has the
wrong type, and ignores a name that is misspelt."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace

from mitmproxy import ctx
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import OptionsError
from mitmproxy.proxy.mode_specs import ProxyMode

from ..common.settings import BadOption, Settings
from .option_table import OPTIONS, PREFIX, RETIRED, as_pairs, option_named, parse_settings

_LOOPBACK = "127.0.0.1"
_TASKS: set[asyncio.Task[None]] = set()


def _as_words(value: object) -> list[str]:
    """`--set` wraps its strings, and in config.yaml `off` has become False."""
    values = getattr(value, "val", value)
    words = [] if values is None else as_pairs(values)
    return [str(each).lower() if isinstance(each, bool) else str(each) for each in words]


def declare(loader: Loader) -> None:
    pending = ctx.options.deferred
    for name, option in OPTIONS.items():
        about = f"{option.help} Takes {option.takes}."
        loader.add_option(name, Sequence[str] if option.is_list else str, option.default, about)
        if pending.get(name, "") is None:  # A name in config.yaml with nothing after it.
            del pending[name]
        if name in pending:
            words = _as_words(pending[name])
            bare = "true" if "true" in option.takes else ""
            pending[name] = words if option.is_list else [bare, *words][-1]


def read() -> Settings:
    try:
        for name in ctx.options.deferred:
            if name.startswith("toolrepair") and name not in RETIRED:
                option_named(name)
        settings = parse_settings({name: _as_words(getattr(ctx.options, name)) for name in OPTIONS})
    except BadOption as error:
        raise OptionsError(str(error)) from None
    if os.environ.get("TOOLREPAIR_DEBUG") in ("1", "true"):
        return replace(settings, debug=True)
    return settings


def summary() -> str:
    """Gives the settings that matter most, and any other that has been changed."""
    always = (f"{PREFIX}enabled", f"{PREFIX}leaks", f"{PREFIX}grammars", f"{PREFIX}unknown_tools")
    values = {name: getattr(ctx.options, name) for name in OPTIONS}
    return " ".join(
        f"{name.removeprefix(PREFIX)}={','.join(_as_words(value))}"
        for name, value in values.items()
        if name in always or value != OPTIONS[name].default
    )


def warnings() -> list[str]:
    """Tells of settings that do nothing, that are unsafe, or that defeat the addon."""
    options = ctx.options
    found = [warning for name, warning in RETIRED.items() if name in options.deferred]
    if options.stream_large_bodies:
        found.append("stream_large_bodies is set, so a request above that size is not repaired")
    if (options.allow_hosts or options.ignore_hosts) and any(mode.startswith("reverse:") for mode in options.mode):
        found.append("allow_hosts or ignore_hosts can make a reverse proxy send requests, keys and all, in clear text")
    return found


def could_be_used_by_others(modes: Sequence[str]) -> bool:
    """WireGuard needs a key, and a transparent port takes only redirected traffic."""
    return not all(mode.startswith(("wireguard", "transparent")) for mode in modes)


def choose_loopback() -> None:
    """mitmproxy 11 loads a script before it listens, and 12 after."""
    if ctx.options.listen_host or not could_be_used_by_others(ctx.options.mode):
        return
    ctx.options.listen_host = _LOOPBACK
    _TASKS.add(task := asyncio.get_running_loop().create_task(_listen_again()))
    task.add_done_callback(_TASKS.discard)


async def _listen_again() -> None:
    server = ctx.master.addons.get("proxyserver")
    while server and not server.is_running:
        await asyncio.sleep(0.001)
    if server and any(address[0] in ("0.0.0.0", "::") for address in server.listen_addrs()):
        await server.servers.update([])
        await server.servers.update([ProxyMode.parse(mode) for mode in ctx.options.mode])
