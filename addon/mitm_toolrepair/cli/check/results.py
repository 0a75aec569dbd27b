"""What a reply to a probe shows, and whose fault it is."""

import re
from dataclasses import dataclass
from enum import StrEnum

from ...arguments.repair import RULE_NAMES
from ...common.findings import Outcome
from ...common.jsonio import loads_or, strings_in
from ...exchange.questions import TOKENS_OF_A_CALL
from ...leaks.grammars import ALL_NAMES
from ...request.causes import Cause
from ...request.diagnosis import Diagnosis
from ...turn.model import Stop
from . import cures
from .probes import LONG_PROMPT_TOKENS, PORT, Probe, Wants
from .trial import Seen

_SMALLEST_WINDOW = 1000  # A count below it is no real count.
_OF_THE_MODEL = {*RULE_NAMES, "schema", "unknown-tool", "repeated-key"} - {
    "native-markup",
    "split-calls",
    "leaked-copy",
}
_NO_SUCH_PATH = re.compile(r"(?i)endpoint|route|\bpath\b|\burl\b|<html|not found")


class Status(StrEnum):
    OK = "ok"
    INCONCLUSIVE = "inconclusive"
    MODEL = "model"  # Its fault.
    SERVER = "server"


@dataclass(frozen=True)
class Result:
    status: Status
    word: str  # For a cell of the table.
    detail: str = ""
    cure: str = ""

    @property
    def is_fault(self) -> bool:
        return self.status in (Status.MODEL, Status.SERVER)


OK = Result(Status.OK, "ok")


def _inconclusive(detail: str) -> Result:
    return Result(Status.INCONCLUSIVE, "inconclusive", detail)


def is_about_the_model(error: Diagnosis, model: str) -> bool:
    is_named = error.status in (400, 404) and model in error.message and "/models/" not in error.message
    return error.causes[0] is Cause.MODEL or (is_named and error.status == 404 and error.causes[0] is Cause.UNKNOWN)


def lacks_the_api(error: Diagnosis, model: str) -> bool:
    """LM Studio and web servers answer 200 on any path."""
    is_refused = error.status in (*range(300, 400), 404, 405, 501) or (
        error.status < 400 and bool(_NO_SUCH_PATH.search(error.message))
    )
    return is_refused and not is_about_the_model(error, model) and error.causes[0] is not Cause.TOOLS


def _of_error(error: Diagnosis, kind: str) -> Result:
    words = " ".join(error.message.split())[:200] or "no words"
    detail, cause = f"The server answered {error.status}: {words}", error.causes[0]
    if cause is Cause.RATE:
        return _inconclusive(detail)
    if Cause.OVERFLOW in error.causes:
        return Result(Status.SERVER, "too long", detail, cures.for_window(kind))
    if Cause.TOOLS in error.causes:
        return Result(Status.SERVER, "no tools", detail, cures.for_tools(kind))
    return Result(Status.SERVER, "refused", detail, cures.FOR_KEY if cause is Cause.ACCOUNT else "")


def _of_findings(seen: Seen, kind: str) -> Result | None:
    faults = [each for each in seen.findings if each.outcome is not Outcome.LEFT and each.rules != ["prompt-cut"]]
    for finding in faults:
        if finding.rules[0] in ALL_NAMES:
            detail = f"The server leaves the model's calls in the text, as {finding.rules[0]} markup."
            return Result(Status.SERVER, "leak", detail, cures.for_leak(kind, finding.rules[0], finding.before))
    for finding in faults:
        rules, hint = set(finding.rules), finding.repairs[0].hint
        if rules <= _OF_THE_MODEL:
            return Result(Status.MODEL, "bad call", f"The model's call misses the schema ({hint}).", cures.FOR_MODEL)
        is_swallowed = rules == {"empty"} and not seen.reply.reasoning and seen.usage.output_tokens >= TOKENS_OF_A_CALL
        if is_swallowed:
            detail = "The reply is empty although the model wrote something, so the server has swallowed its call."
            return Result(Status.SERVER, "swallowed", detail, cures.for_tools(kind))
        if not rules & {"empty", "announced", "runaway"} and seen.reply.stop != Stop.LENGTH:
            return Result(Status.SERVER, "malformed", f"The server's reply is malformed ({finding.rules[0]}: {hint}).")
    return None


def _of_content(probe: Probe, seen: Seen) -> Result:
    reply = seen.reply
    if probe.wants is Wants.ANSWER:
        return OK if PORT in reply.text else _inconclusive("The model did not answer from the tool's result.")
    if not reply.calls or reply.stop == Stop.LENGTH:
        return _inconclusive("The model made no call.")
    values = strings_in([loads_or(call.partition(" ")[2]) for call in reply.calls])
    if probe.wants is Wants.LINES and not any("\n" in value for value in values):
        return _inconclusive("The model's call had no line break.")
    return OK


def judge(probe: Probe, seen: Seen, kind: str, *, are_tools_dropped: bool = False) -> Result:
    """`kind` is that of the server."""
    if seen.error:
        return _of_error(seen.error, kind)
    count = seen.usage.input_tokens
    if probe.wants is Wants.ROOM and _SMALLEST_WINDOW <= count < 0.9 * LONG_PROMPT_TOKENS:
        detail = f"The server cuts a prompt of {LONG_PROMPT_TOKENS:,} tokens to {count:,}, and gives no error."
        return Result(Status.SERVER, "cut", detail, cures.for_window(kind))
    if are_tools_dropped and probe.wants is not Wants.ANSWER and not seen.reply.calls:
        return Result(
            Status.SERVER, "dropped", "The server drops the tools, and gives no error.", cures.for_tools(kind)
        )
    return _of_findings(seen, kind) or _of_content(probe, seen)
