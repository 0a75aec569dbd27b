"""Replies that would stop the agent: when the model is asked again, how, and what the agent gets."""

import json

import pytest
from rig.core import Driver, converse, events_in, every_format, hear, play, through
from rig.histories import Result, Said, history_key, request_with
from rig.replies import APIS, LEAK, LEAKED_CALL, Answer, Refused, chat_chunk, chunks, events, framed

from mitm_toolrepair.exchange.job import Access, Memory

CALL = Answer("Again.", calls=[LEAKED_CALL])
ANNOUNCEMENT = "Let me read the file."
HERMES = '{"name": "read", "arguments": {"path": "a"}}'
GRAMMAR_KEYS = ("response_format", "text", "format")


@every_format
@pytest.mark.parametrize(
    ("first", "kind", "text"),
    [
        (Answer(), "empty", ""),
        (Answer(reasoning="I should read it."), "empty", ""),
        (Answer(f"Reading.\n{LEAK[:50]}", stop="length"), "cut-off", "Reading.\n"),
        (Answer(f"Reading.\n{LEAK.replace('=read', '=cat')}"), "unusable", "Reading.\n"),
        (Answer("Reading.", calls=[("read", {})]), "unusable", "Reading."),
        (Answer(f"```json\n{HERMES}\n```"), "unusable", None),
        (Answer(ANNOUNCEMENT), "announced", ANNOUNCEMENT),
    ],
)
def test_the_agent_gets_one_good_reply(api, stream, first, kind, text):
    heard = converse([first, CALL], api, stream)
    assert (heard.calls, heard.outcomes[-1], heard.rules[-1]) == ([LEAKED_CALL], "rescued", kind)
    assert heard.text.split() == [*(first.text if text is None else text).split(), "Again."]
    assert len(converse([first], api, stream, options={"ask_again": f"-{kind}"}).requests) == 1


@pytest.mark.parametrize(
    ("api", "first", "asked"),
    [
        ("chat", Answer("Hm.", stop="tools"), {}),
        ("anthropic", Answer("Hm.", stop="tools"), {}),
        ("chat", Answer("It is 4."), {"tool_choice": "required"}),
        ("gemini", [{"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}], {}),
    ],
)
def test_a_call_that_was_promised_is_asked_for(api, first, asked):
    heard = converse([first, CALL], api, **asked)
    assert (heard.calls, heard.rules[-1]) == ([LEAKED_CALL], "no-call")


@pytest.mark.parametrize(
    "text",
    [
        "The import is wrong. Now I'll fix it.",
        "That failed, so let me try another way.",
        "Next, the tests:",
        "I need to check the config first.",
        "好的，让我先看一下这个文件。",
        "Why does it fail? Let me check the log.",
        "If the file is missing, it crashes. Let me add a guard for when it is.",
        "I'll read the file. Then I'll fix it.",
    ],
)
def test_announcements(text):
    assert converse([text, CALL]).calls == [LEAKED_CALL]


@pytest.mark.parametrize(
    "answer",
    [
        "All three tests pass.",
        "Shall I read the file?",
        "Let me know if you need more.",
        "I'll run the migration once you confirm.",
        "I will wait for your answer.",
        "I won't delete that folder.",
        "Please paste the error here:",
        "Next steps:\n- I will add tests",
        "Shall I delete build/? I'll proceed with your OK.",
        "Is the copy safe to drop?\n\nI'll remove it.",
        "Restart the server and I'll run the tests.",
        "Restart the server. Then I'll run the tests.",
        "I'll merge it as soon as the build passes.",
        "Say the word.\nI'll start with the first step.",
        "I'll bear that in mind.",
        "```\nLet me read it.",
        "如果你需要，我可以继续修改。",
        f"Do not run this:\n{LEAK}",
        Answer(ANNOUNCEMENT, stop="length"),
        Answer(calls=[("read", {"path": "a", "limit": "many"})]),
        Answer(ANNOUNCEMENT, calls=[LEAKED_CALL]),
        [chat_chunk({}, "content_filter"), "[DONE]"],
        [chat_chunk({"refusal": "I cannot."}), chat_chunk({}, "stop"), "[DONE]"],
    ],
)
def test_a_reply_that_is_no_stall_is_asked_for_once(answer):
    assert converse([answer]).is_untouched


@pytest.mark.parametrize(
    ("api", "setup"),
    [
        ("chat", {"tools": {}}),
        ("chat", {"tool_choice": "none"}),
        ("chat", {"n": 2}),
        ("chat", {"access": Access.READ}),
        ("chat", {"options": {"observe": "true"}}),
        ("chat", {"messages": [{"role": "assistant", "content": "It is"}]}),
    ],
)
def test_some_requests_are_never_sent_twice(api, setup):
    assert converse([Answer()], api, **setup).is_untouched


@pytest.mark.parametrize("api", APIS)
def test_the_second_request_is_the_first_and_the_models_turn_and_a_note(api):
    first, second = converse([f"Reading.\n{LEAK.replace('=read', '=cat')}", CALL], api).requests
    second = {name: value for name, value in second.items() if name not in GRAMMAR_KEYS}
    key = history_key(api)
    *before, turn, note = second[key]
    assert second | {key: before} == first
    assert "Reading." in json.dumps(turn) and turn["role"] in ("assistant", "model")
    assert "read, write, bash" in json.dumps(note) and "you may stop" in json.dumps(note)


def test_signed_reasoning_goes_back_with_the_models_turn():
    stream = events("anthropic", Answer(ANNOUNCEMENT, "Hm."))
    stream.insert(
        3, {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": "S"}}
    )
    turn = converse([stream, CALL], "anthropic").requests[1]["messages"][-2]
    assert turn["content"][0] == {"type": "thinking", "thinking": "Hm.", "signature": "S"}


def test_a_second_call_keeps_its_signature():
    second = events("gemini", Answer(calls=[LEAKED_CALL]))
    second[0]["candidates"][0]["content"]["parts"][0]["thoughtSignature"] = "S2"
    *_, part = events_in("gemini", converse([ANNOUNCEMENT, second], "gemini").output)[-1]["candidates"][0]["content"][
        "parts"
    ]
    assert (part["functionCall"]["name"], part["thoughtSignature"]) == ("read", "S2")


def test_the_second_answer_passes_the_same_gates_and_repairs():
    assert converse([ANNOUNCEMENT, LEAK.replace("=path", "=file")]).calls == [LEAKED_CALL]
    assert converse([ANNOUNCEMENT, LEAK], said=LEAK).is_untouched


def test_the_second_request_goes_through_the_learnt_fixes():
    history = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Hi."}]
    heard = converse([Refused("unknown role: developer"), ANNOUNCEMENT, CALL], messages=history)
    assert (heard.calls, heard.requests[2]["messages"][0]["role"]) == ([LEAKED_CALL], "system")


@every_format
@pytest.mark.parametrize("second", [Answer("I have finished."), Answer(ANNOUNCEMENT), Refused("Busy.", 503)])
def test_if_the_second_answer_is_no_better_the_first_stands(api, stream, second):
    heard = converse([ANNOUNCEMENT, second], api, stream)
    assert (heard.text, heard.calls, heard.status, heard.outcomes) == (ANNOUNCEMENT, [], 200, ["stalled"])


def test_nothing_is_taken_from_a_second_answer_that_was_filtered():
    *start, _, done = events("chat", CALL)
    assert converse([ANNOUNCEMENT, [*start, chat_chunk({}, "content_filter"), done]]).is_untouched


def test_markup_that_was_only_shown_is_no_announcement():
    assert converse([f"Let me read it. {LEAK}".replace("\n", "")], said=LEAK.replace("\n", "")).is_untouched
    assert converse(
        ['Let me read it: <function=read>{"path": "a"}</function>'], options={"grammars": "none"}
    ).is_untouched


def test_an_empty_answer_is_asked_for_twice():
    assert converse([Answer(), Answer(), CALL]).calls == [LEAKED_CALL]
    assert len(converse(lambda _: Answer()).requests) == 3


@pytest.mark.parametrize(
    ("api", "counts"),
    [
        ("chat", ['"prompt_tokens":3', '"completion_tokens":16', '"total_tokens":19']),
        ("anthropic", ['"input_tokens":3', '"output_tokens":16']),
        ("responses", ['"input_tokens":3', '"output_tokens":16', '"total_tokens":19']),
        ("ollama", ['"eval_count":16']),
    ],
)
@pytest.mark.parametrize("stream", [True, False])
def test_output_tokens_are_summed_and_input_tokens_are_not(api, stream, counts):
    output = converse([ANNOUNCEMENT, CALL], api, stream).output.decode().replace(" ", "")
    assert all(count in output for count in counts)


def test_useless_questions_pause_their_kind_for_a_while():
    memory = Memory()

    def attempt(first=ANNOUNCEMENT, **setup):
        return converse([first, "Done."], memory=memory, **setup)

    *_, third = attempt(), attempt(), attempt()
    assert "paused" in third.rules
    assert [len(each.requests) for each in (attempt(), attempt(Answer()), attempt(model="other"))] == [1, 2, 2]
    assert len(attempt(now=601.0).requests) == 2


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_endless_empty_tool_stops_end_in_an_error_that_no_agent_retries(api):
    memory = Memory()
    statuses = [converse(lambda _: Answer(stop="tools"), api, False, memory=memory).status for _ in range(4)]
    assert statuses == [502, 502, 400, 400]
    assert converse([CALL], api, memory=memory).calls == [LEAKED_CALL]
    assert converse(lambda _: Answer(stop="tools"), api, False, memory=memory).status == 502


@pytest.mark.parametrize("api", APIS)
def test_the_first_text_streams_and_keep_alives_bridge_the_wait(api):
    driver = Driver(api, access=Access.RESEND)
    first = through(
        driver, chunks(api, Answer(ANNOUNCEMENT + " ", step=99) if api != "gemini" else Answer(ANNOUNCEMENT))
    )
    waiting = driver.wait(3.5)
    assert b"Let me" in first + waiting and len(events_in(api, waiting)) in (1, 3)
    assert hear(api, first + waiting + driver.begin() + through(driver, chunks(api, CALL))).calls == [LEAKED_CALL]
    assert not driver.wait(9)


@pytest.mark.parametrize("api", APIS)
def test_keep_alives_come_only_while_something_is_held(api):
    driver, sent = Driver(api), chunks(api, Answer(f"Plain words. \n{LEAK}", step=13))
    at = next(n for n, chunk in enumerate(sent) if b"Plain words." in chunk) + 1
    b"".join(map(driver.feed, sent[:at]))
    assert not driver.wait(5)
    b"".join(map(driver.feed, sent[at : at + 2]))
    assert len(events_in(api, driver.wait(2.5))) in (2, 3)


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
@pytest.mark.parametrize("stop", ["tools", "stop", "length"])
@pytest.mark.parametrize("cut", ['{"command": "rm -rf build', '{"command": "ls"', '"{\\"command\\": \\"rm -rf /tm"'])
def test_a_cut_off_call_is_withheld_and_the_calls_before_it_go_out(api, stop, cut):
    answer = Answer(calls=[LEAKED_CALL, ("bash", cut)], stop=stop)
    assert play(answer, api).calls == [LEAKED_CALL]


def test_a_cut_off_call_is_withheld_when_the_connection_breaks():
    driver = Driver()
    sent = framed("chat", events("chat", Answer("Cleaning.", calls=[("bash", '{"command": "rm -rf build')]))[:-2])
    output = b"".join(map(driver.feed, sent)) + driver.abort()
    assert driver.is_broken and b"Cleanin" in output and b"tool_calls" not in output


def signed(api, answer, signature):
    """The events of an answer whose reasoning is signed, and followed by a redacted block in Messages."""
    stream = json.loads(json.dumps(events(api, answer)))
    if api == "responses":
        return json.loads(
            json.dumps(stream).replace('"summary": []', f'"summary": [], "encrypted_content": "{signature}"')
        )
    end = next(n for n, event in enumerate(stream) if event["type"] == "content_block_stop")
    redacted = {"type": "content_block_start", "index": 1, "content_block": {"type": "redacted_thinking", "data": "R"}}
    mark = {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": signature}}
    later = [event | {"index": event["index"] + 1} if "index" in event else event for event in stream[end + 1 :]]
    return [*stream[:end], mark, stream[end], redacted, stream[end] | {"index": 1}, *later]


def test_signed_reasoning_keeps_its_order_and_what_was_signed_after_the_note_is_left_out():
    first, second = Answer(ANNOUNCEMENT, "First."), Answer(reasoning="Second.", calls=[LEAKED_CALL])
    heard = converse([signed("anthropic", first, "S1"), signed("anthropic", second, "S2")], "anthropic")
    assert (heard.reasoning, heard.calls, b"S2" in heard.output) == ("First.", [LEAKED_CALL], False)
    turn = heard.requests[1]["messages"][-2]["content"]
    assert [block["type"] for block in turn] == ["thinking", "redacted_thinking", "text"]


@pytest.mark.parametrize("stream", [True, False])
def test_a_second_responses_answer_keeps_its_items(stream):
    second = json.dumps(events("responses", Answer("Searching."), stream))
    second = json.loads(second.replace('"m1"', '"m2"').replace('"r1"', '"r2"'))
    search = {"type": "tool_search_call", "id": "ts1", "execution": "client", "arguments": {}}
    (second[-1]["response"] if stream else second)["output"].append(search)
    driver = Driver("responses", stream, access=Access.RESEND)
    output = through(driver, chunks("responses", Answer(ANNOUNCEMENT), stream)) + driver.begin()
    output += through(driver, framed("responses", second) if stream else [json.dumps(second).encode()])
    response = events_in("responses", output)[-1]["response"] if stream else json.loads(output)
    assert (response["id"], [item["id"] for item in response["output"]]) == (
        "r1" if stream else "r2",
        ["m1", "m2", "ts1"],
    )


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("script", "stored", "added"), [([ANNOUNCEMENT, CALL], "r2", 0), ([LEAK], "r1", 1)])
def test_a_client_can_go_on_from_a_response_that_was_joined_or_repaired(stream, script, stored, added):
    memory = Memory()
    output = converse(script, "responses", stream, memory=memory).output
    response = events_in("responses", output)[-1]["response"] if stream else json.loads(output)
    call = {key: value for key, value in response["output"][-1].items() if key != "id"}
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "A"}
    (sent,) = play("Done.", "responses", previous_response_id=response["id"], input=[result], memory=memory).requests
    assert (sent["previous_response_id"], sent["input"]) == (stored, [call] * added + [result])


def test_after_signed_reasoning_a_later_answers_is_left_out():
    first, second = Answer(reasoning="First."), Answer(reasoning="Second.", calls=[LEAKED_CALL])
    heard = converse([signed("anthropic", first, "S1"), signed("anthropic", second, "S2")], "anthropic")
    assert heard.requests[0] == heard.requests[1]
    assert (heard.calls, b"S1" in heard.output, b"S2" in heard.output) == ([LEAKED_CALL], True, False)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("form", "is_kept"), [("anthropic-claude-v1", False), ("google-gemini-v1", True)])
def test_a_later_answers_reasoning_details_are_left_out_unless_its_call_needs_them(stream, form, is_kept):
    def detailed(answer, signature):
        details = json.dumps([{"text": "Hm.", "signature": signature, "format": form}])
        written = json.dumps(events("chat", answer, stream))
        return json.loads(written.replace('"role":', f'"reasoning_details": {details}, "role":'))

    heard = converse([detailed(Answer(ANNOUNCEMENT), "S1"), detailed(CALL, "S2")], stream=stream)
    assert (heard.calls, b"S1" in heard.output, b"S2" in heard.output) == ([LEAKED_CALL], True, is_kept)


@pytest.mark.parametrize(("repeats", "is_mended"), [(4, True), (3, False)])
def test_a_signature_that_a_loops_note_has_spoilt_is_mended(repeats, is_mended):
    steps = [Said("user", "Go.")]
    for n in range(repeats):
        steps += [Said("assistant", "", ((f"c{n}", "now", {}),)), Result(f"c{n}", "now", "1")]
    steps += [Said("assistant", "Done.", thought="Signed after the note."), Said("user", "More.")]
    error = Refused("messages.9.content.0: this `thinking` block is bound to a different conversation")
    heard = converse([error, CALL], "anthropic", body=request_with("anthropic", steps))
    assert (heard.is_error, "Signed after" in json.dumps(heard.requests[-1])) == (not is_mended, not is_mended)


def test_reasoning_that_has_lost_its_call_does_not_spoil_the_next_request():
    memory, cut = Memory(), Answer(reasoning="Hm.", calls=[("bash", '{"command": "l')], stop="length")
    heard = converse([signed("responses", cut, "S"), CALL], "responses", memory=memory)
    items = events_in("responses", heard.output)[-1]["response"]["output"]
    history = [{"role": "user", "content": "Go on."}, *items, {"role": "user", "content": "More."}]
    (sent,) = play("Done.", "responses", input=history, memory=memory).requests
    assert (items[0]["type"], sent["input"]) == ("reasoning", [history[0], *history[2:]])


def test_a_second_chat_answer_keeps_its_reasoning_and_the_first_ones_id_and_role():
    second = [event | {"id": "c2"} for event in events("chat", Answer(reasoning="Hm.", calls=[LEAKED_CALL]))[:-1]]
    heard = converse([ANNOUNCEMENT, [*second, "[DONE]"]])
    assert (heard.reasoning, heard.calls, heard.output.count(b'"role"')) == ("Hm.", [LEAKED_CALL], 1)


def test_a_joined_gemini_array_is_one_array():
    first, second = ([json.dumps(events("gemini", each)).encode()] for each in (Answer(ANNOUNCEMENT), CALL))
    driver = Driver("gemini", access=Access.RESEND)
    output = through(driver, first) + driver.begin() + through(driver, second)
    assert hear("gemini", b"".join(framed("gemini", json.loads(output)))).calls == [LEAKED_CALL]


@pytest.mark.parametrize("last", [CALL, Answer()])
@pytest.mark.parametrize("stream", [True, False])
def test_a_reported_cost_adds_up(stream, last):
    def priced(answer):
        return json.loads(
            json.dumps(events("chat", answer, stream)).replace('"total_tokens"', '"cost": 0.5, "total_tokens"')
        )

    heard = converse(list(map(priced, [Answer(), Answer(), last, last])), stream=stream)
    assert f'"cost":{len(heard.requests) / 2}'.encode() in heard.output


def test_cached_and_thought_tokens_are_counted():
    def asked(api, old, new):
        driver = Driver(api, False, access=Access.RESEND)
        through(driver, chunks(api, Answer(ANNOUNCEMENT), False))
        driver.begin()
        through(driver, [chunks(api, CALL, False)[0].replace(old, new + old)])
        return driver.report.asking

    assert asked("anthropic", b'"input_tokens"', b'"cache_read_input_tokens": 152000, ').input_tokens == 152003
    assert asked("gemini", b'"totalTokenCount"', b'"thoughtsTokenCount": 70, ').output_tokens == 70


def test_a_question_counts_if_the_agent_hangs_up():
    driver = Driver(access=Access.RESEND)
    through(driver, chunks("chat", Answer(ANNOUNCEMENT)))
    driver.exchange.close()
    assert driver.report.asking.times == 1


def test_a_question_that_is_refused_is_not_held_against_its_kind():
    memory = Memory()
    assert [len(converse([ANNOUNCEMENT, Refused("Wait.", 429)], memory=memory).requests) for _ in range(5)] == [2] * 5


def test_a_reply_that_the_agent_goes_on_from_is_no_stall():
    stream = events("responses", Answer(ANNOUNCEMENT))
    stream[-1]["response"]["end_turn"] = False
    assert converse([stream], "responses").is_untouched
    assert converse([ANNOUNCEMENT], "anthropic", stop_sequences=["Observation"]).is_untouched


def test_the_first_answer_stands_if_the_second_never_comes():
    driver, sent = Driver(access=Access.RESEND), chunks("chat", Answer(ANNOUNCEMENT))
    output = through(driver, sent) + driver.wait(299)
    assert not driver.is_finished
    assert hear("chat", output + driver.wait(2)).text == ANNOUNCEMENT and driver.is_finished


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_endless_tool_stops_in_a_stream_that_has_begun_end_with_a_message(api):
    memory = Memory()
    heard = [play(Answer("One moment.", stop="tools"), api, memory=memory) for _ in range(4)]
    assert [each.is_error for each in heard] == [True, True, False, False]
    assert all("toolrepair: the model keeps stopping" in each.text for each in heard[2:])


@pytest.mark.parametrize(
    ("ask", "reply", "requests"),
    [
        ("Plan it, and do not change anything.", "Let me read the file.", 1),
        ("Tidy up, but never delete.", "I'll remove the old files.", 1),
        ("Tidy up, but never delete.", "Let me read the file.", 2),
        ("Tidy up.", "I'll remove the old files.", 2),
        ("Tidy up, but never delete.", "Let me remove the old files.", 1),
        ("What will you do?", "I'll remove the old files.", 1),
        ("Tidy up.", "Over to you. I'll remove the old files.", 1),
        ("Tidy up.", "The old files go as well:", 2),
        ("Tidy up.", "For you there are these:", 1),
        ("Tidy up.", "I'll remove the old files if the tests pass.", 1),
        ("Tidy up.", "Is it stale? Let me check the log.", 2),
        ("Tidy up.", "Is it stale? Let me remove it.", 1),
        ("Tidy up.", "Do you need it? Let me check the log.", 1),
        ("Tidy up.", "Then it is done.", 1),
        ("Tidy up.", "Done.\n***", 1),
    ],
)
def test_what_the_user_forbade_is_not_asked_for(ask, reply, requests):
    assert len(converse([reply, CALL], messages=[{"role": "user", "content": ask}]).requests) == requests


@pytest.mark.parametrize(("reply", "requests"), [("Now let me fix the rest.", 2), ("I'll remove the rest.", 1)])
def test_work_that_is_under_way_goes_on_although_something_was_forbidden(reply, requests):
    steps = [
        Said("user", "Tidy up, but never push."),
        Said("assistant", "", (("c", "now", {}),)),
        Result("c", "now", "1"),
    ]
    assert len(converse([reply, CALL], body=request_with("chat", steps)).requests) == requests


@pytest.mark.parametrize("reply", ["", ANNOUNCEMENT])
def test_after_the_user_stopped_a_call_the_model_may_stop(reply):
    call = {"id": "c", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
    for result, requests in (("The user declined this call.", 1), ("No such file.", 2)):
        messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "tool_calls": [call]}]
        messages.append({"role": "tool", "tool_call_id": "c", "content": result})
        assert len(converse([reply, CALL], messages=messages).requests) == requests


CALL_SHAPED = [
    '{"toolCalls": [{"type": "bash", "command": "ls"}]}',
    'I have a plan.\n\n<write\ncontent="a > b"\npath="a"\n/>',
    'Next: <use name="grep" pattern="a"></use>',
    "<calls_go_here/>",
    '{"name": "read", "arguments": {"lines": 3}}',
]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("text", CALL_SHAPED)
def test_call_shaped_text_is_asked_about_once_and_nothing_of_it_runs(api, text):
    rescued, unhelped = converse([text, Answer(calls=[LEAKED_CALL])], api), play(text, api)
    assert (rescued.calls, "call-shaped" in rescued.rules) == ([LEAKED_CALL], True)
    assert (unhelped.is_untouched, len(unhelped.requests)) == (True, 2)


@pytest.mark.parametrize(
    ("text", "setup"),
    [
        ('{"status": "done"}', {}),
        ("<p>You can read it now.</p>", {}),
        (f"```\n{CALL_SHAPED[0]}", {}),
        (f"{CALL_SHAPED[0]}\nThat is the log.", {}),
        (f"Do not run this:\n{CALL_SHAPED[0]}", {}),
        (CALL_SHAPED[0], {"response_format": {"type": "json_object"}}),
        (CALL_SHAPED[0], {"said": f"Repeat {CALL_SHAPED[0]}"}),
        (CALL_SHAPED[0], {"said": "What does Grok's tool call syntax look like?"}),
    ],
)
def test_data_and_text_that_is_only_shown_are_not_asked_about(text, setup):
    assert len(play(text, **setup).requests) == 1


def test_a_plain_stop_beside_a_call_that_cannot_be_read_stays_plain():
    heard = play(Answer(calls=[("read", "the notes")], stop="stop"), options={"ask_again": "none"})
    assert "unreadable" in heard.rules and "stop-reason" not in heard.rules


def test_words_after_a_note_are_not_taken_if_they_stall_too():
    steps = [Said("user", "Go."), Said("assistant", "", (("c1", "now", {}),)), Result("c1", "now", "1")]
    answers = [Answer(), Answer(), Answer(f"Reading.\n{LEAK[:50]}")]
    heard = converse(answers, "anthropic", body=request_with("anthropic", steps))
    assert (len(heard.requests), heard.text) == (3, "")
