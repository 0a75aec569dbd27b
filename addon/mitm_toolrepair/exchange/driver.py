"""Runs an exchange where each response comes whole: for a replayed flow, a file, or a request of toolrepair's own."""

from collections.abc import Callable
from dataclasses import dataclass

from .actions import Action, Break, Open, Send
from .attempt import Head
from .exchange import Exchange
from .fates import Ask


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


def answer(exchange: Exchange, head: Head, body: bytes) -> list[Action]:
    """Gives the latest attempt its whole response, or as much as it wants of it."""
    attempt, actions = exchange.attempts[-1], exchange.begin(head, 0)
    if exchange.attempts[-1] is attempt:
        actions += exchange.feed(body, 0)
    if exchange.attempts[-1] is attempt:
        actions += exchange.end(0)
    return actions


def drive(exchange: Exchange, provider: Callable[[Ask], tuple[Head, bytes]]) -> Output:
    actions = exchange.start()
    while isinstance(ask := actions[-1], Ask):
        actions += answer(exchange, *provider(ask))
    return Output.of(actions)
