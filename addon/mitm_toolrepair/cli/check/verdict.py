"""All that a check has found so far, and what follows from it for each agent."""

from dataclasses import dataclass, field, replace
from enum import StrEnum

from ...system import native
from ...wire.events import Usage
from ...wire.formats import APIS
from ..agents import AGENTS
from . import cures
from .results import Kind, Result
from .trial import Probe, Wants, probes_for


class Use(StrEnum):
    """Says whether an agent can use the server, the best first. A reason fills the braces."""

    DIRECTLY = "directly"
    THROUGH = "through toolrepair"
    NO_CALL = "not known, since no call was made"
    NOT_DIRECTLY = "not directly; through toolrepair no call was made"
    UNTRIED = "not known, since {}"
    BROKEN = "no, until this is cured: {}"
    NO_API = "no, since there is no {} API at this URL"


@dataclass(frozen=True)
class Row:
    api: str
    probe: Probe
    direct: Result
    through: Result

    @property
    def was_answered(self) -> bool:
        return not {self.direct.kind, self.through.kind} <= {Kind.REFUSED, Kind.NO_ANSWER}


def _works(results: list[tuple[Probe, Result]]) -> bool:
    has_call = any(result.kind is Kind.OK and probe.wants is not Wants.ANSWER for probe, result in results)
    return has_call and not any(result.is_fault for _, result in results)


def _with_cure(fault: Result, *, is_repaired: bool) -> Result:
    if is_repaired:
        return replace(fault, cure=f"{fault.cure}\n{cures.REPAIRED}".strip())
    return replace(fault, cure=fault.cure or (cures.FOR_MODEL if fault.kind is Kind.BAD_CALL else cures.FOR_THE_REST))


@dataclass
class Checked:
    url: str
    agents: list[str]  # The check is for these.
    key_variable: str = ""
    model: str = ""
    software: str = ""  # The server's.
    root: str = ""  # The URL without its version.
    mistakes: list[Result] = field(default_factory=list)  # In the URL, the key or the model's name.
    rows: list[Row] = field(default_factory=list)
    given_up: dict[str, tuple[Use, str]] = field(default_factory=dict)  # These APIs get no more probes.
    stopped_since: str = ""  # The reason, if the check ended before its last probe.
    requests: int = 0
    spent: Usage = field(default_factory=Usage)

    @property
    def apis(self) -> list[str]:
        return list(dict.fromkeys(row.api for row in self.rows))

    def rows_of(self, api: str) -> list[Row]:
        return [row for row in self.rows if row.api == api]

    @property
    def waiting(self) -> list[tuple[Probe, str]]:
        """Gives the probes that are still to be sent, each with its API. All APIs get one before any gets the next."""
        wanted = [AGENTS[self.agents[0]].api] if len(self.agents) == 1 else APIS
        apis = [api for api in wanted if api not in self.given_up]
        pairs = [(probe, api) for probe in probes_for(self.model) for api in apis if probe.only_api in ("", api)]
        return [(probe, api) for probe, api in pairs if all(row.probe is not probe for row in self.rows_of(api))]

    @property
    def faults(self) -> list[Result]:
        """Gives each kind once, with its cure: the mistakes, then the direct ones."""
        repaired = {row.direct.subject for row in self.rows if row.through.kind is Kind.OK}
        kinds: dict[tuple[Kind, str], Result] = {}
        for result in (*(row.direct for row in self.rows), *(row.through for row in self.rows)):
            if result.is_fault:
                kinds.setdefault(result.subject, _with_cure(result, is_repaired=result.subject in repaired))
        return [*self.mistakes, *kinds.values()]

    def use_of(self, api: str) -> tuple[Use, str]:
        """Gives the reason too."""
        if not (rows := self.rows_of(api)):
            return self.given_up.get(api, (Use.UNTRIED, self.stopped_since))
        if _works([(row.probe, row.direct) for row in rows]):
            return Use.DIRECTLY, ""
        if _works([(row.probe, row.through) for row in rows]):
            return Use.THROUGH, ""
        if faults := dict.fromkeys(row.through.kind for row in rows if row.through.is_fault):
            return Use.BROKEN, ", ".join(faults)
        return Use.NOT_DIRECTLY if any(row.direct.is_fault for row in rows) else Use.NO_CALL, ""

    @property
    def passes(self) -> bool:
        return not self.mistakes and any(self.use_of(api)[0] is Use.DIRECTLY for api in self.apis)

    @property
    def uses(self) -> dict[str, str]:
        """Words it for each agent."""
        uses = {AGENTS[name].title: self.use_of(AGENTS[name].api) for name in self.agents if self.rows}
        return {title: use.format(reason) for title, (use, reason) in uses.items()}

    @property
    def command(self) -> str:
        """Gives the command for the agent that can use the server best."""
        key, model = f"${self.key_variable}" if self.key_variable else "none", self.model
        host = {"OPENAI_BASE_URL": self.url}  # So that `run` takes the host for a provider.
        provider = f'model_providers.own={{name="own",base_url="{self.url}",env_key="OWN_KEY"}}'
        no_key = {"ANTHROPIC_API_KEY": ""}  # Else Anthropic's key goes along.
        recipes = {
            "claude": ({"ANTHROPIC_BASE_URL": self.root, "ANTHROPIC_AUTH_TOKEN": key} | no_key, ["--model", model]),
            "qwen": (host | {"OPENAI_API_KEY": key}, ["--auth-type", "openai", "-m", model]),
            "codex": (host | {"OWN_KEY": key}, ["-c", provider, "-c", "model_provider=own", "-m", model]),
            "gemini": ({"GOOGLE_GEMINI_BASE_URL": self.root, "GEMINI_API_KEY": key}, ["-m", model]),
        }
        names = self.agents if len(self.agents) == 1 else recipes
        for use in (Use.DIRECTLY, Use.THROUGH, Use.NO_CALL, Use.NOT_DIRECTLY):
            for name in (name for name in names if self.use_of(AGENTS[name].api)[0] is use):
                variables, flags = recipes.get(name, (host, []))
                return native.shell_command(variables, ["toolrepair", "run", "--", name, *flags])
        return ""
