"""What an exchange is given."""

from dataclasses import dataclass
from enum import Enum, auto

from ..common.settings import Settings
from ..request.original import Original
from ..turn.model import Request


class Access(Enum):
    """What may be done with the request."""

    READ = auto()  # It is signed, or it has been sent already.
    EDIT = auto()  # It can go out only once.
    RESEND = auto()


@dataclass(frozen=True)
class Job:
    original: Original
    settings: Settings
    endpoint: str = ""  # The same for streamed requests as for others.
    access: Access = Access.RESEND
    began: float = 0
    keeps_bodies: bool = False

    @property
    def request(self) -> Request:
        return self.original.request
