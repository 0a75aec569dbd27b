"""Arguments that come in pieces, or in the wrong type."""

from itertools import pairwise

from ..common.jsonio import Json, dumps, loads_or


def as_json_text(arguments: Json) -> str:
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else dumps(arguments)


def is_object(text: str) -> bool:
    return isinstance(loads_or(text), dict)


def join_arguments(fragments: list[str]) -> str:
    """The fragments joined, unless only the last is JSON and the others lead up to it."""
    joined = "".join(fragments)
    if len(fragments) < 2 or is_object(joined):
        return joined
    last = fragments[-1]
    is_cumulative = all(later.startswith(earlier) for earlier, later in pairwise(fragments))
    return last if (is_cumulative or last.startswith(joined.removesuffix(last))) and is_object(last) else joined
