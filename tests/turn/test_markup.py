"""Markup that the model did not plainly mean is asked about, and runs only if the model then makes the call."""

import json

import pytest
from rig.core import converse, every_format, play
from rig.replies import LEAK, LEAKED_CALL, Answer, Refused, tool

from mitm_toolrepair.exchange.job import Access, Memory

REMOVE = ("bash", {"command": "rm -rf uploads"})
MARKUP = '<tool_call>{"name": "bash", "arguments": {"command": "rm -rf uploads"}}</tool_call>'
SHOWN = f"Dry run:\n\n{MARKUP}"


@pytest.mark.parametrize(
    "lead",
    [
        "Let me remove the old files:",
        "They are stale. I'll delete them now.",
        "That failed, so let me try again:",
        "Now I need to update the tests:",
        "Now update the tests:",
        "Removing the old files.",
        "I'll start by deleting them.",
        "Looks like they are stale, so let me remove them:",
        "让我先删除旧文件：",
    ],
)
def test_markup_after_an_announcement_runs_at_once(lead):
    assert converse([f"{lead}\n{MARKUP}"]).calls == [REMOVE]


@pytest.mark.parametrize(
    "lead",
    [
        "Dry run:",
        "There is only one step.",
        "Yksi vaihtoehto on tämä:",
        "Let me demonstrate:",
        "Let me show how to delete them:",
        "Let me write an example:",
        "For example, I'll delete them:",
        "Let me start by quoting the log:",
        "Let me try to explain:",
        "I'll delete them tomorrow:",
        "If that fails, I'll remove them:",
        "Deleting them takes one step:",
        "Now run this on your machine:",
        "I'll remove them. The old script did this:",
        "让我演示一下：",
        "我来写一个示例：",
        "❌",
    ],
)
def test_markup_after_any_other_words_does_not(lead):
    heard = play(f"{lead}\n{MARKUP}")
    assert (heard.is_untouched, len(heard.requests), heard.rules) == (True, 2, ["qwen", "unannounced"])


@pytest.mark.parametrize(
    "answer",
    [
        Answer(MARKUP),
        Answer(f"...\n{MARKUP}<|im_end|>"),
        Answer(MARKUP, "They are in the way."),
        Answer(f"<think>They are in the way.</think>\n{MARKUP}"),
        Answer(f"They are in the way.</think>\n{MARKUP}"),
        Answer(reasoning=f"They are in the way.\n{MARKUP}"),
        Answer(f"{MARKUP}\n{LEAK[:50]}", stop="length"),
    ],
)
def test_markers_reasoning_and_cut_off_markup_are_no_words(answer):
    assert converse([answer]).calls == [REMOVE]


@pytest.mark.parametrize("text", [f"{MARKUP}\nThat did it.", f"{LEAK}\n<|im_end|>\n{MARKUP}"])
def test_words_after_markup_and_quoted_markup_are_words(text):
    assert play(text, said=LEAK).calls == []


@pytest.mark.parametrize(
    ("name", "only_reads"),
    [
        *((name, True) for name in ("Read", "read_many_files", "listDirectory", "LS", "search_file_content")),
        *((name, False) for name in ("search_replace", "read_and_delete", "mcp__bank__list", "files", "Weather")),
    ],
)
def test_a_tool_only_reads_if_its_whole_name_says_so(name, only_reads):
    heard = play("Dry run:\n" + LEAK.replace("=read", f"={name}"), tools={name: tool(path="string")})
    assert bool(heard.calls) == only_reads


@every_format
@pytest.mark.parametrize("second", [Answer(calls=[REMOVE]), Answer(MARKUP), Answer(f"Let me run it.\n{MARKUP}")])
def test_a_call_in_the_second_answer_runs_once_and_takes_the_markups_place(api, stream, second):
    heard = converse([SHOWN, second], api, stream)
    assert (heard.calls, heard.text.split()[:2], "<" in heard.text) == ([REMOVE], ["Dry", "run:"], False)
    assert "rm -rf uploads" in json.dumps(heard.requests[1]) and "send no call" in json.dumps(heard.requests[1])
    assert "rescued" in heard.outcomes and "left" not in heard.outcomes


@every_format
@pytest.mark.parametrize("second", [Answer("I only showed it."), Answer(SHOWN), Answer(), Refused("Busy.", 503)])
def test_without_such_a_call_the_first_reply_arrives_as_it_was(api, stream, second):
    heard = converse([f"{SHOWN}<|im_end|>", second], api, stream)
    assert (heard.is_untouched, heard.outcomes) == (True, ["left"])


def test_markup_that_the_second_answer_does_not_repeat_stays_text():
    heard = converse([SHOWN, Answer(calls=[("bash", {"command": "ls"})])])
    assert (heard.calls, heard.text) == ([("bash", {"command": "ls"})], SHOWN)


def test_no_call_runs_while_another_is_in_doubt():
    backup = MARKUP.replace("rm -rf uploads", "cp -r uploads old")
    assert play(f"The backup:\n{backup}\nNow let me remove them:\n{MARKUP}").is_untouched


def test_one_announcement_covers_the_calls_that_follow_it_directly():
    assert converse([f"Let me remove them:\n{MARKUP}<|im_end|>\n{MARKUP}"]).calls == [REMOVE, REMOVE]


@pytest.mark.parametrize(
    "setup", [{"access": Access.EDIT}, {"options": {"ask_again": "-unannounced"}}, {"options": {"leaks": "strip"}}]
)
def test_where_the_model_cannot_be_asked_the_markup_stays_text(setup):
    assert converse([SHOWN], **setup).is_untouched


@every_format
def test_beside_a_native_call_it_stays_text_unless_it_is_a_copy(api, stream):
    beside, copy = (converse([Answer(SHOWN, calls=[call])], api, stream) for call in (LEAKED_CALL, REMOVE))
    assert beside.is_untouched
    assert (copy.calls, copy.text) == ([REMOVE], "Dry run:\n\n")


def test_this_question_is_never_paused():
    memory = Memory()
    assert [len(play(SHOWN, memory=memory).requests) for _ in range(6)] == [2] * 6
