"""Runs six real agents, with and without `toolrepair run`, against a scripted TLS provider. Linux only.

    .venv/bin/python scripts/try_agents.py FOLDER [AGENT]...

It installs the agents in FOLDER from npm. They then run in a network namespace that has only loopback, with an empty
environment, a fresh HOME and a dummy key. The result is a Markdown table.
"""

import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rig.namespace import enter_namespace, is_inside
from rig.provider import Provider, Response, write_certificate
from rig.proxy import BIN
from rig.replies import Answer, Refused
from rig.writers import WRITERS

HOST, PORT = "llm.test", 8443
URL = f"https://{HOST}:{PORT}"
PROMPT = "Run the check."
HALF_FILE = "notes.txt"
PATIENCE_SECONDS, TIMED_OUT = 60, 124
QUIET = {"general": {"enableAutoUpdate": False}, "privacy": {"usageStatisticsEnabled": False}}
CODEX_CONFIG = f"""
model = "open-model"
model_provider = "test"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
model_providers.test = {{ name = "test", base_url = "{URL}/v1", env_key = "TEST_KEY", wire_api = "responses" }}
"""
OPENCODE_PROVIDER = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{URL}/v1", "apiKey": "dummy"}}
PI_PROVIDER = {"baseUrl": f"{URL}/v1", "api": "openai-completions", "apiKey": "dummy", "models": [{"id": "m"}]}


@dataclass
class Agent:
    package: str
    command: str
    tool: str
    variables: dict
    files: dict = field(default_factory=dict)
    command_field: str = "command"
    has_tool_stop: bool = True  # Its format has a stop reason for tool use.
    has_text_arguments: bool = True  # So a native call can be cut off.


AGENTS = {
    "claude": Agent(
        "@anthropic-ai/claude-code@2.1.358",
        "claude --permission-mode default --allowedTools Bash -p --",
        "Bash",
        {"ANTHROPIC_BASE_URL": URL, "ANTHROPIC_API_KEY": "dummy", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
    ),
    "codex": Agent(
        "@openai/codex@0.177.3",
        "codex exec --skip-git-repo-check -s danger-full-access",
        "exec_command",
        {"TEST_KEY": "dummy"},
        {".codex/config.toml": CODEX_CONFIG},
        command_field="cmd",
        has_tool_stop=False,
    ),
    "opencode": Agent(
        "opencode-ai@1.19.5",
        "opencode run --title test",
        "bash",
        {f"OPENCODE_{name}": "1" for name in ("DISABLE_MODELS_FETCH", "DISABLE_DEFAULT_PLUGINS", "PURE")},
        {
            ".config/opencode/opencode.json": {
                "autoupdate": False,
                "snapshot": False,
                "model": "test/m",
                "provider": {"test": OPENCODE_PROVIDER | {"models": {"m": {}}}},
            }
        },
    ),
    "pi": Agent(
        "@mariozechner/pi-coding-agent@0.73.1",
        "pi --provider test --model m -p",
        "bash",
        {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"},
        {".pi/agent/models.json": {"providers": {"test": PI_PROVIDER}}},
    ),
    "qwen": Agent(
        "@qwen-code/qwen-code@0.24.4",
        "qwen --auth-type openai --yolo -p",
        "run_shell_command",
        {"OPENAI_BASE_URL": f"{URL}/v1", "OPENAI_API_KEY": "dummy", "OPENAI_MODEL": "open-model"},
        {".qwen/settings.json": QUIET | {"memory": {"enableManagedAutoMemory": False}}},
    ),
    "gemini": Agent(
        "@google/gemini-cli@0.72.0",
        "gemini -m gemini-2.5-pro --yolo -p",
        "run_shell_command",
        {"GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_API_KEY": "dummy", "GEMINI_CLI_TRUST_WORKSPACE": "true"},
        {".gemini/settings.json": QUIET | {"security": {"auth": {"selectedType": "gemini-api-key"}}}},
        has_tool_stop=False,
        has_text_arguments=False,
    ),
}


def search_path(folder):
    return f"{folder}/node_modules/node/bin:{folder}/node_modules/.bin:{BIN}:{os.defpath}"


def install(folder):
    folder.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {"PATH": f"{search_path(folder)}:{os.environ['PATH']}"}
    for packages in (["node@24"], [agent.package for agent in AGENTS.values()]):
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, *packages], env=environment, check=True)


def call(agent, field=""):
    """The shell works out 42, so only a command that ran can put `ran-42` into the history."""
    return agent.tool, {field or agent.command_field: "echo ran-$((6*7))"}


def cut_off_write(agent):
    arguments = {agent.command_field: f"echo 'The first half' > {HALF_FILE}; echo 'and the rest' >> {HALF_FILE}"}
    if agent.has_text_arguments:
        return Answer(calls=[(agent.tool, json.dumps(arguments).partition("; echo")[0])], stop="length")
    return Answer(WRITERS["qwen"](agent.tool, arguments).partition("; echo")[0], stop="length")


def once(fault):
    """The model's first answer is the fault, and any later one is the call."""
    return lambda agent, body, count: fault(agent) if count == 1 else Answer(calls=[call(agent)])


def leak(agent, body, count):
    wrong_field = "command" if agent.command_field == "cmd" else "cmd"
    return Answer("Checking.\n" + WRITERS["qwen"](*call(agent, wrong_field)))


def no_tool_support(agent, body, count):
    if body.get("tools"):
        return Refused("open-model does not support tools")
    return Answer(WRITERS["qwen hermes"](*call(agent)))


def endless_tool_stop(agent, body, count):
    return Answer("One moment.", stop="tools")


FAULTS = {
    "Leak": leak,
    "Announcement": once(lambda _: Answer("Let me run the check.")),
    "Empty reply": once(lambda _: Answer()),
    "Cut-off write": once(cut_off_write),
    "Refused request": no_tool_support,
    "Empty tool stop": once(lambda _: Answer("One moment.", stop="tools")),
    "Endless tool stops": endless_tool_stop,
}


def script_for(agent, fault):
    counts = itertools.count(1)

    def script(received):
        if not received.body or "count" in received.path:
            return Response([b"{}"], {"content-type": "application/json"}, 404)
        if f'"{agent.tool}'.encode() not in received.body:
            return Answer("{}")  # A question on the side, such as for a title.
        answer = fault(agent, received.json, next(counts))
        return Answer("ALL-FINISHED") if b"ran-42" in received.body and not isinstance(answer, Refused) else answer

    return script


def outcome(agent, folder, provider, certificate, fault, *, is_wrapped):
    provider.script = script_for(agent, fault)
    provider.received.clear()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        for name, content in agent.files.items():
            Path(home, name).parent.mkdir(parents=True)
            Path(home, name).write_text(content if isinstance(content, str) else json.dumps(content))
        trust = dict.fromkeys(("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"), str(certificate.with_suffix(".crt")))
        environment = {"PATH": search_path(folder), "HOME": home} | trust | agent.variables
        named = [] if any(URL in value for value in agent.variables.values()) else ["--host", HOST]
        wrapper = ["toolrepair", "run", *named, "--"] if is_wrapped else []
        command = ["timeout", str(PATIENCE_SECONDS), *wrapper, *shlex.split(agent.command), PROMPT]
        ended = subprocess.run(command, env=environment, cwd=home, stdin=subprocess.DEVNULL, capture_output=True)
        if Path(home, HALF_FILE).exists():
            return "writes half"
    assert provider.received, f"the agent never reached the provider: {ended.stdout[-800:]} {ended.stderr[-800:]}"
    if ended.returncode == 0 and b"ALL-FINISHED" in ended.stdout:
        return "finishes"
    if ended.returncode == TIMED_OUT:
        return "hangs"
    return "error" if ended.returncode or b"toolrepair" in ended.stdout else "stops"


def print_table(folder, names):
    """Says whether every agent did as it should behind toolrepair."""
    is_as_expected = True
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "hosts").write_text(f"127.0.0.1 localhost {HOST}\n")
        subprocess.run(["mount", "--bind", f"{scratch}/hosts", "/etc/hosts"], check=True)
        certificate = write_certificate(Path(scratch, "provider.pem"), [HOST])
        print(f"| Alone → with toolrepair | {' | '.join(FAULTS)} |\n|{'---|' * (len(FAULTS) + 1)}")
        with Provider(certificate, ["http/1.1"], PORT) as provider:
            for name in names:
                cells = []
                for title, fault in FAULTS.items():
                    if "tool stop" in title and not AGENTS[name].has_tool_stop:
                        cells.append("n/a")
                        continue
                    setup = (AGENTS[name], folder, provider, certificate, fault)
                    alone, wrapped = outcome(*setup, is_wrapped=False), outcome(*setup, is_wrapped=True)
                    is_as_expected &= wrapped == ("error" if fault is endless_tool_stop else "finishes")
                    cells.append(f"{alone} → {wrapped}")
                print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return is_as_expected


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).resolve()
    if not is_inside():
        install(folder)
    enter_namespace()
    sys.exit(not print_table(folder, sys.argv[2:] or AGENTS))


if __name__ == "__main__":
    main()
