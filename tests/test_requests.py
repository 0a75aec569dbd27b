"""Refused requests: each fix, how one is chosen, and what is learnt."""

import json
import random

import pytest
from rig.core import Driver, converse, play, through
from rig.histories import Result, Said, history_key, request_with
from rig.pages import rows
from rig.replies import APIS, LEAKED_CALL, STRINGS, TOOLS, Answer, Refused, chat_chunk, framed, request, tool

from mitm_toolrepair.exchange.job import Access
from mitm_toolrepair.exchange.memory import Memory
from mitm_toolrepair.request.anchors import unanchored
from mitm_toolrepair.request.case import Case
from mitm_toolrepair.request.fixes import FIXES, Cost
from mitm_toolrepair.wire import formats

HI, ASK, FINE = Said("user", "Hi."), Said("user", "And now?"), Answer("Fine.")
NAMED = {"type": "function", "function": {"name": "read"}}
NO_RESULT = "each call needs a tool result"


def called(call_id="c1", arguments=None, thought=""):
    return Said("assistant", "", ((call_id, "read", arguments or {"path": "a"}),), thought)


def result(call_id="c1"):
    return Result(call_id, "read", "Contents.")


def chat(*steps, **extra):
    return "chat", request_with("chat", steps or [HI], **extra)


def with_field(field):
    return chat(tools={"t": tool(a=field, b="string")})


INTERRUPTED = request_with("chat", [HI, called(), ASK])
STRICT = request("chat") | {"tools": [{"type": "function", "function": {"name": "t", "strict": True}}]}

# For each fix: a request with its fault, and what the provider must no longer see, or see instead.
FAULTS = {
    "empty-tools": (chat(tools={}, tool_choice="auto"), '"tool', None),
    "tool-name": (chat(tools={"mcp.files/read": tool()}), "mcp.files", '"mcp_files_read_'),
    "schema-json": (("gemini", request("gemini", tools={"t": tool(a={"const": 1})})), "const", "parametersJsonSchema"),
    "schema-root": (
        chat(tools={"t": {"anyOf": [tool(["a"], a="string"), tool(["b"], b="string")]}}),
        "anyOf",
        "one of",
    ),
    "schema-refs": (with_field({"$ref": "#/properties/b"}), "$ref", '"a": {"type": "string"}'),
    "schema-unions": (with_field({"type": "string", "anyOf": [{"minLength": 1}]}), None, '1, "type": "string"}]'),
    "schema-forms": (with_field({"type": "array"}), None, '"items": {}'),
    "schema-patterns": (with_field({"type": "string", "pattern": "a+"}), '"pattern"', "(pattern: "),
    "schema-enums": (with_field({"enum": ["a/b"]}), '"enum"', "a/b"),
    "schema-strict": (("chat", STRICT), None, '"strict": false'),
    "schema-keywords": (with_field(STRINGS | {"minItems": 2}), '"minItems"', "(minItems: 2)"),
    "past-arguments": (chat(HI, called(arguments='{"path": "a'), result()), None, '"arguments": "{}"'),
    "call-unanswered": (("chat", INTERRUPTED), None, "No result was recorded"),
    "result-orphaned": (chat(HI, result()), "tool_call_id", "not words of the user]\\nContents."),
    "call-id": (chat(HI, called("c" * 50), result("c" * 50)), "c" * 50, None),
    "call-id-short": (chat(HI, called("call_1"), result("call_1")), "call_1", None),
    "tools-in-prompt": (chat(HI, called(), result()), '"tools"', "<tool_response>\\nContents."),
    "signature-foreign": (("anthropic", request_with("anthropic", [HI, called(thought="Hm"), result()])), "Hm", None),
    "signature-missing": (("gemini", request_with("gemini", [HI, called(), result()])), None, "skip_thought_signature"),
    "reasoning-unwanted": (chat(HI, called(thought="Hm"), result()), "reasoning_content", None),
    "empty-content": (chat(HI, Said("assistant"), ASK), "assistant", None),
    "role-developer": (chat(Said("developer", "Be brief."), HI), "developer", '"system"'),
    "role-system": (chat(HI, Said("system", "Be brief.")), '"system"', "Be brief."),
    "role-order": (chat(HI, ASK), None, '"assistant"'),
    "reasoning-missing": (chat(HI, called(), result()), None, '"reasoning_content": " "'),
    "thinking-unsigned": (
        ("anthropic", request_with("anthropic", [HI, called(), result()], thinking={"type": "enabled"})),
        "enabled",
        None,
    ),
    "choice-thinking": (chat(tool_choice="required", thinking={"type": "enabled"}), "enabled", '"required",'),
    "choice-named": (chat(tool_choice=NAMED), "bash", '"tool_choice": "required"'),
    "choice-auto": (chat(tool_choice="required"), None, '"tool_choice": "auto"'),
    "stray-fields": (chat(store=False, seed=7), "store", '"seed": 7'),
}
DOCUMENTED = {row[0][0]: row[2][0] for row in rows("docs/requests.md", "| Fix | What it does |")}


def test_the_docs_have_a_row_for_each_fix():
    assert list(DOCUMENTED) == [fix.name for fix in FIXES if fix.cost is not Cost.AHEAD]


@pytest.mark.parametrize("name", DOCUMENTED)
def test_the_documented_error_brings_its_fix(name):
    (api, body), gone, there = FAULTS[name]
    script = [Refused(DOCUMENTED[name]), Answer(calls=[LEAKED_CALL])]
    heard = converse(script, api, body=body)
    first, second = map(json.dumps, heard.requests)
    assert (heard.status, heard.findings[0].outcome, heard.findings[0].status) == (200, "mended", 400)
    assert name in heard.findings[0].rules
    assert gone is None or (gone in first and gone not in second)
    assert there is None or there in second
    assert converse(script, api, body=body, options={"rewrites": "none"}).status == 400


def needs_results(body):
    return FINE if "No result was recorded" in json.dumps(body) else Refused(NO_RESULT)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [True, False])
def test_a_fix_is_learnt_for_its_model(api, stream):
    memory = Memory()

    def attempts(model):
        body = request_with(api, [HI, called(), ASK], stream=stream, model=model)
        heard = converse(needs_results, api, stream, body=body, memory=memory, model=model)
        assert (heard.text, heard.rules) == ("Fine.", ["call-unanswered"])
        return len(heard.requests)

    assert [attempts("one"), attempts("one"), attempts("two")] == [2, 1, 2]


def test_only_the_latest_models_are_remembered():
    memory = Memory()

    def attempts(number):
        return len(converse(needs_results, body=INTERRUPTED | {"model": f"m{number}"}, memory=memory).requests)

    assert {attempts(number) for number in range(257)} == {2}
    assert (attempts(256), attempts(0)) == (1, 2)


def test_a_learnt_fix_is_not_blamed_for_an_error_that_none_can_cure():
    converse(needs_results, body=INTERRUPTED, memory=(memory := Memory()))
    assert converse([Refused("No credit.", 402)], body=INTERRUPTED, memory=memory).rules == ["provider-error"]


def test_a_learnt_fix_that_is_refused_is_dropped():
    memory, (_, body) = Memory(), chat(Said("developer", "Be brief."), HI)

    def attempts(wanted):
        script = lambda sent: FINE if sent["messages"][0]["role"] == wanted else Refused("Bad request.")  # noqa: E731
        heard = converse(script, body=body, memory=memory)
        assert heard.text == "Fine."
        return len(heard.requests)

    assert [attempts("system"), attempts("system"), attempts("developer"), attempts("developer")] == [2, 1, 2, 1]


def test_a_rewrite_of_toolrepairs_own_is_taken_back():
    memory, tools = Memory(), {"t": tool(a={"type": "string", "pattern": "^a$"})}
    script = lambda sent: FINE if "^a$" in json.dumps(sent) else Refused("a pattern must start with ^", 500)  # noqa: E731
    assert [len(converse(script, tools=tools, model="glm-5", memory=memory).requests) for _ in range(2)] == [2, 1]


@pytest.mark.parametrize(
    "event",
    [
        {"error": {"message": "Provider error", "metadata": {"raw": json.dumps({"error": {"message": NO_RESULT}})}}},
        {"error": NO_RESULT},
    ],
)
def test_an_error_inside_a_stream_is_a_refusal_too(event):
    assert converse([[event], FINE], body=INTERRUPTED).text == "Fine."


def test_an_error_after_the_reply_has_begun_is_passed_on():
    sent = framed("chat", [chat_chunk({"content": "Well, then "}), {"error": NO_RESULT}])
    driver = Driver(body=INTERRUPTED, access=Access.RESEND)
    assert (through(driver, sent), len(driver.requests)) == (b"".join(sent), 1)


def test_without_a_cause_harmless_fixes_come_before_lossy_ones():
    _, body = chat(Said("developer", "Be brief."), HI, ASK)
    heard = converse(lambda _: Refused("Bad request."), body=body)
    roles = [[message["role"] for message in each["messages"]] for each in heard.requests]
    assert roles[:3] == [
        ["developer", "user", "user"],
        ["system", "user", "user"],
        ["system", "user", "assistant", "user"],
    ]


def test_if_nothing_works_the_agent_gets_the_first_error():
    errors = [Refused(DOCUMENTED[name]) for name in ("call-unanswered", "role-developer", "stray-fields", "role-order")]
    heard = converse(errors, body=chat(Said("developer", "Be brief."), HI, HI, called(), ASK, store=False)[1])
    assert (heard.status, heard.output, len(heard.requests), heard.outcomes) == (400, errors[0].body, 4, ["refused"])


@pytest.mark.parametrize(
    "error",
    [
        Refused(NO_RESULT, 401),
        Refused(NO_RESULT, 429),
        Refused("Internal error.", 500),
        Refused("Your credit is used up."),
        Refused("The context length is 4096."),
        Refused("The model x does not exist."),
    ],
)
def test_an_error_that_no_fix_can_cure_is_not_tried_again(error):
    heard = converse([error], body=INTERRUPTED)
    assert (heard.status, heard.output) == (error.status, error.body)


def test_a_request_that_no_fix_changes_is_not_sent_again():
    assert converse([Refused("Bad request.")]).status == 400


def test_observing_says_what_it_would_have_tried():
    heard = converse([Refused(NO_RESULT)], body=INTERRUPTED, options={"observe": "true"})
    assert (heard.status, heard.findings[0].repairs[0].hint.partition(":")[0]) == (400, "would be tried")


def test_a_signed_request_is_neither_changed_nor_sent_again():
    body = INTERRUPTED | {"model": "kimi-k2"}
    assert converse([Refused(NO_RESULT)], body=body, access=Access.READ).requests == [body]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [True, False])
def test_a_renamed_tool_gets_its_name_back(api, stream):
    def script(sent):
        text = json.dumps(sent)
        if "files/read" in text:
            return Refused(DOCUMENTED["tool-name"])
        return Answer(calls=[(text[text.index("files_read") :].partition('"')[0], {"path": "a"})])

    assert converse(script, api, stream, tools={"files/read": TOOLS["read"]}).calls == [("files/read", {"path": "a"})]


def test_a_reply_is_checked_against_the_agents_own_schema():
    script = [Refused(DOCUMENTED["schema-enums"]), Answer(calls=[("t", {"a": "TEXT/PLAIN"})])]
    assert converse(script, tools={"t": tool(a={"enum": ["text/plain"]})}).calls == [("t", {"a": "text/plain"})]


def test_a_result_is_no_orphan_where_the_server_has_its_call():
    body = request_with("responses", [result()], previous_response_id="r0")
    assert converse([Refused(DOCUMENTED["result-orphaned"])], "responses", body=body).status == 400


def test_an_orphaned_result_is_still_a_quotation():
    markup = '<tool_call>{"name": "bash", "arguments": {"command": "ls"}}</tool_call>'
    _, body = chat(HI, Result("gone", "read", markup))
    assert converse([Refused(DOCUMENTED["result-orphaned"]), markup], body=body).calls == []


@pytest.mark.parametrize("api", APIS)
def test_named_models_always_get_their_tools_in_the_prompt(api):
    leak = '<tool_call>\n{"name": "read", "arguments": {"path": "notes.txt"}}\n</tool_call>'
    heard = converse(
        [leak], api, body=request_with(api, [HI, called(), result()]), options={"prompt_tools_models": "mod"}
    )
    assert heard.calls == [LEAKED_CALL]
    assert "tools" not in heard.requests[0] and "<tools>" in json.dumps(heard.requests[0])


@pytest.mark.parametrize("api", APIS)
def test_anchors_go_from_schema_positions_in_every_format(api):
    field = {"type": "string", "pattern": "^a$", "default": {"pattern": "^b$"}}
    sent = json.dumps(play(FINE, api, tools={"t": tool(pattern=field)}, model="glm-5").requests[0])
    assert '"pattern": "a", "default": {"pattern": "^b$"}' in sent


@pytest.mark.parametrize("api", APIS)
def test_anchors_go_from_an_output_schema_too(api):
    schema = tool(a={"type": "string", "pattern": "^out$"})
    asked = {
        "chat": {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}},
        "anthropic": {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
        "responses": {"text": {"format": {"type": "json_schema", "schema": schema}}},
        "gemini": {"generationConfig": {"responseJsonSchema": schema}},
        "ollama": {"format": schema},
    }
    assert '"pattern": "out"' in json.dumps(play(FINE, api, model="glm-5", **asked[api]).requests[0])


@pytest.mark.parametrize(
    ("pattern", "wanted"),
    [
        ("^[a-z]+$", "[a-z]+"),
        (r"^[^/$]+\$", r"[^/$]+\$"),
        (r"a\\$", r"a\\"),
        ("a|b", "a|b"),
        ("^a$|^b$", None),
        ("^(a|b)$", None),
        ("^[a|b]$", "[a|b]"),
    ],
)
def test_only_true_anchors_go(pattern, wanted):
    assert unanchored(pattern) == wanted


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
def test_history_ids_get_the_models_form_and_stay_paired(api):
    body = request_with(api, [HI, called("same"), result("same"), called("same"), result("same")], model="kimi-k2")
    sent = json.dumps(play(FINE, api, body=body).requests[0])
    assert ("same" in sent, sent.count("functions.read:0"), sent.count("functions.read:1")) == (False, 2, 2)


ODD_TOOLS = TOOLS | {
    "mcp.odd/name": {"oneOf": [tool(["a"], a={"$ref": "#/definitions/a"}), tool(b={"type": "array"})]}
    | {"definitions": {"a": {"type": "string", "pattern": "^a+", "anyOf": [{"enum": ["x/y"]}, {"const": "z"}]}}}
}


def random_turns(chance):
    """Turns that end where an agent may send a request, with the faults that real histories have."""
    for turn in range(6):
        words = (f"words-{turn}-{n}." for n in range(9))
        ids = [chance.choice(["c1", f"call:{turn}{n}", "x" * 45 + f"{turn}{n}"]) for n in range(chance.randrange(3))]
        calls = tuple((each, chance.choice(list(ODD_TOOLS)), chance.choice([{"path": "a"}, '{"pa'])) for each in ids)
        steps = [Said("assistant", chance.choice(["", "Well."]), calls, chance.choice(["", "Hm."]))]
        steps += [Result(each, name, next(words)) for each, name, _ in calls if chance.random() < 0.8]
        steps += [Result(f"gone{turn}", "gone", next(words))] if chance.random() < 0.2 else []
        steps += [Said(chance.choice(["user", "system", "developer"]), next(words))] if chance.random() < 0.3 else []
        yield [*steps, Said("user", next(words))]


def fixed(fix, api, body):
    wire, copy = formats.APIS[api], json.loads(json.dumps(body))
    conversation = wire.conversation(copy)
    fix.apply(Case(conversation, wire.request(body, "/v1beta/models/kimi:generateContent"), frozenset({"seed"})))
    conversation.save()
    return copy


@pytest.mark.parametrize("fix", FIXES, ids=lambda fix: fix.name)
@pytest.mark.parametrize("api", APIS)
def test_a_fix_is_idempotent_loses_no_text_and_keeps_the_prefix(api, fix):
    chance, key = random.Random(fix.name + api), history_key(api)
    for _ in range(5):
        steps, shorter = [Said("system", "words-first."), HI], []
        for turn in random_turns(chance):
            steps += turn
            once = fixed(fix, api, request_with(api, steps, ODD_TOOLS, model="kimi", seed=1))
            assert fixed(fix, api, once) == once
            assert all(step.text in json.dumps(once) for step in steps if step.text.startswith("words"))
            assert once[key][: len(shorter)] == shorter
            shorter = once[key]
