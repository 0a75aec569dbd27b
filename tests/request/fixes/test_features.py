"""A session survives its server's limits."""

import json

import pytest
from rig.core import Driver, converse, events_in, play, through
from rig.histories import Result, Said, history_key, next_turn, request_with
from rig.replies import APIS, LEAK, LEAKED_CALL, TOOLS, Answer, Refused, chunks, events, request

from mitm_toolrepair.exchange.job import Access, Client, Memory

FINE, CALL = Answer("Fine."), Answer(calls=[LEAKED_CALL])
TOO_LONG = "The decoder prompt (length 9000) is longer than the maximum model length of 8192."
CONTEXT = "This model's maximum context length is 65536 tokens."


@pytest.mark.parametrize("status", [400, 413, 500])
@pytest.mark.parametrize(
    ("api", "stream", "told", "words"),
    [
        ("chat", True, 400, b'"code":"context_length_exceeded"'),
        ("anthropic", True, 400, b"prompt is too long"),
        ("responses", False, 400, b'"code":"context_length_exceeded"'),
        ("responses", True, 400, b'"code":"context_length_exceeded"'),
    ],
)
def test_an_overflow_is_told_in_the_formats_own_words(api, stream, told, words, status):
    heard = converse([Refused(TOO_LONG, status)], api, stream)
    assert (heard.status, heard.rules) == (told, ["overflow"])
    assert words in heard.output.replace(b'": "', b'":"') and TOO_LONG.encode() in heard.output


@pytest.mark.parametrize("error", [TOO_LONG, {"error": {"message": "No.", "code": "context_length_exceeded"}}])
def test_only_codex_gets_an_overflow_as_an_event(error):
    codex, other = (converse([Refused(error)], "responses", client=each) for each in (Client.CODEX, Client.OTHER))
    assert (codex.status, b"event: response.failed" in codex.output, other.status) == (200, True, 400)


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
@pytest.mark.parametrize(
    "error",
    [
        Refused("Context size has been exceeded.", 500),
        Refused("The input took too long to process."),
        Refused("The prompt is too long to finish in time", 408),
        Refused("Too many tokens, please wait before trying again.", 503),
        Refused("You have reached your daily token limit."),
        Refused("Request Header Or Cookie Too Large"),
        Refused("Request Entity Too Large", 413),
        Refused("Invalid 'input[3].content': array too long. Expected an array with maximum length 0"),
        Refused("messages.2.name: input exceeds the maximum length"),
        Refused({"error": {"message": "The input is too long.", "code": "string_above_max_length"}}),
    ],
)
def test_what_is_not_proven_to_be_an_overflow_arrives_as_it_came(api, error):
    heard = play(error, api, client=Client.CODEX)
    assert (heard.status, heard.output) == (error.status, error.body)


def test_an_overflow_after_the_head_is_told_in_an_event():
    error = (
        chunks("anthropic", FINE)[0],
        5,
        f'event: error\ndata: {{"type": "error", "error": "{TOO_LONG}"}}\n\n'.encode(),
    )
    assert events_in("anthropic", play(error, "anthropic").output)[-1]["error"]["message"].startswith("prompt is too")


@pytest.mark.parametrize(
    ("api", "error", "setup"),
    [
        ("anthropic", Refused("prompt is too long: 9000 tokens > 8192 maximum"), {}),
        ("chat", Refused({"error": {"message": TOO_LONG, "code": "context_length_exceeded"}}), {}),
        ("chat", Refused(TOO_LONG), {"options": {"rewrites": "none"}}),
        ("gemini", Refused(TOO_LONG), {}),
    ],
)
def test_an_overflow_that_needs_no_other_words_keeps_its_bytes(api, error, setup):
    assert converse([error], api, **setup).is_untouched


@pytest.mark.parametrize(
    ("words", "most", "is_learnt"),
    [
        ("max_tokens is too large: 32000. This model supports at most 16384 completion tokens.", 16384, True),
        ("max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens for x-20241022", 8192, True),
        (
            "`max_tokens` must be less than or equal to `8192`, the maximum is less than the `context_window`",
            8192,
            True,
        ),
        ("maxOutputTokens is 32000 but the supported range is from 1 (inclusive) to 8193 (exclusive).", 8192, True),
        ("The maximum tokens you requested exceeds the model limit of 8192.", 8192, True),
        ("max_tokens参数非法：限制数值范围[1,16384]", 16384, True),
        (
            f"{CONTEXT} However, you requested 82000 tokens (50000 in the messages, 32000 in the completion).",
            15472,
            False,
        ),
        (
            f"{CONTEXT} You requested about 82,000 tokens (49,900 of text input, 100 of tools, 32,000 out).",
            15472,
            False,
        ),
        (f"'max_tokens' is too large: 32000. {CONTEXT[:-1]} and your request has 50000 input tokens.", 15472, False),
        (f"{CONTEXT} You requested 32000 output tokens and your prompt contains at least 33537 input.", 16000, False),
        ("`inputs` tokens + `max_new_tokens` must be <= 65536. Given: 50000 `inputs` tokens and 32000", 15472, False),
        ("Your request exceeded model token limit: 65536 (requested: 82000)", 15472, False),
        ("max_tokens=32000 cannot be greater than max_model_len=max_total_tokens=16384.", 4096, False),
    ],
)
def test_the_allowance_is_lowered_to_what_the_error_gives(words, most, is_learnt):
    memory = Memory()
    assert converse([Refused(words), FINE], max_tokens=32000, memory=memory).requests[1]["max_tokens"] == most
    bodies = [next_turn("chat", request("chat", max_tokens=asked)) for asked in (32000, 1000)]
    later = [play(FINE, body=body, memory=memory).requests[0]["max_tokens"] for body in bodies]
    assert later == [most if is_learnt else 32000, 1000]
    assert play(FINE, max_tokens=32000, said="Another task.", memory=memory).requests[0]["max_tokens"] == 32000


@pytest.mark.parametrize("prompt", [64000, 70000])
def test_with_too_little_room_it_is_an_overflow(prompt):
    words = f"{CONTEXT} You requested {prompt + 32000} tokens ({prompt} in the messages, 32000 in the completion)."
    assert converse([Refused(words)], max_tokens=32000).rules == ["overflow"]


@pytest.mark.parametrize(
    ("api", "asked", "sent"),
    [
        ("responses", {"max_output_tokens": 32000}, {"max_output_tokens": 8192}),
        ("gemini", {"generationConfig": {"maxOutputTokens": 32000}}, {"generationConfig": {"maxOutputTokens": 8192}}),
        ("ollama", {"options": {"num_predict": 32000}}, {"options": {"num_predict": 8192}}),
        (
            "anthropic",
            {"max_tokens": 32000, "thinking": {"budget_tokens": 31999}},
            {"max_tokens": 8192, "thinking": {"budget_tokens": 4096}},
        ),
    ],
)
def test_every_format_has_its_allowance_lowered(api, asked, sent):
    heard = converse([Refused("Range of max_tokens should be [1, 8192]"), FINE], api, body=request(api) | asked)
    assert heard.requests[1] == request(api) | sent


def with_images(api, *pictures):
    forms = {
        "chat": lambda data: {"type": "image_url", "image_url": {"url": data}},
        "anthropic": lambda data: {"type": "image", "source": {"data": data}},
        "responses": lambda data: {"type": "input_image", "image_url": data},
        "gemini": lambda data: {"inlineData": {"mimeType": "image/png", "data": data}},
        "ollama": str,
    }
    body, images = request(api), list(map(forms[api], pictures))
    if api == "gemini":
        body["contents"][0]["parts"] += images
    elif api == "ollama":
        body["messages"][0]["images"] = images
    elif api == "anthropic":
        body["messages"][0]["content"] = [{"type": "tool_result", "tool_use_id": "c", "content": images}]
    else:
        body["input" if api == "responses" else "messages"][0]["content"] = images
    return body


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "error",
    [
        Refused("Invalid content type. image_url is only supported by certain models."),
        Refused("image input is not supported - hint: you may need to provide the mmproj", 500),
        Refused("Failed to process inputs: this model is missing data required for image input", 500),
        Refused("No endpoints found that support image input", 404),
        Refused("Only 'text' content type is supported."),
        Refused("messages[1].content must be a string"),
        Refused("At most 0 image(s) may be provided in one request."),
    ],
)
def test_a_model_that_cannot_see_is_told_of_each_image(api, error):
    memory = Memory()
    converse([error, FINE], api, body=with_images(api, "ONE"), memory=memory)
    later = next_turn(api, with_images(api, "ONE"))
    later[history_key(api)] += with_images(api, "TWO")[history_key(api)]
    sent = json.dumps(play(FINE, api, body=later, memory=memory).requests)
    assert "ONE" not in sent and "TWO" not in sent and sent.count("An image was left out") == 2


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        ("messages.0.content.0.tool_result.content.0.image.source: image exceeds 5 MB maximum", ["LARGEST", "NEW"]),
        ("Image dimensions exceed the maximum", ["OLD", "NEW"]),
        ("You uploaded an unsupported image. Please use one of these formats", ["OLD", "LARGEST"]),
        ("At most 1 image(s) may be provided in one request.", ["NEW"]),
    ],
)
def test_an_image_that_is_refused_takes_no_other(words, kept):
    names = ["OLD", "LARGEST", "NEW"]
    sent = json.dumps(converse([Refused(words), FINE], "anthropic", body=with_images("anthropic", *names)).requests[1])
    assert [name for name in names if name in sent] == kept


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        ("image URLs are not currently supported, please use base64 encoded data instead", ["SVG", "RESULT"]),
        ("The image type image/svg+xml is not supported", ["LINK", "RESULT"]),
        ("Images are not supported in tool results", ["LINK", "SVG"]),
        ("vision model only supports a single image per message", ["RESULT"]),
        ("Unsupported parameter: 'image_url.detail'", ["LINK", "SVG", "RESULT"]),
    ],
)
def test_an_error_about_one_kind_of_image_does_not_blind_the_model(words, kept):
    body = with_images("chat", "https://example.test/LINK", "data:image/svg+xml;base64,SVG")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,RESULT", "detail": "high"}}
    body["messages"].append({"role": "tool", "tool_call_id": "c", "content": [image]})
    sent = json.dumps(converse([Refused(words), FINE], body=body).requests[1])
    assert [name for name in ("LINK", "SVG", "RESULT") if name in sent] == kept


def test_an_overflow_that_counts_images_takes_none():
    words = f"{CONTEXT} However, you requested about 70000 tokens (60000 of text input, 10000 of image input)."
    assert converse([Refused(words)], body=with_images("chat", "ONE")).rules == ["overflow"]


def codex_request(stream=True):
    find = {"type": "function", "name": "find", "parameters": TOOLS["read"]}
    history = [
        {"type": "additional_tools", "tools": [{"type": "namespace", "name": "mcp__" + "shop" * 20, "tools": [find]}]},
        {"role": "user", "content": "Go."},
        {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c1", "name": "apply_patch", "input": "P"},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": "Done."},
        {"type": "function_call", "call_id": "c2", "name": "find", "namespace": "mcp__docs", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c2", "output": "None."},
        {"type": "tool_search_call", "call_id": "c3", "execution": "client", "arguments": {"path": "x"}},
        {
            "type": "tool_search_output",
            "call_id": "c3",
            "tools": [{"type": "namespace", "name": "late", "tools": [find]}],
        },
    ]
    tools = [
        {"type": "custom", "name": "apply_patch", "format": {"type": "grammar", "definition": "start: hunk+"}},
        {"type": "namespace", "name": "mcp__docs", "tools": [find]},
        {"type": "tool_search", "execution": "client", "parameters": TOOLS["read"]},
        {"type": "web_search"},
    ]
    return request("responses", stream) | {"tools": tools, "input": history}


def only_functions(name, arguments):
    def script(sent):
        kinds = {each.get("type") for each in (*sent["tools"], *sent["input"])}
        if kinds - {"function", "function_call", "function_call_output", None} or "namespace" in json.dumps(sent):
            return Refused({"error": {"message": "Invalid", "param": "tools.3.type"}})
        if any(len(tool["name"]) > 64 for tool in sent["tools"]):
            return Refused("Invalid 'tools[3].name': the tool name is too long")
        assert "start: hunk+" in json.dumps(sent) and sent["input"][3]["name"] == "mcp__docs__find"
        return Answer(calls=[(next(tool["name"] for tool in sent["tools"] if name in tool["name"]), arguments)])

    return script


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("name", "arguments", "call"),
    [
        ("apply_patch", {"input": "*** Begin Patch"}, ("apply_patch", {"custom": "*** Begin Patch"})),
        ("docs", {"path": "a"}, ("mcp__docs.find", {"path": "a"})),
        ("docs", {"path": "a", "limit": "few"}, ("mcp__docs.find", {"path": "a", "limit": "few"})),
        ("late", {"file": "a"}, ("late.find", {"path": "a"})),
        ("shop", {"path": "a"}, (f"mcp__{'shop' * 20}.find", {"path": "a"})),
    ],
)
def test_codexs_tools_go_as_functions_and_come_back_in_their_own_kind(stream, name, arguments, call):
    heard = converse(only_functions(name, arguments), "responses", stream, body=codex_request(stream))
    assert heard.calls == [call]
    assert "tools.web_search" in [repair.path for repair in heard.findings[0].repairs]


def test_a_search_for_tools_comes_back_in_its_own_kind():
    driver = Driver("responses", body=codex_request(), access=Access.RESEND)
    driver.begin(400)
    through(driver, [Refused("'type' of tool must be 'function'").body])
    output = driver.begin() + through(driver, chunks("responses", Answer(calls=[("tool_search", {"path": "x"})])))
    assert events_in("responses", output)[-1]["response"]["output"][0]["type"] == "tool_search_call"


def test_a_request_that_has_only_the_providers_tools_keeps_them():
    body = request("responses") | {"tools": [{"type": "web_search"}]}
    assert play(Refused("Unsupported tool type: web_search"), "responses", body=body).requests[-1] == body


@pytest.mark.parametrize(
    ("api", "field"),
    [
        ("anthropic", {"system": "Be brief."}),
        ("responses", {"instructions": "Be brief."}),
        ("gemini", {"systemInstruction": {"parts": [{"text": "Be brief."}]}}),
    ],
)
def test_a_system_prompt_that_stands_apart_goes_to_the_user(api, field):
    sent = converse([Refused("System role not supported"), FINE], api, **field).requests[1]
    assert not sent.keys() & field.keys() and "Be brief." in json.dumps(sent)


@pytest.mark.parametrize(
    "words", ["Thinking is not supported with forced tool use", "This model does not support reasoning effort 'max'"]
)
def test_an_error_about_one_use_of_thinking_leaves_it_on(words):
    assert all(sent["think"] for sent in play(Refused(words), "ollama", think=True).requests)


def test_flags_that_no_error_names_go_newest_first_and_the_login_stays():
    flags = ["oauth-2026-09-09", "a-2025-01-01", "d-20260404", "b-2025-02-02", "c-2026-03-03"]
    driver = Driver("anthropic", access=Access.RESEND, flags=", ".join(flags))
    while driver.is_waiting:
        driver.begin(400)
        through(driver, [Refused("invalid beta flag").body])
    sent = ["".join(flag[0] for flag in attempt.ask.built.flags) for attempt in driver.exchange.attempts[1:]]
    assert sent == ["oabc", "oa", "o"]


def described(api, ask="Which file holds the port?"):
    return json.loads(
        json.dumps(request(api, said=ask)).replace(
            '"parameters"', f'"description": "{"It does its work. " * 40}", "parameters"'
        )
    )


def counted(answer, count):
    stream = events("chat", answer)
    stream[-2]["usage"]["prompt_tokens"] = count
    return stream


def test_tools_that_a_server_seems_to_drop_get_one_warning_and_nothing_else():
    memory, bodies = Memory(), [described("chat", ask) for ask in ("Look.", "Again.")]
    first, second = (converse([counted(FINE, 20)], body=body, memory=memory) for body in bodies)
    assert (first.is_untouched, first.rules, second.rules) == (True, ["tools-dropped"], [])
    assert first.requests + second.requests == bodies
    assert "toolrepair_prompt_tools_models" in first.findings[0].repairs[0].hint


def test_a_small_count_says_nothing_beside_a_call_or_where_the_server_keeps_the_history():
    assert play(counted(CALL, 20), body=described("chat")).rules == []
    body, stream = described("responses"), events("responses", FINE)
    stream[-1]["response"]["usage"]["input_tokens"] = 20
    assert play(stream, "responses", body=body).rules == ["tools-dropped"]
    assert play(stream, "responses", body=body | {"previous_response_id": "r0"}).rules == []


def test_an_overflow_that_comes_as_the_formats_own_event_passes_as_it_came():
    error = {"code": "context_length_exceeded", "message": "The input exceeds the context window."}
    failed = {"type": "response.failed", "response": {"object": "response", "status": "failed", "error": error}}
    assert play([failed], "responses").is_untouched


def test_a_count_that_fits_the_plain_functions_says_that_other_kinds_are_skipped():
    body, stream = described("responses"), events("responses", FINE)
    body["tools"][1:] = [{"type": "namespace", "name": "mcp__shop", "tools": body["tools"][1:]}]
    stream[-1]["response"]["usage"]["input_tokens"] = 260
    assert converse([stream], "responses", body=body).rules == ["tools-skipped"]


@pytest.mark.parametrize(("before", "count"), [(CALL, 20), (None, 2), (None, 400), (None, 0)])
def test_a_small_count_alone_proves_nothing(before, count):
    memory, body = Memory(), described("chat")
    if before:
        play(before, body=described("chat", "Another task."), memory=memory)
    heard = play(counted(FINE, count), body=body, memory=memory)
    assert (heard.requests, heard.findings) == ([body], [])


@pytest.mark.parametrize(
    ("words", "count", "warnings"), [(9000, 4096, 1), (9000, 2051, 1), (9000, 3333, 0), (9, 4096, 0)]
)
def test_a_cut_prompt_gets_one_warning(words, count, warnings):
    memory, body = Memory(), request_with("chat", [Said("user", "Go."), Said("assistant", "", (("c", *LEAKED_CALL),))])
    body["messages"] += request_with("chat", [Result("c", "read", "word " * words)])["messages"]
    findings = [each for _ in range(2) for each in play(counted(FINE, count), body=body, memory=memory).findings]
    assert ["OLLAMA_CONTEXT_LENGTH" in each.repairs[0].hint for each in findings] == [True] * warnings


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("quoted", "calls"),
    [
        ("print(default_api.read(path='notes.txt'))", [LEAKED_CALL]),
        ("call:default_api:read{path:<ctrl46>notes.txt<ctrl46>}", [LEAKED_CALL]),
        ("print(default_api.read(path='notes", []),
    ],
)
def test_a_whole_call_in_geminis_finish_message_is_recovered(stream, quoted, calls):
    end = {
        "candidates": [
            {"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": f"Malformed function call: {quoted}"}
        ]
    }
    heard = play([end] if stream else end, "gemini", stream)
    assert (heard.calls, len(heard.requests) == 1) == (calls, bool(calls))


def test_geminis_unexpected_call_is_asked_for_again():
    heard = converse([[{"candidates": [{"finishReason": "UNEXPECTED_TOOL_CALL"}]}], CALL], "gemini")
    assert (heard.calls, heard.rules) == ([LEAKED_CALL], ["no-call"])


@pytest.mark.parametrize("stream", [True, False])
def test_a_recovered_ollama_call_has_an_id_and_an_index(stream):
    lines = events_in("ollama", play(LEAK + LEAK.replace("notes", "other"), "ollama", stream).output)
    calls = [call for line in lines for call in line["message"].get("tool_calls", [])]
    assert ([call["function"]["index"] for call in calls], len({call["id"] for call in calls})) == ([0, 1], 2)


def test_a_count_that_has_room_for_the_tools_settles_it_for_the_model():
    for count, rules in ((1500, []), (0, ["tools-dropped"])):
        memory = Memory()
        play(counted(FINE, count), body=described("chat") | {"user": "u" * 5000}, memory=memory)
        assert play(counted(FINE, 20), body=described("chat", "Again."), memory=memory).rules == rules


@pytest.mark.parametrize("words", ["Image input is not supported", "'type' of tool must be 'function'"])
def test_what_goes_into_a_history_that_the_server_keeps_is_not_changed(words):
    body = with_images("responses", "ONE") | {"previous_response_id": "r", "tools": codex_request()["tools"][:1]}
    assert play(Refused(words), "responses", body=body).requests == [body]


@pytest.mark.parametrize(("first", "warnings"), [({"input_tokens": 11000}, 1), ({"cache_read_input_tokens": 7000}, 0)])
def test_the_last_count_of_a_stream_replaces_an_estimate_and_keeps_what_was_cached(first, warnings):
    stream = events("anthropic", FINE)
    stream[0]["message"]["usage"], stream[-2]["usage"] = first, {"input_tokens": 4096, "output_tokens": 2}
    assert play(stream, "anthropic", said="word " * 9000).rules == ["prompt-cut"] * warnings
