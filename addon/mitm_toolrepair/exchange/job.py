"""What an exchange is given."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from ..arguments.aliases import spelling
from ..common.settings import Settings
from ..request.original import Original
from ..turn.model import Renamed, Request


class Access(Enum):
    """Says what may be done with the request."""

    READ = auto()  # It is signed, or it has been sent already.
    EDIT = auto()  # It can go out only once.
    RESEND = auto()


class Client(Enum):
    """These agents need treating in a way of their own."""

    CODEX = auto()  # It sees an overflow only in an event.
    PI = auto()
    OTHER = auto()

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> "Client":
        name = (headers.get("originator") or headers.get("user-agent", "")).lower()
        if name.startswith("codex"):
            return cls.CODEX
        return cls.PI if name.partition(" ")[0] == "pi" else cls.OTHER

    @property
    def falls_back_to_sse(self) -> bool:
        """Says whether it sends its request over HTTP when a WebSocket is refused."""
        return self in (Client.CODEX, Client.PI)


@dataclass(frozen=True)
class Job:
    original: Original
    settings: Settings
    endpoint: str = ""  # The same for streamed requests as for others.
    access: Access = Access.RESEND
    began: float = 0
    keeps_bodies: bool = False
    client: Client = Client.OTHER

    @property
    def request(self) -> Request:
        return self.original.request

    @property
    def is_repairable(self) -> bool:
        return bool(self.request.tools) and self.request.choices <= 1

    @property
    def needs_overflow_event(self) -> bool:
        """OpenAI's SDKs raise on the status and not on the event, and Codex does the reverse."""
        return self.client is Client.CODEX and self.original.api.streams_overflow and self.request.is_stream

    def request_as_sent(self, renamed: Renamed) -> Request:
        """Gives the request as the model saw it, with any new names that a fix gave its tools."""
        request = self.request
        if self.access is Access.READ:  # The model cannot have been told of a loop.
            request = replace(request, loop=None)
        if not renamed:
            return request
        pairs = [(spelling("".join(own)), spelling(new)) for new, own in renamed.items()]
        names = [*self.settings.aliases, *pairs]
        return replace(request, tools=request.tools.with_names(names), renamed=renamed)
