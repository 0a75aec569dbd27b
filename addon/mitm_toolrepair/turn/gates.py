"""Says whether a block of markup may become a call, and the reason if not."""

from dataclasses import dataclass

from ..arguments.judge import CannotJudge
from ..arguments.repair import Mender, has_undeclared
from ..arguments.tools import Tool
from ..common.findings import Repair
from ..common.jsonio import Json
from ..common.limits import LimitExceeded
from ..common.settings import Settings
from ..leaks.envelopes import Written
from ..leaks.grammars import UNMARKED
from ..leaks.intent import Evidence
from ..leaks.ledger import Gate, Leak
from ..words.cues import only_reads
from .model import Call, Request

_HINTS = {
    Gate.IN_CODE: "it stands in code or a block quote",
    Gate.MENTION: "it {evidence}",
    Gate.QUOTED: "it is quoted from the request",
    Gate.UNSEEN_HISTORY: "the server keeps the history, so it may be a quotation, and would be no call that it knows",
    Gate.TOOL_CHOICE: "the request's tool_choice does not allow it",
    Gate.UNKNOWN_TOOL: "the request does not offer this tool; toolrepair_unknown_tools=recover would recover it",
    Gate.GRAMMAR_OFF: "its grammar is off; toolrepair_grammars=+{family} would recover it",
    Gate.JSON_OUTPUT: "it has no marker, and the request asked for JSON output",
    Gate.NOT_VALID: "it has no marker, and its arguments do not fit the tool",
    Gate.NO_ARGUMENTS: "it has none of the arguments that the tool requires",
    Gate.UNANNOUNCED: "the reply has words of its own, and does not announce this call",
    Gate.DRAFT: "it is a draft: the model went on after it",
    Gate.REFUSED: "the provider refused or filtered the reply",
    Gate.INCOMPLETE: "the reply ends inside it",
    Gate.UNREADABLE: "its markup is too broken to read safely",
}


def reason(gate: Gate, leak: Leak) -> Repair:
    family = "".join(leak.block.families[:1])
    return Repair(str(gate), _HINTS[gate].format(evidence=leak.evidence, family=family))


@dataclass(eq=False)
class Candidate:
    """Holds a leaked call that has passed the gates."""

    leak: Leak
    tool: Tool
    arguments: dict[str, Json]
    repairs: list[Repair]
    is_valid: bool

    @property
    def call(self) -> Call:
        return Call.of(self.tool, self.arguments)

    @property
    def only_reads(self) -> bool:
        return self.tool.namespace in ("", "functions") and only_reads(self.tool.name)


def lacks_all_required(tool: Tool, arguments: Json) -> bool:
    return not isinstance(arguments, dict) or (bool(tool.required) and not arguments.keys() & set(tool.required))


def admit(leak: Leak, request: Request, settings: Settings) -> list[Candidate] | Gate:
    """Gives the block's calls, if all of them pass."""
    if request.server_keeps_history:
        return Gate.UNSEEN_HISTORY
    if leak.block.core in request.past.quotations:
        return Gate.QUOTED
    families = leak.block.families
    family = next((name for name in families if name in settings.grammars), families[0])
    candidates = []
    for written in leak.block.calls:
        admitted = _admit_call(leak, written, family, request, settings)
        if isinstance(admitted, Gate):
            return admitted
        candidates.append(admitted)
    return candidates if family in settings.grammars else Gate.GRAMMAR_OFF


def _admit_call(leak: Leak, written: Written, family: str, request: Request, settings: Settings) -> Candidate | Gate:
    is_unmarked = family in UNMARKED
    tool = request.tools.find(written.name)
    if tool is None and (is_unmarked or settings.unknown_tools == "keep"):
        return Gate.NOT_VALID if is_unmarked else Gate.UNKNOWN_TOOL
    tool = tool or Tool.unlisted(written.name)
    if request.allowed is not None and tool.name not in request.allowed:
        return Gate.TOOL_CHOICE
    if is_unmarked and request.wants_json:
        return Gate.JSON_OUTPUT
    if _describes(tool, written.arguments):
        leak.evidence = Evidence.DEFINITION
        return Gate.MENTION
    repairs = [Repair(family, f"read {family} markup")]
    try:
        mended = Mender(tool, settings, is_first_hand=True).mend(written.arguments)
        if mended and not (is_unmarked and has_undeclared(tool.schema, mended.value, tool.schema.root)):
            return Candidate(leak, tool, mended.value, repairs + mended.repairs, is_valid=True)
        repairs.append(Repair("as-written", "the arguments miss the schema, and the agent's error will say how"))
    except (LimitExceeded, CannotJudge) as error:
        repairs.append(Repair("as-written", f"the arguments were not checked: {error}"))
    if is_unmarked:
        return Gate.NOT_VALID
    if not isinstance(written.arguments, dict) or (not written.arguments and tool.required):
        return Gate.NO_ARGUMENTS
    return Candidate(leak, tool, written.arguments, repairs, is_valid=False)


def _describes(tool: Tool, arguments: Json) -> bool:
    """An entry in a catalogue of tools looks like a call whose one argument is a description."""
    is_catalogued = isinstance(arguments, dict) and "description" in arguments.keys() <= {"description", "parameters"}
    return is_catalogued and (tool.required != ["description"] if tool.required else "description" not in tool.fields)
