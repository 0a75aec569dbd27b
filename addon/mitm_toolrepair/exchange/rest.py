"""What becomes of the provider's bytes once the reply is settled."""

from abc import ABC, abstractmethod
from contextlib import suppress

from ..common.limits import LimitExceeded
from ..wire.inflate import Corrupt
from .account import Account
from .agent import Agent
from .attempt import Attempt
from .salvage import Salvage


class Rest(ABC):
    def __init__(self, attempt: Attempt, agent: Agent) -> None:
        self._attempt = attempt
        self._agent = agent

    @abstractmethod
    def take(self, piece: bytes) -> None:
        """Inflated."""

    def feed(self, chunk: bytes) -> None:
        for piece in self._attempt.inflate(chunk):
            self.take(piece)

    def end(self) -> None:
        self._agent.finish()

    def abort(self) -> None:
        self._agent.break_off()


class Inflated(Rest):
    def take(self, piece: bytes) -> None:
        self._agent.send(piece)


class Verbatim(Rest):
    def take(self, piece: bytes) -> None:
        """It has gone out with its chunk."""

    def feed(self, chunk: bytes) -> None:
        self._agent.send(chunk)
        if self._attempt.keeps_body:
            with suppress(Corrupt, LimitExceeded):
                super().feed(chunk)


class Salvaged(Rest):
    def __init__(self, attempt: Attempt, agent: Agent, account: Account) -> None:
        super().__init__(attempt, agent)
        self._account = account
        self._salvage = Salvage()

    def take(self, piece: bytes) -> None:
        self._agent.send(self._salvage.feed(piece))

    def end(self) -> None:
        if self._send_held():
            self._agent.finish()
        else:
            self._agent.break_off()

    def abort(self) -> None:
        self._send_held()
        self._agent.break_off()

    def _send_held(self) -> bool:
        held = self._salvage.rest()
        if held is None:
            self._account.add_withheld_call()
        self._agent.send(held or b"")
        return held is not None
