"""The hosts that count as model providers. TLS to any other is never decrypted."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from ipaddress import ip_address

PROVIDERS = (
    "ai-gateway.vercel.sh",
    "aiplatform.googleapis.com",
    "api.anthropic.com",
    "api.business.githubcopilot.com",
    "api.cerebras.ai",
    "api.deepinfra.com",
    "api.deepseek.com",
    "api.enterprise.githubcopilot.com",
    "api.fireworks.ai",
    "api.githubcopilot.com",
    "api.groq.com",
    "api.individual.githubcopilot.com",
    "api.kimi.com",
    "api.minimax.io",
    "api.minimaxi.com",
    "api.mistral.ai",
    "api.moonshot.ai",
    "api.moonshot.cn",
    "api.novita.ai",
    "api.openai.com",
    "api.siliconflow.cn",
    "api.siliconflow.com",
    "api.tensorix.ai",
    "api.together.ai",
    "api.together.xyz",
    "api.x.ai",
    "api.xiaomimimo.com",
    "api.z.ai",
    "chatgpt.com",
    "coding-intl.dashscope.aliyuncs.com",
    "coding.dashscope.aliyuncs.com",
    "dashscope-intl.aliyuncs.com",
    "dashscope.aliyuncs.com",
    "generativelanguage.googleapis.com",
    "integrate.api.nvidia.com",
    "llm.chutes.ai",
    "ollama.com",
    "open.bigmodel.cn",
    "open.cherryin.ai",
    "open.cherryin.cc",
    "open.cherryin.net",
    "opencode.ai",
    "openrouter.ai",
    "router.huggingface.co",
    "token-plan-ams.xiaomimimo.com",
    "token-plan-cn.xiaomimimo.com",
    "token-plan-sgp.xiaomimimo.com",
    "token-plan.ap-southeast-1.maas.aliyuncs.com",
    "token-plan.cn-beijing.maas.aliyuncs.com",
    "*.cognitiveservices.azure.com",
    "*.openai.azure.com",
    "*.services.ai.azure.com",
)


def is_provider(host: str | None, own: Iterable[str]) -> bool:
    name = (host or "").lower().rstrip(".")
    return bool(name) and (name in PROVIDERS or any(fnmatchcase(name, glob) for glob in (*own, *PROVIDERS)))


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower().rpartition(".")[2] == "localhost"
