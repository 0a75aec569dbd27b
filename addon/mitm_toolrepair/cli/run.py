"""`toolrepair run`: an agent behind a proxy and a CA that exist only for it."""

import os
import shutil
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from .. import authority
from ..settings import PREFIX
from . import environment, trust
from .child import end_like, run_child
from .common import Given, Problem, default_log, state_folder
from .sidecar import sidecar

_CA_DAYS = 90
_CONSOLE_LOGS_KEPT = 20


def _open_console_log() -> IO[bytes]:
    prefix = time.strftime("console-%Y%m%d-%H%M%S-")
    try:
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        for old in sorted(state_folder().glob("console-*.log"))[:-_CONSOLE_LOGS_KEPT]:
            old.unlink(missing_ok=True)
        return tempfile.NamedTemporaryFile(dir=state_folder(), prefix=prefix, suffix=".log", delete=False)
    except OSError:
        return tempfile.NamedTemporaryFile(prefix=f"toolrepair-{prefix}", suffix=".log", delete=False)


def _summary(seen: dict[str, Any], console: str) -> Iterator[str]:
    if not seen:
        yield "the proxy ended before the agent did"
    elif seen["replies"]:
        findings = sorted(seen["findings"].items(), key=lambda pair: -pair[1])
        replies = f"{seen['replies']} {'reply' if seen['replies'] == 1 else 'replies'}"
        yield f"{replies}; " + ("; ".join(f"{count} {what}" for what, count in findings[:8]) or "nothing to repair")
    else:
        yield "saw no provider traffic with tools"
        if seen["tunnelled"]:
            yield f"tunnelled {', '.join(seen['tunnelled'])}; if one is a provider, add --host {seen['tunnelled'][0]}"
        elif seen["unmatched"]:
            yield f"saw other requests to {', '.join(seen['unmatched'])}; a provider that is not built in needs --host"
    yield f"the console's log is {console}"


def main(arguments: Namespace) -> int:
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        raise Problem("name the agent to run, as in: toolrepair run -- claude", 2)
    if not shutil.which(command[0]):
        is_there = os.sep in command[0] and os.path.exists(command[0])
        raise Problem(
            f"{command[0]}: {'not executable' if is_there else 'command not found'}", 126 if is_there else 127
        )
    given = Given.of(arguments)
    given.add(f"{PREFIX}hosts", *environment.base_url_hosts(os.environ))
    hosts, proxies = given.settings().hosts, environment.proxies(os.environ)
    given.values.setdefault(f"{PREFIX}log", [str(default_log())])
    given.values.setdefault("listen_port", ["0"])
    with (
        _open_console_log() as console,
        tempfile.TemporaryDirectory(prefix="toolrepair-", ignore_cleanup_errors=True) as scratch,
        sidecar(console) as proxy,  # It loads while the CA is made.
    ):
        folder = Path(scratch)
        authority.create(folder, hosts, _CA_DAYS)
        given.values.setdefault("ssl_verify_upstream_trusted_ca", [str(trust.write_roots(folder, os.environ))])
        port = proxy.start(folder, given.specs(), proxies, environment.no_proxy(os.environ))
        variables = environment.through_proxy(os.environ, port, hosts)
        variables |= trust.trusting(folder / authority.CERTIFICATE_FILE, os.environ)
        status = run_child(command, os.environ | variables)
        seen = proxy.stop()
    with suppress(OSError):  # The terminal may be gone.
        for line in _summary(seen, console.name):
            print(f"toolrepair: {line}", file=sys.stderr, flush=True)
    return end_like(status)
