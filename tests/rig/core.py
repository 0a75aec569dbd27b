"""Runs an exchange without a proxy, and reads what it gives as a strict client would."""

import json
import os
import re
from dataclasses import dataclass, field, replace

import pytest

from mitm_toolrepair.exchange.attempt import Broke
from mitm_toolrepair.exchange.exchange import Exchange, Observed, Signal
from mitm_toolrepair.exchange.job import Access, Client, Job, Memory
from mitm_toolrepair.exchange.reply import End
from mitm_toolrepair.proxy.option_table import parse_settings
from mitm_toolrepair.report.account import report_on
from mitm_toolrepair.request.original import Original
from mitm_toolrepair.wire.formats import APIS
from mitm_toolrepair.wire.http import Head

from . import replies
from .replies import RESET, TOOLS, Answer, Refused

IS_THOROUGH = "THOROUGH" in os.environ  # The property tests then run more rounds.


def job_for(
    api="chat",
    stream=True,
    tools=TOOLS,
    options=None,
    access=Access.RESEND,
    now=0.0,
    flags="",
    client=Client.OTHER,
    **request,
):
    settings = parse_settings({f"toolrepair_{name}": [value] for name, value in (options or {}).items()})
    body = json.dumps(request.pop("body", None) or replies.request(api, stream, tools, **request)).encode()
    path = replies.path_of(api, stream, request.get("model", "model")).partition("?")[0]
    access = Access.EDIT if settings.observe else access
    return Job(Original.read(APIS[api], body, path, settings, flags), settings, "provider", access, now, client=client)


class Driver:
    """One request of an agent, on a clock that only the test moves. Each step gives the bytes for the agent.

    A step after the exchange has asked again belongs to the response that it no longer wants, until `begin`.
    """

    def __init__(self, api="chat", stream=True, memory=None, access=Access.EDIT, **setup):
        job = job_for(api, stream, access=access, **setup)
        self.api, self.stream, self.now = api, stream, job.began
        self.exchange = Observed(job) if job.settings.observe else Exchange(job, memory or Memory())
        self.requests, self.delays = [], []
        self.status, self.is_broken, self.is_finished, self.is_waiting = None, False, False, False
        self.exchange.start()
        self._take()

    @property
    def report(self):
        return report_on(self.exchange)

    @property
    def findings(self):
        return self.report.findings

    def _take(self):
        outbox = self.exchange.outbox
        if opening := outbox.opening:
            self.status = opening.status or self.exchange.attempts[opening.attempt].head.status
        assert self.status or not outbox.data
        if ask := self.exchange.take_ask():
            assert not outbox.end
            self.requests.append(self.exchange.job.original.body if self.is_observed else ask.built.body)
            self.delays.append(ask.delay)
            self.is_waiting = True
        self.is_broken, self.is_finished = outbox.end is End.BROKEN, outbox.end is End.FINISHED
        return outbox.take()

    @property
    def is_observed(self):
        return self.exchange.job.settings.observe

    def _resume(self, event):
        self.exchange.resume(event, self.now)
        return self._take()

    def begin(self, status=200, headers=None):
        self.is_waiting = False
        return self._resume(Head(status, headers or {}))

    def feed(self, event):
        opening = self.begin() if self.is_waiting and len(self.requests) == 1 else b""
        return opening if self.is_waiting else opening + self._resume(event)

    def close(self):
        return self.feed(Signal.END)

    def abort(self):
        return self.feed(Broke())

    def wait(self, seconds):
        until, output = self.now + seconds, b""
        while (wake_at := self.exchange.wake_at) <= until:
            self.now = max(wake_at, self.now)
            output += self._resume(Signal.WAKEUP)
        self.now = until
        return output


@dataclass
class Heard:
    text: str = ""
    reasoning: str = ""
    raw_calls: list = field(default_factory=list)
    ids: list = field(default_factory=list)
    stop: str = ""
    findings: list = field(default_factory=list)
    is_untouched: bool = False
    is_error: bool = False
    output: bytes = b""
    status: int = 200
    requests: list = field(default_factory=list)  # As the provider got them.
    delays: list = field(default_factory=list)  # Before each.

    @property
    def calls(self):
        return [(name, json.loads(raw) if isinstance(raw, str) else raw) for name, raw in self.raw_calls]

    @property
    def rules(self):
        return [rule for finding in self.findings for rule in finding.rules]

    @property
    def outcomes(self):
        return [finding.outcome for finding in self.findings]


def through(driver, chunks):
    """One whole response. A number in it is a silence of so many seconds."""
    output = bytearray()
    for chunk in chunks:
        if chunk is RESET:
            return bytes(output) + driver.abort()
        output += driver.feed(chunk) if isinstance(chunk, bytes) else driver.wait(chunk)
    return bytes(output) + driver.close()


def _chunks(answer, api, stream, number):
    if isinstance(answer, Refused):
        return [answer.body]
    if isinstance(answer, tuple):
        return list(answer)
    if isinstance(answer, list):
        return replies.framed(api, answer)
    if isinstance(answer, dict):
        return [json.dumps(answer).encode()]
    return replies.chunks(api, replace(answer if isinstance(answer, Answer) else Answer(answer), number=number), stream)


def play(answer, api="chat", stream=True, **setup):
    """What the agent makes of an Answer, a text, a body or a list of events, if the provider always gives it."""
    return converse(lambda _: answer, api, stream, **setup)


def converse(script, api="chat", stream=True, **setup):
    """The same, with a provider that gives a list of answers in turn, or what a function makes of each request.

    A tuple is the steps of a response as `through` takes them.
    """
    driver = Driver(api, stream, **{"access": Access.RESEND} | setup)
    output, sent = b"", []
    while driver.is_waiting:
        answer = script(json.loads(driver.requests[-1])) if callable(script) else script[len(sent)]
        sent.append(_chunks(answer, api, stream, len(sent) + 1))
        head = (answer.status, answer.headers) if isinstance(answer, Refused) else ()
        output += driver.begin(*head) + through(driver, sent[-1])
    assert driver.is_finished or driver.is_broken
    is_error = driver.status != 200 or driver.is_broken or re.search(rb'(?m)^(?:data: )?{[^\n]*"error": ?[{"]', output)
    heard = Heard(is_error=True) if is_error else hear(api, output, stream)
    heard.findings, heard.delays = driver.findings, driver.delays
    heard.is_untouched = output == b"".join(step for step in sent[0] if isinstance(step, bytes))
    heard.output, heard.status, heard.requests = output, driver.status, list(map(json.loads, driver.requests))
    assert "internal-error" not in heard.rules
    assert driver.report.asking.times == len(heard.requests) - 1
    was_slow = any(isinstance(step, int | float) for steps in sent for step in steps)  # So it has keep-alives.
    assert heard.findings or heard.is_untouched or was_slow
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
    assert len({event["id"] for event in events if "id" in event}) <= 1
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
    assert len({item["id"] for item in body["output"]}) == len(body["output"])
    for item in body["output"]:
        if "call_id" in item:
            heard.ids.append(item["call_id"])
            name = ".".join(filter(None, (item.get("namespace"), item["name"])))
            heard.raw_calls.append((name, item.get("arguments", {"custom": item.get("input")})))
        heard.text += _words(item) * (item["type"] == "message")
        heard.reasoning += _words(item) * (item["type"] == "reasoning")


def _responses_stream(heard, events):
    assert len({event["response"].get("id") for event in events if "response" in event} - {None}) <= 1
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
        for part in candidate.get("content", {}).get("parts", []):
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


every_format = pytest.mark.parametrize(("api", "stream"), [(api, stream) for api in APIS for stream in (True, False)])
