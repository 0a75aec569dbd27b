"""Edits at the places that an error points at."""

import json

import pytest
from rig.core import converse
from rig.histories import Result, Said, request_with
from rig.replies import Answer, Refused, request

HISTORY = [Said("user", "Hi."), Said("assistant", "", (("c1", "read", {"path": "a"}),)), Result("c1", "read", "A")]


def mended(error, body, api="chat"):
    """Gives the second request, or None if there was none."""
    sent = converse([Refused(error), Answer("Fine.")], api, body=body).requests
    return sent[1] if sent[1:] else None


def test_every_unknown_field_goes_in_one_attempt_whatever_its_name_or_value_says():
    strays = {"id": "a", "type": "core", "permissions": {"bash": "ask"}, "image_mode": "quota", "tags": ["seed"]}
    error = "; ".join(
        f"Extra inputs are not permitted, field: {key!r}, value: {value!r}" for key, value in strays.items()
    )
    assert mended(error, request("chat", seed=7, **strays)) == request("chat", seed=7)


@pytest.mark.parametrize("name", ["billing", "context_length", "vision", "rate_limit"])
def test_a_fields_name_is_no_cause(name):
    assert mended(f"Unsupported parameter: '{name}'", request("chat", **{name: 1})) == request("chat")


def test_nor_is_the_name_of_a_field_in_a_message():
    body = request("chat", messages=[{"role": "user", "content": "Go on.", "credits": 1, "name": "me"}])
    assert mended("Unknown fields: messages[0].credits, messages[0].name", body) == request("chat")


@pytest.mark.parametrize(
    ("error", "blank"),
    [
        ("Invalid 'messages[3].tool_calls': empty array. Expected an array with minimum length 1.", []),
        ({"detail": [{"loc": ["body", "messages", 3, "tool_calls"], "msg": "Input should be a valid list"}]}, None),
    ],
)
def test_an_empty_value_goes_and_the_full_ones_stay(error, blank):
    clean = request_with("chat", [*HISTORY, Said("assistant", "Well."), Said("user", "More.")])
    body = json.loads(json.dumps(clean))
    body["messages"][3]["tool_calls"] = blank
    assert mended(error, body) == clean


@pytest.mark.parametrize(
    ("error", "given", "left"),
    [
        (
            'Only one of "reasoning.effort" and "reasoning.max_tokens" can be specified',
            {"reasoning": {"effort": "high", "max_tokens": 8000}},
            {"reasoning": {"effort": "high"}},
        ),
        ("`temperature` and `top_p` cannot both be specified", {"top_p": 1, "temperature": 0}, {"temperature": 0}),
        (
            "`seed` and `service_tier` are mutually exclusive",
            {"seed": 1, "service_tier": "flex"},
            {"service_tier": "flex"},
        ),
        ("'stop': maximum number of items is 2", {"stop": ["a", "b", "c"]}, {"stop": ["a", "b"]}),
    ],
)
def test_of_too_many_the_first_stay(error, given, left):
    assert mended(error, request("chat", **given)) == request("chat", **left)


def test_of_too_many_cache_marks_the_last_stay():
    blocks = [{"type": "text", "text": str(n), "cache_control": {"type": "ephemeral"}} for n in range(5)]
    error = "A maximum of 4 blocks with cache_control may be provided. Found 5."
    sent = mended(error, request("anthropic", said=blocks), "anthropic")["messages"][0]["content"]
    assert ["cache_control" in block for block in sent] == [False, True, True, True, True]


@pytest.mark.parametrize("error", ["'messages': at most 2 items", "'only': at most 1 item"])
def test_neither_the_history_nor_a_users_limit_is_shortened(error):
    body = request_with("chat", HISTORY, provider={"only": ["a", "b"]})
    sent = converse(lambda _: Refused(error), body=body).requests
    assert all((len(each["messages"]), each["provider"]) == (3, body["provider"]) for each in sent)


@pytest.mark.parametrize(
    ("error", "refused"),
    [
        ("`temperature` is deprecated for this model.", {"temperature": 1}),
        ("The 'stream_options' parameter is only allowed when 'stream' is enabled.", {"stream_options": {"a": 1}}),
        ("Argument not supported on this model: presencePenalty", {"presence_penalty": 1}),
        ("This model does not support the seed parameter.", {"seed": 1}),
        ("Invalid 'user': string does not match pattern.", {"user": "a b"}),
        ("thinking: Input tag 'adaptive' found using 'type' does not match", {"thinking": {"type": "adaptive"}}),
    ],
)
def test_a_setting_goes_however_the_error_names_it(error, refused):
    assert mended(error, request("chat", top_k=5, **refused)) == request("chat", top_k=5)


def test_the_word_type_alone_takes_no_setting():
    assert mended("Unsupported field 'type'", request("chat", thinking={"type": "enabled"})) is None


def test_ids_that_pair_nothing_go_from_every_item_and_those_that_do_stay():
    clean = request_with("responses", [*HISTORY, *HISTORY[1:]])
    body = json.loads(json.dumps(clean))
    body["input"][1]["id"], body["input"][3]["id"] = "call_a", "call_b"
    error = "Invalid value for 'input[1].id': 'call_a'. Expected an ID that begins with 'fc'."
    assert mended(error, body, "responses") == clean
    paired = request_with("chat", HISTORY)
    assert mended("Unknown parameter: 'messages[1].tool_calls[0].id'", paired) == paired


@pytest.mark.parametrize(("api", "key", "kind"), [("chat", "messages", "input_text"), ("responses", "input", "text")])
def test_text_in_the_other_formats_word_becomes_a_string(api, key, kind):
    body = request(api, **{key: [{"role": "user", "content": [{"type": kind, "text": "Hi."}]}]})
    assert mended(f"Invalid value: '{kind}'.", body, api)[key] == [{"role": "user", "content": "Hi."}]


@pytest.mark.parametrize(
    "error", ["Missing required parameter: 'tools[0].function'.", "tools[0]: missing field `function` at line 1"]
)
def test_an_error_about_a_tools_shape_is_answered_at_once(error):
    clean = request("chat")
    flat = [{"type": "function"} | tool["function"] for tool in clean["tools"]]
    assert mended(error, clean | {"tools": flat}) == clean


def test_a_full_value_stays_where_the_error_is_about_an_empty_one():
    body = request("chat", user="me")
    assert mended("'user' must not be empty", body) == body


def test_a_message_keeps_its_content_even_if_that_is_null():
    body = request_with("chat", HISTORY)
    body["messages"][1]["content"] = None
    assert mended("Unsupported value for 'messages[1].content'", body) is None


def test_a_place_may_be_spelt_out_in_words():
    body = request("anthropic", thinking={"type": "adaptive"}, top_k=1)
    assert mended("thinking type should be enabled or disabled", body, "anthropic") == request("anthropic", top_k=1)
