"""An exchange that reports everything and changes nothing."""

from .attempt import Head
from .exchange import Event, Exchange, Signal
from .job import Job
from .memory import Memory
from .outbox import End, Opening, Outbox
from .timers import NEVER


class Observed(Exchange):
    """Its reply is discarded, and the agent gets the provider's bytes. Its job must not allow a second request."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, Memory())
        self.outbox = Outbox()

    def resume(self, event: Event, now: float) -> None:
        if event is Signal.WAKEUP:
            return
        super().resume(event, now)
        self._outbox.take()
        if isinstance(event, Head):
            self.outbox.open(Opening(0, is_verbatim=True))
        elif isinstance(event, bytes):
            self.outbox.send(event)
        else:
            self.outbox.close(End.FINISHED if event is Signal.END else End.BROKEN)

    @property
    def wake_at(self) -> float:
        return NEVER
