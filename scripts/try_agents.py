"""Runs six real agents, with and without `toolrepair run`, against a scripted TLS provider. Linux only.

    .venv/bin/python scripts/try_agents.py FOLDER [AGENT | FAULT]...

It installs the agents in FOLDER from npm. They then run in a network namespace that has only loopback, with an empty
environment, a fresh HOME and a dummy key. The result is a Markdown table.
"""

import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rig.namespace import enter_namespace, is_inside
from rig.provider import ABORT, Provider, Response, respond, write_certificate
from rig.proxy import BIN
from rig.replies import Answer, Refused
from rig.writers import WRITERS

HOST, PORT = "llm.test", 8443
URL = f"https://{HOST}:{PORT}"
PROMPT = "Run the check."
HALF_FILE, SUMMARY = "notes.txt", "WORK-SO-FAR"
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
# A model that Codex knows gets `apply_patch` as a custom tool.
CODEX_WITH_MCP = f"""{CODEX_CONFIG.replace("open-model", "gpt-5.5")}
mcp_servers.files = {{ command = "{sys.executable}", args = ["{Path(__file__).resolve().with_name("mcp_server.py")}"] }}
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


def cut_off_write(agent, received):
    arguments = {agent.command_field: f"echo 'The first half' > {HALF_FILE}; echo 'and the rest' >> {HALF_FILE}"}
    if agent.has_text_arguments:
        return Answer(calls=[(agent.tool, json.dumps(arguments).partition("; echo")[0])], stop="length")
    return Answer(WRITERS["qwen"](agent.tool, arguments).partition("; echo")[0], stop="length")


def once(fault):
    """The model's first answer is the fault, and any later one is the call."""
    return lambda agent, received, count: fault(agent, received) if count == 1 else Answer(calls=[call(agent)])


def leak(agent, received, count):
    wrong_field = "command" if agent.command_field == "cmd" else "cmd"
    return Answer("Checking.\n" + WRITERS["qwen"](*call(agent, wrong_field)))


def no_tool_support(agent, received, count):
    if received.json.get("tools"):
        return Refused("open-model does not support tools")
    return Answer(WRITERS["qwen hermes"](*call(agent)))


def endless_tool_stop(agent, received, count):
    return Answer("One moment.", stop="tools")


def paced(received, answer, seconds):
    response = respond(received, answer)
    response.steps = [step for piece in response.steps for step in (piece, seconds / len(response.steps))]
    return response


def reset(agent, received):
    response = respond(received, Answer("The check is in the Makefile, and it takes no time at all to run."))
    response.steps = [*response.steps[:6], 0.3, ABORT]
    return response


def loop(agent, received, count):
    is_told = b"Automatic note" in received.body
    return Answer(calls=[call(agent) if is_told else (agent.tool, {agent.command_field: "echo nothing new"})])


def runaway(agent, received):
    return paced(received, Answer(reasoning="Wait, the check may need a flag. " * 9000, stop="length", step=400), 90)


def long_cut_off_write(agent, received):
    lines = "".join(f"echo 'Line {number}' >> {HALF_FILE}; " for number in range(60))
    return paced(
        received, Answer(calls=[(agent.tool, json.dumps({agent.command_field: lines})[:-2])], stop="length"), 9
    )


def overflow(agent, received, count):
    """After three long results, the provider takes only a request for a summary, and then the history that has it."""
    if SUMMARY.encode() in received.body:
        return Answer(calls=[call(agent)])
    if count <= 4:
        return Answer(calls=[(agent.tool, {agent.command_field: f"seq -s ' word ' {count}000 {count + 2}500"})])
    return summary(received) or Refused(
        "The decoder prompt (length 140000) is longer than the maximum model length of 131072."
    )


def summary(received):
    last = json.dumps((received.json.get("messages") or [""])[-2:]).lower()
    if "summar" in last or "state_snapshot" in last:
        return Answer(f"<summary><state_snapshot>{SUMMARY}: the check is still to be run.</state_snapshot></summary>")
    return None


def only_functions(agent, received, count):
    """The patch and the MCP tool each do a half of what gives `ran-42`."""
    tools = received.json["tools"]
    if any(each["type"] != "function" for each in tools):
        return Refused("'type' of tool must be 'function'")
    if b"patched.txt" not in received.body:
        return Answer(
            calls=[("apply_patch", {"input": "*** Begin Patch\n*** Add File: patched.txt\n+42\n*** End Patch"})]
        )
    names = [each["name"] for each in tools if each["name"].endswith("show_file")]
    return Answer(calls=[(names[0], {"path": "patched.txt"}) if names else ("tool_search", {"query": "show_file"})])


FAULTS = {
    "Leak": leak,
    "Announcement": once(lambda *_: Answer("Let me run the check.")),
    "Empty reply": once(lambda *_: Answer()),
    "Cut-off write": once(cut_off_write),
    "Refused request": no_tool_support,
    "Empty tool stop": once(lambda *_: Answer("One moment.", stop="tools")),
    "Endless tool stops": endless_tool_stop,
    "Reset": once(reset),
    "Loop": loop,
    "Runaway": once(runaway),
    "Long cut-off write": once(long_cut_off_write),
    "Overflow": overflow,
    "Only functions": only_functions,
}
ONLY_FOR = {
    "Empty tool stop": ("claude", "opencode", "pi", "qwen"),  # The other formats have no stop reason for tool use.
    "Endless tool stops": ("claude", "opencode", "pi", "qwen"),
    "Long cut-off write": ("claude", "codex", "opencode", "pi", "qwen"),  # Gemini's calls come whole.
    "Overflow": ("claude", "opencode", "pi", "qwen"),  # The others do not compact within a turn.
    "Only functions": ("codex",),
}


def as_a_server(received, answer):
    """Agents join replies that have one id, and compact by the count of prompt tokens."""
    response, size = respond(received, answer), len(received.body)
    response.headers.pop("content-length", None)
    steps = (re.sub(rb'"(m1|r1|native\d)"', rb'"\1x%d"' % size, step) for step in response.steps)
    response.steps = [re.sub(rb'("(?:prompt|input)_tokens": )3', rb"\g<1>%d" % (size // 3), step) for step in steps]
    return response


def script_for(agent, fault):
    counts = itertools.count(1)

    def script(received):
        if not received.body or "count" in received.path:
            return Response([b"{}"], {"content-type": "application/json"}, 404)
        if f'"{agent.tool}'.encode() not in received.body:
            return summary(received) or Answer("{}")  # A question on the side, such as for a title.
        answer = fault(agent, received, next(counts))
        if b"ran-42" in received.body and not isinstance(answer, Refused):
            answer = Answer("ALL-FINISHED")
        return as_a_server(received, answer) if isinstance(answer, Answer) else answer

    return script


def outcome(agent, folder, provider, certificate, fault, *, is_wrapped):
    provider.script = script_for(agent, fault)
    provider.received.clear()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        for name, content in (
            {".codex/config.toml": CODEX_WITH_MCP} if fault is only_functions else agent.files
        ).items():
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
    if fault is overflow and b"ran-42" in provider.received[-1].body:
        return "finishes"  # Headless, pi then prints nothing and opencode exits with 1.
    if ended.returncode == 0 and b"ALL-FINISHED" in ended.stdout:
        return "finishes"
    if ended.returncode == TIMED_OUT:
        return "hangs"
    return "error" if ended.returncode or b"toolrepair" in ended.stdout else "stops"


def print_table(folder, names, titles):
    """Says whether every agent did as it should behind toolrepair."""
    is_as_expected = True
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "hosts").write_text(f"127.0.0.1 localhost {HOST}\n")
        subprocess.run(["mount", "--bind", f"{scratch}/hosts", "/etc/hosts"], check=True)
        certificate = write_certificate(Path(scratch, "provider.pem"), [HOST])
        print(f"| Alone → with toolrepair | {' | '.join(names)} |\n|{'---|' * (len(names) + 1)}")
        with Provider(certificate, ["http/1.1"], PORT) as provider:
            for title in titles:
                cells = dict.fromkeys(names, "n/a")
                for name in (name for name in names if name in ONLY_FOR.get(title, names)):
                    setup = (AGENTS[name], folder, provider, certificate, FAULTS[title])
                    alone, wrapped = outcome(*setup, is_wrapped=False), outcome(*setup, is_wrapped=True)
                    is_as_expected &= wrapped == ("error" if FAULTS[title] is endless_tool_stop else "finishes")
                    cells[name] = f"{alone} → {wrapped}"
                print(f"| {title} | {' | '.join(cells.values())} |", flush=True)
    return is_as_expected


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).resolve()
    if not is_inside():
        install(folder)
    enter_namespace()
    names, titles = ([each for each in table if each in sys.argv[2:]] or list(table) for table in (AGENTS, FAULTS))
    sys.exit(not print_table(folder, names, titles))


if __name__ == "__main__":
    main()
