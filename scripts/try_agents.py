"""Runs six real agents, with and without `toolrepair run`, against a scripted TLS provider. Linux only.

    .venv/bin/python scripts/try_agents.py FOLDER [AGENT]...

It installs the agents in FOLDER from npm. They then run in a network namespace that has only loopback, with an empty
environment, a fresh HOME and a dummy key.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rig.provider import Provider, Response, write_certificate
from rig.proxy import BIN
from rig.replies import Answer
from rig.writers import WRITERS

HOST, PORT = "llm.test", 8443
URL = f"https://{HOST}:{PORT}"
PROMPT = "Run the check."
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
    wrong_field: str = "cmd"
    has_tool_stop: bool = True  # Its format has a stop reason for tool use.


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
        wrong_field="command",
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
    ),
}


def search_path(folder):
    return f"{folder}/node_modules/node/bin:{folder}/node_modules/.bin:{BIN}:{os.defpath}"


def install(folder):
    folder.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {"PATH": f"{search_path(folder)}:{os.environ['PATH']}"}
    for packages in (["node@24"], [agent.package for agent in AGENTS.values()]):
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, *packages], env=environment, check=True)


def script_for(agent, empty_stops):
    """The shell works out 42, so only a command that ran can put `ran-42` into the history."""
    leak = "Checking.\n" + WRITERS["qwen"](agent.tool, {agent.wrong_field: "echo ran-$((6*7))"})

    def script(received):
        if not received.body or "count" in received.path:
            return Response([b"{}"], {"content-type": "application/json"}, 404)
        if b"ran-42" in received.body:
            return Answer("ALL-FINISHED")
        if f'"{agent.tool}"'.encode() not in received.body:
            return Answer("{}")
        return empty_stops.pop() if empty_stops else Answer(leak)

    return script


def finishes(agent, folder, provider, certificate, *, wrapped, empty_stop=False):
    provider.script = script_for(agent, [Answer("One moment.", stop="tools")] * empty_stop)
    provider.received.clear()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        for name, content in agent.files.items():
            Path(home, name).parent.mkdir(parents=True)
            Path(home, name).write_text(content if isinstance(content, str) else json.dumps(content))
        trust = dict.fromkeys(("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"), str(certificate.with_suffix(".crt")))
        environment = {"PATH": search_path(folder), "HOME": home} | trust | agent.variables
        named = [] if any(URL in value for value in agent.variables.values()) else ["--host", HOST]
        command = [*(["toolrepair", "run", *named, "--"] * wrapped), *shlex.split(agent.command), PROMPT]
        ended = subprocess.run(
            ["timeout", "150", *command], env=environment, cwd=home, stdin=subprocess.DEVNULL, capture_output=True
        )
    has_finished = ended.returncode == 0 and b"ALL-FINISHED" in ended.stdout
    if has_finished != wrapped or not provider.received:
        print(f"status {ended.returncode}", *(repr(output[-800:]) for output in (ended.stdout, ended.stderr)), sep="\n")
    assert provider.received, "the agent never reached the provider"
    return has_finished


def inside_the_namespace(folder, names):
    assert {line.split(":")[0].strip() for line in Path("/proc/net/route").read_text().splitlines()[1:]} <= {"lo"}
    all_as_expected = True
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "hosts").write_text(f"127.0.0.1 localhost {HOST}\n")
        subprocess.run(["mount", "--bind", f"{scratch}/hosts", "/etc/hosts"], check=True)
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        certificate = write_certificate(Path(scratch, "provider.pem"), [HOST])
        with Provider(certificate, ["http/1.1"], PORT) as provider:
            for name in names:
                setup = (AGENTS[name], folder, provider, certificate)
                alone, wrapped = finishes(*setup, wrapped=False), finishes(*setup, wrapped=True)
                retries = finishes(*setup, wrapped=True, empty_stop=True) if AGENTS[name].has_tool_stop else "n/a"
                print(
                    f"{name}: alone {alone}, with toolrepair {wrapped}, after an empty tool stop {retries}", flush=True
                )
                all_as_expected &= bool(wrapped and retries and not alone)
    return all_as_expected


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--inside":
        sys.exit(not inside_the_namespace(Path(sys.argv[2]), sys.argv[3:] or AGENTS))
    folder = Path(sys.argv[1]).resolve()
    install(folder)
    namespace = ["unshare", "--map-root-user", "--net", "--mount"]
    sys.exit(subprocess.run([*namespace, sys.executable, __file__, "--inside", folder, *sys.argv[2:]]).returncode)


if __name__ == "__main__":
    main()
