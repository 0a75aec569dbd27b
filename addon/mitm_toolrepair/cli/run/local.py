"""Points base-URL variables that name a local server at the proxy, since many programs never proxy loopback."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...proxy.variables import local_servers
from ..ports import free_port


@dataclass
class LocalServers:
    origins: dict[int, str]  # By the port on which the proxy stands for each.
    variables: dict[str, str]

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> "LocalServers":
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
