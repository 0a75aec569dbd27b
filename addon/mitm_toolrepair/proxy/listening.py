"""Keeps the proxy on loopback, unless the user has named a host."""

import asyncio

from mitmproxy import ctx
from mitmproxy.proxy.mode_specs import ProxyMode

_LOOPBACK = "127.0.0.1"
_TASKS: set[asyncio.Task[None]] = set()


def choose_loopback() -> None:
    """mitmproxy 11 loads a script before it listens, and 12 after."""
    if ctx.options.listen_host:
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
