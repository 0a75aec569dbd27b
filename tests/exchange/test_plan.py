"""Which requests follow a refusal, which error arrives, and what is learnt for whom."""

import json
import random

import pytest
from rig.core import Driver, converse, play, through
from rig.histories import Result, Said, history_key, next_turn, request_with
from rig.replies import APIS, LEAK, LEAKED_CALL, RESET, Answer, Refused, chat_chunk, chunks, events, framed, tool

from mitm_toolrepair.exchange.job import Access, Memory

FINE, VAGUE, NO_ROLE = Answer("Fine."), Refused("Bad request."), Refused("unknown role: developer")
NO_RESULT = Refused("Not the same number of function calls and responses")
HI = Said("user", "Hi.")
CALLED = Said("assistant", "", (("c1", "read", {"path": "a"}),), "Hm.")
PROTECTED = {
    "chat": {"store": False, "provider": {"zdr": True}, "thinking": {"type": "enabled"}, "service_tier": "flex"},
    "responses": {"store": False, "safety_identifier": "s", "reasoning": {"effort": "high"}},
    "gemini": {"safetySettings": [{"category": "HARM"}]},
    "ollama": {"think": True},
    "anthropic": {
        "inference_geo": "us",
        "thinking": {"type": "enabled"},
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
    },
}


def instructed(ask="Hi.", **fields):
    return next_turn("chat", request_with("chat", [Said("developer", "Be brief."), Said("user", ask)], **fields))


def refusing(word, error):
    return lambda sent: error if word in json.dumps(sent) else FINE


def counts(script, bodies, api="chat"):
    """How many requests each takes, when they come in turn."""
    memory = Memory()
    return [len(converse(script, api, body=body, memory=memory).requests) for body in bodies]


def test_a_named_fault_of_form_is_learnt_for_the_model():
    bodies = [instructed(), instructed("Another task."), instructed(model="other")]
    assert counts(refusing("developer", NO_ROLE), bodies) == [2, 1, 2]


@pytest.mark.parametrize(
    ("word", "error"),
    [
        ("top_k", "Unknown parameter: 'top_k'"),
        ("tools", "gemma3:1b does not support tools"),
        ("image_url", "image input is not supported"),
    ],
)
def test_a_fix_that_loses_something_is_learnt_for_the_conversation(word, error):
    def body(ask):
        return request_with("chat", [Said("user", [{"type": "text", "text": ask}, {"type": "image_url"}])], top_k=1)

    bodies = [body("One."), next_turn("chat", body("One.")), next_turn("chat", body("Two.")), body("One.")]
    assert counts(refusing(f'"{word}"', Refused(error)), bodies) == [2, 1, 2, 2]


def test_a_harmless_fix_that_did_not_suffice_is_not_learnt_for_the_model():
    def body(ask):
        tools = [{"type": "web_search"}, {"type": "custom", "name": "apply_patch"}]
        return request_with("responses", [Said("user", ask)]) | {"tools": tools}

    memory, error = Memory(), Refused("Tool 'web_search' is not supported with reasoning.effort 'minimal'.")
    converse(refusing("web_search", error), "responses", body=body("One."), memory=memory)
    assert play(FINE, "responses", body=body("Two."), memory=memory).requests == [body("Two.")]


def test_a_guess_is_learnt_for_the_conversation():
    assert counts(refusing("developer", VAGUE), [instructed(), instructed(), instructed("Another task.")]) == [3, 1, 3]


@pytest.mark.parametrize("api", APIS)
def test_a_fault_in_one_history_is_learnt_for_the_conversation(api):
    def script(sent):
        return FINE if "No result was recorded" in json.dumps(sent) else NO_RESULT

    first, other = (request_with(api, [HI, Said("user", ask), CALLED, HI]) for ask in ("One.", "Two."))
    assert counts(script, [first, first, other], api) == [2, 1, 2]


def test_claude_codes_changing_header_does_not_change_the_conversation():
    bodies = [instructed() for _ in range(2)]
    for number, body in enumerate(bodies):
        body["messages"].insert(0, {"role": "system", "content": f"x-anthropic-billing-header: cch={number}"})
    assert counts(refusing("developer", VAGUE), bodies) == [3, 1]


def test_a_vague_error_that_passes_teaches_nothing():
    memory = Memory()
    heard = converse([VAGUE, FINE], body=instructed(), memory=memory)
    assert (heard.requests, heard.rules) == ([instructed()] * 2, ["as-sent"])
    assert play(FINE, body=instructed(), memory=memory).requests == [instructed()]


def test_a_refused_value_takes_no_other():
    error = Refused("Unsupported value: 'reasoning_effort' does not support 'xhigh' with this model.")
    memory, script = Memory(), refusing("xhigh", error)
    bodies = [instructed(reasoning_effort=effort) for effort in ("xhigh", "xhigh", "high")]
    sent = [converse(script, body=body, memory=memory).requests for body in bodies]
    assert [[each.get("reasoning_effort") for each in requests] for requests in sent] == [
        ["xhigh", None],
        [None],
        ["high"],
    ]


def test_reasoning_that_comes_after_a_foreign_signature_stays():
    memory, script = Memory(), refusing('"S"', Refused("Invalid `signature` in `thinking` block"))
    body = request_with("anthropic", [HI, CALLED, Result("c1", "read", "A")])
    converse(script, "anthropic", body=body, memory=memory)
    body["messages"] += [{"role": "assistant", "content": [{"type": "thinking", "thinking": "Own", "signature": "T"}]}]
    (sent,) = converse(script, "anthropic", body=body, memory=memory).requests
    assert '"T"' in json.dumps(sent)


def test_what_only_a_question_needed_is_not_learnt():
    memory = Memory()
    heard = converse(["Let me read the file.", NO_ROLE, Answer(calls=[LEAKED_CALL])], body=instructed(), memory=memory)
    assert heard.calls == [LEAKED_CALL]
    assert play(FINE, body=instructed(), memory=memory).requests == [instructed()]


def test_only_the_latest_models_are_remembered():
    bodies = [instructed(model=f"m{number}") for number in (*range(257), 256, 0)]
    assert counts(refusing("developer", NO_ROLE), bodies)[-3:] == [2, 1, 2]


def test_a_learnt_fix_that_is_refused_is_dropped():
    memory = Memory()
    converse(refusing("developer", NO_ROLE), body=instructed(), memory=memory)
    assert [len(converse(refusing("system", VAGUE), body=instructed(), memory=memory).requests) for _ in range(2)] == [
        3,
        1,
    ]


def test_a_learnt_fix_is_not_blamed_for_an_error_that_none_can_cure():
    converse(refusing("developer", NO_ROLE), body=instructed(), memory=(memory := Memory()))
    assert converse([Refused("No credit.", 402)], body=instructed(), memory=memory).rules == ["provider-error"]


def test_a_rewrite_of_toolrepairs_own_is_taken_back():
    memory, tools = Memory(), {"t": tool(a={"type": "string", "pattern": "^a$"})}
    script = refusing('"a"}', Refused("Pattern must start with '^' and end with '$'", 500))
    assert [len(converse(script, tools=tools, model="glm-5", memory=memory).requests) for _ in range(2)] == [2, 1]


def test_without_a_cause_the_same_request_comes_first_and_lossy_fixes_last():
    heard = play(VAGUE, body=request_with("chat", [Said("developer", "Be brief."), HI, HI]))
    assert [" ".join(message["role"] for message in each["messages"]) for each in heard.requests[:4]] == [
        *("developer user user", "developer user user", "system user user", "system user assistant user")
    ]


def test_the_agents_own_retry_is_not_guessed_at_again():
    assert counts(lambda _: VAGUE, [instructed()] * 2) == [4, 1]


def test_the_same_request_is_guessed_at_again_after_two_minutes():
    memory = Memory()
    assert [len(play(VAGUE, body=instructed(), memory=memory, now=now).requests) for now in (0.0, 200.0)] == [4, 4]


def test_one_error_that_was_sent_once_does_not_stop_the_next_from_being_mended():
    memory = Memory()
    play(Refused("Slow down.", 429), body=instructed(), memory=memory)
    assert not converse(refusing("developer", VAGUE), body=instructed(), memory=memory).is_error


def test_nothing_is_guessed_about_a_question():
    heard = converse(["Let me read the file.", VAGUE], body=instructed())
    assert (heard.text, len(heard.requests)) == ("Let me read the file.", 2)


def test_only_an_error_about_the_request_invites_guessing():
    assert [len(play(Refused(NO_RESULT.message, status)).requests) for status in (400, 404)] == [2, 1]


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
def test_an_error_after_the_head_arrives_in_an_event(api):
    opening = (chunks(api, FINE)[0], 4.0, RESET)
    heard = converse([opening, Refused("Slow down.", 429)], api)
    assert heard.status == 200 and b"Slow down." in heard.output.rpartition(b"data: ")[2]


@pytest.mark.parametrize("api", ["anthropic", "responses"])
def test_an_error_event_of_a_later_attempt_does_not_open_the_stream_again(api):
    start, error = events(api, FINE)[0], {"type": "error", "error": {"message": "Slow down.", "code": 429}}
    heard = converse([(*framed(api, [start]), 4.0, RESET), [start, error]], api)
    assert heard.is_error and heard.output.count(f"event: {start['type']}".encode()) == 1


def test_a_stream_that_ends_early_ends_as_it_came_unless_a_call_was_withheld():
    for answer, is_broken in (
        (Answer("Well, then, so far."), False),
        (Answer("Well.", calls=[("bash", '{"command": "l')]), True),
    ):
        driver = Driver()
        through(driver, chunks("chat", answer)[:-2])
        assert driver.is_broken == is_broken


def test_a_body_that_breaks_off_is_an_error_and_no_half_body():
    heard = play((b'{"choices": [{"mess', RESET), stream=False)
    assert heard.status == 502 and "broke" in json.loads(heard.output)["error"]["message"]


def test_if_nothing_works_the_agent_gets_the_first_error():
    heard = converse([NO_ROLE, VAGUE, VAGUE, VAGUE], body=instructed())
    assert (heard.status, heard.output, heard.outcomes) == (400, NO_ROLE.body, ["refused"])


@pytest.mark.parametrize("second", [Refused("Slow down.", 429), Refused("No credit.", 402)])
def test_another_kind_of_error_reaches_the_agent(second):
    heard = converse([NO_ROLE, second], body=instructed())
    assert (heard.status, heard.output) == (second.status, second.body)


@pytest.mark.parametrize("error", [Refused(NO_ROLE.message, 401), Refused(NO_ROLE.message, 413), Refused("Flagged.")])
def test_what_no_fix_can_help_is_sent_once(error):
    heard = converse([error], body=instructed())
    assert (heard.status, heard.output) == (error.status, error.body)


@pytest.mark.parametrize(
    ("api", "pointer"), [("anthropic", {"thread": {"type": "continue"}}), ("responses", {"previous_response_id": "r"})]
)
@pytest.mark.parametrize("answer", [NO_RESULT, VAGUE, Answer("Let me read the file."), Answer(), Answer(LEAK)])
def test_a_history_that_the_server_keeps_is_sent_once_as_it_is(api, pointer, answer):
    body = request_with(api, [Result("c:1", "read", "A")], model="kimi", **pointer)
    heard = converse([answer], api, body=body)
    assert heard.is_untouched and heard.requests == [body]


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
def test_an_error_after_the_opening_event_is_a_refusal_too(api):
    error = {"type": "error", "error": {"message": NO_RESULT.message}}
    heard = converse([[events(api, FINE)[0], error], FINE], api, body=request_with(api, [HI, CALLED, HI]))
    assert heard.output == b"".join(chunks(api, Answer("Fine.", number=2)))


def test_geminis_missing_signature_is_a_refusal_too():
    stop = {"candidates": [{"finishReason": "MISSING_THOUGHT_SIGNATURE"}]}
    body = request_with("gemini", [HI, CALLED, Result("c1", "read", "A")])
    assert converse([[stop], FINE], "gemini", body=body).rules == ["signature-missing"]


def test_an_error_after_the_reply_has_begun_is_passed_on():
    sent = framed("chat", [chat_chunk({"content": "Well, then "}), {"error": NO_ROLE.message}])
    driver = Driver(body=instructed(), access=Access.RESEND)
    assert (through(driver, sent), len(driver.requests)) == (b"".join(sent), 1)


def test_observing_says_what_it_would_have_tried_and_changes_nothing():
    heard = converse([NO_ROLE], body=instructed(), options={"observe": "true"})
    assert (heard.status, heard.findings[0].repairs[0].hint.partition(":")[0]) == (400, "would be tried")
    cut = events("chat", Answer(calls=[("bash", '{"command": "ls')]))[:-2]
    driver = Driver(options={"observe": "true"})
    assert through(driver, framed("chat", cut)) == b"".join(framed("chat", cut)) and driver.is_finished


def test_a_signed_request_is_neither_changed_nor_sent_again():
    body = request_with("chat", [HI, CALLED, HI], model="kimi-k2")
    assert converse([NO_RESULT], body=body, access=Access.READ).requests == [body]


def random_answer(chance, api, stream):
    cut = '{"command": "rm -rf CUT'
    answers = [
        *(Answer(), Answer(reasoning="Hm."), Answer("Let me read the file.", "Hm."), FINE, Answer(f"Well.\n{LEAK}")),
        *(Answer("Here.", "Hm.", [LEAKED_CALL]), Answer(calls=[("read", {})]), Answer(LEAK[:50], stop="length")),
    ]
    if api in ("chat", "responses") or (api == "anthropic" and stream):
        answers += [Answer("Cleaning.", calls=[("bash", cut)], stop="length"), Answer(calls=[("bash", cut)])]
    if api in ("chat", "anthropic"):
        answers.append(Answer("One moment.", stop="tools"))
    if chance.random() < 0.35:
        return chance.choice([VAGUE, VAGUE, NO_ROLE, NO_RESULT, Refused("Slow down.", 429), Refused("Busy.", 503)])
    steps = chunks(api, chance.choice(answers), stream)
    place = chance.randrange(max(len(steps) - 1, 1))
    error = framed(api, [{"type": "error", "error": {"message": "Overloaded", "code": 503}}]) if stream else [RESET]
    return tuple(
        chance.choice(
            [steps, steps, [*steps[:place], 5, *steps[place:]], [*steps[:place], RESET], steps[:place] + error]
        )
    )


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [True, False])
def test_any_sequence_of_outcomes_keeps_the_budget_the_format_and_what_is_protected(api, stream):
    """`converse` reads the reply as a strict client, and fails on any action out of its order."""
    chance, lengths = random.Random(f"{api}{stream}"), set()
    steps = [HI, Said("developer", "Be brief."), CALLED, HI, HI]
    body = request_with(api, steps, stream=stream, **PROTECTED[api])
    for _ in range(150):
        heard = converse(lambda _: random_answer(chance, api, stream), api, stream, body=body)
        lengths.add(len(heard.requests))
        assert b"CUT" not in heard.output
        assert heard.calls in ([], [LEAKED_CALL], [("read", {})])
        for sent in heard.requests:
            assert {key: sent.get(key) for key in PROTECTED[api]} == PROTECTED[api]
            assert ('"S"' in json.dumps(sent[history_key(api)])) == ('"S"' in json.dumps(body))
    assert max(lengths) in (4, 5) and len(lengths) >= 4
