"""Content of a kind that the server does not know."""

import json

import pytest
from rig.core import converse
from rig.replies import Answer, Refused, request

TEXT = {"type": "text", "text": "Read this."}
PDF = {"type": "document", "source": {"type": "base64", "data": "BYTES"}}
FOUND = {"type": "search_result", "content": [{"type": "text", "text": "It is 42."}]}
IMAGE = {"type": "image", "source": {"type": "base64", "data": "PIXELS"}}


def content_after(error, *parts):
    heard = converse([Refused(error), Answer("Fine.")], "anthropic", said=list(parts))
    return heard.requests[1]["messages"][0]["content"]


@pytest.mark.parametrize(
    "error",
    [
        "unknown variant `document`, expected one of `text`, `image`, `search_result`",
        "messages.0.content.1.type: Input should be 'text', 'image' or 'search_result'",
    ],
)
def test_only_the_kind_that_was_refused_goes_and_a_line_says_so(error):
    first, line, *others = content_after(error, TEXT, PDF, FOUND, IMAGE)
    assert (first, others) == (TEXT, [FOUND, IMAGE]) and "document was left out" in line["text"]


def test_a_server_that_wants_a_string_gets_all_the_words_as_one():
    marked = TEXT | {"cache_control": {"type": "ephemeral"}}
    assert content_after("message content must be a string", marked, FOUND) == "Read this.\n\nIt is 42."


def test_a_reference_to_a_tool_is_guessed_at_and_nothing_is_declared_without_one():
    def script(sent):
        return Refused("Invalid request Error") if "tool_reference" in json.dumps(sent) else Answer("Fine.")

    result = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "tool_reference", "tool_name": "now"}]}
    body = request("anthropic")
    body["tools"][-1]["defer_loading"] = True
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "read", "input": {}}]}
    searched = body | {"messages": [*body["messages"], call, {"role": "user", "content": [result]}]}
    assert converse(script, "anthropic", body=searched).findings[0].rules == ["tool-reference"]
    assert all(each == body for each in converse(lambda _: Refused("Bad request"), "anthropic", body=body).requests)
