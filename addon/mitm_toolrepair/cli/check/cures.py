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

# vLLM's parser for each grammar. Where it has several, the first whose pattern is in the markup.
_PARSERS = (
    ("qwen", "<function", "qwen3_coder"),
    ("qwen", "", "hermes"),
    ("glm", "", "glm47"),
    ("kimi", "", "kimi_k2"),
    ("dsml", "function_calls", "deepseek_v32"),
    ("dsml", "", "deepseek_v4"),
    ("deepseek", "```", "deepseek_v3"),
    ("deepseek", "", "deepseek_v31"),
    ("invoke", "minimax:", "minimax_m2"),
    ("invoke", "minimax", "minimax_m3"),
    ("kimi-k3", "", "kimi_k3"),
    ("mistral", "", "mistral"),
    ("harmony", "", "openai"),
    ("gemma", "start_function_call", "functiongemma"),
    ("gemma", "", "gemma4"),
    ("llama", "python_start", "llama4_pythonic"),
    ("llama", "", "llama3_json"),
    ("bare", r"\A\s*\[?\s*\{", "llama3_json"),
    ("bare", "", "pythonic"),
    ("granite", "", "granite"),
    ("seed", "", "seed_oss"),
    ("step", "", "step3"),
    ("olmo", "", "olmo3"),
    ("minicpm", "", "minicpm5"),
    ("longcat", "", "longcat"),
    ("hunyuan", "", "hy_v3"),
    ("lfm", "", "lfm2"),
    ("cohere", "", "cohere_command3"),
    ("apertus", "", "apertus"),
    ("inkling", "", "inkling"),
    ("gigachat", "", "gigachat3"),
    ("phi", "", "phi4_mini_json"),
    ("internlm", "", "internlm"),
)
_ANY_PARSER = "hermes, and check again: a leak will show if the model needs another"
_TOOLS = {
    "vLLM": "start it with --enable-auto-tool-choice --tool-call-parser {parser}",
    "llama-server": "start it with --jinja, and a --chat-template-file that has tools",
    "Ollama": "use a model for which `ollama show` lists tools",
    "LM Studio": "use a model that is marked for tool use",
}
_WINDOW = {
    "vLLM": "start it with --max-model-len 65536",
    "llama-server": "start it with --ctx-size 65536",
    "Ollama": "start it as OLLAMA_CONTEXT_LENGTH=65536 ollama serve",
    "LM Studio": "load the model with a Context Length of 65536",
}


def _for(kind: str, table: dict[str, str]) -> str:
    return "\n".join(f"{name}: {cure}" for name, cure in table.items() if kind in (name, ""))


def for_window(kind: str) -> str:
    return _for(kind, _WINDOW)


def for_tools(kind: str) -> str:
    return _for(kind, _TOOLS).format(parser=_ANY_PARSER)


def for_leak(kind: str, grammar: str, markup: str) -> str:
    parsers = (parser for name, sign, parser in _PARSERS if name == grammar and re.search(sign, markup))
    return _for(kind, _TOOLS).format(parser=next(parsers, "NAME"))
