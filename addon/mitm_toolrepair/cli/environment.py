"""Reads the provider hosts and proxies that an environment names, and points it at toolrepair."""

import re
from collections.abc import Iterable, Mapping
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit

from ..hosts import PROVIDERS
from .common import Problem

# Other programs have base URLs too, and their traffic must stay private.
_BASE_URL = re.compile(
    r"(?:\w+_)?(?:ANTHROPIC|CLAUDE|OPENAI|CODEX|GEMINI|VERTEX|OLLAMA|OPENROUTER|DEEPSEEK|MOONSHOT|KIMI|QWEN|DASHSCOPE"
    r"|MISTRAL|GROQ|XAI|ZAI|MINIMAX|TOGETHER|FIREWORKS|CEREBRAS|LITELLM|VLLM|LMSTUDIO|LLM|MODEL|AI)"
    r"_(?:\w+_)?(?:BASE_?URL|API_BASE|API_URL|ENDPOINT|HOST)"
)
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def _get(environment: Mapping[str, str], name: str) -> str:
    return environment.get(name.lower()) or environment.get(name, "")


def _split(url: str) -> SplitResult | None:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        return parts if parts.hostname and parts.port != 0 else None
    except ValueError:
        return None


def base_url_hosts(environment: Mapping[str, str]) -> list[str]:
    urls = [_split(value.strip()) for name, value in environment.items() if _BASE_URL.fullmatch(name)]
    hosts = [
        url.hostname or "" for url in urls if url and not (url.scheme == "http" and url.hostname in _LOOPBACK_NAMES)
    ]
    return list(dict.fromkeys(host for host in hosts if re.fullmatch(r"[\w.:-]+", host, re.ASCII)))


def proxies(environment: Mapping[str, str]) -> dict[str, str]:
    """The proxy for each scheme, where one is set."""
    found = {}
    for scheme in ("https", "http"):
        name = f"{scheme.upper()}_PROXY" if _get(environment, f"{scheme.upper()}_PROXY") else "ALL_PROXY"
        if value := _get(environment, name):
            url = _split(value)
            if url is None or url.scheme not in ("http", "https"):
                raise Problem(f"{name} is not an http:// or https:// proxy, and only those can be chained")
            found[scheme] = url.geturl()
    return found


def no_proxy(environment: Mapping[str, str]) -> list[str]:
    entries = f"{environment.get('no_proxy', '')},{environment.get('NO_PROXY', '')}"
    return list(dict.fromkeys(entries.replace(",", " ").lower().split()))


def hides(entry: str, host: str) -> bool:
    """Whether a NO_PROXY entry keeps a host, or part of a glob of hosts, away from a proxy."""
    name = re.sub(r"^\[(.*)\].*|^([^:]*):\d+$", r"\1\2", entry)
    try:
        return ip_address(host) in ip_network(name, strict=False)
    except ValueError:
        name = name.lstrip("*.")
    return not name or f".{host}".endswith(f".{name}") or (host.startswith("*") and name.endswith(host[1:]))


def through_proxy(environment: Mapping[str, str], port: int, own_hosts: Iterable[str]) -> dict[str, str]:
    """The NO_PROXY entries that are left out here are honoured by the proxy itself."""
    wanted = (*PROVIDERS, *own_hosts, *_LOOPBACK_NAMES)
    kept = ",".join(entry for entry in no_proxy(environment) if not any(hides(entry, host) for host in wanted))
    url = f"http://127.0.0.1:{port}"
    variables = {"HTTPS_PROXY": url, "HTTP_PROXY": url, "NO_PROXY": kept}
    if _get(environment, "ALL_PROXY"):
        variables["ALL_PROXY"] = url
    return variables | {name.lower(): value for name, value in variables.items()} | {"NODE_USE_ENV_PROXY": "1"}
