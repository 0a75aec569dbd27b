"""Forms that particular providers send and particular clients need."""

import json

import pytest
from rig.core import Driver, converse, events_in, hear, play, through
from rig.replies import LEAK, LEAKED_CALL, TOOLS, Answer, chat_chunk, chunks, events, framed, request

A = '{"path": "a"}'
CALLED = Answer(calls=[("read", A)], step=99)
BROKEN = Answer(calls=[("read", {"file": "a"})], step=99)


def entry(**fields):
    return {"index": 0, "id": "x", "type": "function", "function": {"name": "read", "arguments": A}} | fields


def chat(*entries, finish="tool_calls"):
    return [*(chat_chunk({"tool_calls": [each]}) for each in entries), chat_chunk({}, finish), "[DONE]"]


def output_of(api, stream, **setup):
    return through(Driver(api, **setup), framed(api, stream))


def dropping(key, value):
    if isinstance(value, list):
        return [dropping(key, item) for item in value]
    return {k: dropping(key, item) for k, item in value.items() if k != key} if isinstance(value, dict) else value


def gemini(*parts):
    stream = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    stream[-1]["candidates"][0]["finishReason"] = "STOP"
    return stream


RESPONSES, MESSAGES = events("responses", CALLED), events("anthropic", CALLED)
WHOLE_START = MESSAGES[1] | {"content_block": MESSAGES[1]["content_block"] | {"input": {"path": "a"}}}
NORMAL_FORMS = {
    "llama-server, no output_index": ("responses", dropping("output_index", RESPONSES)),
    "llama-server, no input": ("anthropic", dropping("input", MESSAGES)),
    "Codex backend": (
        "responses",
        [*RESPONSES[:-1], RESPONSES[-1] | {"response": {"status": "completed", "output": []}}],
    ),
    "LM Studio": ("responses", [event for event in RESPONSES if "delta" not in event]),
    "Mistral": ("chat", dropping("type", chat(entry()))),
    "DashScope": ("chat", chat(entry(function={"name": "read"}), entry(id="", function={"arguments": A}))),
    "programmatic calls": ("anthropic", [MESSAGES[0], WHOLE_START, *MESSAGES[3:]]),
}
UNREAD_FORMS = {
    "custom": ("chat", chat({"index": 0, "id": "x", "type": "custom", "custom": {"name": "Read", "input": "{"}})),
    "partial": (
        "gemini",
        gemini(
            {"functionCall": {"name": "Read", "willContinue": True}},
            {"functionCall": {"partialArgs": [{"jsonPath": "$.file", "stringValue": "a"}], "willContinue": True}},
            {"functionCall": {}},
        ),
    ),
    "Copilot": (
        "chat",
        [chat_chunk({"content": "Hi."}), chat_chunk({"tool_calls": [entry()]}, "tool_calls", 1), "[DONE]"],
    ),
    "Snowflake": (
        "chat",
        [chat_chunk({"content": "Hi.", "function_call": {"name": "", "arguments": ""}}, "stop"), "[DONE]"],
    ),
    "toolset": (
        "anthropic",
        [
            event | {"content_block": event["content_block"] | {"toolset_name": "computer"}}
            if "content_block" in event
            else event
            for event in events("anthropic", BROKEN)
        ],
    ),
}


@pytest.mark.parametrize("form", NORMAL_FORMS | UNREAD_FORMS)
def test_a_providers_normal_form_is_no_fault(form):
    api, stream = (NORMAL_FORMS | UNREAD_FORMS)[form]
    driver, sent = Driver(api), framed(api, stream)
    output = through(driver, sent)
    assert [each.rules for each in driver.findings] == [["usual-form"]] * (output != b"".join(sent))
    if form in NORMAL_FORMS:
        assert output == b"".join(sent) or hear(api, output).calls == [("read", {"path": "a"})]
    else:
        assert output == b"".join(sent)


def test_a_legacy_function_call_is_no_empty_reply():
    stream = [
        chat_chunk({"function_call": {"name": "Read", "arguments": A}}),
        chat_chunk({}, "function_call"),
        "[DONE]",
    ]
    assert converse([stream]).is_untouched


def test_a_call_that_the_provider_marks_incomplete_never_runs():
    start, *use, _, _ = events("anthropic", BROKEN)
    fallback = {"type": "content_block_start", "index": 0, "content_block": {"type": "fallback"}}
    stream = [start, *use[:-1], use[-1] | {"incomplete": True}, fallback, use[-1]]
    stream += [event | {"index": 1} if "index" in event else event for event in events("anthropic", CALLED)[1:]]
    assert play(stream, "anthropic").raw_calls == [("read", A)]


def test_a_rewritten_chunk_gains_no_null_usage():
    usage = {"completion_tokens": 8}
    output = output_of("chat", [chat_chunk({"content": f"Hi.\n{LEAK}"}, "stop", usage=usage), "[DONE]"])
    assert [event["usage"] for event in events_in("chat", output)[:-1] if "usage" in event] == [usage]


def test_a_responses_keep_alive_holds_the_items_so_far():
    driver, sent = Driver("responses"), chunks("responses", Answer(reasoning="Hm.", calls=[LEAKED_CALL]))
    so_far = events_in("responses", b"".join(map(driver.feed, sent[:-4])))
    (keep_alive,) = events_in("responses", driver.wait(1))
    assert len(keep_alive["response"]["output"]) == sum(e["type"].endswith("item.added") for e in so_far) == 1


def test_a_keep_alive_that_comes_first_has_the_role_and_no_later_chunk_repeats_it():
    first, *rest = framed("chat", [chat_chunk({"role": "assistant", "tool_calls": [entry()]}), *chat()])
    output = through(Driver(), [first, 3, *rest])
    assert [event["choices"][0]["delta"].get("role") for event in events_in("chat", output)[:2]] == ["assistant", None]
    assert hear("chat", output).calls == [("read", {"path": "a"})]


def test_a_responses_keep_alive_survives_a_null_summary():
    stream = json.dumps(events("responses", Answer(reasoning="Hm.", calls=[LEAKED_CALL]))).replace(
        '"summary": []', '"summary": null'
    )
    *start, _, _, end = framed("responses", [each for each in json.loads(stream) if "item.done" not in each["type"]])
    assert b"response.in_progress" in through(Driver("responses"), [*start, 2, end])


def test_the_padding_of_a_slow_reply_goes_out():
    driver = Driver(stream=False)
    assert [driver.feed(b"\n") + driver.wait(3), driver.feed(b"\n") + driver.wait(1)] == [b"\n", b"\n"]
    assert hear("chat", through(driver, chunks("chat", Answer(LEAK), False)), False).calls == [LEAKED_CALL]


def test_the_closing_snapshot_keeps_its_own_items():
    stream = json.loads(json.dumps(events("responses", Answer(LEAK, "Hm."))))
    listing = {"type": "mcp_list_tools", "id": "l1", "tools": []}
    stream.insert(-1, {"type": "response.output_item.added", "output_index": 2, "item": listing})
    stream[-1]["response"]["output"][0]["encrypted_content"] = "final"
    stream[-1]["response"]["output"].append(listing | {"tools": ["t"]})
    reasoning, *others = events_in("responses", output_of("responses", stream))[-1]["response"]["output"]
    assert (reasoning["encrypted_content"], [item["tools"] for item in others if "tools" in item]) == ("final", [["t"]])
    assert others[-1]["name"] == "read"


def test_tools_that_are_added_or_removed_in_the_conversation():
    def calls(tools, block):
        return play(LEAK, "anthropic", tools=tools, messages=[{"role": "system", "content": [block]}]).calls

    definition = {"type": "tool_definition", "definition": {"name": "read", "input_schema": TOOLS["read"]}}
    assert calls(TOOLS, {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "read"}}) == []
    assert calls({"now": TOOLS["now"]}, {"type": "tool_addition", "tool": definition}) == [LEAKED_CALL]


def test_a_leak_of_a_servers_tool_stays_text():
    body = request("anthropic")
    body["tools"].append({"type": "advisor_20260301", "name": "advisor"})
    assert play(
        '<invoke name="advisor"><parameter name="q">a</parameter></invoke>', "anthropic", body=body
    ).is_untouched


@pytest.mark.parametrize(
    ("api", "asked"),
    [
        ("chat", {"parallel_tool_calls": False}),
        ("responses", {"parallel_tool_calls": False}),
        ("anthropic", {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}),
    ],
)
def test_an_agent_that_takes_one_call_gets_one(api, asked):
    assert play(LEAK + LEAK.replace("notes", "other"), api, **asked).calls == [LEAKED_CALL]
    assert len(play(Answer(calls=[("read", A + A.replace('"a"', '"b"'))]), api, **asked).raw_calls) <= 1


@pytest.mark.parametrize("finish", ["content_filter", "error", "insufficient_system_resource"])
def test_a_call_that_was_stopped_before_its_arguments_is_not_completed(finish):
    assert b'"{}"' not in output_of("chat", chat(entry(function={"name": "now", "arguments": ""}), finish=finish))


def test_a_late_filter_verdict_stands():
    *start, done = events("chat", BROKEN)
    assert hear("chat", output_of("chat", [*start, chat_chunk({}, "content_filter"), done])).stop == "content_filter"


def test_a_second_finish_does_not_undo_a_tool_stop():
    *start, done = events("chat", CALLED)
    assert play([*start, chat_chunk({}, "stop"), done]).stop == "tool_calls"


def test_an_unknown_stop_reason_is_no_refusal():
    assert play([chat_chunk({"content": LEAK}), chat_chunk({}, "eos_token"), "[DONE]"]).calls == [LEAKED_CALL]


def test_a_builtin_function_keeps_its_type():
    search = entry(type="builtin_function", function={"name": "$web_search", "arguments": "{}"})
    assert b"builtin_function" in output_of("chat", [chat_chunk({"content": LEAK}), *chat(search)])


def test_a_namespace_that_is_the_tools_own_name_goes_unless_the_tool_came_late():
    body = events("responses", CALLED, False)
    body["output"][0]["namespace"] = "read"
    listed = {"type": "additional_tools", "tools": request("responses")["tools"]}
    said = {"role": "user", "content": "Hi."}
    assert play(body, "responses", False, tools={}, input=[listed, said]).calls == [("read", {"path": "a"})]
    assert play(body, "responses", False, tools={}, input=[said, listed]).is_untouched


def test_a_leaked_tool_search_gets_its_own_item_type():
    body = request("responses", False)
    body["tools"].append({"type": "tool_search", "execution": "client", "parameters": TOOLS["read"]})
    sent = chunks("responses", Answer(LEAK.replace("=read", "=tool_search")), False)
    item = json.loads(through(Driver("responses", False, body=body), sent))["output"][-1]
    assert (item["type"], item["arguments"]) == ("tool_search_call", {"path": "notes.txt"})


def signed_reasoning(api):
    if api == "chat":
        details = [{"type": "reasoning.text", "text": LEAK, "signature": "S"}]
        return [chat_chunk({"reasoning": LEAK, "reasoning_details": details}), chat_chunk({}, "stop"), "[DONE]"]
    if api == "gemini":
        return gemini({"thought": True, "text": LEAK, "thoughtSignature": "S"})
    stream = json.loads(json.dumps(events(api, Answer(reasoning=LEAK, step=999))))
    stream[-2]["item"]["encrypted_content"] = stream[-1]["response"]["output"][0]["encrypted_content"] = "S"
    return stream


@pytest.mark.parametrize("api", ["chat", "responses", "gemini"])
def test_signed_reasoning_is_read_and_never_edited(api):
    heard = play(signed_reasoning(api), api)
    assert heard.calls == [LEAKED_CALL]
    assert json.dumps(LEAK).encode() in heard.output


def test_what_cannot_be_repaired_still_gets_a_finding():
    assert play(Answer()).rules == ["empty"]
    assert "no-call" in play([{"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}], "gemini").rules
    driver = Driver(stream=False)
    driver.feed(b'{"choi')
    driver.abort()
    assert driver.findings[0].rules == ["broken-reply"]
