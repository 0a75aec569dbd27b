"""Reads the provider hosts and proxies that an environment names, and points it at toolrepair."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult

from ...proxy.hosts import PROVIDERS, is_loopback, local_servers, split_url
from ..common import Problem
from ..running import free_port

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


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


def hides(entry: str, host: str) -> bool:
    """Says whether a NO_PROXY entry keeps a host, or part of a glob of hosts, away from a proxy."""
    name = re.sub(r"^\[(.*)\].*|^([^:]*):\d+$", r"\1\2", entry)
    try:
        return ip_address(host) in ip_network(name, strict=False)
    except ValueError:
        name = name.lstrip("*.")
    return not name or f".{host}".endswith(f".{name}") or (host.startswith("*") and name.endswith(host[1:]))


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
