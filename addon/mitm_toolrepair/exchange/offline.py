"""Runs an exchange over a response that is whole already: a replayed flow, or a file."""

from dataclasses import dataclass

from .actions import Action, Break, Open, Send
from .attempt import Head
from .exchange import Exchange


@dataclass
class Output:
    """What some actions come to."""

    opened: Open | None = None
    body: bytes = b""
    is_broken: bool = False

    @classmethod
    def of(cls, actions: list[Action]) -> "Output":
        opened = next((action for action in actions if isinstance(action, Open)), None)
        body = b"".join(action.data for action in actions if isinstance(action, Send))
        return cls(opened, body, any(isinstance(action, Break) for action in actions))


def play(exchange: Exchange, head: Head, body: bytes) -> Output:
    return Output.of([*exchange.begin(head, 0), *exchange.feed(body, 0), *exchange.end(0)])
