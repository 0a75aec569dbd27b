"""Tools that are too many, or of a kind or a shape that the server does not know."""

import json

import pytest
from rig.core import converse, play
from rig.histories import Result, Said, next_turn, request_with
from rig.replies import APIS, LEAK, LEAKED_CALL, TOOLS, Answer, Refused, request

from mitm_toolrepair.exchange.job import Memory
from mitm_toolrepair.report.report import Report
from mitm_toolrepair.report.story import console_lines


@pytest.mark.parametrize("api", APIS)
def test_of_too_many_tools_the_used_and_the_first_stay_and_the_others_are_named(api):
    def script(sent):
        return Refused("At most 3 tools are allowed.") if '"bash"' in json.dumps(sent) else Answer("Fine.")

    steps = [Said("user", "Hi."), Said("assistant", "", (("c1", "now", {}),)), Result("c1", "now", "Noon.")]
    body, memory = request_with(api, steps), Memory()
    heard = converse(script, api, body=body, memory=memory)
    assert [name for name in TOOLS if f'"{name}"' in json.dumps(heard.requests[1]["tools"])] == ["read", "write", "now"]
    ((is_warning, line),) = console_lines(Report("host", "model", api, heard.findings), debug=False)
    assert is_warning and "bash grep" in line
    assert len(converse(script, api, body=next_turn(api, body), memory=memory).requests) == 1


@pytest.mark.parametrize(("api", "other"), [("chat", "responses"), ("responses", "chat")])
def test_a_tool_in_the_other_formats_shape_is_put_right(api, other):
    choices = {
        "chat": {"type": "function", "function": {"name": "read"}},
        "responses": {"type": "function", "name": "read"},
    }
    body = request(api, tool_choice=choices[other]) | {"tools": request(other)["tools"]}
    heard = converse([Refused({"error": {"message": "Invalid", "param": "tools.0.type"}}), LEAK], api, body=body)
    assert (heard.requests[1], heard.calls) == (request(api, tool_choice=choices[api]), [LEAKED_CALL])


def test_a_tool_with_no_name_is_given_none():
    body = request("responses")
    body["tools"].append({"type": "function", "parameters": {}})
    sent = play(Refused("Invalid 'tools[5].name': string does not match pattern."), "responses", body=body).requests
    assert all("name" not in each["tools"][5] for each in sent)


@pytest.mark.parametrize(
    ("api", "tool", "error"),
    [
        ("chat", {"type": "web_search"}, "tools[5].web_search can not be null"),
        ("anthropic", {"type": "web_search_20250305", "name": "web_search"}, "Unsupported tool type"),
    ],
)
def test_a_servers_own_tool_goes_in_any_format(api, tool, error):
    body = request(api)
    assert converse([Refused(error), "Fine."], api, body=body | {"tools": [*body["tools"], tool]}).requests[1] == body


@pytest.mark.parametrize("kind", ["shell", "local_shell", "apply_patch"])
def test_a_tool_that_the_agent_runs_is_not_dropped_as_the_servers(kind):
    body = request("responses")
    body["tools"].append({"type": kind})
    assert all(
        sent == body for sent in play(Refused(f"Unsupported tool type: {kind}"), "responses", body=body).requests
    )


def test_of_two_tools_with_one_name_only_an_exact_repeat_goes():
    clean = request_with("anthropic", [Said("user", "Hi.")])
    first, refusal = clean["tools"][0], Refused("tools: Tool names must be unique.")
    heard = converse([refusal, Answer("Fine.")], "anthropic", body=clean | {"tools": [*clean["tools"], first]})
    assert heard.requests[1] == clean
    rivals = [*clean["tools"], first | {"description": "Another."}]
    heard = converse([refusal] * 5, "anthropic", body=clean | {"tools": rivals})
    assert heard.status == 400 and all(len(each["tools"]) == len(rivals) for each in heard.requests)
