"""The repair of one call that the provider sent as a call."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ..arguments.aliases import Group
from ..arguments.lenient import Incomplete, Malformed, read_all
from ..arguments.repair import Mended, Mender, has_undeclared
from ..arguments.tools import Tool, Toolbox
from ..findings import Outcome, Repair
from ..ids import name_in
from ..jsonio import Json, loads, loads_or
from ..leaks import envelopes, native
from ..limits import LimitExceeded
from .model import Call


@dataclass
class Result:
    calls: list[Call]
    repairs: list[Repair]
    failure: Outcome | None = None
    tool: Tool | None = None

    @property
    def is_whole(self) -> bool:
        return self.failure is None or isinstance(loads_or(self.calls[0].arguments), dict)


class _Failed(Exception):
    def __init__(self, rule: str, hint: str, outcome: Outcome = Outcome.UNREPAIRABLE) -> None:
        self.reason, self.outcome = Repair(rule, hint), outcome


def repair_native(call: Call, tools: Toolbox, aliases: Sequence[Group], *, is_cut_short: bool) -> Result:
    """A call that cannot be made wholly right comes back as it was."""
    tool = tools.find(call.name or name_in(call.id), call.namespace)
    if call.is_free_text:
        return Result([call], [], tool=tool)
    try:
        if tool is None:
            raise _Failed("unknown-tool", "the request does not offer this tool")
        return _repair(call, tool, tools, Mender(tool, aliases), is_cut_short)
    except _Failed as error:
        return Result([call], [error.reason], error.outcome, tool)
    except LimitExceeded as error:
        return Result([call], [Repair("limit", str(error))], Outcome.GAVE_UP, tool)


def _repair(call: Call, tool: Tool, tools: Toolbox, mender: Mender, is_cut_short: bool) -> Result:
    values, repairs = _read(call, tool, is_cut_short)
    mended = [_mend(value, tool, mender) for value in values]
    if any(_fits(other, value) for value in values[1:] for other in tools.tools if other is not tool):
        raise _Failed("ambiguous", "it holds several objects, and a later one could be for another tool")
    repairs += [repair for each in mended for repair in each.repairs]
    if tool.is_free_text:
        repairs.append(Repair("free-text", "the tool takes raw text, not JSON"))
    calls = [Call.of(tool, each.value) if repairs else replace(call, name=tool.name) for each in mended]
    # The default namespace may be left out.
    calls[0].id, calls[0].namespace = call.id, call.namespace if tool.namespace in ("", "functions") else tool.namespace
    if (calls[0].name, calls[0].namespace) != (call.name, call.namespace):
        repairs.insert(0, Repair("tool-name", f"read the name {call.name!r} as {tool.name!r}"))
    return Result(calls, repairs, tool=tool)


def _fits(tool: Tool, value: Json) -> bool:
    tool.schema.resume()
    return bool(tool.fields) and tool.schema.accepts(value) and not has_undeclared(tool.schema, value, tool.schema.root)


def _read(call: Call, tool: Tool, is_cut_short: bool) -> tuple[list[Json], list[Repair]]:
    text = call.arguments
    cut_off = _Failed("incomplete", "the arguments end before they are complete", Outcome.CUT_OFF)
    if text.strip() in ("", "{}", "null", "[]", '""'):
        if in_name := native.arguments_in_name(call.name, tool):
            return [in_name], [Repair("native-markup", "took the arguments out of the name")]
        if is_cut_short and not text.strip():
            raise cut_off
        return [{}], [] if "{" in text else [Repair("empty-arguments", "wrote {} for no arguments")]
    try:
        return [loads(text)], []
    except ValueError:
        pass
    if tagged := native.arguments_as_tags(text, tool):
        return [tagged], [Repair("native-markup", "read arguments that came as tags")]
    try:
        values = read_all(native.without_closers(text))
    except Incomplete:
        raise cut_off from None
    except Malformed:
        raise _Failed("unreadable", "the arguments are not JSON") from None
    distinct = [value for n, value in enumerate(values) if value != {} and value not in values[n - 1 : n]] or [{}]
    if len(distinct) == 1:
        return distinct, [Repair("lenient-json", "read broken JSON")]
    if not all(isinstance(value, dict) and value.keys() & tool.fields.keys() for value in distinct):
        raise _Failed("unreadable", "the arguments are several values")
    return distinct, [Repair("split-calls", f"made {len(distinct)} calls of as many objects")]


def _mend(value: Json, tool: Tool, mender: Mender) -> Mended:
    if mended := mender.mend(value):
        return mended
    if isinstance(value, dict) and (split := native.split_swallowed(value, tool)) and (mended := mender.mend(split)):
        return Mended(mended.value, [Repair("native-markup", "a value had swallowed the next"), *mended.repairs])
    with suppress(Malformed):
        (inner, *others) = envelopes.unpack(value, Toolbox([tool]), is_marked=True)
        if not others and inner.name == tool.name and (mended := mender.mend(inner.arguments)):
            return Mended(mended.value, [Repair("unwrap-arguments", "they held the whole call"), *mended.repairs])
    raise _Failed("schema", f"no rule makes the arguments fit the schema: {tool.schema.complaint(value)}")
