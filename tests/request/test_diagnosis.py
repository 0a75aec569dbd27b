"""Providers' errors, and what is read from each."""

import json

import pytest
from rig.core import converse, job_for, play
from rig.histories import next_turn
from rig.replies import Answer, Refused, request, tool

from mitm_toolrepair.exchange.job import Memory
from mitm_toolrepair.request.causes import Cause
from mitm_toolrepair.request.diagnosis import diagnose
from mitm_toolrepair.request.original import is_a_window
from mitm_toolrepair.wire.http import Head

TOOLS = {name: tool(api_key="string") for name in ("get_balance", "mcp__stripe__list_subscriptions", "billing")}


def causes(error, status=400):
    return diagnose(Head(status), Refused(error).body, job_for(tools=TOOLS, model="gpt-4.5-quota").original).causes


ERRORS = {
    Cause.OVERFLOW: [
        "Please reduce the length of the messages or completion",
        "Current length is 9000 while limit is 8192",
        "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens and 1 `max_new_tokens`",
        "The prompt (length 9000) is longer than the maximum model length of 8192",
        "Prompt exceeds max length",
        "Total tokens of image and text exceed max message tokens",
        "total message size 5000000 exceeds limit 2097152",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "Range of input length should be [1, 129024]",
        "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
        "Input is too long for requested model.",
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
        "Trying to keep the first 6000 tokens when context the overflows. The model is loaded with context length 4096",
        "Your request exceeded model token limit: 262144",
        {"error": {"message": "Nope.", "code": "context_length_exceeded"}},
    ],
    Cause.POLICY: [
        "Your request was rejected as a result of our safety system.",
        "Content Exists Risk",
        *({"error": {"message": "Invalid messages.", "code": code}} for code in ("invalid_prompt", "cyber_policy")),
    ],
    Cause.ACCOUNT: [
        "You have reached your specified API usage limits.",
        "You're out of extra usage.",
        "Budget has been exceeded!",
        "This organization has been disabled.",
        "Your workspace must have data retention enabled.",
        "User location is not supported for the API use.",
    ],
    Cause.MODEL: [
        "The model `gpt-4.5-preview` does not exist",
        "a/b is not a valid model ID",
        {"error": {"message": "Bad request.", "code": "model_not_supported"}},
    ],
    Cause.AGENTS_STATE: [
        "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified",
        {"error": {"message": "a maximum of 4 blocks may be provided", "code": "thread_unsupported_request"}},
    ],
    Cause.UNKNOWN: ["This workspace was archived by its owner.", "Service is closed for the holidays."],
    Cause.VAGUE: ["Bad request.", "Provider returned error", "The messages parameter is illegal.", "请求参数错误"],
}


@pytest.mark.parametrize(("cause", "error"), [(cause, error) for cause, errors in ERRORS.items() for error in errors])
def test_the_cause_of_an_error(cause, error):
    assert causes(error) == (cause,)


@pytest.mark.parametrize("name", TOOLS)
def test_the_requests_own_names_are_no_cause(name):
    words = f"gpt-4.5-quota: Invalid schema for function '{name}': In context=('api_key',), array schema missing items."
    assert Cause.SCHEMA_FORM in causes(words)


def test_a_call_id_that_is_too_long_is_a_fault_of_form():
    assert Cause.CALL_ID in causes("Invalid 'input[5].call_id': string too long. Expected maximum length 64")


def test_the_prompt_that_an_error_quotes_is_no_cause():
    assert causes("Invalid messages [input_value='my credit card and its billing', input_type=str]") == (Cause.VAGUE,)
    assert causes({"detail": [{"msg": "Invalid messages", "input": "my quota"}]}) == (Cause.VAGUE,)


@pytest.mark.parametrize(
    "words",
    [
        "Tool use with function calling is unsupported",
        "Parallel tool calls are not supported",
        "Forced tool use is not supported",
        "strict tools are not supported",
    ],
)
def test_an_error_about_one_feature_is_not_about_all_tools(words):
    assert Cause.TOOLS not in causes(words)


@pytest.mark.parametrize(
    ("error", "status", "cause"),
    [
        ("No.", 401, Cause.ACCOUNT),
        ("No.", 429, Cause.RATE),
        ("Bad request.", 418, Cause.UNKNOWN),
        ("", 400, Cause.UNKNOWN),
        ("No models loaded. Please load a model in the developer page.", 400, Cause.MODEL),
        ("Not in your region; see developers.example.com", 400, Cause.UNKNOWN),
        ({"error": {"code": 400}}, 400, Cause.VAGUE),
        ({"error": {"message": "Bad request.", "provider_name": "Billing Inc"}}, 400, Cause.VAGUE),
        ("Images are not supported on your plan", 400, Cause.ACCOUNT),
    ],
)
def test_the_status_and_the_structure_come_before_the_words(error, status, cause):
    assert causes(error, status) == (cause,)


@pytest.mark.parametrize("body", [b'{"error": {"code": 429}}', b'event: error\ndata: {"error": {"code": 429}}\n\n'])
def test_an_error_inside_a_reply_has_the_status_that_it_gives(body):
    assert diagnose(Head(200), body, job_for().original).status == 429


def test_an_error_that_is_nested_without_end_is_read():
    assert causes(json.loads('{"a":' * 700 + '"quota"' + "}" * 700)) == (Cause.UNKNOWN,)


def test_a_gateways_wrapper_is_opened():
    inner = json.dumps({"error": {"message": "unknown role: developer"}})
    assert Cause.DEVELOPER_ROLE in causes({"error": {"message": "Provider error", "metadata": {"raw": inner}}})


def sent_after(error, api="chat", **fields):
    """The second request, or None."""
    heard = converse([Refused(error), Answer("Fine.")], api, body=request(api) | fields)
    return heard.requests[1] if len(heard.requests) > 1 else None


PHASED = {"role": "user", "content": "Hi.", "phase": "x"}
USE = {"type": "tool_use", "id": "c", "name": "read", "input": {"seed": 1}}
MARKED = {"type": "text", "text": "Hi.", "cache_control": {"type": "ephemeral"}}


@pytest.mark.parametrize(
    ("api", "error", "before", "after"),
    [
        (
            "anthropic",
            "system.0.cache_control.ephemeral.scope: Extra inputs are not permitted",
            {"system": [MARKED | {"cache_control": {"type": "ephemeral", "scope": "global"}}]},
            {"system": [MARKED]},
        ),
        (
            "anthropic",
            "output_config.effort: Extra inputs are not permitted",
            {"output_config": {"effort": "low", "format": {}}},
            {"output_config": {"format": {}}},
        ),
        (
            "chat",
            'provider: Unrecognized key: "x_y"',
            {"provider": {"x_y": 1, "zdr": True}},
            {"provider": {"zdr": True}},
        ),
        (
            "responses",
            "Unknown parameter: 'input[0].phase'",
            {"input": [PHASED], "phase": 1},
            {"input": [{"role": "user", "content": "Hi."}], "phase": 1},
        ),
        (
            "responses",
            "Unknown parameter: 'top_k'",
            {"previous_response_id": "r", "top_k": 1},
            {"previous_response_id": "r"},
        ),
        ("chat", "Parallel tool calls are not supported.", {"parallel_tool_calls": True, "seed": 1}, {"seed": 1}),
        ("chat", "'top_k' is not supported with 'top_p'", {"top_k": 1, "top_p": 1}, {"top_p": 1}),
        (
            "chat",
            {"detail": [{"type": "extra_forbidden", "loc": ["body", "max_completion_tokens"], "msg": "Not 'seed'"}]},
            {"max_completion_tokens": 9, "seed": 1},
            {"seed": 1, "max_tokens": 9},
        ),
    ],
)
def test_only_the_refused_field_goes(api, error, before, after):
    assert sent_after(error, api, **before) == request(api) | after


@pytest.mark.parametrize(
    ("api", "error", "fields"),
    [
        ("anthropic", "'claude-haiku-4-5' does not support inference_geo.", {"inference_geo": "us"}),
        ("anthropic", '"thinking.type.adaptive" is not supported for this model.', {"thinking": {"type": "adaptive"}}),
        ("anthropic", "thread: Extra inputs are not permitted", {"thread": {"type": "create"}}),
        ("chat", "Unrecognized request argument supplied: provider", {"provider": {"zdr": True}}),
        ("chat", "Unsupported value: 'service_tier' does not support 'flex'", {"service_tier": "flex"}),
        ("anthropic", "service_tier: Extra inputs are not permitted", {"service_tier": "standard_only"}),
        ("chat", "Unrecognized request argument supplied: provider", {"provider": {"max_price": {"prompt": 1}}}),
        ("responses", "Unknown parameter: 'max_tool_calls'", {"max_tool_calls": 3}),
        ("chat", "Unsupported value: 'store' does not support false", {"store": False}),
        ("chat", "Unsupported value: 'max_tokens' does not support 7", {"max_tokens": 7}),
        ("chat", "Unrecognized request argument supplied: stream", {}),
        ("chat", "Unrecognized request argument supplied: messages", {}),
        ("chat", "Unrecognized request argument supplied: response_format", {"response_format": {"type": "text"}}),
        ("responses", "Unknown parameter: 'input[0].phase'", {"input": [PHASED], "previous_response_id": "r"}),
        ("anthropic", "seed: Extra inputs are not permitted", {"messages": [{"role": "assistant", "content": [USE]}]}),
        ("gemini", "'safetySettings' is not supported", {"safetySettings": [{"category": "HARM"}]}),
    ],
)
def test_what_must_stay_is_not_dropped_even_by_name(api, error, fields):
    assert sent_after(error, api, **fields) is None


def test_a_field_that_is_unknown_is_learnt_with_any_value():
    memory = Memory()
    converse([Refused("Unknown parameter 'top_k' with value 1"), Answer("Fine.")], top_k=1, memory=memory)
    later = next_turn("chat", request("chat"))
    assert converse([Answer("Fine.")], body=later | {"top_k": 2}, memory=memory).requests == [later]


def test_a_learnt_field_stays_where_it_holds_a_limit_on_the_users_data():
    memory, error = Memory(), Refused("Unrecognized request argument supplied: provider")
    assert len(converse([error, Answer("Fine.")], provider={"sort": "price"}, memory=memory).requests) == 2
    later = next_turn("chat", request("chat", provider={"zdr": True}))
    assert converse([error], body=later, memory=memory).requests[0]["provider"] == {"zdr": True}


def test_a_count_of_characters_is_no_count_of_tokens():
    error = "This model's maximum context length is 32768 tokens. However, your prompt contains 4,900,000 characters."
    heard = play(Refused(error), "anthropic")
    assert b"prompt is too long. The server said" in heard.output


def test_half_of_ollamas_window_with_the_tokens_that_it_keeps_is_a_window():
    assert is_a_window(2061) and not is_a_window(2100)
