"""An agent behind a proxy and a CA that exist only for it."""

import os
import shutil
import sys
import tempfile
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import IO

from ...proxy import authority
from ...proxy.option_table import PREFIX
from ...report.folders import state_folder
from ...report.logfile import new_session
from .. import trust
from ..common import Problem
from ..given import Given
from ..ports import WEB_LINE, new_web_url
from . import environment
from .child import end_like, run_child
from .local import LocalServers
from .scratch import scratch_folder
from .sidecar import Order, sidecar
from .tally import Tally

_CA_DAYS = 90
_CONSOLE_LOGS_KEPT = 20
_NOT_HONOURED = {
    "confdir": "it makes a CA of its own for each run",
    "server": "the agent needs the proxy",
    "rfile": "it serves live traffic; use toolrepair explain",
    "client_replay": "it serves the agent's own traffic",
}


def _tell(line: str) -> None:
    with suppress(OSError):  # The terminal may be gone.
        print(f"toolrepair: {line}", file=sys.stderr, flush=True)


def _open_console_log(session: str) -> IO[bytes]:
    prefix = f"console-{session}-"
    try:
        for old in sorted(state_folder().glob("console-*.log"))[:-_CONSOLE_LOGS_KEPT]:
            old.unlink(missing_ok=True)
        return tempfile.NamedTemporaryFile(dir=state_folder(), prefix=prefix, suffix=".log", delete=False)
    except OSError:
        return tempfile.NamedTemporaryFile(prefix=f"toolrepair-{prefix}", suffix=".log", delete=False)


def _command(arguments: Namespace) -> list[str]:
    command: list[str] = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise Problem("name the agent to run, as in: toolrepair run -- claude", 2)
    if shutil.which(command[0]):
        return command
    if os.sep in command[0] and os.path.exists(command[0]):
        raise Problem(f"{command[0]}: not executable", 126)
    raise Problem(f"{command[0]}: command not found", 127)


def _options(arguments: Namespace, local: LocalServers) -> Given:
    given = Given.of(arguments)
    for name, why in _NOT_HONOURED.items():
        if name in given.values:
            raise Problem(f"run cannot honour the option {name}: {why}", 2)
    modes = given.values.setdefault("mode", ["regular"])
    if not modes or not modes[0].startswith(("regular", "upstream:")):
        raise Problem("run cannot honour this mode: the agent needs a forward proxy; use toolrepair serve", 2)
    modes += local.modes
    given.add(f"{PREFIX}hosts", *environment.base_url_hosts(os.environ))
    given.values.setdefault("listen_port", ["0"])
    given.prepare_files()
    return given


def _prepare(order: Order, given: Given) -> None:
    folder = Path(order.confdir)
    authority.create(folder, given.settings().hosts, _CA_DAYS)
    given.values.setdefault("ssl_verify_upstream_trusted_ca", [str(trust.write_roots(folder, os.environ))])
    order.values, order.fixed = given.values, given.fixed


def main(arguments: Namespace) -> int:
    command, local, session = _command(arguments), LocalServers.of(os.environ), new_session()
    given = _options(arguments, local)
    hosts, proxies = given.settings().hosts, environment.proxies(os.environ)
    web_url = new_web_url(given) if arguments.web else ""
    with _open_console_log(session) as console, scratch_folder() as folder, sidecar(console) as proxy:
        order = Order(
            str(folder), {}, session, proxies, environment.no_proxy(os.environ), [*local.origins.items()], web_url
        )
        if web_url:
            os.write(console.fileno(), f"{WEB_LINE}{web_url}\n".encode())
        _prepare(order, given)  # While the proxy loads.
        port = proxy.start(order, _tell)
        if web_url:
            _tell(f"watch this session (`toolrepair web` tells you again) at {web_url}")
        variables = environment.through_proxy(os.environ, port, hosts, has_local_provider=bool(local.origins))
        variables |= local.variables | trust.trusting(folder / authority.CERTIFICATE_FILE, os.environ)
        status = run_child(command, os.environ | variables)
        seen = proxy.stop()
    if proxy.restarts:
        _tell("the proxy was started again during the run, so these counts are from then on")
    for line in Tally.from_plain(seen).summary() if "replies" in seen else ["the proxy ended before the agent did"]:
        _tell(line)
    _tell(f"this was session {session}; the console's log is {console.name}")
    return end_like(status)
