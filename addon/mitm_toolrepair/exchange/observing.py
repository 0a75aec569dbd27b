"""An exchange that reports everything and changes nothing."""

from math import inf

from ..request.recipe import Built, Recipe
from .actions import Action, Break, Finish, Open, Send
from .attempt import Head
from .exchange import Exchange
from .fates import Ask, Why
from .job import Job
from .memory import Memory


class Observed(Exchange):
    """It echoes the provider's bytes, and discards the actions. Its job must not allow a second request."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, Memory())

    def start(self) -> list[Action]:
        super().start()
        return [Ask(Built(Recipe(), self.job.original.body), Why.FIRST)]

    def begin(self, head: Head, now: float, *, is_sent: bool = False) -> list[Action]:
        super().begin(head, now)
        return [Open(0, is_verbatim=True)]

    def feed(self, chunk: bytes, now: float) -> list[Action]:
        super().feed(chunk, now)
        return [Send(chunk)]

    def end(self, now: float) -> list[Action]:
        super().end(now)
        return [Finish()]

    def abort(self, now: float) -> list[Action]:
        super().abort(now)
        return [Break()]

    def tick(self, now: float) -> list[Action]:
        return []

    @property
    def wake_at(self) -> float:
        return inf
