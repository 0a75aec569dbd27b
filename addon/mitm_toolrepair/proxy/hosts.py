"""The hosts of model providers, and the base URLs that name them. No other is decrypted."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, quote, urlsplit

from ..report.text import server_name

_VERTEX_REGIONS = (
    *("us-central1", "us-east1", "us-east4", "us-east5", "us-south1", "us-west1", "us-west2", "us-west3", "us-west4"),
    *("northamerica-northeast1", "northamerica-northeast2", "southamerica-east1", "southamerica-west1"),
    *("europe-central2", "europe-north1", "europe-southwest1", *(f"europe-west{n}" for n in (1, 2, 3, 4, 6, 8, 9, 12))),
    *("asia-east1", "asia-east2", "asia-northeast1", "asia-northeast2", "asia-northeast3", "asia-south1"),
    *("asia-southeast1", "asia-southeast2", "australia-southeast1", "australia-southeast2"),
    *("africa-south1", "me-central1", "me-central2", "me-west1"),
)
_BEDROCK_REGIONS = (
    *("us-east-1", "us-east-2", "us-west-2", "eu-central-1", "eu-north-1", "eu-south-1", "eu-west-1", "eu-west-2"),
    *("ap-northeast-1", "ap-south-1", "ap-southeast-2", "ap-southeast-3", "sa-east-1"),
)

# The hosts of one provider stand together.
PROVIDERS = (
    "ai-gateway.vercel.sh",
    "api.cerebras.ai",
    "api.cline.bot",
    "api.deepinfra.com",
    "api.deepseek.com",
    "api.fireworks.ai",
    "api.groq.com",
    "api.kilo.ai",
    "api.meta.ai",
    "api.novita.ai",
    "api.sambanova.ai",
    "api.synthetic.new",
    "api.tensorix.ai",
    "api.x.ai",
    "ark.cn-beijing.volces.com",
    "inference-api.nousresearch.com",
    "inference.baseten.co",
    "integrate.api.nvidia.com",
    "llm.chutes.ai",
    "nano-gpt.com",
    "ollama.com",
    "opencode.ai",
    "openrouter.ai",
    "router.huggingface.co",
    "router.requesty.ai",
    "zenmux.ai",
    *("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "daily-cloudcode-pa.googleapis.com"),
    *("aiplatform.googleapis.com", "aiplatform.eu.rep.googleapis.com", "aiplatform.us.rep.googleapis.com"),
    *("*.cognitiveservices.azure.com", "*.openai.azure.com", "*.services.ai.azure.com"),
    *("api.githubcopilot.com", "models.github.ai"),
    *("api.business.githubcopilot.com", "api.enterprise.githubcopilot.com", "api.individual.githubcopilot.com"),
    *("dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com", "api-inference.modelscope.cn"),
    *("coding.dashscope.aliyuncs.com", "coding-intl.dashscope.aliyuncs.com"),
    *("token-plan.ap-southeast-1.maas.aliyuncs.com", "token-plan.cn-beijing.maas.aliyuncs.com"),
    *("api.cloudflare.com", "gateway.ai.cloudflare.com"),
    *("api.kimi.ai", "api.kimi.com", "api.moonshot.ai", "api.moonshot.cn"),
    *("api.lkeap.cloud.tencent.com", "tokenhub.tencentmaas.com"),
    *("api.minimax.cn", "api.minimax.io", "api.minimaxi.com"),
    *("api.mistral.ai", "codestral.mistral.ai"),
    *("api.siliconflow.cn", "api.siliconflow.com"),
    *("api.stepfun.ai", "api.stepfun.com"),
    *("api.studio.nebius.com", "api.tokenfactory.nebius.com"),
    *("api.together.ai", "api.together.xyz"),
    "api.xiaomimimo.com",
    *("token-plan-ams.xiaomimimo.com", "token-plan-cn.xiaomimimo.com", "token-plan-sgp.xiaomimimo.com"),
    *("api.z.ai", "open.bigmodel.cn"),
    *("open.cherryin.ai", "open.cherryin.cc", "open.cherryin.net"),
    *("api.anthropic.com", "claude.googleapis.com"),
    *("api.openai.com", "chatgpt.com"),
    *(f"{region}.api.openai.com" for region in ("ae", "au", "eu", "in", "jp", "us")),
    # A CA cannot be limited to part of a label, so a glob would cover all of googleapis.com.
    *(f"{region}-aiplatform.googleapis.com" for region in _VERTEX_REGIONS),
    *(f"bedrock-mantle.{region}.api.aws" for region in _BEDROCK_REGIONS),
    *(f"bedrock-runtime.{region}.amazonaws.com" for region in _BEDROCK_REGIONS),
    *(f"aws-external-anthropic.{region}.api.aws" for region in _BEDROCK_REGIONS),
)
_NAMES = frozenset(PROVIDERS)
_GLOBS = tuple(host for host in PROVIDERS if "*" in host)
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
_ANY_ADDRESS = re.compile(r"^(\w+://)?(?:\[::\]|(?=:\d))")  # Ollama's variable is also where it listens.


def is_provider(host: str | None, own: Iterable[str]) -> bool:
    name = (host or "").lower().rstrip(".")
    return bool(name) and (name in _NAMES or any(fnmatchcase(name, glob) for glob in (*own, *_GLOBS)))


def is_loopback(host: str) -> bool:
    if is_address(host):
        return ip_address(host).is_loopback
    return host.lower().rpartition(".")[2] == "localhost"


def is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def split_url(url: str) -> SplitResult | None:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        return parts if parts.hostname and parts.port != 0 else None
    except ValueError:
        return None


def base_urls(environment: Mapping[str, str]) -> dict[str, SplitResult]:
    values = {name: value.strip() for name, value in environment.items() if _BASE_URL.fullmatch(name)}
    urls = {name: split_url(_ANY_ADDRESS.sub(r"\g<1>0.0.0.0", each)) for name, each in values.items()}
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
    """Gives the path that stands for an upstream. It holds its name, so it can never move."""
    parts = urlsplit(url)
    return f"/{parts.scheme}/{quote(parts.netloc.lower(), safe=':')}{parts.path}"


def is_local_base_url(path: str) -> bool:
    return path.startswith(("/http/", "/https/"))


def hides(entry: str, host: str) -> bool:
    """Says whether a NO_PROXY entry keeps a host, or part of a glob of hosts, away from a proxy."""
    name = re.sub(r"^\[(.*)\].*|^([^:]*):\d+$", r"\1\2", entry)
    try:
        return ip_address(host) in ip_network(name, strict=False)
    except ValueError:
        name = name.lstrip("*.")
    return not name or f".{host}".endswith(f".{name}") or (host.startswith("*") and name.endswith(host[1:]))
