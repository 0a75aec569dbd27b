"""What a reply to a probe shows, whose fault it is, and what to change on each server."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from ...arguments.repair import RULE_NAMES
from ...common.findings import UNFIXED, Finding, Outcome
from ...common.jsonio import loads_or, strings_in
from ...exchange.questions import TOKENS_OF_A_CALL
from ...leaks.grammars import ALL_NAMES
from ...request.causes import Cause
from ...request.diagnosis import Diagnosis
from ...turn.model import FinishReason
from .trial import KEY_VARIABLE, LONG_PROMPT_TOKENS, PORT, Heard, Probe, Wants

CURE_FOR_KEY = f"Put the key in {KEY_VARIABLE}, or name its variable with --key-env."
CURE_FOR_CRASH = "Read the server's log. A model or a prompt that is too large for the memory makes it crash."
CURE_FOR_FAILURE = "Read the server's log. It may still be loading the model."
CURE_FOR_MODEL = "Use a stronger model."
CURE_FOR_THE_REST = "No setting is known for this. Try a newer version of the server, or report it with --markdown."
CURE_FOR_DROPPED_TOOLS = "Or have toolrepair put them into the prompt: --set toolrepair_prompt_tools_models=all"
REPAIRED = "toolrepair repairs this."

# These are vLLM's and SGLang's parsers. The first row whose pattern is in the markup counts.
_PARSERS = (
    ("qwen", "<function", "qwen3_coder", "qwen3_coder"),
    ("qwen", "", "hermes", "qwen"),
    ("glm", "", "glm47", "glm"),
    ("kimi", "", "kimi_k2", "kimi_k2"),
    ("dsml", "function_calls", "deepseek_v32", "deepseekv32"),
    ("dsml", "", "deepseek_v4", "NAME"),
    ("deepseek", "```", "deepseek_v3", "deepseekv3"),
    ("deepseek", "", "deepseek_v31", "deepseekv31"),
    ("invoke", "minimax:", "minimax_m2", "minimax-m2"),
    ("invoke", "minimax", "minimax_m3", "NAME"),
    ("mistral", "", "mistral", "mistral"),
    ("harmony", "", "openai", "gpt-oss"),
    ("gemma", "start_function_call", "functiongemma", "NAME"),
    ("llama", "python_start", "llama4_pythonic", "pythonic"),
    ("llama", "", "llama3_json", "llama3"),
    ("bare", r"\A\s*\[?\s*\{", "llama3_json", "llama3"),
    ("bare", "", "pythonic", "pythonic"),
)
_OTHERS_OF_VLLM = {"gemma": "gemma4", "kimi-k3": "kimi_k3", "seed": "seed_oss", "step": "step3", "olmo": "olmo3"}
_OTHERS_OF_VLLM |= {"minicpm": "minicpm5", "hunyuan": "hy_v3", "lfm": "lfm2", "cohere": "cohere_command3"}
_OTHERS_OF_VLLM |= {"gigachat": "gigachat3", "phi": "phi4_mini_json"}
_OTHERS_OF_VLLM |= {name: name for name in ("granite", "longcat", "apertus", "inkling", "internlm")}
_CHECK_AGAIN = ", and check again: a leak will show if the model needs another"
_TOOLS = {
    "vLLM": "start it with --enable-auto-tool-choice --tool-call-parser {0}",
    "SGLang": "start it with --tool-call-parser {1}",
    "llama-server": "start it with --jinja, and a --chat-template-file that has tools",
    "Ollama": "use a model for which `ollama show` lists tools",
    "LM Studio": "use a model that is marked for tool use",
}
_WINDOW = {
    "vLLM": "start it with --max-model-len 65536",
    "SGLang": "start it with --context-length 65536",
    "llama-server": "start it with --ctx-size 65536",
    "Ollama": "start it as OLLAMA_CONTEXT_LENGTH=65536 ollama serve",
    "LM Studio": "load the model with a Context Length of 65536",
}
_SMALLEST_WINDOW = 1000  # A count below it is no real count.
_OF_THE_PARSER = {"native-markup", "split-calls", "leaked-copy", "empty-arguments"}
_OF_THE_MODEL = {*RULE_NAMES, "schema", "unknown-tool", "repeated-key", "unusable"} - _OF_THE_PARSER
_OF_BROKEN_MARKUP = {"unreadable", "incomplete", "cut-off"}  # No parser could read these.
_GUESSED_FROM_COUNTS = ("prompt-cut", "tools-dropped", "tools-skipped")
_CURES = {Cause.ACCOUNT: CURE_FOR_KEY, Cause.SERVER: CURE_FOR_FAILURE}
_NO_USAGE = "Replies have no `usage`, so an agent cannot tell when to compact, and a silent cut would not show."
_NO_COUNT = "The server gives no count of a prompt's tokens, so a silent cut would not show."


def _cure(software: str, table: dict[str, str]) -> str:
    return "\n".join(f"{name}: {cure}" for name, cure in table.items() if software in (name, ""))


def cure_for_window(software: str) -> str:
    return _cure(software, _WINDOW)


def cure_for_tools(software: str) -> str:
    return _cure(software, _TOOLS).format(f"hermes{_CHECK_AGAIN}", f"qwen{_CHECK_AGAIN}")


def cure_for_leak(software: str, grammar: str, markup: str) -> str:
    rows = (parsers for name, sign, *parsers in _PARSERS if name == grammar and re.search(sign, markup))
    return _cure(software, _TOOLS).format(*next(rows, [_OTHERS_OF_VLLM.get(grammar, "NAME"), "NAME"]))


class Kind(StrEnum):
    """Says what a probe found. Each value is shown in a cell of the table."""

    OK = "ok"
    INCONCLUSIVE = "inconclusive"
    BAD_CALL = "bad call"
    LEAK = "leak"
    SWALLOWED = "swallowed"
    MALFORMED = "malformed"
    NO_TOOLS = "no tools"
    DROPPED = "dropped"
    TOO_LONG = "too long"
    CUT = "cut"
    REFUSED = "refused"
    NO_ANSWER = "no answer"
    # These are mistakes in what was given.
    DOWN = "down"
    NOT_READY = "not ready"
    URL = "url"
    KEY = "key"
    MODEL = "model"


_STATUSES = {Kind.OK: "ok", Kind.INCONCLUSIVE: "inconclusive", Kind.BAD_CALL: "model"}


@dataclass(frozen=True)
class Result:
    kind: Kind
    detail: str = ""
    cure: str = ""

    @property
    def is_fault(self) -> bool:
        return self.kind not in (Kind.OK, Kind.INCONCLUSIVE)

    @property
    def status(self) -> str:
        return _STATUSES.get(self.kind, "server")

    @property
    def subject(self) -> tuple[Kind, str]:
        """This is the same for results that need telling only once."""
        return self.kind, self.cure or self.detail


_NO_CALL = Result(Kind.INCONCLUSIVE, "The model made no call.")


def answered(status: int, message: str) -> str:
    return f"The server answered {status}: {' '.join(message.split())[:200] or 'no words'}"


def _of_error(error: Diagnosis, software: str) -> Result:
    detail, cause = answered(error.status, error.message), error.causes[0]
    if cause is Cause.RATE:
        return Result(Kind.INCONCLUSIVE, detail)
    if Cause.OVERFLOW in error.causes:
        return Result(Kind.TOO_LONG, detail, cure_for_window(software))
    if Cause.TOOLS in error.causes:
        return Result(Kind.NO_TOOLS, detail, cure_for_tools(software))
    return Result(Kind.REFUSED, detail, _CURES.get(cause, ""))


def _what_was_swallowed(rules: set[str], heard: Heard) -> str:
    reply = heard.reply
    if "schema" in rules and any(call.partition(" ")[2].strip() in ("", "{}") for call in reply.calls):
        return "A call arrives with no arguments at all."
    if "empty-tool-stop" in rules and not reply.calls:
        return "The reply stops for tool use, and holds no call."
    if rules == {"empty"} and not reply.reasoning and heard.usage.output_tokens >= TOKENS_OF_A_CALL:
        return "The reply is empty although the model wrote something, so the server has swallowed its call."
    return ""


def _of_findings(heard: Heard, software: str) -> Result | None:
    changes = [each for each in heard.findings if each.outcome not in (Outcome.LEFT, Outcome.REWRITTEN)]
    faults = [each for each in changes if each.rules[0] not in _GUESSED_FROM_COUNTS]
    for finding in heard.findings:
        if finding.rules[0] in ALL_NAMES:
            detail = f"The server leaves the model's calls in the text, as {finding.rules[0]} markup."
            return Result(Kind.LEAK, detail, cure_for_leak(software, finding.rules[0], finding.before))
    for finding in faults:
        rules, reason = set(finding.rules), f"{finding.rules[0]}: {finding.repairs[0].hint}"
        if heard.reply.stop == FinishReason.LENGTH and not rules <= _OF_THE_MODEL:
            continue  # The probe's own limit has cut it.
        if detail := _what_was_swallowed(rules, heard):
            return Result(Kind.SWALLOWED, detail, cure_for_tools(software))
        if rules <= _OF_THE_MODEL or (rules <= _OF_BROKEN_MARKUP and not heard.reply.calls):
            return Result(Kind.BAD_CALL, f"The model's call is faulty ({reason}).")
        if not rules & {"empty", "announced", "runaway"}:
            return Result(Kind.MALFORMED, f"The server's reply is malformed ({reason}).")
    return None


def _of_lines(calls: list[str]) -> Result:
    values = strings_in([loads_or(call.partition(" ")[2]) for call in calls])
    if any("\n" in value for value in values):
        return Result(Kind.OK)
    if any("\\n" in value for value in values):
        return Result(Kind.BAD_CALL, "Line breaks arrive as \\n, which would be written into the file.")
    return Result(Kind.INCONCLUSIVE, "The model's call had no line break.")


def _of_content(probe: Probe, heard: Heard) -> Result:
    reply = heard.reply
    if probe.wants is Wants.ANSWER:
        if PORT in reply.text:
            return Result(Kind.OK)
        return Result(Kind.INCONCLUSIVE, "The model did not answer from the tool's result.")
    if not reply.calls or reply.stop == FinishReason.LENGTH:
        return _NO_CALL
    if probe.wants is Wants.LINES:
        return _of_lines(reply.calls)
    if not (heard.usage.input_tokens or heard.usage.output_tokens):
        return Result(Kind.OK, _NO_USAGE)
    if probe.wants is Wants.ROOM and heard.usage.input_tokens < _SMALLEST_WINDOW:
        return Result(Kind.OK, _NO_COUNT)
    return Result(Kind.OK)


def _judge(probe: Probe, heard: Heard, software: str) -> Result:
    if heard.no_answer:
        return Result(Kind.NO_ANSWER, f"The server gave no answer: {heard.no_answer}.", CURE_FOR_CRASH)
    if heard.error:
        return _of_error(heard.error, software)
    count = heard.usage.input_tokens
    if probe.wants is Wants.ROOM and _SMALLEST_WINDOW <= count < LONG_PROMPT_TOKENS:
        detail = f"The server cuts a prompt of {LONG_PROMPT_TOKENS:,} tokens to {count:,}, and gives no error."
        return Result(Kind.CUT, detail, cure_for_window(software))
    return _of_findings(heard, software) or _of_content(probe, heard)


def _rules(findings: Iterable[Finding]) -> set[str]:
    return {rule for finding in findings for rule in finding.rules}


def judge_both(probe: Probe, direct: Heard, repaired: Heard, software: str) -> tuple[Result, Result]:
    """`software` names the server, if it is known."""
    before, after = _judge(probe, direct, software), _judge(probe, repaired, software)
    if before == _NO_CALL and _rules([*direct.findings, *repaired.on_its_way]) & {"tools-dropped", "tools-in-prompt"}:
        detail = "The server drops the tools, and gives no error."
        before = Result(Kind.DROPPED, detail, f"{cure_for_tools(software)}\n{CURE_FOR_DROPPED_TOOLS}")
    # The agent then often gets an error or a notice of ours, which is no second fault.
    unfixed = _rules(each for each in repaired.on_its_way if each.outcome in UNFIXED)
    has_stayed = after.kind is Kind.REFUSED or (not direct.error and bool(unfixed & _rules(direct.findings)))
    if before.is_fault and has_stayed:
        after = before
    return before, after
