"""Measures the proxy beside bare mitmdump on the same traffic, in turns. Linux only.

.venv/bin/python scripts/benchmark.py [cpu calls delay junk memory histories startup]
"""

import itertools
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rig.core import hear
from rig.provider import Provider, Response, respond
from rig.proxy import BIN, clean_environment, mitmdump
from rig.replies import APIS, LEAK, TOOLS, Answer, chat_chunk, chunks, events, framed, request, tool

TURNS = 9
WORDS = random.Random(0)
PARAGRAPH = (
    "The {} reads each {} once, and stops when `{} < {}` fails. It then returns {}[0], or nothing.\n\n"
    "- A {} would help here, since the same {} is opened twice.\n- The {} cover both paths.\n\n"
)
JUNK = ("<", "< | ", "`", "{", "<tool_call>", "<tool_call>{", "<function=read><parameter=path>", "<a>", "\n", "a. ")
PREFILLED = [
    {"role": "user", "content": "Repeat it."},
    {"role": "assistant", "content": "So"},
]  # The model is never asked again after its own words.
BARE_ADDON = "def responseheaders(flow):\n    flow.response.stream = True\n"


def prose(paragraphs):
    """No paragraph comes twice, in this text or in another, so no cache can answer it."""
    words = ("".join(WORDS.choices("abcdefghijklmnopqrstuvwxyz", k=WORDS.randint(3, 8))) for _ in itertools.count())
    return "".join(PARAGRAPH.format(*itertools.islice(words, 8)) for _ in range(paragraphs))


def cpu_seconds(proxy):
    return time.clock_gettime(~proxy.process.pid << 3 | 2)  # Linux's id of another process's CPU clock.


def megabytes(proxy, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{proxy.process.pid}/status").read_text())[1]) / 1024


def cost(proxy, body, repeats=1, api="chat"):
    before = cpu_seconds(proxy)
    for _ in range(repeats):
        output = proxy.post(api, body=body)
    time.sleep(0.05)  # The last hooks run after the client has its reply.
    return (cpu_seconds(proxy) - before) / repeats, output


def body_of(**setup):
    return json.dumps(request("chat", **setup)).encode()


def compare(title, provider, proxies, response, body, repeats=1, api="chat"):
    """`response` may be a function that makes a new one for each turn."""

    def turn():
        provider.script = response() if callable(response) else response
        return [cost(proxy, body, repeats, api)[0] for proxy in proxies]

    turns = [turn() for _ in range(TURNS + 1)][1:]
    bare, ours = (statistics.median(column) * 1000 for column in zip(*turns, strict=True))
    ratio = statistics.median(second / first for first, second in turns)
    print(f"{title}: {ratio:.2f} times bare ({ours:.1f} ms against {bare:.1f} ms)")


def stamped(api, answer):
    """As real providers send it: each event has its own time, and padding of its own length."""
    chance = random.Random(api)
    stamps = ({"created": 1_800_000_000 + n, "obfuscation": "x" * chance.randrange(16)} for n in itertools.count())
    return framed(api, [event | next(stamps) if isinstance(event, dict) else event for event in events(api, answer)])


def cpu(provider, proxies):
    def paced(api, answer):
        return Response([step for chunk in stamped(api, answer()) for step in (chunk, 0.003)])

    def burst(api):
        return Response(stamped(api, Answer(prose(100), step=4)))

    kinds = {
        "Prose": lambda: Answer(prose(5), step=4),
        "Reasoning": lambda: Answer("Done.", prose(5), step=4),
        "A native call": lambda: Answer(calls=[("read", {"path": prose(5).strip()})], step=4),
    }
    for api in APIS:
        body = json.dumps(request(api)).encode()
        for kind, answer in kinds.items():
            compare(f"{kind}, paced, {api}", provider, proxies, partial(paced, api, answer), body, api=api)
        compare(f"Prose, in one burst, {api}", provider, proxies, partial(burst, api), body, api=api)
    field = {"type": "string", "description": "What this field is for. " * 4, "pattern": "^[a-z]+$"}
    tools = {f"tool_{n}": tool(["a"], a=field, b=field, c=field, d=field) for n in range(100)}
    messages = [{"role": role, "content": prose(11)} for _ in range(205) for role in ("user", "assistant")]
    for model in ("model", "kimi-k2"):
        body = body_of(tools=tools, messages=messages, model=model)
        title = f"A request of {len(body) / 1e6:.1f} MB with 100 tools{', rewritten' * (model != 'model')}"
        compare(title, provider, proxies, Response(chunks("chat", Answer("Hello."))), body, repeats=20)
    for count in (1, 1000):
        offered = {"read": TOOLS["read"]} | {f"tool_{n}": tool(["a"], a=field) for n in range(1, count)}
        compare(f"A leak, {count} tools on offer", provider, proxies, Answer(LEAK), body_of(tools=offered), repeats=20)


def call_cost(provider, proxy, kind, size, repeats):
    path = prose(size // len(PARAGRAPH))[:size].strip()
    answer = Answer(LEAK.replace("notes.txt", path)) if kind == "leaked" else Answer(calls=[("read", {"path": path})])
    answer.step = 16
    provider.script = Response(chunks("chat", answer))
    seconds, output = cost(proxy, body_of(), repeats)
    assert hear("chat", output).calls == [("read", {"path": path})]
    return seconds


def calls(provider, proxies):
    for kind in ("leaked", "native"):
        setup = (provider, proxies[1], kind)
        turns = [(call_cost(*setup, 10**5, repeats=5), call_cost(*setup, 10**6, repeats=1)) for _ in range(5)]
        ratio = statistics.median(large / small for small, large in turns)
        print(f"A {kind} call of 1 MB against 100 kB: {ratio:.1f} times")


def delays(provider, proxy):
    """For each event of text, the time from the provider's send to the client's read."""
    sent = []

    def steps():
        for piece in Answer(step=4).pieces(prose(10)):
            sent.append(time.perf_counter())
            yield from (*framed("chat", [chat_chunk({"content": piece})]), 0.003)
        yield from framed("chat", [chat_chunk({}, "stop"), "[DONE]"])

    provider.script = Response(steps())
    with proxy.open() as response:
        arrived = [time.perf_counter() for line in response if b'"content"' in line]
    return [(end - start) * 1000 for start, end in zip(sent, arrived, strict=True)]


def delay(provider, proxies):
    turns = [[delays(provider, proxy) for proxy in proxies] for _ in range(TURNS + 1)][1:]
    bare, ours = (
        statistics.quantiles([d for turn in column for d in turn], n=100) for column in zip(*turns, strict=True)
    )
    print(f"Added delay of text: p50 {ours[49] - bare[49]:.2f} ms, p99 {ours[98] - bare[98]:.2f} ms")


def junk(provider, proxies):
    for unit in JUNK:
        seconds = []
        for size in (50_000, 500_000):
            provider.script = Response(sent := chunks("chat", Answer(unit * (size // len(unit)), step=64)))
            spent, output = cost(proxies[1], body_of(messages=PREFILLED))
            assert hear("chat", output).text == hear("chat", b"".join(sent)).text
            seconds.append(spent)
        print(f"{unit!r} repeated to 500 kB: {seconds[1]:.2f} s, {seconds[1] / seconds[0]:.1f} times 50 kB")


def under_load(provider, proxy, expects_calls):
    def ask(number):
        heard = hear("chat", proxy.post(model=f"m{number}", tools=TOOLS))
        assert heard.calls == [("read", {"path": f"m{number}"})] * expects_calls

    def script(received):
        response = respond(received, Answer("Looking.\n" + LEAK.replace("notes.txt", received.json["model"])))
        return Response([*response.steps[:6], everyone_is_in, *response.steps[6:]])

    provider.script, everyone_is_in = script, threading.Event()
    provider.received.clear()
    with ThreadPoolExecutor(200) as pool:
        streams = [pool.submit(ask, number) for number in range(200)]
        while len(provider.received) < 200:
            time.sleep(0.05)
        everyone_is_in.set()
        for stream in streams:
            stream.result()
    sizes = []
    for number in range(10_000):
        ask(number)
        provider.received.clear()
        sizes += [megabytes(proxy, "VmRSS")] if number in (999, 9999) else []
    return megabytes(proxy, "VmHWM"), *sizes


def memory(provider, proxies):
    for name, proxy in zip(("bare", "toolrepair"), proxies, strict=True):
        peak, early, late = under_load(provider, proxy, name != "bare")
        print(f"Memory, {name}: peak {peak:.0f} MB; {early:.0f} MB after 1,000 replies, {late:.0f} MB after 10,000")


def histories(provider, proxies):
    body = body_of(
        messages=[{"role": role, "content": prose(11)} for _ in range(470) for role in ("assistant", "user")]
    )
    peaks = []
    for proxy in proxies:
        sent, everyone_is_in = chunks("chat", Answer("Looking.\n" + LEAK)), threading.Event()
        provider.script = Response([*sent[:6], everyone_is_in, *sent[6:]])
        provider.received.clear()
        with ThreadPoolExecutor(200) as pool:
            streams = [pool.submit(proxy.post, body=body) for _ in range(200)]
            while len(provider.received) < 200:
                time.sleep(0.05)
            everyone_is_in.set()
            assert all(hear("chat", stream.result()).stop for stream in streams)
        peaks.append(megabytes(proxy, "VmHWM"))
    sizes = f"{peaks[1]:.0f} MB against {peaks[0]:.0f} MB"
    print(f"200 exchanges at once, of {len(body) / 1e6:.1f} MB each: {peaks[1] / peaks[0]:.2f} times bare ({sizes})")


def startup(*_):
    def seconds(home):
        start = time.time()
        command = [BIN / "toolrepair", "run", "--", "date", "+%s.%N"]
        return float(subprocess.run(command, env=clean_environment(home), capture_output=True).stdout) - start

    with tempfile.TemporaryDirectory() as home:
        times = sorted(seconds(home) for _ in range(TURNS))
    print(f"toolrepair run starts the agent after {statistics.median(times):.2f} s (slowest {times[-1]:.2f} s)")


def main():
    parts = {part.__name__: part for part in (cpu, calls, delay, junk, memory, histories, startup)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch, Provider() as provider:
            (bare_addon := Path(scratch, "bare.py")).write_text(BARE_ADDON)
            with (
                mitmdump(Path(scratch, "bare"), upstream=provider, addon=bare_addon, may_fork=False) as bare,
                mitmdump(Path(scratch, "ours"), upstream=provider, may_fork=False) as ours,
            ):
                parts[name](provider, (bare, ours))


if __name__ == "__main__":
    main()
