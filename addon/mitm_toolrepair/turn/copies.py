"""Leaked calls that repeat a native one. Running both would run the command twice."""

from ..arguments.tools import FREE_TEXT_FIELD
from ..findings import Repair
from ..jsonio import Json, dumps, loads_or
from .gates import Candidate
from .model import Call
from .natives import Result


def _arguments_of(call: Call) -> Json:
    return {FREE_TEXT_FIELD: call.arguments} if call.is_free_text else loads_or(call.arguments)


def is_hollow(native: Result) -> bool:
    """Whether it has no arguments that could be used."""
    return not any(isinstance(given, dict) and given for given in map(_arguments_of, native.calls))


def fill_from_copy(native: Result, leaked: list[Candidate]) -> None:
    copy = next((each for each in leaked if each.tool is native.tool and each.arguments), None)
    if copy and is_hollow(native):
        native.calls, native.failure = [Call.of(copy.tool, copy.arguments, native.calls[0].id)], None
        native.repairs = [Repair("leaked-copy", "took the arguments from its leaked copy"), *copy.repairs]


def _loosely(arguments: dict[str, Json]) -> set[tuple[str, str]]:
    return {(key, "".join(dumps(value).replace("\\n", "").split()).strip('"')) for key, value in arguments.items()}


def copies_of(native: Result, leaked: list[Candidate]) -> list[Candidate]:
    """They may differ by what a server's parser trims, retypes or loses. One that misses the schema is a bad copy."""
    same_tool = [each for each in leaked if each.tool is native.tool]
    given = [_loosely(each) for each in map(_arguments_of, native.calls if same_tool else []) if isinstance(each, dict)]
    return [
        candidate
        for candidate in same_tool
        if any(
            not candidate.is_valid or (written := _loosely(candidate.arguments)) <= each or each <= written
            for each in given
        )
    ]
