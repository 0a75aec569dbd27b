"""Ports on loopback, and the address of the web view."""

import secrets
import socket

from .common import Problem
from .given import Given
from .running import all_running


def free_port(wanted: int = 0, advice: str = "") -> int:
    try:
        # Windows and macOS would bind beside a server that has the port on all addresses, and take its traffic.
        with socket.socket() as client:
            client.settimeout(0.3)
            if wanted and client.connect_ex(("127.0.0.1", wanted)) == 0:
                raise Problem(f"cannot listen on port {wanted}: it is already in use by {_holder_of(wanted)}{advice}")
        with socket.create_server(("127.0.0.1", wanted)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        cause = (
            error.strerror.partition(" (")[0]
            if isinstance(error, OSError) and error.strerror
            else "there is no such port"
        )
        raise Problem(f"cannot listen on port {wanted}: {cause}{advice}") from None


def _holder_of(port: int) -> str:
    own = (f"`toolrepair {each.kind}` (process {each.pid})" for each in all_running() if each.port == port)
    return next(own, "another program")


def new_web_url(given: Given) -> str:
    """Takes the port out of the options, since the address must be known before mitmweb starts."""
    if refused := given.values.keys() & {"web_host", "web_password"}:
        raise Problem(f"--web serves loopback only, with a token of its own, so it cannot honour {min(refused)}", 2)
    (*_, wanted) = given.values.pop("web_port", None) or ["0"]
    if not wanted.isdecimal():
        raise Problem(f"web_port takes a number; got {wanted!r}", 2)
    return f"http://127.0.0.1:{free_port(int(wanted))}/?token={secrets.token_hex(16)}"
