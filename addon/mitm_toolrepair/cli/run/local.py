"""Points base-URL variables that name a local server at the proxy, since many programs never proxy loopback."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import SplitResult

from ...proxy.hosts import is_loopback
from ..common import port_of
from ..ports import free_port
from .environment import base_urls

_OLLAMA_PORT = 11434


@dataclass
class LocalServers:
    origins: dict[int, str]  # By the port on which the proxy stands for each.
    variables: dict[str, str]

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> "LocalServers":
        ports: dict[str, int] = {}
        variables = {}
        for name, url in base_urls(environment).items():
            has_scheme = "://" in environment[name]
            # A bare host may have its port in another variable.
            is_whole = has_scheme or url.port is not None or name == "OLLAMA_HOST"
            if _is_local(url) and is_whole and url.scheme in ("http", "https") and not url.username:
                origin = _origin(url, _OLLAMA_PORT if name == "OLLAMA_HOST" and not has_scheme else None)
                ports[origin] = ports.get(origin) or free_port()
                own = url._replace(scheme="http", netloc=f"127.0.0.1:{ports[origin]}").geturl()
                variables[name] = own if has_scheme else own.removeprefix("http://")
        return cls({port: origin for origin, port in ports.items()}, variables)

    @property
    def modes(self) -> list[str]:
        return [f"reverse:{origin}@127.0.0.1:{port}" for port, origin in self.origins.items()]


def _is_local(url: SplitResult) -> bool:
    return is_loopback(url.hostname or "") or url.hostname == "0.0.0.0"


def _origin(url: SplitResult, usual_port: int | None) -> str:
    host = (url.hostname or "").replace("0.0.0.0", "127.0.0.1")
    port = url.port or usual_port or port_of(url)
    return f"{url.scheme}://{f'[{host}]' if ':' in host else host}:{port}"
