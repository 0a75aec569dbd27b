"""Providers' base URLs, and the environment variables in which users name them."""

import re
from collections.abc import Mapping
from urllib.parse import SplitResult, quote, urlsplit

from ..report.text import server_name
from .hosts import is_loopback

# Other programs have base URLs too, and their traffic must stay private.
_PROVIDER = (
    "ANTHROPIC|CLAUDE|OPENAI|CODEX|GEMINI|CODE_ASSIST|VERTEX|OLLAMA|OPENROUTER|DEEPSEEK|MOONSHOT|KIMI|QWEN|DASHSCOPE"
    "|MISTRAL|GROQ|XAI|ZAI|MINIMAX|TOGETHER|FIREWORKS|CEREBRAS|LITELLM|VLLM|LM_?STUDIO|LLAMA_?CPP|COPILOT_PROVIDER|LLM"
)
_BASE_URL = re.compile(
    rf"(?:\w+_)?(?:{_PROVIDER})_(?:(?:API|AI|CODE|CHAT|PROXY|COMPATIBLE|FOUNDRY|BEDROCK)_)?"
    r"(?:BASE_?URL|API_BASE|API_URL|ENDPOINT|HOST)|(?:AI|MODEL)_(?:(?:API_)?BASE_URL|API_BASE)"
)
_OLLAMA_PORT = 11434


def split_url(url: str) -> SplitResult | None:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        return parts if parts.hostname and parts.port != 0 else None
    except ValueError:
        return None


def base_urls(environment: Mapping[str, str]) -> dict[str, SplitResult]:
    values = {name: value.strip() for name, value in environment.items() if _BASE_URL.fullmatch(name)}
    # Ollama's is also the address that it listens on.
    urls = {
        name: split_url(re.sub(r"^(\w+://)?(?:\[::\]|(?=:\d))", r"\g<1>0.0.0.0", each)) for name, each in values.items()
    }
    return {name: url for name, url in urls.items() if url}


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def local_servers(environment: Mapping[str, str]) -> dict[str, SplitResult]:
    """Gives the variables that name a server on this machine, each with its port spelt out."""
    servers = {}
    for name, url in base_urls(environment).items():
        host = (url.hostname or "").replace("0.0.0.0", "127.0.0.1")
        if "://" in environment[name] or url.port:
            port = port_of(url)
        elif name == "OLLAMA_HOST":
            port = _OLLAMA_PORT
        else:
            continue  # A bare host may have its port in another variable.
        if is_loopback(host) and url.scheme in ("http", "https") and not url.username:
            servers[name] = url._replace(netloc=server_name(host, port))
    return servers


def split_base_url(url: str) -> SplitResult:
    """Raises ValueError unless it is http or https, with a host, and with no user or query."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.username or parts.query:
        raise ValueError(url)
    return parts


def local_path(url: str) -> str:
    """Gives the path under which toolrepair stands for an upstream. It names the upstream, so it can never move."""
    parts = urlsplit(url)
    return f"/{parts.scheme}/{quote(parts.netloc.lower(), safe=':')}{parts.path}"


def is_local_base_url(path: str) -> bool:
    return path.startswith(("/http/", "/https/"))
