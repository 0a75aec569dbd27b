"""The official SDKs read repaired replies through a real mitmdump, and send the next turn back."""

import json

import anthropic
import ollama
import openai
import pytest
from google import genai
from rig.provider import Response, respond
from rig.proxy import IS_WINE, mitmdump
from rig.replies import APIS, LEAK, LEAKED_CALL, Answer, request

BROKEN = Answer(f"Let me see.\n{LEAK}", "Hm.", [("bash", {"cmd": "ls", "timeout": None})], step=20)
CALLS = [LEAKED_CALL, ("bash", {"command": "ls"})]
KEEP_ALIVES = {"chat": '"delta":{}', "anthropic": "ping", "responses": "response.in_progress"}
KEEP_ALIVES |= {"gemini": '{"text":""}', "ollama": '"content":""}'}


def chat(url, stream):
    client, body = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0), request("chat")
    while True:
        given = {key: body[key] for key in ("model", "messages", "tools")}
        if stream:
            with client.chat.completions.stream(**given) as events:
                completion = events.get_final_completion()
        else:
            completion = client.chat.completions.create(**given)
        message, calls = completion.choices[0].message, completion.choices[0].message.tool_calls or []
        assert completion.usage.prompt_tokens == 3
        assert completion.choices[0].finish_reason == ("tool_calls" if calls else "stop")
        yield message.content, [(call.function.name, json.loads(call.function.arguments)) for call in calls]
        body["messages"] += [
            message.to_dict(),
            *({"role": "tool", "tool_call_id": c.id, "content": "42"} for c in calls),
        ]


def messages(url, stream):
    if IS_WINE:
        pytest.skip("Anthropic's SDK sets a socket option that wine lacks")
    client, body = anthropic.Anthropic(base_url=url, api_key="dummy", max_retries=0), request("anthropic")
    while True:
        given = {key: body[key] for key in ("model", "messages", "tools")} | {"max_tokens": 99}
        if stream:
            with client.messages.stream(**given) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(**given)
        uses = [block for block in message.content if block.type == "tool_use"]
        assert message.stop_reason == ("tool_use" if uses else "end_turn")
        yield "".join(b.text for b in message.content if b.type == "text"), [(use.name, use.input) for use in uses]
        results = [{"type": "tool_result", "tool_use_id": use.id, "content": "42"} for use in uses]
        body["messages"] += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]


def responses(url, stream):
    client, body = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0), request("responses")
    while True:
        given = {key: body[key] for key in ("model", "input", "tools")}
        if stream:
            with client.responses.stream(**given) as events:
                response = events.get_final_response()
        else:
            response = client.responses.create(**given)
        calls = [item for item in response.output if item.type == "function_call"]
        yield response.output_text, [(call.name, json.loads(call.arguments)) for call in calls]
        body["input"] += [item.to_dict(warnings=False) for item in response.output]
        body["input"] += [{"type": "function_call_output", "call_id": c.call_id, "output": "42"} for c in calls]


def gemini(url, stream):
    client, body = genai.Client(api_key="dummy", http_options={"base_url": url}), request("gemini")
    session, said = client.chats.create(model="model", config={"tools": body["tools"]}), "Go on."
    while True:
        chunks = list(session.send_message_stream(said)) if stream else [session.send_message(said)]
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        calls = [part.function_call for part in parts if part.function_call]
        yield "".join(part.text or "" for part in parts if not part.thought), [(c.name, c.args) for c in calls]
        said = [genai.types.Part.from_function_response(name=c.name, response={"output": "42"}) for c in calls]


def ollama_chat(url, stream):
    client, body = ollama.Client(url), request("ollama")
    while True:
        reply = client.chat("model", body["messages"], tools=body["tools"], stream=stream)
        parts = [line.message for line in (reply if stream else [reply])]
        text, calls = "".join(part.content for part in parts), [c for part in parts for c in part.tool_calls or []]
        yield text, [(call.function.name, call.function.arguments) for call in calls]
        body["messages"] += [{"role": "assistant", "content": text, "tool_calls": calls}]
        body["messages"] += [{"role": "tool", "content": "42"} for _ in calls]


AGENTS = dict(zip(APIS, (chat, messages, responses, gemini, ollama_chat), strict=True))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [True, False])
def test_an_sdk_gets_the_calls_and_sends_their_results(provider, proxy, api, stream):
    agent = AGENTS[api](proxy.url, stream)
    provider.script = BROKEN
    assert next(agent) == ("Let me see.\n", CALLS)
    provider.script = Answer("It is 42.")
    assert next(agent) == ("It is 42.", [])
    history = provider.received[-1].body
    assert history.count(b'"42"') == 2
    assert b"notes.txt" in history and b"<tool_call>" not in history


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("first", "text"),
    [
        (Answer("Let me read it.", "Hm."), "Let me read it."),
        (Answer(reasoning="Hm."), ""),
        (Answer(LEAK[:50]), ""),
    ],
)
def test_an_sdk_reads_two_replies_as_one_and_goes_on(provider, proxy, api, stream, first, text):
    provider.answer_in_turn(first, Answer("Here.", "Again.", [LEAKED_CALL]), Answer("It is 42."))
    agent = AGENTS[api](proxy.url, stream)
    said, calls = next(agent)
    assert (said.split(), calls) == ([*text.split(), "Here."], [LEAKED_CALL])
    assert next(agent) == ("It is 42.", [])
    history = provider.received[2].body
    assert history.count(b'"42"') == history.count(b"notes.txt") == 1
    assert (b"Automatic note" in provider.received[1].body, b"Automatic note" in history) == (bool(text), False)


def with_a_pause(received):
    response = respond(received, BROKEN)
    inside_the_leak = next(n for n, step in enumerate(response.steps) if b"ction=read" in step or b"<param" in step)
    response.steps.insert(inside_the_leak + 1, 2.0)
    return response


@pytest.mark.parametrize("api", APIS)
def test_an_sdk_tolerates_keep_alives(provider, proxy, api):
    provider.script = with_a_pause
    assert next(AGENTS[api](proxy.url, True)) == ("Let me see.\n", CALLS)
    paused = proxy.post(api).decode()
    provider.script = BROKEN
    assert paused.count(KEEP_ALIVES[api]) > proxy.post(api).decode().count(KEEP_ALIVES[api])
    assert "\n:" not in paused


@pytest.mark.parametrize(
    ("api", "stream", "error"),
    [
        ("chat", False, "502"),
        ("anthropic", False, "502"),
        ("anthropic", True, "api_error"),
        ("chat", True, "incomplete chunked read|Connection error"),
    ],
)
def test_a_tool_stop_with_no_call_is_an_error(provider, tmp_path, api, stream, error):
    provider.script = Answer("I will look.", stop="tools")
    with mitmdump(tmp_path, upstream=provider) as proxy, pytest.raises(Exception, match=error):
        next(AGENTS[api](proxy.url, stream))


def test_a_providers_error_reaches_the_sdk_as_it_is(provider, proxy):
    provider.script = Response([b'{"error": {"message": "slow down"}}'], {"content-type": "application/json"}, 429)
    with pytest.raises(openai.RateLimitError, match="slow down"):
        next(chat(proxy.url, True))
