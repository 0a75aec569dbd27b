"""The ways of asking again, in their order: the same request, a JSON schema, a note."""

import json

import jsonschema
import pytest
from rig.core import converse, play
from rig.histories import Result, Said, request_with
from rig.replies import APIS, LEAK, LEAKED_CALL, TOOLS, Answer, Refused, events, tool

from mitm_toolrepair.exchange.job import Memory

CALL = Answer(calls=[LEAKED_CALL])
NO_SUCH_TOOL = LEAK.replace("=read", "=cat")
AS_JSON = json.dumps({"name": "read", "arguments": {"path": "notes.txt"}})
AFTER_A_TOOL = [
    Said("user", "Look."),
    Said("assistant", "", (("c1", "read", {"path": "a"}),)),
    Result("c1", "read", "A"),
]
WITH_GRAMMAR = ("chat", "responses", "ollama")

streamed_or_not = pytest.mark.parametrize("stream", [True, False])


def grammar_of(sent):
    chat, responses = sent.get("response_format", {}).get("json_schema", {}), sent.get("text", {}).get("format", {})
    return sent.get("format") or chat.get("schema") or responses.get("schema")


def ways(heard):
    first, *later = heard.requests
    return ["same" if sent == first else "grammar" if grammar_of(sent) else "note" for sent in later]


@streamed_or_not
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "first", [Answer(), Answer("."), Answer(reasoning="Hm."), Answer(reasoning="H", stop="length")]
)
def test_a_reply_with_no_words_is_first_asked_for_as_it_was(api, stream, first):
    heard = converse([first, "It is 42."], api, stream)
    assert (ways(heard), heard.text.split()[-3:]) == (["same"], ["It", "is", "42."])


@streamed_or_not
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(("steps", "shown"), [(AFTER_A_TOOL[:1], ""), (AFTER_A_TOOL, "No file was found.")])
def test_words_after_a_note_are_shown_only_if_a_tool_has_run(api, stream, steps, shown):
    body = request_with(api, steps, stream=stream)
    heard = play_until_changed(Answer(reasoning="Hm."), "No file was found.", api, stream, body)
    assert (ways(heard), heard.text) == (["same", "note"], shown)


def play_until_changed(stuck, then, api, stream, body):
    return converse(lambda sent: stuck if sent == body else then, api, stream, body=body)


@streamed_or_not
@pytest.mark.parametrize("api", WITH_GRAMMAR)
def test_a_call_that_failed_is_asked_for_with_a_json_schema(api, stream):
    heard = converse([NO_SUCH_TOOL, NO_SUCH_TOOL, AS_JSON], api, stream)
    assert (ways(heard), heard.calls, heard.text) == (["same", "grammar"], [LEAKED_CALL], "")


@pytest.mark.parametrize(("content", "is_taken"), [("", False), ("x", True)])
def test_a_required_text_that_the_json_schema_left_empty_gives_no_call(content, is_taken):
    forced = json.dumps({"name": "write", "arguments": {"path": "notes.txt", "content": content}})
    heard = converse([NO_SUCH_TOOL, NO_SUCH_TOOL, forced])
    assert (ways(heard), bool(heard.calls)) == (["same", "grammar"], is_taken)


@pytest.mark.parametrize(("tokens", "further"), [(30, ["grammar"]), (3, ["note"]), (1, [])])
def test_an_empty_reply_that_cost_tokens_held_a_call_and_one_token_is_a_chosen_silence(tokens, further):
    empty = events("chat", Answer())
    empty[-2]["usage"]["completion_tokens"] = tokens
    assert ways(converse([empty, empty, CALL])) == ["same", *further]


def test_the_json_schema_takes_every_tool_and_no_call_unless_one_is_forced():
    linked = {"type": "object", "properties": {"to": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}}

    def takes(answer, **asked):
        sent = converse([f"Well.\n{NO_SUCH_TOOL}", CALL], tools=TOOLS | {"jump": linked}, **asked).requests[1]
        assert sent.get("tool_choice", "auto") == "auto"
        return jsonschema.Draft202012Validator(grammar_of(sent)).is_valid(answer)

    jump, none = {"name": "jump", "arguments": {"to": 1}}, {"no_call_needed": True}
    assert takes(json.loads(AS_JSON)) and takes(jump) and takes(none)
    assert not takes({"name": "cat", "arguments": {}}) and not takes(jump | {"arguments": {"to": "far"}})
    assert takes(jump, tool_choice="required") and not takes(none, tool_choice="required")
    assert not takes(jump, tool_choice={"type": "function", "function": {"name": "read"}})


@pytest.mark.parametrize("second", ['{"no_call_needed": true}', "I cannot.", '{"name": "cat", "arguments": {}}'])
def test_nothing_but_a_call_is_taken_from_a_json_schema(second):
    first = f"Well.\n{NO_SUCH_TOOL}"
    assert converse([first, second], body=request_with("chat", AFTER_A_TOOL)).is_untouched


def test_a_server_that_refuses_the_json_schema_is_remembered():
    def script(sent):
        if grammar_of(sent):
            return Refused("This response_format type is unavailable now")
        return CALL if "Automatic note" in json.dumps(sent) else f"Well.\n{NO_SUCH_TOOL}"

    memory = Memory()
    first, second = (converse(script, memory=memory) for _ in range(2))
    assert (ways(first), ways(second), first.calls) == (["grammar", "note"], ["note"], [LEAKED_CALL])


@pytest.mark.parametrize("setup", [{"options": {"grammars": "-bare"}}, {"response_format": {"type": "json_object"}}])
def test_no_json_schema_is_used_whose_answer_could_not_be_read(setup):
    assert ways(converse([f"Well.\n{NO_SUCH_TOOL}", CALL], **setup)) == ["note"]


def test_a_reply_that_used_up_its_allowance_is_asked_for_once():
    assert ways(play(Answer(reasoning="Hm, or", stop="length"))) == ["same"]
    assert ways(play(Answer(LEAK[:50], stop="length"))) == ["note"]
    assert ways(play(Answer(stop="length"))) == []
    unseen = events("chat", Answer(stop="length"))
    unseen[-2]["usage"]["completion_tokens"] = 4000
    assert ways(play(unseen)) == ["same"]


@pytest.mark.parametrize("api", ["chat", "anthropic"])
@streamed_or_not
def test_a_finished_answer_survives_a_wrong_stop_reason(api, stream):
    heard = converse([Answer("It is 42.", stop="tools"), "I have finished."], api, stream)
    assert (heard.text, heard.stop in ("stop", "end_turn"), "failed" in heard.outcomes) == ("It is 42.", True, False)


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
@pytest.mark.parametrize("before", [[], [LEAKED_CALL]])
def test_the_reply_says_which_call_was_withheld(api, before):
    heard = play(Answer("Writing.", calls=[*before, ("write", '{"path": "a", "content": "b')], stop="length"), api)
    assert heard.calls == before and "toolrepair: the reply ended inside a call to `write`" in heard.text


def test_a_tools_name_in_the_notice_is_never_the_models_own_text():
    heard = play(Answer(calls=[("`\x1b[2J", '{"a": "b')], stop="length"), tools={"read": tool()})
    assert "inside a tool call" in heard.text and "\x1b" not in heard.text


def test_a_plain_second_answer_does_not_hide_that_a_call_was_withheld():
    assert converse([Answer("Writing.", calls=[("write", '{"path": "a')]), "Done."]).is_error


def test_words_with_a_json_schema_are_never_shown():
    assert (
        converse([Answer(), Answer(), '{"no_call_needed": true}'], body=request_with("chat", AFTER_A_TOOL)).text == ""
    )


def test_a_5xx_under_a_json_schema_goes_on_to_the_note_and_only_two_in_a_row_are_remembered():
    def ways_with(under_schema):
        def script(sent):
            if grammar_of(sent):
                return under_schema
            return CALL if "Automatic note" in json.dumps(sent) else f"Well.\n{NO_SUCH_TOOL}"

        return ways(converse(script, memory=memory))

    memory, failure, both = Memory(), Refused("Bad gateway", 502), ["grammar", "note"]
    answers = [failure, AS_JSON, failure, failure, failure]
    assert list(map(ways_with, answers)) == [both, ["grammar"], both, both, ["note"]]
