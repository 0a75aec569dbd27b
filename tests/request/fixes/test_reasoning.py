"""Reasoning and signatures through a gateway."""

import json

from rig.core import converse
from rig.histories import Result, Said, next_turn, request_with
from rig.replies import Answer, Refused

from mitm_toolrepair.exchange.job import Memory

STEPS = [Said("user", "Hi."), Said("assistant", "", (("c1", "read", {"path": "a"}),)), Result("c1", "read", "A")]
NO_REASONING = Refused("The `reasoning_content` in the thinking mode must be passed back to the API.")


def test_a_stand_in_signature_goes_where_the_error_asks_for_it():
    error = Refused("Gemini models require OpenRouter reasoning details to be preserved in each request.")
    turn = converse([error, "Fine."], body=request_with("chat", STEPS)).requests[1]["messages"][1]
    assert [(each["id"], each["data"]) for each in turn["reasoning_details"]] == [
        ("c1", "skip_thought_signature_validator")
    ]


def test_thinking_goes_off_after_the_smaller_fix_and_only_for_that_conversation():
    def script(sent):
        return Answer("Fine.") if sent["thinking"]["type"] == "disabled" else NO_REASONING

    body, memory = request_with("anthropic", STEPS, thinking={"type": "enabled"}), Memory()
    first = converse(script, "anthropic", body=body, memory=memory)
    assert (len(first.requests), first.rules, first.requests[-1]["messages"]) == (
        3,
        ["thinking-disabled"],
        body["messages"],
    )
    assert len(converse(script, "anthropic", body=next_turn("anthropic", body), memory=memory).requests) == 1
    other = request_with("anthropic", [Said("user", "Other."), *STEPS[1:]], thinking={"type": "enabled"})
    assert converse(script, "anthropic", body=other, memory=memory).requests[0] == other


def test_the_last_request_of_the_budget_goes_to_the_surest_resort():
    def script(sent):
        for field in ("one", "two"):
            if field in sent:
                return Refused(f"Unknown parameter: '{field}'")
        return NO_REASONING if "tool_calls" in json.dumps(sent) else Answer("Fine.")

    heard = converse(script, body=request_with("chat", STEPS, one=1, two=2))
    assert (heard.status, len(heard.requests), heard.rules) == (200, 5, ["history-as-text", "stray-fields"])


def test_llama_servers_error_for_another_providers_reasoning_is_mended():
    body = request_with("responses", [STEPS[0], Said("assistant", "Well.", thought="Hm"), STEPS[0]])
    assert converse([Refused("item['content'] is not an array"), "Fine."], "responses", body=body).rules == [
        "signature-foreign"
    ]
