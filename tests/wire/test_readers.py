"""Each wire format's own faults and features."""

import itertools
import json

import pytest
from rig.core import Driver, hear, play, through
from rig.replies import APIS, LEAK, LEAKED_CALL, TOOLS, Answer, chat_chunk, chunks, events, framed

A, B = '{"path": "a"}', '{"path": "b"}'
BOTH = [("read", {"path": "a"}), ("read", {"path": "b"})]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [True, False])
class TestEveryFormat:
    def test_a_healthy_reply_keeps_its_bytes(self, api, stream):
        heard = play(Answer("If a < b:\n```\n[x]\n```\n", "Hm <", BOTH), api, stream)
        assert heard.is_untouched
        assert not heard.findings

    def test_text_on_both_sides_of_a_leak_is_kept(self, api, stream):
        heard = play(f"Before.\n{LEAK}\nAfter.", api, stream)
        assert (heard.text, heard.calls) == ("Before.\n\nAfter.", [LEAKED_CALL])

    def test_a_broken_call_is_mended_between_sound_ones(self, api, stream):
        calls = [BOTH[0], ("Read", {"file": "c", "limit": 2**70}), BOTH[1]]
        assert play(Answer("Hi.", calls=calls), api, stream).calls == [
            BOTH[0],
            ("read", {"path": "c", "limit": 2**70}),
            BOTH[1],
        ]

    def test_unknown_fields_survive(self, api, stream):
        written = events(api, Answer(LEAK), stream)
        last = [event for event in written if event != "[DONE]"][-1] if stream else written
        last["x_cost"] = 0.25
        output = through(Driver(api, stream), framed(api, written) if stream else [json.dumps(written).encode()])
        assert hear(api, output, stream).calls == [LEAKED_CALL]
        assert b'"x_cost":0.25' in output.replace(b" ", b"")


def delta(index=None, call_id=None, name=None, arguments=None):
    function = {key: value for key, value in (("name", name), ("arguments", arguments)) if value is not None}
    fields = (("index", index), ("id", call_id), ("type", name and "function"), ("function", function))
    return {key: value for key, value in fields if value is not None}


def chat(*entries, finish="tool_calls"):
    return [*(chat_chunk({"tool_calls": [entry]}) for entry in entries), chat_chunk({}, finish), "[DONE]"]


@pytest.mark.parametrize(
    "entries",
    [
        [delta(None, "x", "read", A[:4]), delta(arguments=A[4:]), delta(None, "y", "read", B)],
        [delta(0, "x", "read", A), delta(0, "y", "read", ""), delta(0, arguments=B)],
        [delta(3, "x", "read", A), delta(7, "y", "read", B)],
        [delta(0, "x", "read", ""), delta(1, arguments=A[:4]), delta(2, arguments=A[4:]), delta(3, "y", "read", B)],
        [delta(0, None, "read", A), delta(0, None, "read", B)],
        [delta(0, "x", "read", A), delta(1, "x", "read", B)],
        [delta(0, "x", "read", A[:4]), delta(0, "x2", "read", A[4:]), delta(1, "y", "read", B)],
        [delta(0, "x", None, A), delta(0, None, "read"), delta(1, "y", None, B), delta(1, None, "read")],
        [delta(0, "x", "re"), delta(0, None, "ad"), delta(0, arguments=A), delta(1, "y", "read", B)],
        [delta(0, "x", "read", A[:4]), delta(0, arguments=A), delta(1, "y", "read", B)],
        [delta(0, "x", "read", A[:4]), delta(0, arguments=A[4:]), delta(0, "x", "read", A), delta(1, "y", "read", B)],
        [delta(0, "x", "read", "{}"), delta(0, arguments=A), delta(1, "y", "read", B)],
        [delta(0, "x", "read", {}), delta(0, arguments=A), delta(1, "y", "read", {"path": "b"})],
        [delta(1, "x", "read"), delta(2, "y", "read"), delta(1, arguments=A), delta(2, arguments=B)],
        [delta(0, "x", "read"), delta(0, "y", "read"), delta(0, "x", None, A), delta(0, "y", None, B)],
        [delta(0, "functionsread0", "", A), delta(1, "y", "read", B[:4]), delta(2, "z", "", B[4:])],
        [delta(0, "functions.read:0", None, A), delta(1, "y", "read", B), delta(2, "", "", "")],
    ],
)
def test_malformed_chat_deltas_are_put_back_together(entries):
    assert play(chat(*entries)).calls == BOTH


def test_interleaved_chat_calls_are_healthy():
    assert play(
        chat(delta(0, "x", "read"), delta(1, "y", "read"), delta(0, arguments=A), delta(1, arguments=B))
    ).is_untouched


def test_a_thought_signature_stays_with_its_repaired_call():
    stream = chat(delta(None, "x", "read", '{"file": "a"}') | {"extra_content": {"signature": "S"}})
    assert b'"extra_content":{"signature":"S"}' in through(Driver(), framed("chat", stream))


@pytest.mark.parametrize(
    "stream",
    [
        chat(delta(0, "x", "read", A), finish="stop"),
        chat(delta(0, "x", "read", A), finish=None),
        chat(delta(0, "x", "read", A), finish="tool_use"),
        [{"choices": [{"message": {"tool_calls": [delta(0, "x", "read", A)]}, "finish_reason": "tool_calls"}]}],
        [chat_chunk({"tool_calls": [delta(0, "x", "read", A)]}, "stop")],
        [chat_chunk({}, "tool_calls"), chat_chunk({"tool_calls": [delta(0, "x", "read", A)]}), "[DONE]"],
    ],
)
def test_a_chat_call_gets_its_stop_reason(stream):
    heard = play(stream)
    assert (heard.calls, heard.stop) == (BOTH[:1], "tool_calls")


def test_a_reply_with_several_choices_passes():
    assert play(LEAK, n=2).is_untouched


def test_mirrored_reasoning_gives_one_call():
    both = {"reasoning": LEAK, "reasoning_details": [{"type": "reasoning.text", "text": LEAK}]}
    output = through(Driver(), framed("chat", [chat_chunk(both), chat_chunk({}, "stop"), "[DONE]"]))
    assert hear("chat", output).calls == [LEAKED_CALL]
    assert b"<tool_call>" not in output


def test_a_filtered_reply_gives_no_call():
    assert play([chat_chunk({"content": LEAK}), chat_chunk({}, "content_filter"), "[DONE]"]).is_untouched


@pytest.mark.parametrize(("api", "plain"), [("chat", "stop"), ("anthropic", "end_turn")])
@pytest.mark.parametrize("stream", [True, False])
def test_an_option_makes_an_empty_tool_stop_a_plain_stop(api, plain, stream):
    assert play(Answer("Hm.", stop="tools"), api, stream, options={"empty_tool_stop": "stop"}).stop == plain


def without(stream, *kinds):
    return [event for event in stream if not event["type"].endswith(kinds)]


def edited(stream, **fields):
    """Each event that has one of these fields gets what the function makes of it."""
    return [event | {key: change(event[key]) for key, change in fields.items() if key in event} for event in stream]


MESSAGES = events("anthropic", Answer("Reading both.", calls=BOTH, step=99))
RESPONSES = events("responses", Answer("Reading both.", calls=BOTH))
NUMBERS = itertools.count()
NO_SNAPSHOT = {"response": lambda response: response | {"output": []}}


@pytest.mark.parametrize(
    "stream",
    [
        without(MESSAGES, "content_block_stop"),
        without(MESSAGES, "message_stop"),
        without(MESSAGES, "message_delta"),
        edited(MESSAGES, index=lambda index: index * 2 + 1),
        edited(MESSAGES, index=lambda _: 0),
        edited(MESSAGES, content_block=lambda block: block | {"id": "same"}),
        edited(MESSAGES, delta=lambda d: {"stop_reason": "end_turn"} if "stop_reason" in d else d),
        [MESSAGES[n] for n in (0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)],
        [MESSAGES[n] for n in (0, 1, 2, 3, 4, 7, 5, 8, 6, 9, 10, 11)],
        [MESSAGES[n] for n in (0, 1, 2, 3, 10, 4, 5, 6, 7, 8, 9, 11)],
        [MESSAGES[n] for n in (0, 1, 2, 3, 3, 4, 6, 5, 7, 8, 9, 9, 10, 11)],
        [MESSAGES[n] for n in (0, 1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 10, 11)],
        [MESSAGES[n] for n in (0, 1, 2, 3, 5, 4, 6, 7, 8, 9, 10, 11)],
        [MESSAGES[n] for n in (0, 0, 1, 2, 3, 4, 5, 5, 6, 7, 8, 9, 10, 11)],
        [MESSAGES[n] for n in (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)],
    ],
)
def test_malformed_messages_streams_become_well_formed(stream):
    heard = play(stream, "anthropic")
    assert (heard.text, heard.calls, heard.stop) == ("Reading both.", BOTH, "tool_use")


def test_signed_thinking_is_read_and_never_edited():
    stream = events("anthropic", Answer(reasoning=LEAK))
    stream.insert(
        -3, {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": "S"}}
    )
    heard = play(stream, "anthropic")
    assert (heard.reasoning, heard.calls) == (LEAK, [LEAKED_CALL])


def test_server_tools_and_redacted_thinking_pass_in_place():
    others = [
        {"type": "redacted_thinking", "data": "D"},
        {"type": "server_tool_use", "id": "s", "name": "web", "input": {}},
    ]
    start, *rest = edited(events("anthropic", Answer(LEAK)), index=lambda _: 2)
    blocks = [
        event
        for index, block in enumerate(others)
        for event in (
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_stop", "index": index},
        )
    ]
    output = through(Driver("anthropic"), framed("anthropic", [start, *blocks, *rest]))
    assert output.startswith(b"".join(framed("anthropic", [start, *blocks])))
    assert hear("anthropic", output).calls == [LEAKED_CALL]


@pytest.mark.parametrize(
    "stream",
    [
        without(RESPONSES, "output_item.done"),
        without(RESPONSES, "output_item.added"),
        without(RESPONSES, ".delta"),
        without(RESPONSES, ".delta", ".added", "text.done", "part.done", "arguments.done"),
        [RESPONSES[0], RESPONSES[-1]],
        edited(without(RESPONSES, ".done"), **NO_SNAPSHOT),
        edited(RESPONSES, **NO_SNAPSHOT),
        edited(RESPONSES, output_index=lambda index: index + 2),
        edited(RESPONSES, output_index=lambda _: 0),
        edited(RESPONSES, item_id=lambda _: f"rotating{next(NUMBERS)}"),
        edited(RESPONSES, sequence_number=lambda _: 0),
        edited(RESPONSES, item=lambda item: item | ({"call_id": "same"} if "call_id" in item else {})),
        edited(RESPONSES, item=lambda item: item | ({"arguments": ""} if "call_id" in item else {})),
        [*RESPONSES[:-1], RESPONSES[-2], RESPONSES[-1]],
    ],
)
def test_malformed_responses_streams_become_well_formed(stream):
    is_numbered = stream[-1]["sequence_number"] > 0
    heard = play([event | {"sequence_number": n * is_numbered} for n, event in enumerate(stream)], "responses")
    assert (heard.text, heard.calls) == ("Reading both.", BOTH)


@pytest.mark.parametrize("stream", [True, False])
def test_responses_tools_are_found_wherever_they_are_declared(stream):
    space = {
        "type": "namespace",
        "name": "files",
        "tools": [{"type": "function", "name": "read", "parameters": TOOLS["read"]}],
    }
    items = [
        {"type": "additional_tools", "tools": [space]},
        {"type": "tool_search_output", "tools": [{"type": "custom", "name": "patch"}]},
    ]
    answer = Answer(
        LEAK + "<function=patch><parameter=diff>+ 1</parameter></function>", calls=[("patch", {"input": "- 2"})]
    )
    assert play(answer, "responses", stream, tools={}, input=items).calls == [
        ("files.read", {"path": "notes.txt"}),
        ("patch", {"custom": "+ 1"}),
        ("patch", {"custom": "- 2"}),
    ]


def test_a_gemini_array_stays_an_array_and_keeps_signatures():
    stream = events("gemini", Answer('Hi {"}.\n' + LEAK, calls=[("bash", {"cmd": "ls"})]))
    stream[-1]["candidates"][0]["content"]["parts"][0]["thoughtSignature"] = "S"
    body = json.dumps(stream, indent=1).encode()
    output = json.loads(through(Driver("gemini"), [body[at : at + 5] for at in range(0, len(body), 5)]))
    heard = hear("gemini", b"".join(framed("gemini", output)))
    assert (heard.text, heard.calls) == ('Hi {"}.\n', [LEAKED_CALL, ("bash", {"command": "ls"})])
    assert output[-1]["candidates"][0]["content"]["parts"][-1]["thoughtSignature"] == "S"


@pytest.mark.parametrize("api", ["anthropic", "responses", "ollama"])
def test_a_sound_call_does_not_wait_for_the_end(api):
    driver = Driver(api)
    *first, _ = chunks(api, Answer(calls=BOTH))
    assert b"".join(map(driver.feed, first)).count(b'"read"') >= 2


def test_new_ids_have_the_models_form_and_avoid_the_history():
    history = [{"role": "assistant", "tool_calls": [{"id": "functions.read:4"}, {"id": "native0"}]}]
    assert play(LEAK + LEAK, model="Kimi-K2.6", messages=history).ids == ["functions.read:6", "functions.read:7"]
    (call_id,) = play(LEAK, model="devstral-small").ids
    assert len(call_id) == 9 and call_id.isalnum()
    assert play(Answer(calls=BOTH), messages=history).ids[0] != "native0"
