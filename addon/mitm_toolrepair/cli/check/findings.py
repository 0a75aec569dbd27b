"""All that a check has found, and what follows from it for each agent."""

import shlex
from dataclasses import dataclass, field, replace

from ...wire.events import Usage
from ...wire.formats import APIS
from . import cures
from .probes import Probe, Wants
from .results import Result, Status

DIRECTLY, THROUGH, UNKNOWN = "directly", "through toolrepair", "not known, since no call was made"
NOT_DIRECTLY = "not directly; through toolrepair no call was made"


@dataclass(frozen=True)
class Row:
    api: str
    probe: Probe
    direct: Result
    through: Result

    @property
    def was_answered(self) -> bool:
        return not {self.direct.word, self.through.word} <= {"refused", "no answer"}


def _works(results: list[tuple[Probe, Result]]) -> bool:
    has_call = any(result.status is Status.OK and probe.wants is not Wants.ANSWER for probe, result in results)
    return has_call and not any(result.is_fault for _, result in results)


def _with_cure(fault: Result, *, is_repaired: bool) -> Result:
    if is_repaired:
        return replace(fault, cure=f"{fault.cure}\n{cures.REPAIRED}".strip())
    return replace(fault, cure=fault.cure or (cures.FOR_MODEL if fault.status is Status.MODEL else cures.FOR_THE_REST))


@dataclass
class Checked:
    url: str
    model: str = ""
    kind: str = ""  # Of server.
    root: str = ""  # The URL without its version.
    key_variable: str = ""
    mistakes: list[Result] = field(default_factory=list)  # In the URL, the key or the model's name.
    rows: list[Row] = field(default_factory=list)
    untried: dict[str, str] = field(default_factory=dict)  # The APIs that may be there and have no row, and why.
    requests: int = 0
    spent: Usage = field(default_factory=Usage)

    @property
    def apis(self) -> list[str]:
        return list(dict.fromkeys(row.api for row in self.rows))

    def rows_of(self, api: str) -> list[Row]:
        return [row for row in self.rows if row.api == api]

    @property
    def faults(self) -> list[Result]:
        """Gives each kind once, with its cure: the mistakes, then the direct ones."""
        repaired = {row.direct.subject for row in self.rows if row.through.status is Status.OK}
        kinds: dict[tuple[str, str], Result] = {}
        for result in (*(row.direct for row in self.rows), *(row.through for row in self.rows)):
            if result.is_fault:
                kinds.setdefault(result.subject, _with_cure(result, is_repaired=result.subject in repaired))
        return [*self.mistakes, *kinds.values()]

    def use_of(self, api: str) -> str:
        rows = self.rows_of(api)
        if api in self.untried:
            return f"not known, since {self.untried[api]}"
        if not rows:
            return f"no, since there is no {APIS[api].title} API at this URL"
        if _works([(row.probe, row.direct) for row in rows]):
            return DIRECTLY
        if _works([(row.probe, row.through) for row in rows]):
            return THROUGH
        faults = dict.fromkeys(row.through.word for row in rows if row.through.is_fault)
        if faults:
            return f"no, until this is cured: {', '.join(faults)}"
        return NOT_DIRECTLY if any(row.direct.is_fault for row in rows) else UNKNOWN

    @property
    def passes(self) -> bool:
        return not self.mistakes and DIRECTLY in map(self.use_of, self.apis)

    @property
    def agents(self) -> dict[str, str]:
        return {agent: self.use_of(api) for api, shape in APIS.items() for agent in shape.agents if self.rows}

    @property
    def command(self) -> str:
        """Gives the command for the first agent that can use the server."""
        key = f'"${self.key_variable}"' if self.key_variable else "none"
        url, root, model = map(shlex.quote, (self.url, self.root, self.model))
        provider = shlex.quote(f'model_providers.own={{name="own",base_url="{self.url}",env_key="OWN_KEY"}}')
        host = f"OPENAI_BASE_URL={url}"  # So that `run` takes the host for a provider.
        claude = f"ANTHROPIC_API_KEY= toolrepair run -- claude --model {model}"  # Else Anthropic's key goes along.
        commands = {
            "anthropic": f"ANTHROPIC_BASE_URL={root} ANTHROPIC_AUTH_TOKEN={key} {claude}",
            "chat": f"{host} OPENAI_API_KEY={key} toolrepair run -- qwen --auth-type openai -m {model}",
            "responses": f"{host} OWN_KEY={key} toolrepair run -- codex -c {provider} -c model_provider=own -m {model}",
            "gemini": f"GOOGLE_GEMINI_BASE_URL={root} GEMINI_API_KEY={key} toolrepair run -- gemini -m {model}",
        }
        usable = [
            api for use in (DIRECTLY, THROUGH, UNKNOWN, NOT_DIRECTLY) for api in commands if self.use_of(api) == use
        ]
        return commands[usable[0]] if usable else ""
