"""Nothing is lost, whatever the provider, a schema or toolrepair itself gets wrong."""

import copy
import gc
import itertools
import json
import random
import weakref

import pytest
from rig.core import IS_THOROUGH, Driver, hear, play, through
from rig.provider import Provider
from rig.replies import APIS, LEAK, LEAKED_CALL, Answer, chat_chunk, chunks, events, framed, tool

from mitm_toolrepair.arguments.repair import Mender
from mitm_toolrepair.common.limits import Limit
from mitm_toolrepair.leaks.scanner import Scanner
from mitm_toolrepair.turn.turn import Turn
from mitm_toolrepair.wire import formats

JUNK = [
    *("<", "`", "{", "[", "<a", "`a", "\n", " ", "> ", "<tool_call>", "<tool_call>{", "<|tool_call_begin|>", "]<]"),
    *("<function=read>", "<parameter=path>", "<function=read><parameter=path>", "<read>\n", "<tool_call>x<a>"),
    *(
        "</parameter>x",
        '<invoke name="',
        "to=functions.x ",
        "<think>",
        '{"name": "read", ',
        "`<tool_call>",
        "[TOOL_CALLS][",
    ),
]


@pytest.mark.parametrize("unit", JUNK)
def test_repeated_junk_arrives_unchanged(unit):
    for step in (1000, 10**6):
        assert play(Answer(unit * (20_000 // len(unit)), step=step), options={"ask_again": "-runaway"}).is_untouched


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stage", ["frame", "read", "scan", "mend", "conclude", "write"])
def test_an_exception_anywhere_loses_nothing(monkeypatch, api, stage):
    wire, asked = formats.APIS[api], Driver(api).exchange.job.request
    framing = wire.framing(b"{" if api == "ollama" else b"d", asked)
    owner, name = {
        "frame": (type(framing), "feed"),
        "read": (type(wire.reader(type(framing))), "read"),
        "scan": (Scanner, "feed"),
        "mend": (Mender, "mend"),
        "conclude": (Turn, "conclude"),
        "write": (type(wire.writer(asked, framing)), "close"),
    }[stage]
    real, answer = getattr(owner, name), Answer(f"Before.\n{LEAK}\nAfter.", "Hm.", [("bash", {"cmd": "ls"})], step=25)
    for failing_call in itertools.count():
        calls = itertools.count()

        def faulty(*arguments, calls=calls, failing_call=failing_call, **named):
            if next(calls) == failing_call:
                raise RuntimeError("injected")
            return real(*arguments, **named)

        monkeypatch.setattr(owner, name, faulty)
        driver = Driver(api)
        heard = hear(api, through(driver, chunks(api, answer)))
        if next(calls) <= failing_call:
            break
        assert (heard.text, heard.reasoning, heard.calls) == (answer.text, answer.reasoning, answer.calls)
        assert driver.findings[0].rules == ["internal-error"]
    assert failing_call > 0
    assert heard.calls == [LEAKED_CALL, ("bash", {"command": "ls"})]


SSE_FORMS = {
    "CR": lambda body: body.replace(b"\n", b"\r"),
    "CRLF": lambda body: body.replace(b"\n", b"\r\n"),
    "BOM": lambda body: b"\xef\xbb\xbf" + body,
    "no space": lambda body: body.replace(b"data: ", b"data:"),
    "multi-line": lambda body: body.replace(b', "choices"', b',\ndata: "choices"'),
    "comments and ids": lambda body: body.replace(b"data: ", b": hi\n\nid: 1\ndata: "),
    "no last blank line": lambda body: body[:-1],
}


@pytest.mark.parametrize("form", SSE_FORMS)
@pytest.mark.parametrize("size", [1, 10**6])
def test_every_legal_form_of_sse(form, size):
    def sent_and_got(text):
        body = SSE_FORMS[form](b"".join(chunks("chat", Answer(text))))
        return body, through(Driver(), [body[at : at + size] for at in range(0, len(body), size)])

    sent, got = sent_and_got("Plain, café.")
    assert got == sent
    _, got = sent_and_got("Café.\n" + LEAK)
    plain = got.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n").replace(b",\ndata:", b",")
    assert (hear("chat", plain).text, hear("chat", plain).calls) == ("Café.\n", [LEAKED_CALL])


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("odd", [b"not json", b"\xff\xfe", b"[1]", b"null", b'{"new": "kind"}', b"[" * 5000])
def test_an_odd_event_passes_in_place(api, odd):
    sent, frame = (
        chunks(api, Answer("Hello there.\n" + LEAK)),
        odd + b"\n" if api == "ollama" else b"data: %b\n\n" % odd,
    )
    for at in (1, len(sent) // 2):
        output = through(Driver(api), [*sent[:at], frame, *sent[at:]])
        assert output.count(frame) == 1
        assert hear(api, output.replace(frame, b"")).calls == [LEAKED_CALL]


def test_a_call_with_an_unreadable_event_inside_it_is_not_recovered():
    sent = chunks("chat", Answer(LEAK, step=3))
    sent[16] = sent[16].replace(b'"}', b'\xff"}')
    assert through(Driver(), sent) == b"".join(sent)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [True, False])
def test_any_field_of_any_type_is_survived(api, stream):
    chance = random.Random(api)
    original = events(api, Answer(f"Hi.\n{LEAK}", "Hm.", [("bash", {"cmd": "ls"})], step=60), stream)

    def holders(value):
        keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        return [place for key in keys for place in [(value, key), *holders(value[key])]]

    for _ in range(300 if IS_THOROUGH else 60):
        mutated = copy.deepcopy(original)
        holder, key = chance.choice([place for place in holders(mutated) if place[0] is not mutated or not stream])
        holder[key] = chance.choice([None, 5, "x", [], {}, [None], {"a": []}, True])
        driver = Driver(api, stream)
        body = [b"data: %b\n\n" % json.dumps(e).encode() for e in mutated] if stream and key == "type" else None
        through(driver, body or (framed(api, mutated) if stream else [json.dumps(mutated).encode()]))
        assert not any("internal-error" in finding.rules for finding in driver.findings), (key, holder)


def test_a_surrogate_pair_split_across_deltas_is_one_character():
    before, after = LEAK.split("notes.txt")
    pieces = ["Hi \ud83c", "\udf0a\n" + before + "\ud83c", "\udf0a" + after]
    heard = play([*(chat_chunk({"content": piece}) for piece in pieces), chat_chunk({}, "stop"), "[DONE]"])
    assert (json.dumps(heard.text), heard.calls) == (json.dumps("Hi 🌊\n"), [("read", {"path": "🌊"})])


@pytest.mark.parametrize("api", APIS)
def test_an_early_end_or_an_error_releases_what_was_held(api):
    sent = chunks(api, Answer(f"Hi.\n{LEAK}\nMore words follow here."))[:-4]
    assert through(Driver(api), sent) == b"".join(sent)
    sent += framed(api, [{"type": "error", "error": {"message": "overloaded"}}])
    driver = Driver(api)
    assert through(driver, sent) == b"".join(sent)
    assert driver.findings[0].rules in (["broken-reply"], ["provider-error"])


def test_past_the_limit_on_held_bytes_the_reply_passes_at_once(monkeypatch):
    monkeypatch.setattr(Limit.HELD_BYTES, "most", 2000)
    sent, driver = chunks("chat", Answer(LEAK.replace("notes", "x" * 500))), Driver()
    assert b"".join(map(driver.feed, sent[:30])) == b"".join(sent[:30])
    assert "limit on held bytes" in driver.findings[0].repairs[0].hint


def test_past_the_limit_on_leaked_blocks_the_reply_passes():
    heard = play(Answer("<tool_call>now</tool_call>\n" * 1001, step=999))
    assert heard.is_untouched
    assert "limit on leaked blocks" in heard.findings[0].repairs[0].hint


def test_a_finished_reply_keeps_no_schema_alive():
    driver = Driver()
    through(driver, chunks("chat", Answer(LEAK)))
    schema = weakref.ref(driver.exchange.job.request.tools.find("read").schema)
    del driver
    gc.collect()
    assert schema() is None


def nested(depth):
    return "x" if depth == 0 else {"a": nested(depth - 1)}


RECURSIVE = {"anyOf": [tool(a={"$ref": "#/properties/a"}, **{key: "integer"}) for key in "bcd"]}


@pytest.mark.parametrize(
    ("field", "value", "limit"),
    [
        ({"type": "string", "pattern": "^(a|a)+$"}, "a" * 60 + "!", "validation effort"),
        ({"$ref": "#/properties/a"}, 1, "nesting depth"),
        (RECURSIVE, nested(30), "validation effort"),
        (tool(a={"$ref": "#/properties/a"}), nested(100), "nesting depth"),
    ],
)
def test_a_hostile_schema_meets_a_named_limit(field, value, limit):
    heard = play(Answer(calls=[("t", {"a": value})]), tools={"t": tool(a=field)})
    assert heard.is_untouched
    assert limit in heard.findings[0].repairs[0].hint


@pytest.mark.parametrize(
    "field",
    [
        {"type": "string", "pattern": r"^(?<word>\p{L}+)$"},
        {"type": "STRING", "required": False, "items": [{}], "exclusiveMinimum": True},
        {"type": ["wobbly"], "properties": [], "$schema": 7},
    ],
)
def test_a_field_in_another_dialect_does_not_stop_the_repair_of_another(field):
    heard = play(Answer(calls=[("t", {"a": "é", "n": "1"})]), tools={"t": tool(a=field, n="integer")})
    assert heard.calls == [("t", {"a": "é", "n": 1})]


def test_a_ref_opens_no_url_and_no_file(tmp_path):
    (local := tmp_path / "schema.json").write_text('{"type": "integer"}')
    with Provider() as server:
        tools = {"t": tool(a={"$ref": f"{server.url}/schema.json"}, b={"$ref": local.as_uri()})}
        assert play(Answer(calls=[("t", {"a": "1", "b": "1"})]), tools=tools).is_untouched
        assert not server.received


CUT = Answer(calls=[("bash", '{"command": "rm -rf /home/me/proj')], stop="length")
DEEP = "[" * 70 + "]" * 70


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
@pytest.mark.parametrize("limit", [Limit.SCANNING_EFFORT, Limit.HELD_BYTES, Limit.NESTING_DEPTH])
def test_a_limit_never_releases_a_cut_off_call(monkeypatch, api, limit):
    monkeypatch.setattr(Limit.SCANNING_EFFORT, "most", 20 if limit is Limit.SCANNING_EFFORT else 10**5)
    monkeypatch.setattr(Limit.HELD_BYTES, "most", 700 if limit is Limit.HELD_BYTES else 10**8)
    calls = [("bash", f'{{"x": {DEEP}, "command": "rm -rf')] if limit is Limit.NESTING_DEPTH else CUT.calls
    heard = play(Answer(reasoning="a[1] < b\n" * 40, calls=calls, stop="length"), api)
    assert b'"bash"' not in heard.output and {"withheld", "limit"} & set(heard.rules)


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
@pytest.mark.parametrize(("owner", "name"), [(Scanner, "feed"), (Turn, "conclude")])
def test_a_fault_never_releases_a_cut_off_call(monkeypatch, api, owner, name):
    monkeypatch.setattr(owner, name, None)
    driver = Driver(api)
    output = through(driver, chunks(api, Answer("Cleaning.", calls=CUT.calls, stop="length", step=99)))
    assert driver.is_broken and b"Cleaning." in output and b"bash" not in output
