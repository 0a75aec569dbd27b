"""Repairs one native call, and finds its leaked copies, which must not run as well."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto

from ..arguments import patches
from ..arguments.failures import Incomplete, Malformed
from ..arguments.judge import CannotJudge
from ..arguments.lenient import is_closed, read_all
from ..arguments.repair import RULE_NAMES, Mended, Mender, has_undeclared
from ..arguments.tools import Tool, Toolbox
from ..common.findings import Outcome, Repair
from ..common.jsonio import Json, as_dict, dig, dumps, loads, loads_or
from ..common.limits import LimitExceeded
from ..common.settings import Settings
from ..leaks import envelopes, leftovers
from ..leaks.grammars import RAW_QUOTES
from ..leaks.ledger import Gate
from .markup import Candidate, lacks_all_required
from .model import Call, Request

_NO_ARGUMENTS = ("", "{}", "null", "[]", '""')


class Condition(Enum):
    SOUND = auto()  # As it came, or repaired.
    INVALID = auto()  # The agent's own error can tell the model what is wrong.
    UNCHECKED = auto()
    UNUSABLE = auto()  # It has no name, no readable arguments, or none that the tool requires.
    CUT_OFF = auto()


OUTCOMES = {
    Condition.SOUND: Outcome.REPAIRED,
    Condition.INVALID: Outcome.UNREPAIRABLE,
    Condition.UNCHECKED: Outcome.GAVE_UP,
    Condition.UNUSABLE: Outcome.UNREPAIRABLE,
    Condition.CUT_OFF: Outcome.CUT_OFF,
}


@dataclass
class Checked:
    calls: list[Call]
    repairs: list[Repair]
    condition: Condition = Condition.SOUND
    tool: Tool | None = None
    gate: Gate = Gate.UNREADABLE  # This would stop a leak with the same fault.


class _Failed(Exception):
    def __init__(self, rule: str, hint: str, condition: Condition, gate: Gate = Gate.UNREADABLE) -> None:
        self.reason, self.condition, self.gate = Repair(rule, hint), condition, gate


def _cut_off() -> _Failed:
    return _Failed("incomplete", "the arguments end before they are complete", Condition.CUT_OFF)


def repair_native(call: Call, request: Request, settings: Settings, *, is_cut_short: bool) -> Checked:
    """A call that cannot be made wholly right comes back as it was."""
    tool = request.tools.find(call.name.strip() or call.id, call.namespace)
    try:
        if call.is_free_text:
            if is_cut_short:
                raise _cut_off()
            return Checked([call], [], tool=tool)
        if tool is None:
            raise _unknown(call, is_cut_short)
        result = _as_patch(call, tool, request.tools) or _repair(call, tool, request, settings, is_cut_short)
        if off := [each.rule for each in result.repairs if each.rule in RULE_NAMES and each.rule not in settings.rules]:
            raise _Failed("rule-off", f"toolrepair_rules=+{off[0]} would repair it", Condition.INVALID)
        return result
    except _Failed as error:
        return Checked([call], [error.reason], error.condition, tool, error.gate)
    except (LimitExceeded, CannotJudge) as error:
        if not is_closed(call.arguments):
            return Checked([call], [_cut_off().reason], Condition.CUT_OFF, tool)
        return Checked([call], [Repair("limit", str(error))], Condition.UNCHECKED, tool)


def _unknown(call: Call, is_cut_short: bool) -> _Failed:
    try:
        _read(call, Tool(call.name), is_cut_short)
    except _Failed as error:
        if error.condition is Condition.CUT_OFF:
            return error
    if not call.name.strip():
        return _Failed("no-name", "the call has no name", Condition.UNUSABLE, Gate.UNKNOWN_TOOL)
    return _Failed("unknown-tool", "the request does not offer this tool", Condition.INVALID)


def _as_patch(call: Call, tool: Tool, tools: Toolbox) -> Checked | None:
    patch_tool = tools.named(patches.PATCH_TOOL) if patches.BEGIN_PATCH in call.arguments else None
    if patch_tool is None:
        return None
    value = call.value
    is_raw = tool is patch_tool and call.arguments.lstrip().startswith(patches.BEGIN_PATCH)
    patch = patches.whole_patch(call.arguments) if is_raw else patches.patch_in_argv(value)
    if is_raw and patch is None:
        raise _cut_off()
    if patch is None or tool.schema.is_valid(value):
        return None
    mended = replace(Call.of(patch_tool, patches.as_arguments(patch, patch_tool), call.id), original=call.original)
    return Checked([mended], [Repair("apply-patch", "gave the patch to the tool that takes it")], tool=patch_tool)


def _repair(call: Call, tool: Tool, request: Request, settings: Settings, is_cut_short: bool) -> Checked:
    values, repairs = _read(call, tool, is_cut_short)
    mended = [_mend(value, tool, Mender(tool, settings)) for value in values]
    if len(values) > 1 and not request.allows_parallel_calls:
        raise _Failed("one-call", "it holds several objects, and the request allows one call", Condition.UNUSABLE)
    if any(_fits(other, value) for value in values[1:] for other in request.tools.tools if other is not tool):
        hint = "it holds several objects, and a later one could be for another tool"
        raise _Failed("ambiguous", hint, Condition.UNUSABLE)
    repairs += [repair for each in mended for repair in each.repairs]
    if tool.is_free_text:
        repairs.append(Repair("free-text", "the tool takes raw text, not JSON"))
    if repairs and _repeats_a_key(call.arguments):
        raise _Failed("repeated-key", "a key has two values, and a repair would lose one", Condition.INVALID)
    calls = [Call.of(tool, each.value) if repairs else replace(call, name=tool.name) for each in mended]
    defaults = ("", "functions", tool.name) if tool.is_deferred else ("", "functions")
    may_keep = tool.namespace in defaults and call.namespace in defaults
    calls[0] = replace(calls[0], id=call.id, namespace=call.namespace if may_keep else tool.namespace)
    calls[0].original = call.original
    if (calls[0].name, calls[0].namespace) != (call.name, call.namespace):
        repairs.insert(0, Repair("resolve-name", f"read the tool's name as {tool.name!r}"))
    return Checked(calls, repairs, tool=tool)


def _repeats_a_key(text: str) -> bool:
    """The strict reader keeps the last value, and the lenient one refuses."""
    try:
        return loads_or(text) is not None and not read_all(text)
    except (Incomplete, Malformed):
        return True


def _fits(tool: Tool, value: Json) -> bool:
    names = as_dict(dig(tool.parameters, "properties"))  # This spares building a thousand schemas.
    if not names.keys() >= value.keys():
        return False
    return tool.schema.is_valid(value) and not has_undeclared(tool.schema, value, tool.schema.root)


def _read(call: Call, tool: Tool, is_cut_short: bool) -> tuple[list[Json], list[Repair]]:
    text = call.arguments
    if text.strip() in _NO_ARGUMENTS:
        if in_name := leftovers.arguments_in_name(call.name, tool):
            return [in_name], [Repair("native-markup", "took the arguments out of the name")]
        if is_cut_short and (not text.strip() or tool.required):
            raise _cut_off()
        return [{}], [] if "{" in text else [Repair("empty-arguments", "wrote {} for no arguments")]
    with suppress(ValueError):
        return [_unless_cut_inside(loads(text))], []
    if tagged := leftovers.arguments_as_tags(text, tool):
        return [tagged], [Repair("native-markup", "read arguments that came as tags")]
    try:
        values = read_all(leftovers.without_closers(text), RAW_QUOTES)
    except Incomplete:
        raise _cut_off() from None
    except Malformed:
        is_open = text.lstrip().startswith("{") and not text.rstrip().endswith(("}", ">", "`"))
        if is_cut_short or is_open:
            raise _cut_off() from None
        raise _Failed("unreadable", "the arguments are not JSON", Condition.UNUSABLE) from None
    distinct = [value for n, value in enumerate(values) if value != {} and value not in values[n - 1 : n]] or [{}]
    if len(distinct) == 1:
        return distinct, [Repair("lenient-json", "read broken JSON")]
    if not all(isinstance(value, dict) and value.keys() & tool.fields.keys() for value in distinct):
        raise _Failed("unreadable", "the arguments are several values", Condition.UNUSABLE)
    return distinct, [Repair("split-calls", f"made {len(distinct)} calls of as many objects")]


def _unless_cut_inside(value: Json) -> Json:
    """A server may put broken arguments into a string, where an agent could close them."""
    if isinstance(value, str) and value.lstrip().startswith(('{"', '[{"')):
        with suppress(Malformed):
            try:
                read_all(value)
            except Incomplete:
                raise _cut_off() from None
    return value


def _mend(value: Json, tool: Tool, mender: Mender) -> Mended:
    if mended := mender.mend(value):
        return mended
    if isinstance(value, dict) and (split := leftovers.split_swallowed(value, tool)) and (mended := mender.mend(split)):
        return Mended(mended.value, [Repair("native-markup", "a value had swallowed the next"), *mended.repairs])
    with suppress(Malformed):
        (inner, *others) = envelopes.unpack(value, Toolbox([tool]), is_marked=True)
        if not others and inner.name == tool.name and (mended := mender.mend(inner.arguments)):
            return Mended(mended.value, [Repair("unwrap-arguments", "they held the whole call"), *mended.repairs])
    condition = Condition.UNUSABLE if lacks_all_required(tool, value) else Condition.INVALID
    hint = f"no rule makes the arguments fit the schema: {tool.schema.complaint(value)}"
    raise _Failed("schema", hint, condition, Gate.NO_ARGUMENTS)


def fill_from_copy(native: Checked, leaked: list[Candidate]) -> None:
    """A native call that lost all its arguments takes them from its copy. No other does."""
    same_tool = [each for each in leaked if each.tool is native.tool and each.arguments]
    if native.condition is Condition.UNUSABLE and not as_dict(native.calls[0].value) and same_tool:
        copy, lost = same_tool[-1] if same_tool[-1].leak.in_thought else same_tool[0], native.calls[0]
        call = Call.of(copy.tool, copy.arguments, lost.id)
        call.original = lost.original
        native.calls, native.condition = [call], Condition.SOUND
        native.repairs = [Repair("leaked-copy", "took the arguments from its leaked copy"), *copy.repairs]


def _loosely(arguments: dict[str, Json]) -> dict[str, str]:
    """Writes each value without what a server's parser trims or retypes."""
    return {key: (value if isinstance(value, str) else dumps(value)).strip() for key, value in arguments.items()}


def _is_copy(leaked: Candidate, native: dict[str, Json]) -> bool:
    if leaked.is_valid:
        return _loosely(leaked.arguments) == _loosely(native)
    # One that misses the schema has lost or garbled keys, so its values must tell.
    return set(_loosely(leaked.arguments).values()) <= set(_loosely(native).values())


def copies_of(native: Checked, leaked: list[Candidate]) -> list[Candidate]:
    given = [value for call in native.calls if isinstance(value := call.value, dict)]
    return [each for each in leaked if each.tool is native.tool and any(_is_copy(each, value) for value in given)]
