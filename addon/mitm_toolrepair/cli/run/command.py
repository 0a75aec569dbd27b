"""`toolrepair run`: an agent behind a proxy and a CA that exist only for it."""

import os
import re
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import SplitResult

from ...proxy import authority
from ...proxy.hosts import PROVIDERS, base_urls, hides, is_local_base_url, is_loopback, local_servers, split_url
from ...proxy.option_table import PREFIX
from ...report.report import default_log, new_session, restored
from ...report.text import printable
from ...system import native, open_private, state_folder
from ..agents import Agent, Loopback, agent_named
from ..certs import trusting, write_roots
from ..common import Given, Problem
from ..running import free_port, new_web_url
from .sidecar import LAUNCHER, Order, Sidecar, holding, new_folder
from .tally import Tally

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_CA_DAYS = 90
_CONSOLE_LOGS_KEPT = 20
_NOT_HONOURED = {
    "confdir": "it makes a CA of its own for each run",
    "server": "the agent needs the proxy",
    "rfile": "it serves live traffic; use toolrepair explain",
    "client_replay": "it serves the agent's own traffic",
}


def _get(environment: Mapping[str, str], name: str) -> str:
    return environment.get(name.lower()) or environment.get(name, "")


def hosts_of(urls: Sequence[SplitResult]) -> list[str]:
    hosts = [url.hostname or "" for url in urls if not (url.scheme == "http" and url.hostname in _LOOPBACK_NAMES)]
    return list(dict.fromkeys(host for host in hosts if re.fullmatch(r"[\w.:-]+", host, re.ASCII)))


def proxies(environment: Mapping[str, str]) -> dict[str, str]:
    found = {}
    for scheme in ("https", "http"):
        name = f"{scheme.upper()}_PROXY" if _get(environment, f"{scheme.upper()}_PROXY") else "ALL_PROXY"
        if value := _get(environment, name):
            url = split_url(value)
            if url is None or url.scheme not in ("http", "https"):
                raise Problem(f"{name} is not an http:// or https:// proxy, and only those can be chained")
            found[scheme] = url.geturl()
    return found


def no_proxy(environment: Mapping[str, str]) -> list[str]:
    entries = f"{environment.get('no_proxy', '')},{environment.get('NO_PROXY', '')}"
    return list(dict.fromkeys(entries.replace(",", " ").lower().split()))


def _kept_no_proxy(entries: list[str], own_hosts: Sequence[str], *, has_local_provider: bool) -> list[str]:
    """The entries that are left out here are honoured by the proxy itself."""
    is_local = has_local_provider or any(map(is_loopback, own_hosts))
    wanted = (*PROVIDERS, *own_hosts, *(_LOOPBACK_NAMES if is_local else ()))
    dropped = [entry for entry in entries if any(hides(entry, host) for host in wanted)]
    # `*` hides the providers too, so loopback must be named in its place.
    loopback = [] if is_local else [name for name in _LOOPBACK_NAMES if any(hides(entry, name) for entry in dropped)]
    return [entry for entry in entries if entry not in dropped] + loopback


def through_proxy(
    environment: Mapping[str, str], port: int, own_hosts: Sequence[str], *, has_local_provider: bool = False
) -> dict[str, str]:
    kept = ",".join(_kept_no_proxy(no_proxy(environment), own_hosts, has_local_provider=has_local_provider))
    url = f"http://127.0.0.1:{port}"
    variables = {"HTTPS_PROXY": url, "HTTP_PROXY": url, "NO_PROXY": kept}
    if _get(environment, "ALL_PROXY"):
        variables["ALL_PROXY"] = url
    return variables | {name.lower(): value for name, value in variables.items()} | {"NODE_USE_ENV_PROXY": "1"}


@dataclass
class Redirects:
    """Points variables that name a local server at us, for an agent that never proxies one."""

    origins: dict[int, str]  # The key is the port on which the proxy stands for each.
    variables: dict[str, str]

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> "Redirects":
        ports: dict[str, int] = {}
        variables = {}
        for name, url in local_servers(environment).items():
            origin = f"{url.scheme}://{url.netloc}"
            ports[origin] = ports.get(origin) or free_port()
            own = url._replace(scheme="http", netloc=f"127.0.0.1:{ports[origin]}").geturl()
            variables[name] = own if "://" in environment[name] else own.removeprefix("http://")
        return cls({port: origin for origin, port in ports.items()}, variables)

    @property
    def modes(self) -> list[str]:
        return [f"reverse:{origin}@127.0.0.1:{port}" for port, origin in self.origins.items()]


def _tell(line: str) -> None:
    with suppress(OSError):  # The terminal may be gone.
        print(f"toolrepair: {line}", file=sys.stderr, flush=True)


def _new_console_log(session: str) -> Path:
    try:
        for old in sorted(state_folder().glob("console-*.log*"))[:-_CONSOLE_LOGS_KEPT]:
            old.unlink(missing_ok=True)
        with open_private(path := state_folder() / f"console-{session}.log", "x"):
            return path
    except OSError as error:
        _tell(f"this run has no console log, since {state_folder()} cannot be written: {error.strerror}")
        return Path(os.devnull)


def _command(arguments: Namespace) -> list[str]:
    command: list[str] = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise Problem("name the agent to run, as in: toolrepair run -- claude", 2)
    if shutil.which(command[0]):
        return command
    if os.path.dirname(command[0]) and os.path.exists(command[0]):
        raise Problem(f"{command[0]}: not executable", 126)
    raise Problem(f"{command[0]}: command not found", 127)


def _options(arguments: Namespace, urls: Sequence[SplitResult], redirects: Redirects) -> Given:
    given = Given.of(arguments)
    for name, why in _NOT_HONOURED.items():
        if name in given.values:
            raise Problem(f"run cannot honour the option {name}: {why}", 2)
    modes = given.values.setdefault("mode", ["regular"])
    if not modes or not modes[0].startswith(("regular", "upstream:")):
        raise Problem("run cannot honour this mode: the agent needs a forward proxy; use toolrepair serve", 2)
    modes += redirects.modes
    given.add(f"{PREFIX}hosts", *hosts_of(urls))
    given.set_defaults(listen_port=0, toolrepair_log=default_log())
    return given


def _uncovered(agent: Agent, urls: Sequence[SplitResult]) -> Iterator[str]:
    """Tells of each local server in the agent's settings that it would reach without the proxy."""
    for url in urls if agent.loopback is not Loopback.PROXIED else ():
        if is_loopback(url.hostname or "") and not is_local_base_url(url.path):
            server = printable(url.geturl())
            yield (
                f"{agent.title} will reach {server} without toolrepair, since it never proxies a local server. Give it "
                f"the URL that `toolrepair start --upstream {server}` prints; its base URL is {agent.base_url_is}"
            )


def main(arguments: Namespace) -> int:
    command, session = _command(arguments), new_session()
    agent = agent_named(command[0])
    own_urls, must_redirect = agent.base_urls(), arguments.redirect or agent.loopback is Loopback.BY_VARIABLE
    redirects = Redirects.of(os.environ if must_redirect else {})
    given = _options(arguments, [*base_urls(os.environ).values(), *own_urls], redirects)
    hosts, own_proxies = given.settings().hosts, proxies(os.environ)
    has_local_provider = bool(local_servers(os.environ)) or any(is_loopback(url.hostname or "") for url in own_urls)
    web_url, console = new_web_url(given) if arguments.web else "", _new_console_log(session)
    with holding(new_folder(), LAUNCHER) as folder:
        proxy = Sidecar()
        try:
            authority.create(folder, hosts, _CA_DAYS)  # Meanwhile the proxy loads.
            given.set_defaults(ssl_verify_upstream_trusted_ca=write_roots(folder, os.environ))
            command = agent.command(command)
            routes = own_proxies, no_proxy(os.environ), list(redirects.origins.items())
            order = Order(str(folder), given.values, given.fixed, str(console), session, web_url, *routes)
            port = proxy.start(order, _tell)
            variables = through_proxy(os.environ, port, hosts, has_local_provider=has_local_provider)
            variables |= redirects.variables | trusting(folder / authority.CERTIFICATE_FILE, os.environ)
            for line in (advice := list(_uncovered(agent, own_urls))):
                _tell(line)
            if web_url:
                _tell(f"watch this session (`toolrepair web` tells you again) at {web_url}")
            status = _run(command, {**os.environ, **variables, **agent.variables})
        finally:
            seen = proxy.stop()
    if proxy.restarts:
        _tell("the proxy was started again during the run, so these counts are from then on")
    if any(is_local_base_url(url.path) for url in own_urls):
        advice.append("what it sent to a URL of `toolrepair start` is counted by `toolrepair status`")
    for line in restored(Tally, seen).summary(advice) if seen else ["the proxy ended before the agent did"]:
        _tell(line)
    _tell(f"this was session {session}; the console's log is {console}")
    return native.end_like(status)


def _run(command: Sequence[str], variables: dict[str, str]) -> int:
    try:
        return native.run_child(command, variables)
    except OSError as error:
        raise Problem(f"cannot run {command[0]}: {error.strerror}", 126) from None
