"""A model that goes round in circles is told so, and at last stopped. One that waits or gets on is left alone."""

import json

import pytest
from rig.core import Driver, converse, hear, play
from rig.histories import Result, Said, history_key, next_turn, request_with
from rig.replies import APIS, LEAK, LEAKED_CALL, TOOLS, Answer, chunks, tool

from mitm_toolrepair.exchange.job import Access, Memory

CALL, TEST = Answer(calls=[LEAKED_CALL]), ("bash", {"command": "make test"})
SENTENCE = "Wait, let me think about that once more. "


def steps(cycle, times):
    """Each turn is a call and its result, in which `{n}` changes."""
    history = [Said("user", "Fix it.")]
    for n, ((name, arguments), result) in enumerate(cycle * times):
        history += [
            Said("assistant", "", ((f"c{n}", name, arguments),)),
            Result(f"c{n}", name, result.format(n=n + 11)),
        ]
    return history


def is_told(cycle, times=4, after=(), **setup):
    body = request_with("chat", [*steps(cycle, times), *after], TOOLS | {"job_output": tool()})
    return play(Answer(calls=[cycle[0][0]]), body=body, **setup).requests != [body]


@pytest.mark.parametrize(
    "result",
    [
        "1 failed",
        "1 failed in 0.{n}s",
        "Chunk ID: 9a{n}f0\nWall time: 0.{n} seconds\nProcess exited with code 1",
        "2026-01-{n}T10:{n}:07.1{n}Z error in <Job at 0x7f{n}ab20>, pid {n}, see /tmp/run-{n}x",
        '{{"request_id": "req_{n}", "elapsed_ms": {n}}}',
    ],
)
def test_results_that_differ_only_in_times_and_ids_are_a_loop(result):
    assert is_told([(TEST, result)]) and not is_told([(TEST, result)], times=3)


@pytest.mark.parametrize("size", [2, 5, 6])
def test_a_cycle_of_up_to_five_turns_is_a_loop(size):
    assert is_told([(("read", {"path": str(n)}), "A") for n in range(size)]) == (size <= 5)


@pytest.mark.parametrize(
    "turn",
    [
        (TEST, "{n} passed"),
        (TEST, "epoch {n}/99"),
        (TEST, "The build is running."),
        (("bash", {"command": "sleep 9; cat log"}), "No."),
        (("job_output", {}), ""),
    ],
)
def test_progress_and_polling_are_no_loop(turn):
    assert not is_told([turn], times=12)


def test_the_count_starts_again_when_the_user_speaks_and_not_when_the_agent_does():
    assert not is_told([(TEST, "No.")], 12, [Said("user", "Again.")])
    assert is_told([(TEST, "No.")], 12, [Said("user", "<system-reminder>Mind.</system-reminder>")])
    assert not is_told([(TEST, "No.")], 12, options={"ask_again": "-loop"})


@pytest.mark.parametrize("api", APIS)
def test_the_note_stays_in_its_place(api):
    memory, history, key = Memory(), steps([(TEST, "No.")], 4), history_key(api)
    told = play(CALL, api, body=request_with(api, history), memory=memory)
    assert "same tool calls 4 times" in json.dumps(told.requests[0][key][-1])
    assert (told.calls, told.outcomes, told.rules) == ([LEAKED_CALL], ["rescued"], ["loop"])
    history += [Said("assistant", "Done."), Said("user", "Thanks.")]
    later = play("Fine.", api, body=request_with(api, history), memory=memory)
    assert later.requests[0][key][:-2] == told.requests[0][key]
    rewritten = request_with(api, steps([(TEST, "{n} left")], 5))
    assert play("Fine.", api, body=rewritten, memory=memory).requests == [rewritten]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [True, False])
def test_a_loop_that_nothing_breaks_ends_with_a_message(api, stream):
    def turn(times, answer):
        return play(answer, api, stream, body=request_with(api, steps([(TEST, "No.")], times), stream=stream))

    again = Answer(calls=[TEST])
    ended = turn(20, again)
    assert (turn(19, again).calls, turn(20, CALL).calls, ended.calls) == ([TEST], [LEAKED_CALL], [])
    assert "toolrepair: the model keeps making the same tool calls" in ended.text and ended.outcomes == ["stalled"]


@pytest.mark.parametrize(
    "turn",
    [(TEST, "1 failed in 0.{n}s"), (("bash", {"command": f"{'cd work; ' * 40}\nsleep 5; make"}), "No.")],
)
def test_a_turn_is_not_ended_while_results_differ_at_all_or_a_round_sleeps(turn):
    assert converse([Answer(calls=[turn[0]])], body=request_with("chat", steps([turn], 40))).calls == [turn[0]]


def test_the_note_lets_a_model_go_on_that_polls():
    told = play(CALL, body=request_with("chat", steps([(TEST, "No.")], 4))).requests[0]["messages"][-1]["content"]
    assert "or were asked to repeat this, go on" in told


def test_a_note_is_not_given_to_a_twin_with_the_same_opening_and_the_same_last_result():
    memory, looping = Memory(), request_with("chat", steps([(TEST, "")], 4))
    healthy = request_with("chat", steps([(("bash", {"command": f"touch {n}"}), "") for n in range(4)], 1))
    told = play(CALL, body=looping, memory=memory).requests
    assert play(CALL, body=healthy, memory=memory).requests == [healthy]
    later = play(CALL, body=next_turn("chat", looping), memory=memory).requests
    assert later[0]["messages"][:-2] == told[0]["messages"]


def test_a_whole_loop_costs_no_further_request():
    memory, again = Memory(), Answer(calls=[TEST])
    turns = [play(again, body=request_with("chat", steps([(TEST, "No.")], n)), memory=memory) for n in range(21)]
    assert [(len(each.calls), len(each.requests)) for each in turns] == [(1, 1)] * 20 + [(0, 1)]


@pytest.mark.parametrize("api", APIS)
def test_a_loop_that_was_long_before_toolrepair_saw_it_is_told_once(api):
    body = request_with(api, steps([(TEST, "No.")], 30))
    assert play("Done.", api, body=body).requests == [body]
    heard = converse([Answer(calls=[TEST]), CALL], api, body=body)
    assert (heard.calls, heard.rules, "Automatic note" in json.dumps(heard.requests[1])) == (
        [LEAKED_CALL],
        ["loop"],
        True,
    )


def test_a_model_that_cannot_be_told_is_not_stopped():
    body = request_with("chat", steps([(TEST, "No.")], 21))
    assert play(Answer(calls=[TEST]), body=body, access=Access.READ).is_untouched


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "endless", [{"reasoning": SENTENCE * 999}, {"text": SENTENCE * 999}, {"text": "</tool_call>\n" * 2000}]
)
def test_a_runaway_is_cut_and_asked_for_again(api, stream, endless):
    heard = converse([Answer(**endless, stop="length", step=200), CALL], api, stream)
    assert (heard.calls, heard.rules[-1], heard.requests[0]) == ([LEAKED_CALL], "runaway", heard.requests[1])
    assert len(heard.text + heard.reasoning) < 14_000


@pytest.mark.parametrize("api", APIS)
def test_a_runaway_that_nothing_cures_ends_with_a_message_and_is_not_read_to_its_end(api):
    endless = Answer(SENTENCE * 999, stop="length", step=200)
    assert "toolrepair: the model kept repeating itself" in play(endless, api).text
    driver, sent = Driver(api), chunks(api, endless)
    b"".join(map(driver.feed, sent[: len(sent) // 2]))
    assert driver.is_finished


@pytest.mark.parametrize(
    ("answer", "ask"),
    [
        (Answer("0,0,0\n" * 1800, step=200), "A grid."),
        (Answer("```json\n" + "[0, 0, 0],\n" * 9000, step=200), "A grid."),
        (Answer("All work and no play. " * 999, step=200), "Write it 999 times."),
        (Answer("".join(f"{n},0,0\n" for n in range(5000)), step=200), "A grid."),
        (Answer(calls=[("write", {"path": "a", "content": "0,0\n" * 9999})], step=200), "A grid."),
    ],
)
def test_repetition_that_is_meant_stays(answer, ask):
    assert converse([answer], said=ask).is_untouched


def test_a_runaway_in_a_fence_is_cut_when_it_is_ten_times_as_long():
    assert converse([Answer("```\n" + "[0, 0, 0],\n" * 14000, step=200), CALL]).rules == ["runaway"]


def test_the_content_of_a_leaked_call_is_no_runaway():
    heard = converse([Answer(LEAK.replace("notes.txt", "0,0\n" * 9999 + "0"), step=200)])
    assert len(heard.calls[0][1]["path"]) == 39_997


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "answer",
    [
        Answer(LEAK * 3, stop="length"),
        Answer(f"{LEAK}\n" * 900, stop="length", step=200),
        Answer(calls=[LEAKED_CALL] * 60, stop="length"),
    ],
)
def test_a_call_that_a_reply_repeats_runs_once(api, answer):
    assert play(answer, api).calls == [LEAKED_CALL]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("pause", [0.0, 0.1])
def test_endless_calls_are_cut_and_each_runs_once(api, pause):
    cycle = [("read", {"path": "a"}), ("bash", {"command": "make all"})]
    steps = chunks(api, Answer("Well.", calls=cycle * 200, stop="length"))
    driver, output = Driver(api), b""
    while not driver.is_finished:
        output += driver.feed(steps.pop(0)) + driver.wait(pause)
    assert hear(api, output).calls == cycle and "toolrepair" not in hear(api, output).text
    assert len(steps) > 100 or api in ("gemini", "ollama")


@pytest.mark.parametrize("api", APIS)
def test_many_calls_are_not_cut_while_new_ones_come(api):
    calls = [("read", {"path": str(number // 2)}) for number in range(120)]
    assert play(Answer(calls=calls), api).is_untouched


@pytest.mark.parametrize("api", APIS)
def test_a_reply_that_ended_normally_keeps_all_its_calls(api):
    assert play(Answer(calls=[TEST] * 60), api).is_untouched
    assert play(f"{LEAK}\n" * 20, api).calls == [LEAKED_CALL] * 20


def test_copies_that_were_asked_for_stay_although_the_reply_was_cut_off():
    assert len(play(Answer(calls=[TEST] * 20, stop="length"), said="Run it 20 times.").calls) == 20


def test_screenshots_that_differ_are_progress():
    body = request_with("anthropic", steps([(("now", {}), "")], 5))
    for number, message in enumerate(body["messages"][2::2]):
        message["content"][0]["content"] = [{"type": "image", "source": {"data": str(number)}}]
    assert play(CALL, "anthropic", body=body).requests == [body]


def test_the_call_that_ends_a_loop_does_not_stream():
    write = ("write", {"path": "a", "content": "Some words. " * 99})
    slow = tuple(step for piece in chunks("chat", Answer(calls=[write])) for step in (piece, 0.1))
    assert play(slow, body=request_with("chat", steps([(write, "No.")], 20))).calls == []
