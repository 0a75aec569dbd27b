"""JSON that loses nothing: orjson, and the standard library where orjson would round."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

import orjson

Json = Any
Object = dict[str, Json]

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789.", b"0" * 10)
_LONG_NUMBER = b"0" * 17
_START = re.compile(r'\{\s*+"')
_MOST_FAILURES = 500  # Each costs a pass over the text.


class ExactFloat(float):
    """This number is written back with the digits that it came with."""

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
    if data.translate(_DIGITS_TO_ZERO).find(_LONG_NUMBER) < 0:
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


def peek(source: bytes) -> Json:
    """Parses JSON that is only read, since it may round a long number. Gives None if broken."""
    try:
        return orjson.loads(source)
    except orjson.JSONDecodeError:
        return loads_or(source)


def dumps(value: Json) -> str:
    try:
        text = orjson.dumps(value, default=lambda number: orjson.Fragment(number.text)).decode()
    except TypeError:
        return _dumps_exactly(value)
    # Some clients split lines on these.
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")


def dumps_spaced(value: Json) -> str:
    """Writes it as a person would."""
    return _dumps_exactly(value, gap=" ", is_ascii=False)


def _dumps_exactly(value: Json, gap: str = "", is_ascii: bool = True) -> str:
    write = partial(_dumps_exactly, gap=gap, is_ascii=is_ascii)
    if isinstance(value, dict):
        return "{" + f",{gap}".join(f"{write(key)}:{gap}{write(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + f",{gap}".join(map(write, value)) + "]"
    if isinstance(value, ExactFloat):
        return value.text
    return json.dumps(value, allow_nan=False, ensure_ascii=is_ascii)


def as_dict(value: Json) -> Object:
    return value if isinstance(value, dict) else {}


def as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else ""


def dig(value: Json, *keys: str) -> Json:
    """Gives what lies under these keys, one inside the other, or None."""
    for key in keys:
        value = as_dict(value).get(key)
    return value


def only(value: Json, *keys: str) -> Object:
    return {key: item for key, item in as_dict(value).items() if key in keys}


def without(value: Json, *keys: str) -> Object:
    return {key: item for key, item in as_dict(value).items() if key not in keys}


def dicts(value: Json) -> list[Object]:
    """Gives the objects in what should be a list of objects."""
    return [item for item in as_list(value) if type(item) is dict]


def numbered(value: Json) -> list[tuple[int, Object]]:
    """Gives the objects in a list, each with its place in the list."""
    return [pair for pair in enumerate(value) if type(pair[1]) is dict] if type(value) is list else []


def as_int(value: Json, default: int = 0) -> int:
    return value if isinstance(value, int) else default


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


class Found(NamedTuple):
    start: int
    end: int
    value: Object


def objects_in(text: str) -> Iterator[Found]:
    decoder, at, failures = json.JSONDecoder(strict=False), 0, 0
    while failures < _MOST_FAILURES and (start := _START.search(text, at)):
        try:
            value, at = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            at, failures = start.end(), failures + 1
        else:
            yield Found(start.start(), at, value)
