"""Runs real agents, with and without toolrepair, against a scripted provider. Linux only; it needs npm and micromamba.

    .venv/bin/python scripts/try_agents.py FOLDER [AGENT | FAULT | local | daemons]...

It installs the agents in FOLDER. They then run in a network namespace that has only loopback, with an empty
environment, a fresh HOME and a dummy key. Six meet each fault over TLS, and the result is a Markdown table. `local`
tries every agent with a local server, and `daemons` tries Codex and Cline in a terminal.
"""

import itertools
import json
import os
import re
import select
import shlex
import shutil
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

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
        "@openai/codex@0.177.4",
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


CRUSH_MODEL = {"id": "m", "context_window": 128_000, "default_max_tokens": 4096}
CRUSH_PROVIDER = {"type": "openai-compat", "base_url": f"{URL}/v1", "api_key": "dummy", "models": [CRUSH_MODEL]}
DROID_MODEL = {"model": "m", "displayName": "m", "baseUrl": f"{URL}/v1", "apiKey": "dummy"}
OTHER_AGENTS = {
    "copilot": Agent(
        "@github/copilot@1.0.102",
        "copilot --allow-all-tools -p",
        "bash",
        {"COPILOT_PROVIDER_BASE_URL": f"{URL}/v1", "COPILOT_MODEL": "m", "COPILOT_OFFLINE": "true"},
    ),
    "cline": Agent("cline@3.0.76", "cline", "run_commands", {}, command_field="commands"),
    "kilo": Agent(
        "@kilocode/cli@7.7.7",
        "kilo run --auto --title test",
        "bash",
        {f"KILO_{name}": "1" for name in ("DISABLE_MODELS_FETCH", "DISABLE_DEFAULT_PLUGINS", "PURE")},
        {".config/kilo/kilo.json": AGENTS["opencode"].files[".config/opencode/opencode.json"]},
    ),
    "crush": Agent(
        "",  # It comes from conda-forge.
        "crush run",
        "bash",
        {"CRUSH_DISABLE_PROVIDER_AUTO_UPDATE": "1", "CRUSH_DISABLE_METRICS": "1"},
        {".config/crush/crush.json": {"providers": {"test": CRUSH_PROVIDER}}},
    ),
    "droid": Agent(
        "droid@0.215.0",
        "droid exec --skip-permissions-unsafe -m custom:m",
        "Execute",
        {"FACTORY_API_KEY": "dummy"},
        {".factory/settings.json": {"customModels": [DROID_MODEL | {"provider": "generic-chat-completion-api"}]}},
    ),
}


def search_path(folder):
    return f"{folder}/node_modules/node/bin:{folder}/node_modules/.bin:{folder}/conda/bin:{BIN}:{os.defpath}"


def install(folder):
    folder.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {"PATH": f"{search_path(folder)}:{os.environ['PATH']}"}
    for packages in (["node@24"], [agent.package for agent in (AGENTS | OTHER_AGENTS).values() if agent.package]):
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, *packages], env=environment, check=True)
    if not (folder / "conda").exists():
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", folder / "conda", "-c", "conda-forge", "crush=0.46.1"], check=True
        )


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
        wrapper = ["toolrepair", "run", "--"] if is_wrapped else []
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


def leak_once(agent):
    """The command writes a file, which shows that it ran."""
    command = "echo ran-$((6*7)) | tee ran.txt"
    arguments = {"commands": [command]} if agent.command_field == "commands" else {agent.command_field: command}
    if agent is OTHER_AGENTS["crush"]:
        arguments["description"] = "The check"
    return script_for(agent, lambda *_: Answer("Let me run it.\n" + WRITERS["qwen"](agent.tool, arguments)))


class Home:
    """A new user's home, in which an agent has been given this server."""

    def __init__(self, folder, name, url):
        self.path = Path(tempfile.mkdtemp(dir=folder, prefix="home-"))  # Codex refuses one in the temporary folder.
        self.name, self.agent = name, (AGENTS | OTHER_AGENTS)[name]
        self.environment = {"PATH": search_path(folder), "HOME": str(self.path), "TERM": "xterm-256color"}
        self.point_at(url)

    def point_at(self, url):
        self.environment |= {name: value.replace(URL, url) for name, value in self.agent.variables.items()}
        for name, content in self.agent.files.items():
            text = content if isinstance(content, str) else json.dumps(content)
            trust = f'projects."{self.path}".trust_level = "trusted"\n' if name.endswith(".toml") else ""
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text.replace(URL, url) + trust)
        if self.name == "cline":
            self.run(f"cline auth -p openai-compatible -k dummy -m m -b {url}/v1")

    def run(self, line):
        command = ["timeout", str(PATIENCE_SECONDS), *shlex.split(line)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(command, env=self.environment, cwd=self.path, text=True, **pipes).stdout

    def has_run_the_call(self):
        has_run = (self.path / "ran.txt").exists()
        (self.path / "ran.txt").unlink(missing_ok=True)
        return has_run

    def in_a_terminal(self, line, provider):
        """Says whether the call ran. The user leaves a few seconds after the provider has answered."""
        provider.received.clear()
        ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (40, 120))
        setup = {"env": self.environment, "cwd": self.path, "preexec_fn": lambda: os.login_tty(theirs)}
        with subprocess.Popen(shlex.split(line), **setup) as process:
            os.close(theirs)
            leaves_at = time.monotonic() + PATIENCE_SECONDS
            while process.poll() is None:
                if any(PROMPT.encode() in each.body for each in provider.received):
                    leaves_at = min(leaves_at, time.monotonic() + 5)
                with suppress(OSError):
                    if select.select([ours], [], [], 0.3)[0] and b"\x1b[6n" in os.read(ours, 1 << 16):
                        os.write(ours, b"\x1b[1;1R")  # It has asked where the cursor is.
                    if time.monotonic() > leaves_at:
                        os.write(ours, b"\x03")
                        time.sleep(0.2)
                if time.monotonic() > leaves_at + 20:
                    process.terminate()
        os.close(ours)
        assert provider.received, f"{line} never reached the provider"
        return self.has_run_the_call()

    def close(self):
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("HOME") == str(self.path):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        shutil.rmtree(self.path, ignore_errors=True)


def try_local_servers(folder, names):
    """Each agent goes behind `run`. Where that says that it cannot cover the agent, its advice is followed."""
    is_as_expected = True
    for name in names:
        with Provider() as provider, closing(Home(folder, name, provider.url)) as home:
            provider.script, line, way = leak_once(home.agent), f"{home.agent.command} '{PROMPT}'", "run"
            said = home.run(f"toolrepair run -- {line}")
            if advice := re.search(r"`(toolrepair start --upstream \S+)`", said):
                home.point_at(re.search(r"base URL: (\S+)/v1", home.run(advice[1]))[1])
                said, way = home.run(line), "start, as run advises"
            has_finished = home.has_run_the_call() and "ALL-FINISHED" in said
            print(f"{name} with a local server, by {way}: {'finishes' if has_finished else said[-800:]}", flush=True)
            is_as_expected &= has_finished
    return is_as_expected


def try_daemons(folder):
    """Each session under `run` follows that run's options, and a plain one is not repaired, before or after."""
    is_as_expected = True
    for name, line in (("codex", "codex -s danger-full-access -a never"), ("cline", "cline -i")):
        # Cline never proxies loopback, so the provider has another name.
        with Provider() as provider, closing(Home(folder, name, f"http://{HOST}:{provider.server_port}")) as home:
            provider.script = leak_once(home.agent)
            wrappers = (
                "",
                "toolrepair run --",
                "toolrepair run --set toolrepair_leaks=off --",
                "toolrepair run --",
                "",
            )
            ran = [home.in_a_terminal(f"{wrapper} {line} '{PROMPT}'", provider) for wrapper in wrappers]
            is_idle = "Nothing is running" in home.run("toolrepair status")
            print(f"{name} alone, under run, with leaks off, under run, alone: {ran}; no proxy is left: {is_idle}")
            is_as_expected &= ran == [False, True, False, True, False] and is_idle
    return is_as_expected


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder, words = Path(sys.argv[1]).resolve(), sys.argv[2:]
    if not is_inside():
        install(folder)
    enter_namespace()
    (folder / "hosts").write_text(f"127.0.0.1 localhost {HOST}\n")
    subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)

    def chosen(table):
        return [each for each in table if each in words] or list(table)

    results = []
    if "local" in words:
        results.append(try_local_servers(folder, chosen(AGENTS | OTHER_AGENTS)))
    if "daemons" in words:
        results.append(try_daemons(folder))
    sys.exit(not all(results or [print_table(folder, chosen(AGENTS), chosen(FAULTS))]))


if __name__ == "__main__":
    main()
