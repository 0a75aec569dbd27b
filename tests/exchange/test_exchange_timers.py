"""The agent sees how the provider is doing: keep-alives, long calls, and failures that pass."""

import json
import random

import pytest
from rig.core import Driver, converse, events_in, hear, play, through
from rig.histories import Said, request_with
from rig.replies import (
    APIS,
    LEAK,
    LEAKED_CALL,
    RESET,
    STRINGS,
    TOOLS,
    Answer,
    Refused,
    chunks,
    events,
    framed,
    request,
    tool,
)

from mitm_toolrepair.exchange.job import Access, Memory
from mitm_toolrepair.turn.turn import Turn

CALL, BUSY = Answer(calls=[LEAKED_CALL]), Refused("The server is overloaded.", 503)
TEXT = "".join(f'line {n}: "é😀" \\ \t\n' for n in range(60))
WRITE = ("write", {"path": "a.txt", "content": TEXT})
WITH_PATCH = request("responses") | {"tools": [{"type": "custom", "name": "apply_patch"}]}

with_pieces = pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])


def slowly(api, answer, seconds=20):
    pieces = chunks(api, answer)
    return tuple(step for piece in pieces for step in (piece, seconds / len(pieces)))


def early_and_all(api, steps, **setup):
    """What the agent has when four fifths have come, and all that it gets."""
    driver, cut = Driver(api, access=Access.RESEND, **setup), len(steps) * 4 // 5
    early = b"".join(driver.feed(step) if isinstance(step, bytes) else driver.wait(step) for step in steps[:cut])
    return early, early + through(driver, steps[cut:])


@pytest.mark.parametrize("api", APIS)
def test_keep_alives_stop_when_the_provider_does(api):
    driver, sent = Driver(api), chunks(api, Answer(f"Plain words. \n{LEAK}", step=13))
    at = next(n for n, chunk in enumerate(sent) if b"Plain words." in chunk) + 3
    b"".join(map(driver.feed, sent[:at]))
    assert len(events_in(api, driver.wait(3600))) == 1
    assert len(events_in(api, driver.feed(sent[at]) + driver.wait(3600))) in (1, 2)


def test_keep_alives_for_a_retry_that_does_not_begin_are_bounded():
    driver = Driver(access=Access.RESEND)
    through(driver, [*chunks("chat", Answer(reasoning="Hm, well."))[:2], RESET])
    assert 50 < len(events_in("chat", driver.wait(3600))) <= 60


@with_pieces
@pytest.mark.parametrize(
    "arguments",
    [
        WRITE[1],
        {"file_path": "a.txt", "content": TEXT},
        {"content": TEXT, "filePath": "a.txt"},
        json.dumps(WRITE[1], ensure_ascii=False, indent=1)[:-2] + ",}",
    ],
)
def test_a_long_call_streams_and_is_still_repaired(api, arguments):
    early, whole = early_and_all(api, slowly(api, Answer("Writing.\n\n", calls=[("write", arguments)])))
    assert b"line 30" in early.replace(b"\n", b"") or b"line 31" in early
    heard = hear(api, whole)
    assert (heard.calls, heard.ids, heard.text.strip()) == ([WRITE], ["native0"], "Writing.")


@with_pieces
def test_a_sound_long_call_keeps_the_text_of_its_arguments(api):
    written = json.dumps(WRITE[1], indent=2)
    assert play(slowly(api, Answer(calls=[("write", written)])), api).raw_calls[0][1] == written


@with_pieces
def test_calls_round_a_long_one_keep_their_order(api):
    calls = [("read", {"file": "notes.txt"}), WRITE, ("write", {"path": "b", "content": TEXT}), ("now", {})]
    early, whole = early_and_all(api, slowly(api, Answer(calls=calls)))
    assert b'\\"b\\"' in early and hear(api, whole).calls == [LEAKED_CALL, *calls[1:]]


def long_patch(stop=""):
    written = json.dumps(events("responses", Answer(calls=[("apply_patch", TEXT)], stop=stop)))
    written = written.replace("function_call_arguments", "custom_tool_call_input").replace('"arguments"', '"input"')
    pieces = framed("responses", json.loads(written.replace("function_call", "custom_tool_call")))
    return tuple(step for piece in pieces for step in (piece, 0.1))


def test_a_long_patch_streams():
    early, whole = early_and_all("responses", long_patch(), body=WITH_PATCH)
    assert b"line 30" in early and hear("responses", whole).calls == [("apply_patch", {"custom": TEXT})]


@with_pieces
def test_a_quick_call_keeps_the_providers_bytes(api):
    assert play((30, *slowly(api, Answer(calls=[WRITE]), seconds=1.5)), api).calls == [WRITE]
    assert play(slowly(api, Answer(calls=[WRITE]), seconds=1.5), api).is_untouched


@with_pieces
@pytest.mark.parametrize("ending", ["length", "tools", "reset"])
def test_a_long_call_that_is_cut_off_ends_in_an_error_and_stays_open(api, ending):
    steps = slowly(api, Answer(calls=[("write", json.dumps(WRITE[1])[:-50])], stop=ending.replace("reset", "tools")))
    heard = converse([(*steps[:-12], RESET) if ending == "reset" else steps], api)
    assert heard.is_error and b"line 30" in heard.output
    assert not any(end in heard.output for end in (b"block_stop", b".done", b'"finish_reason":"', b"[DONE]"))


@with_pieces
def test_the_agents_retry_of_a_cut_off_call_gets_the_note_and_the_third_is_held(api):
    memory, cut = Memory(), slowly(api, Answer(calls=[("write", json.dumps(WRITE[1])[:-50])], stop="length"))
    first, second, third = (play(cut, api, memory=memory) for _ in range(3))
    assert ["smaller parts" in json.dumps(each.requests[0]) for each in (first, second)] == [False, True]
    assert second.is_error and (third.calls, "toolrepair" in third.text) == ([], True)


def test_a_retry_whose_history_the_server_keeps_gets_no_note():
    memory, cut = Memory(), slowly("responses", Answer(calls=[("write", json.dumps(WRITE[1])[:-50])], stop="length"))
    first, second = (play(cut, "responses", memory=memory, previous_response_id="r") for _ in range(2))
    assert first.is_error and second.requests == first.requests


def test_a_long_call_whose_start_a_repair_would_change_is_not_finished():
    twice = json.dumps(WRITE[1])[:-1] + ', "content": "other"}'
    assert play(slowly("chat", Answer(calls=[("write", twice.replace('"path"', '"file"'))]))).is_error


@with_pieces
def test_any_long_call_gives_the_same_as_a_quick_one(api):
    chance = random.Random(api)
    tools = TOOLS | {"edit": tool(["path", "old", "new"], path="string", old="string", new="string", all="boolean")}
    for _ in range(40):
        members = [(chance.choice(["path", "file_path"]), "a"), ("old", TEXT[: chance.randrange(400)]), ("new", TEXT)]
        members += chance.choice([[], [("all", True)], [("all", "true")], [("all", None)], [("why", "x" * 200)]])
        chance.shuffle(members)
        written = json.dumps(dict(members), ensure_ascii=chance.random() < 0.5)
        answer = Answer(calls=[("edit", written)], step=chance.choice([5, 23]))
        assert play(slowly(api, answer, 60), api, tools=tools).calls == play(answer, api, tools=tools).calls


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("failure", [BUSY, Refused("Bad gateway", 502), Refused("Unknown error", 500), (RESET,)])
def test_a_failure_that_passes_is_outlasted(api, failure):
    heard = converse([failure, failure, CALL], api)
    assert (heard.calls, heard.rules, heard.delays) == ([LEAKED_CALL], ["broken"], [0, 0.5, 2])
    assert heard.requests == [request(api)] * 3
    assert converse([failure], api, options={"ask_again": "-broken"}).is_error


@pytest.mark.parametrize(
    "error",
    [
        Refused({"error": "error parsing tool call: raw='{\"path\": quota', err=invalid character 'q'"}, 500),
        Refused({"error": {"message": "Please adjust your prompt.", "code": "tool_use_failed"}}),
        Refused("Failed to parse input at pos 12: <tool_call>", 500),
    ],
)
def test_a_parser_that_fails_gets_the_request_again_and_then_a_json_schema(error):
    heard = converse([error, error, '{"name": "read", "arguments": {"path": "notes.txt"}}'])
    assert (heard.calls, ["response_format" in each for each in heard.requests]) == (
        [LEAKED_CALL],
        [False, False, True],
    )
    assert converse([error, error, '{"no_call_needed": true}']).output == error.body


@with_pieces
def test_a_reset_inside_a_short_call_is_outlasted(api):
    for pause in (0, 4):
        assert converse([(*chunks(api, CALL)[:3], pause, RESET), CALL], api).calls == [LEAKED_CALL]


@pytest.mark.parametrize("api", APIS)
def test_a_reset_in_reasoning_is_outlasted_unless_it_may_be_signed(api):
    heard = converse([(*chunks(api, Answer("A.", "Hm, well. " * 9))[:6], RESET), CALL], api)
    assert heard.is_error == (api in ("anthropic", "responses")) == (len(heard.requests) == 1)


@pytest.mark.parametrize("api", APIS)
def test_a_reset_in_prose_is_the_agents_to_retry(api):
    heard = converse([(*chunks(api, Answer("Some words. " * 9))[:6], b"data: {", RESET)], api)
    assert heard.is_error
    assert api != "gemini" or events_in(api, heard.output)[-1]["error"]["code"] == 503


@pytest.mark.parametrize(
    ("api", "failure", "fields"),
    [
        ("chat", Refused("Busy.", 503, {"retry-after": "9"}), {}),
        ("chat", Refused("Busy.", 503, {"x-should-retry": "false"}), {}),
        ("chat", Refused("No.", 501), {}),
        ("responses", (RESET,), {"previous_response_id": "r"}),
        ("responses", BUSY, {"body": request("responses") | {"tools": [{"type": "mcp"}]}}),
        ("anthropic", BUSY, {"mcp_servers": [{"name": "shop"}]}),
    ],
)
def test_some_failures_are_sent_once(api, failure, fields):
    assert converse([failure], api, **fields).is_error


@pytest.mark.parametrize(("seconds", "requests"), [(9, 3), (11, 1)])
def test_a_slow_failure_is_the_agents_to_retry(seconds, requests):
    assert len(play((seconds, RESET), stream=False).requests) == requests


def test_the_agents_tries_are_not_multiplied():
    memory = Memory()
    assert [len(play(BUSY, memory=memory, now=now).requests) for now in (0, 100, 200, 300)] == [3, 1, 1, 1]
    longer = request_with("chat", [Said("user", "Go on."), Said("assistant", "Hm."), Said("user", "Well?")])
    assert len(play(BUSY, memory=memory, now=301, body=longer).requests) == 3


def test_the_providers_error_outranks_a_later_reset():
    assert converse([BUSY, (RESET,), (RESET,)]).output == BUSY.body


def test_a_tool_that_the_server_has_run_is_not_run_again():
    ran = {"type": "content_block_start", "index": 0, "content_block": {"type": "server_tool_use", "id": "s"}}
    held = [*events("anthropic", Answer("<tool_call>"))[:3], ran | {"index": 1}]
    assert converse([(*framed("anthropic", held), RESET)], "anthropic").is_error


@pytest.mark.parametrize(
    ("first", "repaired"),
    [
        ({"note": {"file": "a"}}, {"note": {"path": "a"}}),
        ({"tags": json.dumps(["a" * 2000])}, {"tags": ["a" * 2000]}),
        ({"path": "", "file_path": "a"}, None),
    ],
)
def test_what_a_repair_may_change_waits_for_the_end_of_a_long_call(first, repaired):
    fields = {"path": "string", "content": "string", "note": tool(path="string"), "tags": STRINGS}
    tools, answer = {"save": tool(["content"], **fields)}, Answer(calls=[("save", first | {"content": TEXT})])
    early, whole = early_and_all("chat", slowly("chat", answer), tools=tools)
    assert hear("chat", whole).calls == play(answer, tools=tools).calls
    assert repaired is None or hear("chat", whole).calls == [("save", repaired | {"content": TEXT})]
    assert b"line 10" in early and next(iter(first)).encode() not in early


def test_a_long_patch_that_reaches_the_limit_is_not_finished():
    assert play(long_patch("length"), "responses", body=WITH_PATCH).is_error


def test_a_long_call_does_not_overtake_markup_that_is_held():
    answer = Answer(LEAK, calls=[WRITE])
    early, whole = early_and_all("chat", slowly("chat", answer))
    assert b"line 10" not in early and hear("chat", whole).calls == [LEAKED_CALL, WRITE]


def test_a_long_call_streams_without_the_reasoning_that_was_signed_for_a_note():
    stream = events("anthropic", Answer(reasoning="Hm.", calls=[WRITE]))
    mark = {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": "S2"}}
    slow = tuple(step for piece in framed("anthropic", [*stream[:3], mark, *stream[3:]]) for step in (piece, 0.1))
    heard = converse(["Let me write the file.", slow], "anthropic")
    assert heard.calls == [WRITE] and b"S2" not in heard.output and heard.output.count(b"input_json_delta") > 5


def test_a_fault_in_toolrepair_does_not_send_a_long_call_twice(monkeypatch):
    monkeypatch.setattr(Turn, "conclude", lambda _: 1 / 0)
    driver = Driver()
    output = through(driver, slowly("chat", Answer(calls=[WRITE])))
    assert driver.is_broken and output.count(b"native0") == 1


@pytest.mark.parametrize(
    ("api", "error", "status", "label"),
    [
        (
            "responses",
            {"error": {"message": "No.", "type": "tokens", "code": "insufficient_quota"}},
            429,
            "insufficient_quota",
        ),
        ("responses", "Slow down.", 429, "rate_limit_exceeded"),
        (
            "anthropic",
            {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}},
            529,
            "overloaded_error",
        ),
    ],
)
def test_an_error_that_follows_the_head_keeps_the_providers_type_and_code(api, error, status, label):
    heard = converse([(chunks(api, CALL)[0], 4, RESET), Refused(error, status, {"retry-after": "9"})], api)
    assert heard.status == 200 and f'"{label}"'.encode() in heard.output


@with_pieces
@pytest.mark.parametrize("first", [Answer("Let me write it."), Answer(reasoning="Hm."), Answer()])
def test_a_long_call_streams_in_a_second_answer_too(api, first):
    heard = converse([first, slowly(api, Answer(calls=[WRITE], number=2))], api)
    assert heard.calls == [WRITE] and "long-call" in heard.rules
