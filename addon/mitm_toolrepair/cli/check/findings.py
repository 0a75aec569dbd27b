"""All that a check has found, and what follows from it for each agent."""

import shlex
from dataclasses import dataclass, field

from ...wire.events import Usage
from ..samples import SHAPES
from .results import Result, Status

DIRECTLY, THROUGH, UNKNOWN = "directly", "through toolrepair", "not known, since the model made no call"


@dataclass(frozen=True)
class Row:
    api: str
    probe: str
    direct: Result
    through: Result
    needs_call: bool


def _works(results: list[tuple[Result, bool]]) -> bool:
    has_call = any(result.status is Status.OK and needs_call for result, needs_call in results)
    return has_call and not any(result.is_fault for result, _ in results)


@dataclass
class Checked:
    url: str
    model: str = ""
    kind: str = ""  # Of server.
    root: str = ""  # The URL without its version.
    key_variable: str = ""
    mistakes: list[Result] = field(default_factory=list)  # In the URL, the key or the model's name.
    rows: list[Row] = field(default_factory=list)
    requests: int = 0
    spent: Usage = field(default_factory=Usage)

    @property
    def apis(self) -> list[str]:
        return list(dict.fromkeys(row.api for row in self.rows))

    @property
    def faults(self) -> list[Result]:
        """Each kind once, the direct ones first."""
        results = [*self.mistakes, *(row.direct for row in self.rows), *(row.through for row in self.rows)]
        kinds: dict[tuple[str, str], Result] = {}
        for result in (each for each in results if each.is_fault):
            kinds.setdefault((result.word, result.cure or result.detail), result)
        return list(kinds.values())

    def use_of(self, api: str) -> str:
        rows = [row for row in self.rows if row.api == api]
        if not rows:
            return f"no, since there is no {SHAPES[api].title} API"
        if _works([(row.direct, row.needs_call) for row in rows]):
            return DIRECTLY
        if _works([(row.through, row.needs_call) for row in rows]):
            return THROUGH
        faults = dict.fromkeys(row.through.word for row in rows if row.through.is_fault)
        return f"no, until this is cured: {', '.join(faults)}" if faults else UNKNOWN

    @property
    def passes(self) -> bool:
        return not self.mistakes and DIRECTLY in map(self.use_of, self.apis)

    @property
    def agents(self) -> dict[str, str]:
        return {agent: self.use_of(api) for api, shape in SHAPES.items() for agent in shape.agents if self.rows}

    @property
    def command(self) -> str:
        """For the first agent that can use the server."""
        key = f'"${self.key_variable}"' if self.key_variable else "none"
        url, root, model = map(shlex.quote, (self.url, self.root, self.model))
        provider = shlex.quote(f'model_providers.own={{name="own",base_url="{self.url}",env_key="OWN_KEY"}}')
        host = f"OPENAI_BASE_URL={url}"  # So that `run` takes the host for a provider.
        claude = f"toolrepair run -- claude --model {model}"
        commands = {
            "anthropic": f"ANTHROPIC_BASE_URL={root} ANTHROPIC_AUTH_TOKEN={key} {claude}",
            "chat": f"{host} OPENAI_API_KEY={key} toolrepair run -- qwen --auth-type openai -m {model}",
            "responses": f"{host} OWN_KEY={key} toolrepair run -- codex -c {provider} -c model_provider=own -m {model}",
            "gemini": f"GOOGLE_GEMINI_BASE_URL={root} GEMINI_API_KEY={key} toolrepair run -- gemini -m {model}",
        }
        usable = [api for use in (DIRECTLY, THROUGH, UNKNOWN) for api in commands if self.use_of(api) == use]
        return commands[usable[0]] if usable else ""
