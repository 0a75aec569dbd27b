"""What follows from a check for each agent, as text, Markdown or JSON."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum

from ...common.jsonio import Json, without
from ...report.text import Line, as_markdown, counted, printable, table
from ...system import native
from ...wire.events import Usage
from ...wire.formats import APIS
from ..agents import AGENTS
from .results import CURE_FOR_MODEL, CURE_FOR_THE_REST, REPAIRED, Kind, Result
from .trial import Probe, Wants, probes_for

_JSON_VERSION = 1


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
        return replace(fault, cure=f"{fault.cure}\n{REPAIRED}".strip())
    return replace(fault, cure=fault.cure or (CURE_FOR_MODEL if fault.kind is Kind.BAD_CALL else CURE_FOR_THE_REST))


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
    given_up: dict[str, tuple[Use, str]] = field(default_factory=dict)  # These get no more probes.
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
        """Gives the probes still to be sent. All APIs get one before any gets the next."""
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


def _plain(result: Result) -> Json:
    return {"status": result.status, "word": result.kind, "detail": result.detail, "cure": result.cure}


def _untried(checked: Checked) -> list[str]:
    waiting = checked.waiting if checked.stopped_since else []
    return list(dict.fromkeys(probe.title for probe, api in waiting if api in checked.apis or not checked.rows))


def as_json(checked: Checked) -> Json:
    return {
        "version": _JSON_VERSION,
        "url": checked.url,
        "model": checked.model,
        "server": checked.software,
        "passes": checked.passes,
        "rows": [
            {"api": row.api, "probe": row.probe.title, "direct": _plain(row.direct), "through": _plain(row.through)}
            for row in checked.rows
        ],
        "faults": list(map(_plain, checked.faults)),
        "agents": checked.uses,
        "untried": _untried(checked),
        "command": checked.command,
        "spent": {"requests": checked.requests} | without(asdict(checked.spent), "cost"),
    }


def _cells(checked: Checked) -> Iterator[list[str]]:
    """The APIs on which a probe had the same results share a row."""
    yield ["Request", "API", "Directly", "Through toolrepair"]
    for probe in probes_for(checked.model):
        apis = defaultdict(list)
        for row in (each for each in checked.rows if each.probe is probe):
            apis[row.direct.kind, row.through.kind].append(APIS[row.api].title)
        for words, titles in apis.items():
            yield [probe.title, "all" if 1 < len(titles) == len(checked.apis) else ", ".join(titles), *words]


def _details(checked: Checked, kind: Kind) -> list[str]:
    results = (row.direct for row in checked.rows)
    return list(dict.fromkeys(each.detail for each in results if each.kind is kind and each.detail))


def _remarks(checked: Checked) -> Iterator[tuple[str, list[str]]]:
    """Each is a line, and those that stand under it."""
    for fault in checked.faults:
        whose = "To change" if fault in checked.mistakes else f"The {fault.status}'s fault ({fault.kind})"
        yield f"{whose}: {fault.detail}", fault.cure.splitlines()
    if unclear := _details(checked, Kind.INCONCLUSIVE):
        yield "Inconclusive:", unclear
    if checked.rows and not checked.faults:
        yield "No fault was found.", _details(checked, Kind.OK)
    elif remarks := _details(checked, Kind.OK):
        yield "Also:", remarks
    if untried := _untried(checked):
        yield f"Not tried, since {checked.stopped_since}:", [", ".join(untried)]
    uses = checked.uses
    groups = [f"{', '.join(each for each in uses if uses[each] == use)}: {use}" for use in dict.fromkeys(uses.values())]
    if groups:
        yield f"Which agents can use this server{', as far as it was tried' if untried else ''}?", groups


def as_lines(checked: Checked, *, is_markdown: bool) -> Iterator[Line]:
    def text(line: str) -> str:
        return as_markdown(printable(line)) if is_markdown else printable(line)

    yield "heading", text(", ".join(filter(None, (checked.url, checked.software, checked.model))))
    if checked.rows:
        apis = ", ".join(APIS[api].title for api in checked.apis)
        yield from (("plain", ""), ("plain", f"APIs: {apis}"), ("plain", ""))
        yield from table(list(_cells(checked)), is_markdown=is_markdown)
    for line, below in _remarks(checked):
        yield from (("plain", ""), ("label", text(line)))
        yield from (("plain", f"{'-' if is_markdown else ' '} {text(each)}") for each in below)
    if checked.command:
        yield from (("plain", ""), ("label", "To start:"), ("plain", ""))
        yield "plain", f"    {printable(checked.command)}"
    tokens = f"{checked.spent.input_tokens:,} input and {checked.spent.output_tokens:,} output tokens"
    yield from (("plain", ""), ("plain", f"{counted(checked.requests, 'request')}, {tokens}."))
