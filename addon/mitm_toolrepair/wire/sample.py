"""A small request in no format yet. Each format writes it in the shape that real agents give it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..common.jsonio import Json
from .events import Object

MOST_TOKENS = 1400  # A reasoning model needs about a thousand before it calls.
CALL_ID = "a1b2c3d4e"  # Mistral's templates take only nine letters and digits.


class Function(NamedTuple):
    name: str
    description: str
    parameters: Json


class Done(NamedTuple):
    """A call that the model has made, and its result."""

    name: str
    arguments: Object
    result: str


@dataclass(frozen=True)
class Sample:
    model: str
    system: str
    ask: str
    tools: Sequence[Function]
    done: Sequence[Done] = ()
    is_stream: bool = True
    other_tools: Sequence[Object] = ()  # Of Codex's kinds.
