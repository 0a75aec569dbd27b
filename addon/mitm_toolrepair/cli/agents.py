"""The agents that toolrepair knows: what each needs, and where its base URL is set."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from urllib.parse import SplitResult

from ..proxy.hosts import split_url
from ..system import native

_BASE_URL = re.compile(
    r"""(?im)(?:^[ \t]*+(?:#|//).*)|(?:base_?url|api_?base)["']?\s*[:=]\s*["']?(https?://[^\s"',]+)"""
)


class Loopback(Enum):
    """Says how an agent's requests for a local server can reach the proxy."""

    PROXIED = auto()
    BY_VARIABLE = auto()  # Only a base URL leads them there, and a variable can give one.
    BY_SETTING = auto()


@dataclass(frozen=True)
class Agent:
    title: str
    api: str  # It speaks this format to a server of the user's own.
    base_url_is: str  # This finishes the sentence "Its base URL is...".
    files: tuple[str, ...] = ()  # These may hold its base URLs.
    loopback: Loopback = Loopback.PROXIED
    # These keep it from handing its session to a daemon, which would have another proxy or none.
    flag: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)

    def base_urls(self) -> list[SplitResult]:
        found = []
        for name in self.files:
            with suppress(OSError):
                path = Path(os.path.expanduser(os.path.expandvars(name)))
                found += _BASE_URL.findall(path.read_text("utf-8-sig", "replace"))
        return list(filter(None, map(split_url, filter(None, dict.fromkeys(found)))))

    def command(self, given: Sequence[str]) -> list[str]:
        """Adds the flag, unless this version of the agent is too old to know it."""
        if self.flag and self.flag not in given:
            with suppress(OSError, subprocess.SubprocessError):
                trial = native.command_line([given[0], self.flag, "--version"])
                subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True)
                return [given[0], self.flag, *given[1:]]
        return list(given)


_OF_CODEX = ("~/.codex/config.toml", "$CODEX_HOME/config.toml")
_OF_CRUSH = ("~/.config/crush/crush.json", "$LOCALAPPDATA/crush/crush.json", "crush.json", ".crush.json")
AGENTS = {
    "claude": Agent("Claude Code", "anthropic", "`ANTHROPIC_BASE_URL`", ("~/.claude/settings.json",)),
    "codex": Agent("Codex", "responses", "`base_url` in config.toml", _OF_CODEX, flag="--no-daemon"),
    "opencode": Agent("opencode", "chat", "`baseURL` in opencode.json", ("~/.config/opencode/opencode.json",)),
    "pi": Agent("pi", "chat", "`baseUrl` in models.json", ("~/.pi/agent/models.json",)),
    "qwen": Agent("Qwen Code", "chat", "`OPENAI_BASE_URL`", ("~/.qwen/settings.json",)),
    "gemini": Agent("Gemini CLI", "gemini", "`GOOGLE_GEMINI_BASE_URL`"),
    "copilot": Agent("Copilot CLI", "chat", "`COPILOT_PROVIDER_BASE_URL`"),
    "kilo": Agent("Kilo", "chat", "`baseURL` in kilo.json", ("~/.config/kilo/kilo.json",)),
    "droid": Agent("droid", "chat", "`baseUrl` in settings.json", ("~/.factory/settings.json",)),
    "cline": Agent(
        "Cline",
        "chat",
        "the `-b` of `cline auth -p openai-compatible`",
        ("~/.cline/data/settings/providers.json",),
        Loopback.BY_SETTING,
        # Its interactive screen ignores the first. With the second it finds no daemon, and can start none.
        variables={"CLINE_SESSION_BACKEND_MODE": "local", "CLINE_HUB_DISCOVERY_PATH": f"{__file__}/no-hub.json"},
    ),
    "crush": Agent("Crush", "chat", "`base_url` in crush.json", _OF_CRUSH, Loopback.BY_VARIABLE),
}
UNKNOWN = Agent("the agent", "chat", "in its settings")


def agent_named(program: str) -> Agent:
    return AGENTS.get(Path(program).stem.lower(), UNKNOWN)
