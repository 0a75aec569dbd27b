"""An Ollama request, which differs little from one for Chat Completions."""

from typing import ClassVar

from ...common.jsonio import Json, as_dict, as_text
from ...turn.model import Request
from ..api import MOST_TOKENS, Sample
from ..chat.request import ChatConversation, messages_of
from ..conversation import toolbox
from ..events import Object


def read_request(body: Object, _path: str) -> Request:
    conversation = OllamaConversation(body)
    return Request(
        model=as_text(body.get("model")),
        tools=toolbox(conversation.declarations()),
        wants_json=bool(body.get("format")),
        is_stream=body.get("stream") is not False,
    )


class OllamaConversation(ChatConversation):
    has_call_ids = False
    signs_calls = False
    has_text_arguments = False
    renamed_fields: ClassVar[dict[str, str]] = {}
    thought_key = "thinking"

    def _allowances(self) -> list[tuple[Object, str]]:
        return [(as_dict(self.body.get("options")), "num_predict")]

    def output_schemas(self) -> list[Json]:
        return [self.body.get("format")]

    def answer_by(self, schema: Object) -> None:
        self.body["format"] = schema

    @property
    def forced(self) -> str | None:
        return None


def write_sample(sample: Sample) -> Object:
    return messages_of(sample, dict) | {"options": {"num_predict": MOST_TOKENS}}
