"""What an exchange is given."""

from dataclasses import dataclass
from enum import Enum, auto

from ..common.jsonio import as_dict, peek
from ..common.settings import Settings
from ..turn.model import Request
from ..wire.api import Api
from .memory import Memory


class Access(Enum):
    """What may be done with the request."""

    READ = auto()  # It is signed, or it has been sent already.
    EDIT = auto()  # It can go out only once.
    RESEND = auto()


@dataclass(frozen=True)
class Setup:
    api: Api
    endpoint: str  # The same for streamed requests as for others.
    settings: Settings
    memory: Memory
    access: Access = Access.RESEND
    keeps_bodies: bool = False


def read_request(api: Api, body: bytes, path: str, settings: Settings) -> Request:
    request = api.request(as_dict(peek(body)), path)
    request.tools = request.tools.with_names(settings.aliases)
    return request
