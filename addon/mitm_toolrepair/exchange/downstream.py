"""The agent's side of an exchange: turns what is to be said into actions, in an order that HTTP allows."""

from enum import Enum, auto

from .actions import Action, Break, Finish, Open, Send
from .attempt import Attempt


class Mode(Enum):
    PROMPT = auto()  # The head goes out with the first bytes at the latest. Until then the status can still change.
    DEFERRED = auto()  # Nothing goes out before the end.
    OBSERVED = auto()  # Only what is echoed goes out.


class Downstream:
    def __init__(self, shown: Attempt, mode: Mode) -> None:
        self.shown = shown  # Whose head the agent gets.
        self.is_open = False
        self.last_output = 0.0
        self._mode = mode
        self._waiting = bytearray()
        self._actions: list[Action] = []

    def take(self, now: float) -> list[Action]:
        actions, self._actions = self._actions, []
        if actions:
            self.last_output = now
        return actions

    def add(self, action: Action) -> None:
        self._actions.append(action)

    def open(self, *, is_verbatim: bool = False) -> None:
        if not self.is_open and (is_verbatim or self._mode is not Mode.DEFERRED):
            self.is_open = True
            self._actions.append(Open(self.shown.number, is_verbatim))

    def send(self, data: bytes) -> None:
        if not data or self._mode is Mode.OBSERVED:
            return  # Empty data would end an HTTP/1 body.
        if not self.is_open:
            self.open()
        if self.is_open:
            self._actions.append(Send(data))
        else:
            self._waiting += data

    def echo(self, data: bytes) -> None:
        self._actions.append(Send(data))

    def stop_deferring(self) -> None:
        if self._mode is Mode.DEFERRED:
            self._mode = Mode.PROMPT
            self.send(bytes(self._waiting))

    def finish(self, data: bytes) -> None:
        self.stop_deferring()
        self.open()
        self.send(data)
        self._actions.append(Finish())

    def break_off(self, data: bytes) -> None:
        self.stop_deferring()
        if self.is_open:
            self.send(data)
        self._actions.append(Break())

    def answer_instead(self, status: int, body: bytes) -> None:
        self.is_open = True
        self._actions += [Open(self.shown.number, is_verbatim=False, status=status), Send(body), Finish()]
