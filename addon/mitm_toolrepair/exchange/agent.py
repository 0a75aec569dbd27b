"""The agent's side of an exchange: what it has had, and what may still follow."""

from enum import IntEnum, auto

from .actions import Action, Break, Finish, Open, Send


class Delivered(IntEnum):
    NOTHING = auto()  # The status can still change.
    HEAD = auto()  # With opening events and keep-alives at most.
    REASONING = auto()
    PROSE = auto()
    WHOLE_CALL = auto()
    PART_OF_CALL = auto()  # Only the rest of the call or an error may end it.
    DONE = auto()


NOTHING, HEAD, REASONING, PROSE, WHOLE_CALL, PART_OF_CALL, DONE = Delivered

# For each state, what may be sent, and the state that follows.
_ALWAYS = {WHOLE_CALL: WHOLE_CALL, PART_OF_CALL: PART_OF_CALL, DONE: DONE}
TRANSITIONS = {
    NOTHING: {HEAD: HEAD, DONE: DONE},
    HEAD: {HEAD: HEAD, REASONING: REASONING, PROSE: PROSE} | _ALWAYS,
    REASONING: {HEAD: REASONING, REASONING: REASONING, PROSE: PROSE} | _ALWAYS,
    PROSE: {HEAD: PROSE, REASONING: PROSE, PROSE: PROSE} | _ALWAYS,
    WHOLE_CALL: {HEAD: WHOLE_CALL, REASONING: WHOLE_CALL, PROSE: WHOLE_CALL} | _ALWAYS,
    PART_OF_CALL: {HEAD: PART_OF_CALL} | _ALWAYS,
    DONE: {},
}


class Agent:
    def __init__(self) -> None:
        self.delivered = NOTHING
        self.actions: list[Action] = []  # Those that have not been handed out yet.

    def _advance(self, sent: Delivered, action: Action) -> None:
        self.delivered = TRANSITIONS[self.delivered][sent]
        self.actions.append(action)

    def open(self, attempt: int, *, is_verbatim: bool = False, status: int | None = None) -> None:
        if self.delivered is NOTHING:
            self._advance(HEAD, Open(attempt, is_verbatim, status))

    def send(self, data: bytes, shows: Delivered = HEAD) -> None:
        if data:  # Empty data would end an HTTP/1 body.
            self._advance(shows, Send(data))
        elif shows is WHOLE_CALL:  # Not every format marks the end of a call.
            self.delivered = TRANSITIONS[self.delivered][shows]

    def finish(self) -> None:
        self._advance(DONE, Finish())

    def break_off(self) -> None:
        self._advance(DONE, Break())
