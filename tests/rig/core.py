"""Runs the engine without a proxy, and reads what it gives as a strict client would."""

import json
from dataclasses import dataclass, field

from mitm_toolrepair.settings import parse_settings
from mitm_toolrepair.wire.engine import Engine
from mitm_toolrepair.wire.requests import APIS

from . import replies
from .replies import TOOLS, Answer


@dataclass
class Heard:
    text: str = ""
    reasoning: str = ""
    raw_calls: list = field(default_factory=list)
    ids: list = field(default_factory=list)
    stop: str = ""
    findings: list = field(default_factory=list)
    is_untouched: bool = False

    @property
    def calls(self):
        return [(name, json.loads(raw) if isinstance(raw, str) else raw) for name, raw in self.raw_calls]

    @property
    def rules(self):
        return [rule for finding in self.findings for rule in finding.rules]


def engine_for(api="chat", stream=True, tools=TOOLS, options=None, **request):
    given = {f"toolrepair_{name}": [value] for name, value in (options or {}).items()}
    body, path = replies.request(api, stream, tools, **request), replies.path_of(api, stream).partition("?")[0]
    return Engine(APIS[api], APIS[api].request(body, path), parse_settings(given))


def through(engine, chunks):
    return b"".join(map(engine.feed, chunks)) + engine.close()


def play(answer, api="chat", stream=True, **setup):
    """What the agent makes of an Answer, a text or a list of events."""
    if isinstance(answer, list):
        chunks = replies.framed(api, answer)
    else:
        chunks = replies.chunks(api, answer if isinstance(answer, Answer) else Answer(answer), stream)
    engine = engine_for(api, stream, **setup)
    output = through(engine, chunks)
    heard = hear(api, output, stream)
    heard.findings, heard.is_untouched = engine.findings, output == b"".join(chunks)
    assert "internal-error" not in heard.rules
    return heard


def events_in(api, output):
    lines = output.decode().split("\n")
    data = lines if api == "ollama" else [line[5:].strip() for line in lines if line.startswith("data:")]
    return [text if text == "[DONE]" else json.loads(text) for text in data if text]


def hear(api, output, stream=True):
    heard = Heard()
    if stream or api in ("gemini", "ollama"):
        _STREAMS[api](heard, events_in(api, output) if stream else [json.loads(output)])
    else:
        _BODIES[api](heard, json.loads(output))
    assert all(heard.ids) and len(set(heard.ids)) == len(heard.ids)
    return heard


def _chat_message(heard, message):
    heard.text += message.get("content") or ""
    heard.reasoning += message.get("reasoning_content") or ""
    for entry in message.get("tool_calls") or []:
        function, index = entry["function"], entry.get("index", len(heard.ids))
        if index == len(heard.ids):
            assert entry["type"] == "function"
            heard.ids.append(entry["id"])
            heard.raw_calls.append([function["name"], ""])
        else:
            assert entry.get("id") is None and not function.get("name")
        heard.raw_calls[index][1] += function.get("arguments", "")


def _chat_body(heard, body):
    _chat_message(heard, body["choices"][0]["message"])
    heard.stop = body["choices"][0]["finish_reason"]


def _chat_stream(heard, events):
    assert events.pop() == "[DONE]"
    for choice in (choice for event in events for choice in event["choices"]):
        assert not (heard.stop and choice["delta"])
        _chat_message(heard, choice["delta"])
        heard.stop = choice["finish_reason"] or heard.stop


def _anthropic_body(heard, body):
    heard.stop = body["stop_reason"]
    for block in body["content"]:
        assert block["type"] != "text" or block["text"].strip()
        heard.text += block.get("text", "")
        heard.reasoning += block.get("thinking", "")
        if block["type"] == "tool_use":
            heard.ids.append(block["id"])
            heard.raw_calls.append((block["name"], block.get("partial_json") or block["input"]))


def _anthropic_stream(heard, events):
    start, *inner, delta, stop = (event for event in events if event["type"] != "ping")
    assert [start["type"], delta["type"], stop["type"]] == ["message_start", "message_delta", "message_stop"]
    blocks, is_open = [], False
    for event in inner:
        assert is_open != (event["type"] == "content_block_start")
        blocks += [event["content_block"]] if not is_open else []
        assert event["index"] == len(blocks) - 1 and not blocks[-1].get("input")
        for key, piece in event.get("delta", {}).items():
            blocks[-1][key] = blocks[-1][key] if key == "type" else blocks[-1].get(key, "") + piece
        is_open = event["type"] != "content_block_stop"
    assert not is_open
    _anthropic_body(heard, {"content": blocks} | delta["delta"])


def _words(item):
    return item.get("arguments") or item.get("input") or "".join(part["text"] for part in item.get("content", []))


def _responses_body(heard, body):
    for item in body["output"]:
        if "call_id" in item:
            heard.ids.append(item["call_id"])
            name = ".".join(filter(None, (item.get("namespace"), item["name"])))
            heard.raw_calls.append((name, item.get("arguments", {"custom": item.get("input")})))
        heard.text += _words(item) * (item["type"] == "message")
        heard.reasoning += _words(item) * (item["type"] == "reasoning")


def _responses_stream(heard, events):
    events = [event for event in events if event["type"] != "response.in_progress"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    ids, streamed, done = [], [], {}
    for event in events[1:-1]:
        index, step = event["output_index"], event["type"].rpartition(".")[2]
        if event["type"] == "response.output_item.added":
            assert index == len(ids)
            ids, streamed = [*ids, event["item"]["id"]], [*streamed, ""]
        assert index not in done and event.get("item", {"id": event.get("item_id")})["id"] == ids[index]
        streamed[index] += event.get("delta", "")
        if step == "done":
            whole = event.get("item") or event.get("part") or event
            assert whole.get("text", _words(whole)) == streamed[index]
            done |= {index: whole} if "item" in event else {}
    assert events[-1]["response"]["output"] == [done[index] for index in range(len(ids))]
    _responses_body(heard, events[-1]["response"])


def _gemini_stream(heard, events):
    for candidate in (event["candidates"][0] for event in events):
        assert not heard.stop
        heard.stop = candidate.get("finishReason")
        for part in candidate["content"]["parts"]:
            heard.text += part.get("text", "") * (not part.get("thought"))
            heard.reasoning += part.get("text", "") * bool(part.get("thought"))
            if call := part.get("functionCall"):
                heard.raw_calls.append((call["name"], call["args"]))
    assert heard.stop


def _ollama_stream(heard, events):
    for event in events:
        assert not heard.stop
        heard.stop, message = event.get("done_reason"), event["message"]
        heard.text += message["content"]
        heard.reasoning += message.get("thinking", "")
        heard.raw_calls += [(c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls", [])]
    assert heard.stop


_BODIES = {"chat": _chat_body, "anthropic": _anthropic_body, "responses": _responses_body}
_STREAMS = {
    "chat": _chat_stream,
    "anthropic": _anthropic_stream,
    "responses": _responses_stream,
    "gemini": _gemini_stream,
    "ollama": _ollama_stream,
}
