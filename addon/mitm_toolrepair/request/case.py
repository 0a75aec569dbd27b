"""What a fix is given."""

from dataclasses import dataclass
from typing import Any

from ..turn.model import Request
from ..wire.conversation import Conversation


@dataclass(frozen=True)
class Case:
    conversation: Conversation  # To be edited in place.
    request: Request  # As the agent sent it.
    target: Any = None  # For a fix that changes only what an error has pointed to.
