"""Real agents and model servers run only where there is no network but loopback. Linux only."""

import os
import subprocess
import sys
from pathlib import Path

_MARK = "IN_LOOPBACK_NAMESPACE"


def is_inside():
    return _MARK in os.environ


def enter_namespace():
    """Starts the running script again, inside."""
    if not is_inside():
        command = ["unshare", "--map-root-user", "--net", "--mount", sys.executable, *sys.argv]
        os.execvpe(command[0], command, {"PATH": os.environ["PATH"], _MARK: "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    routes = Path("/proc/net/route").read_text("utf-8").splitlines()[1:]
    assert all(route.startswith("lo\t") for route in routes), "there is a route out of the namespace"
