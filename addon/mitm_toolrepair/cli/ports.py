"""Ports on loopback, and the address of the web view."""

import os
import secrets
import socket

from .common import Problem
from .given import Given

WEB_LINE = "Watch this session at "  # It begins a run's console log.


def free_port(wanted: int = 0, advice: str = "") -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "there is no such port"
        raise Problem(f"cannot listen on port {wanted}: {cause}{advice}") from None


def new_web_url(given: Given) -> str:
    """Takes the port out of the options, since the address must be known before mitmweb starts."""
    if refused := given.values.keys() & {"web_host", "web_password"}:
        raise Problem(f"--web serves loopback only, with a token of its own, so it cannot honour {min(refused)}", 2)
    (*_, wanted) = given.values.pop("web_port", None) or ["0"]
    if not wanted.isdecimal():
        raise Problem(f"web_port takes a number; got {wanted!r}", 2)
    return f"http://127.0.0.1:{free_port(int(wanted))}/?token={secrets.token_hex(16)}"
