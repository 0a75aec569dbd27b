"""Each fix, and what must hold for all of them."""

import json
import random

import pytest
from rig.core import converse, play
from rig.histories import Result, Said, history_key, request_with
from rig.pages import rows
from rig.replies import APIS, LEAKED_CALL, STRINGS, TOOLS, Answer, Refused, request, tool

from mitm_toolrepair.request.fixes import FIXES
from mitm_toolrepair.request.fixes.base import Case
from mitm_toolrepair.request.fixes.fields import Field
from mitm_toolrepair.request.fixes.schemas import unanchored
from mitm_toolrepair.wire import formats
from mitm_toolrepair.wire.api import Stored

HI, ASK, FINE = Said("user", "Hi."), Said("user", "And now?"), Answer("Fine.")
NAMED = {"type": "function", "function": {"name": "read"}}
NO_RESULT = "Not the same number of function calls and responses"


def called(call_id="c1", arguments=None, thought=""):
    return Said("assistant", "", ((call_id, "read", arguments or {"path": "a"}),), thought)


def result(call_id="c1"):
    return Result(call_id, "read", "Contents.")


def chat(*steps, **extra):
    return "chat", request_with("chat", steps or [HI], **extra)


def with_field(field):
    return chat(tools={"t": tool(a=field, b="string")})


def with_tool(other):
    return "responses", request("responses") | {"tools": [*request("responses")["tools"], other]}


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "PIXELS"}}
WITH_IMAGE = request("anthropic", said=[{"type": "text", "text": "Look."}, IMAGE])
DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Minutes."}}
REFERENCE = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "tool_reference", "tool_name": "now"}]}
SEARCHED = request_with("anthropic", [HI, called("c"), result("c")])
SEARCHED["messages"][-1]["content"], SEARCHED["tools"][-1]["defer_loading"] = [REFERENCE], True
INTERRUPTED = request_with("chat", [HI, called(), ASK])
STRICT = request("chat") | {"tools": [{"type": "function", "function": {"name": "t", "strict": True}}]}

# For each fix: a request with its fault, and what the provider must no longer see, or see instead.
FAULTS = {
    "empty-tools": (chat(tools={}, tool_choice="auto"), '"tool', None),
    "function-tools": (with_tool({"type": "custom", "name": "patch"}), "custom", '"patch"'),
    "tool-repeated": (with_tool(request("responses")["tools"][0]), None, None),
    "server-tools": (with_tool({"type": "web_search"}), "web_search", None),
    "too-many-tools": (chat(), '"now"', '"grep"'),
    "tool-reference": (("anthropic", SEARCHED), "defer_loading", "The tool now is available."),
    "content-parts": (("anthropic", request("anthropic", said=[DOCUMENT])), '"document"', '"content": "Minutes."'),
    "schema-required": (chat(tools={"t": tool(["a", "b"], a="string")}), None, '"required": ["a"]'),
    "thinking-disabled": (("responses", request("responses", reasoning={"effort": "high"})), "high", '"none"'),
    "history-as-text": (("anthropic", request_with("anthropic", [HI, called(), result()])), "tool_use", "Contents."),
    "tool-description": (with_tool({"type": "function", "name": "t", "description": None}), "null", None),
    "images": (("anthropic", WITH_IMAGE), "PIXELS", "cannot see images"),
    "image-refused": (("anthropic", WITH_IMAGE), "PIXELS", "did not take it"),
    "system-as-user": (chat(Said("system", "Be brief."), HI), '"system"', "Be brief.\\n\\nHi."),
    "thinking-off": (("ollama", request("ollama", think=True)), "think", None),
    "output-limit": (chat(max_tokens=32000), None, '"max_tokens": 8192'),
    "output-room": (chat(max_tokens=32000), None, '"max_tokens": 9936'),
    "beta-named": (chat(), None, None),
    "beta-newest": (chat(), None, None),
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
    "loose-item": (("responses", request("responses", input=[{"type": "reasoning", "id": "rs_1"}])), "rs_1", None),
    "empty-fields": (chat(stop=None), "stop", None),
    "stray-fields": (chat(store=False, seed=7), "store", '"seed": 7'),
}
DOCUMENTED = {row[0][0]: row[2][0] for row in rows("docs/requests.md", "| Fix | What it does |")}


def test_the_docs_have_a_row_for_each_fix():
    assert list(DOCUMENTED) == [fix.name for fix in FIXES if fix.answers]


@pytest.mark.parametrize("name", DOCUMENTED)
def test_the_documented_error_brings_its_fix(name):
    (api, body), gone, there = FAULTS[name]
    script = [Refused(DOCUMENTED[name]), Answer(calls=[LEAKED_CALL])]
    heard = converse(script, api, body=body, flags="new-2026-01-05")
    first, second = map(json.dumps, heard.requests)
    assert (heard.status, heard.findings[0].outcome, heard.findings[0].status) == (200, "mended", 400)
    assert heard.findings[0].rules == [name]
    assert gone is None or (gone in first and gone not in second)
    assert there is None or there in second
    assert converse(script, api, body=body, options={"rewrites": "none"}).status == 400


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
    targets = {
        "stored-response": Stored("a", "b", ()),
        "stray-fields": Field(("seed",)),
        "signature-foreign": {hash("S")},
        "loose-item": "rs_1",
        "too-many-tools": Field(("tools",), "now"),
    }
    targets |= dict.fromkeys(("server-tools", "thinking-off", "empty-fields"), Field(("seed",))) | {
        "output-limit": 9,
        "output-room": 9,
    }
    fix.apply(Case(conversation, wire.read_request(body, "/v1beta/models/kimi:generateContent"), targets.get(fix.name)))
    conversation.save()
    return copy


def random_requests(api, seed):
    """Each is a list of requests, of one conversation as it grows, with the texts that they hold."""
    chance = random.Random(seed)
    for _ in range(5):
        steps, session = [Said("system", "words-first."), HI], []
        for turn in random_turns(chance):
            steps += turn
            words = [step.text for step in steps if step.text.startswith("words")]
            session.append((request_with(api, steps, ODD_TOOLS, model="kimi", seed=1), words))
        yield session


# Only where the fix has something to do.
BUSY = [
    pytest.param(fix, api, id=f"{fix.name}-{api}")
    for fix in FIXES
    for api in APIS
    if any(fixed(fix, api, body) != body for session in random_requests(api, fix.name) for body, _ in session[-1:])
]


@pytest.mark.parametrize(("fix", "api"), BUSY)
def test_a_fix_is_idempotent_loses_no_text_and_keeps_the_prefix(fix, api):
    for session in random_requests(api, fix.name):
        shorter = []
        for body, words in session:
            once = fixed(fix, api, body)
            assert fixed(fix, api, once) == once
            assert all(each in json.dumps(once) for each in words)
            assert once[history_key(api)][: len(shorter)] == shorter
            shorter = once[history_key(api)]


def mended(error, api, body):
    return converse([Refused(error), FINE], api, body=body).requests[1]


@pytest.mark.parametrize("name", ["empty-content", "result-orphaned", "tools-in-prompt"])
def test_a_result_keeps_its_error_and_its_cache_mark(name):
    block = {"type": "tool_result", "tool_use_id": "c", "content": "", "is_error": True, "cache_control": {"type": "e"}}
    sent = json.dumps(mended(DOCUMENTED[name], "anthropic", request("anthropic", said=[block]))["messages"])
    assert "cache_control" in sent and "error" in sent.lower()


def test_a_reference_to_a_tool_does_not_leave_its_result_as_a_block():
    block = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "tool_reference", "tool_name": "cron"}]}
    sent = json.dumps(mended(DOCUMENTED["tools-in-prompt"], "anthropic", request("anthropic", said=[block])))
    assert "cron" in sent and "tool_reference" not in sent


def test_a_system_message_that_becomes_the_users_loses_what_only_it_may_have():
    body = request("anthropic")
    body["messages"].append({"role": "system", "content": "Be brief.", "output_config": {"effort": "low"}})
    assert mended(DOCUMENTED["role-system"], "anthropic", body)["messages"][1] == {
        "role": "user",
        "content": "Be brief.",
    }


def test_thinking_goes_off_with_the_edit_that_needs_it():
    edits = [{"type": "clear_thinking_20251015"}, {"type": "clear_tool_uses_20250919"}]
    body = FAULTS["thinking-unsigned"][0][1] | {"context_management": {"edits": edits}}
    assert mended(DOCUMENTED["thinking-unsigned"], "anthropic", body)["context_management"]["edits"] == edits[1:]


def test_foreign_reasoning_goes_with_the_ids_that_depend_on_it():
    body = request_with("responses", [HI, called(thought="Hm"), result()])
    body["input"][2]["id"] = "fc_1"
    body["input"].insert(0, {"type": "compaction", "encrypted_content": "C"})
    sent = json.dumps(mended({"error": {"code": "invalid_encrypted_content"}}, "responses", body))
    assert "encrypted_content" not in sent and "fc_1" not in sent and "summary of the earlier" in sent


def test_foreign_signatures_go_from_a_gateways_details_too():
    _, body = chat(HI, called(), result())
    body["messages"][1]["reasoning_details"] = [{"type": "reasoning.encrypted", "data": "S"}]
    assert "reasoning_details" not in mended("Corrupted thought signature.", "chat", body)["messages"][1]


def test_a_late_system_message_brings_no_filler():
    _, body = chat(HI, Said("assistant", "Hello."), Said("system", "Be brief."))
    assert [each["role"] for each in mended(DOCUMENTED["role-order"], "chat", body)["messages"]] == [
        *("user", "assistant", "user")
    ]


def test_references_in_a_circle_do_not_stop_another_fix():
    circle = {"a": tool(b={"$ref": "#/definitions/b"}), "b": tool(a={"$ref": "#/definitions/a"})}
    _, body = chat(
        Said("developer", "Hi."), HI, tools={"t": tool(a={"$ref": "#/definitions/a"}) | {"definitions": circle}}
    )
    assert converse(lambda sent: Refused("Bad request.") if "developer" in str(sent) else FINE, body=body).status == 200


def test_tools_do_not_go_into_the_prompt_if_their_calls_would_stay_text():
    heard = play(Refused(DOCUMENTED["tools-in-prompt"]), options={"leaks": "off"})
    assert all("tools" in sent for sent in heard.requests)


def test_the_servers_own_tools_stay_if_there_are_no_others():
    body = request("gemini") | {"tools": [{"googleSearch": {}}]}
    assert play(FINE, "gemini", body=body, options={"prompt_tools_models": "mod"}).requests == [body]
