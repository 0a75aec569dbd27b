"""Whether a block of markup may become a call, and the reason if not."""

from dataclasses import dataclass

from ..arguments.repair import Mender, has_undeclared
from ..arguments.tools import Tool
from ..findings import Repair
from ..jsonio import Json
from ..leaks.envelopes import Written
from ..leaks.grammars import BARE, ELEMENT, FENCED
from ..leaks.scanner import Leak
from ..limits import LimitExceeded
from ..settings import Settings
from .model import Request

_HINTS = {
    "in-code": "it stands in code or a block quote",
    "mention": "it stands inside a sentence, or is introduced as an example",
    "quoted": "it is quoted from the request",
    "tool-choice": "the request's tool_choice does not allow it",
    "unknown-tool": "the request does not offer this tool; toolrepair_unknown_tools=recover would recover it",
    "grammar-off": "its grammar is off; toolrepair_grammars=+{} would recover it",
    "json-output": "it has no marker, and the request asked for JSON output",
    "not-valid": "it has no marker, and its arguments do not fit the tool",
    "no-arguments": "it has no arguments that can be used, and the tool requires some",
    "draft": "it is a draft: the model went on after it",
    "refused": "the provider refused or filtered the reply",
    "incomplete": "the reply ends inside it",
    "unreadable": "its markup is too broken to read safely",
}


class Stopped(Exception):
    def __init__(self, gate: str, detail: str = "") -> None:
        self.reason = Repair(gate, _HINTS[gate].format(detail))


@dataclass(eq=False)
class Candidate:
    """A leaked call that has passed the gates."""

    leak: Leak
    tool: Tool
    arguments: dict[str, Json]
    repairs: list[Repair]
    is_valid: bool


def admit(leak: Leak, request: Request, settings: Settings) -> list[Candidate]:
    """The block's calls. Raises Stopped unless all of them pass."""
    if leak.is_mention:
        raise Stopped("mention")
    if leak.block.core in request.quotations:
        raise Stopped("quoted")
    families = leak.block.families
    family = next((name for name in families if name in settings.grammars), families[0])
    candidates = [_admit_call(leak, written, family, request, settings) for written in leak.block.calls]
    if family not in settings.grammars:
        raise Stopped("grammar-off", family)
    return candidates


def _admit_call(leak: Leak, written: Written, family: str, request: Request, settings: Settings) -> Candidate:
    is_unmarked = family in (BARE, ELEMENT, FENCED)
    tool = request.tools.find(written.name)
    if tool is None and (is_unmarked or settings.unknown_tools == "keep"):
        raise Stopped("unknown-tool")
    tool = tool or Tool.unlisted(written.name)
    if request.allowed is not None and tool.name not in request.allowed:
        raise Stopped("tool-choice")
    if is_unmarked and request.wants_json:
        raise Stopped("json-output")
    repairs = [Repair(family, f"read {family} markup")]
    try:
        mended = Mender(tool, settings.aliases).mend(written.arguments)
        if mended and not (is_unmarked and has_undeclared(tool.schema, mended.value, tool.schema.root)):
            return Candidate(leak, tool, mended.value, repairs + mended.repairs, is_valid=True)
        repairs.append(Repair("as-written", "the arguments miss the schema, and the agent's error will say how"))
    except LimitExceeded as error:
        repairs.append(Repair("as-written", f"the arguments were not checked: {error}"))
    if is_unmarked:
        raise Stopped("not-valid")
    if not isinstance(written.arguments, dict) or (not written.arguments and tool.required):
        raise Stopped("no-arguments")
    return Candidate(leak, tool, written.arguments, repairs, is_valid=False)
