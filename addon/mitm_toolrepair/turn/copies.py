"""Leaked calls that repeat a native one. Running both would run the command twice."""

from ..common.findings import Repair
from ..common.jsonio import Json, as_dict, dumps
from .call_repair import Checked, Condition
from .gates import Candidate
from .model import Call


def fill_from_copy(native: Checked, leaked: list[Candidate]) -> None:
    """A native call that lost all its arguments takes them from its one copy. Valid or cut-off ones never do."""
    same_tool = [each for each in leaked if each.tool is native.tool and each.arguments]
    if native.condition is Condition.UNUSABLE and not as_dict(native.calls[0].value) and same_tool:
        copy, lost = same_tool[-1] if same_tool[-1].leak.in_thought else same_tool[0], native.calls[0]
        call = Call.of(copy.tool, copy.arguments, lost.id)
        call.original = lost.original
        native.calls, native.condition = [call], Condition.SOUND
        native.repairs = [Repair("leaked-copy", "took the arguments from its leaked copy"), *copy.repairs]


def _loosely(value: Json) -> str:
    """Without what a server's parser trims or retypes."""
    return (value if isinstance(value, str) else dumps(value)).strip()


def _is_copy(leaked: Candidate, native: dict[str, Json]) -> bool:
    if leaked.is_valid:
        return {k: _loosely(v) for k, v in leaked.arguments.items()} == {k: _loosely(v) for k, v in native.items()}
    # One that misses the schema has lost or garbled keys, so its values must tell.
    return set(map(_loosely, leaked.arguments.values())) <= set(map(_loosely, native.values()))


def copies_of(native: Checked, leaked: list[Candidate]) -> list[Candidate]:
    given = [value for call in native.calls if isinstance(value := call.value, dict)]
    return [each for each in leaked if each.tool is native.tool and any(_is_copy(each, value) for value in given)]
