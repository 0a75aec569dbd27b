"""What a fix is given."""

from dataclasses import dataclass

from ..turn.model import Request
from ..wire.conversation import Conversation


@dataclass(frozen=True)
class Case:
    conversation: Conversation  # To be edited in place.
    request: Request  # As the agent sent it.
    refused_fields: frozenset[str] = frozenset()
