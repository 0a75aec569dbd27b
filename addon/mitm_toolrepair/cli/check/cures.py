"""What to change, in each server's own terms. Where the server is not known, each one's is given."""

import re

from .server import KEY_VARIABLE

FOR_KEY = f"Put the key in {KEY_VARIABLE}, or name its variable with --key-env."
FOR_CRASH = "Read the server's log. A model or a prompt that is too large for the memory makes it crash."
FOR_FAILURE = "Read the server's log. It may still be loading the model."
FOR_MODEL = "Use a stronger model."
FOR_THE_REST = "No setting is known for this. Try a newer version of the server, or report it with --markdown."
FOR_DROPPED_TOOLS = "Or have toolrepair put them into the prompt: --set toolrepair_prompt_tools_models=all"
REPAIRED = "toolrepair repairs this."

# vLLM's parser for each grammar, and SGLang's. Where a grammar has several, the first whose pattern is in the markup.
_PARSERS = (
    ("qwen", "<function", "qwen3_coder", "qwen3_coder"),
    ("qwen", "", "hermes", "qwen"),
    ("glm", "", "glm47", "glm"),
    ("kimi", "", "kimi_k2", "kimi_k2"),
    ("dsml", "function_calls", "deepseek_v32", "deepseekv32"),
    ("dsml", "", "deepseek_v4", "NAME"),
    ("deepseek", "```", "deepseek_v3", "deepseekv3"),
    ("deepseek", "", "deepseek_v31", "deepseekv31"),
    ("invoke", "minimax:", "minimax_m2", "minimax-m2"),
    ("invoke", "minimax", "minimax_m3", "NAME"),
    ("mistral", "", "mistral", "mistral"),
    ("harmony", "", "openai", "gpt-oss"),
    ("gemma", "start_function_call", "functiongemma", "NAME"),
    ("llama", "python_start", "llama4_pythonic", "pythonic"),
    ("llama", "", "llama3_json", "llama3"),
    ("bare", r"\A\s*\[?\s*\{", "llama3_json", "llama3"),
    ("bare", "", "pythonic", "pythonic"),
)
_OTHERS_OF_VLLM = {"gemma": "gemma4", "kimi-k3": "kimi_k3", "seed": "seed_oss", "step": "step3", "olmo": "olmo3"}
_OTHERS_OF_VLLM |= {"minicpm": "minicpm5", "hunyuan": "hy_v3", "lfm": "lfm2", "cohere": "cohere_command3"}
_OTHERS_OF_VLLM |= {"gigachat": "gigachat3", "phi": "phi4_mini_json"}
_OTHERS_OF_VLLM |= {name: name for name in ("granite", "longcat", "apertus", "inkling", "internlm")}
_CHECK_AGAIN = ", and check again: a leak will show if the model needs another"
_TOOLS = {
    "vLLM": "start it with --enable-auto-tool-choice --tool-call-parser {0}",
    "SGLang": "start it with --tool-call-parser {1}",
    "llama-server": "start it with --jinja, and a --chat-template-file that has tools",
    "Ollama": "use a model for which `ollama show` lists tools",
    "LM Studio": "use a model that is marked for tool use",
}
_WINDOW = {
    "vLLM": "start it with --max-model-len 65536",
    "SGLang": "start it with --context-length 65536",
    "llama-server": "start it with --ctx-size 65536",
    "Ollama": "start it as OLLAMA_CONTEXT_LENGTH=65536 ollama serve",
    "LM Studio": "load the model with a Context Length of 65536",
}


def _for(software: str, table: dict[str, str]) -> str:
    return "\n".join(f"{name}: {cure}" for name, cure in table.items() if software in (name, ""))


def for_window(software: str) -> str:
    return _for(software, _WINDOW)


def for_tools(software: str) -> str:
    return _for(software, _TOOLS).format(f"hermes{_CHECK_AGAIN}", f"qwen{_CHECK_AGAIN}")


def for_leak(software: str, grammar: str, markup: str) -> str:
    rows = (parsers for name, sign, *parsers in _PARSERS if name == grammar and re.search(sign, markup))
    return _for(software, _TOOLS).format(*next(rows, [_OTHERS_OF_VLLM.get(grammar, "NAME"), "NAME"]))
