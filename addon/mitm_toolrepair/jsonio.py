"""JSON that loses nothing: orjson for speed, and the standard library for what orjson would round or refuse."""

import json
from typing import Any, NoReturn, Self

import orjson

Json = Any

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789.", b"0" * 10)
_LONG_NUMBER = b"0" * 17


class ExactFloat(float):
    """A number that is written back with the digits it came with."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def loads(source: bytes | str) -> Json:
    """Raises ValueError for anything that is not JSON."""
    data = encode(source) if isinstance(source, str) else source
    if _LONG_NUMBER not in data.translate(_DIGITS_TO_ZERO):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass  # Half a surrogate pair is legal, and a BOM is common.
    try:
        return json.loads(data.decode("utf-8-sig", "surrogatepass"), parse_float=ExactFloat, parse_constant=_refuse)
    except RecursionError:
        raise ValueError("JSON nested too deeply") from None


def loads_or(source: bytes | str, default: Json = None) -> Json:
    try:
        return loads(source)
    except ValueError:
        return default


def dumps(value: Json) -> str:
    try:
        text = orjson.dumps(value).decode()
    except TypeError:
        return _dumps_exactly(value)
    # Some clients split lines on these.
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")


def _dumps_exactly(value: Json) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{_dumps_exactly(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_dumps_exactly, value)) + "]"
    return value.text if isinstance(value, ExactFloat) else json.dumps(value, allow_nan=False)


def as_dict(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}


def as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else ""


def dicts(value: Json) -> list[dict[str, Json]]:
    """The objects in what should be a list of objects."""
    return [item for item in as_list(value) if isinstance(item, dict)]


def depth_of(value: Json) -> int:
    level, depth = [value], 0
    while containers := [each for each in level if isinstance(each, dict | list)]:
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth


def strings_in(value: Json) -> list[str]:
    found, todo = [], [value]
    while todo:
        item = todo.pop()
        if isinstance(item, str):
            found.append(item)
        elif isinstance(item, dict | list):
            todo.extend(reversed(item.values() if isinstance(item, dict) else item))
    return found
