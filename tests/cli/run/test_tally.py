"""The summary that `run` prints."""

import sys
from pathlib import Path

import pytest
from rig.agents import run_agent
from rig.proxy import toolrepair
from rig.replies import LEAK, Answer, Refused, request
from rig.scenes import INVALID


@pytest.mark.parametrize(
    ("script", "flags", "said", "unsaid"),
    [
        ([Refused("Bad request.")], [], "1 error; 1 refused (provider-error, status 400)", "--host"),
        ([Answer(LEAK)], ["--set", "toolrepair_models=kimi"], "toolrepair_models left out model", "--host"),
        ([Answer(LEAK)], ["--set", "toolrepair_observe=true"], "1 would be recovered", "1 recovered"),
        ([Answer(), Answer(LEAK)], [], "asked again 1, helped 1, 3 input and 8 output tokens more", "--host"),
    ],
)
def test_the_summary_tells_the_truth(tmp_path, provider, script, flags, said, unsaid):
    provider.answer_in_turn(*script)
    _, summary = run_agent(tmp_path, [provider.url], *flags)
    assert said in summary and unsaid not in summary


def test_the_summary_never_leaves_out_what_stayed_broken(tmp_path, provider):
    wrong = [{"file": "a"}, {"path": ["a"]}, {"path": 1}, {"args": {"path": "a"}}, "{'path': 'a'}", '"a"']
    wrong += [{"path": "a", "limit": value} for value in (None, "1")] + [
        {"file": "a", "limit": each} for each in (None, "1")
    ]
    provider.answer_in_turn(*(Answer(calls=[("read", each)]) for each in wrong * 2), INVALID)
    _, said = run_agent(tmp_path, [provider.url] * 21)
    assert "1 unrepairable (schema)" in said and "more of other kinds" in said


def test_the_summary_says_what_only_the_user_can_cure(tmp_path, provider):
    provider.script = lambda got: Refused("Unsupported tool type") if b"web_search" in got.body else Answer("Fine.")
    body = request("responses") | {"tools": [*request("responses")["tools"], {"type": "web_search"}]}
    agent = f"import httpx, os; httpx.post(os.environ['OPENAI_BASE_URL'] + '/responses', json={body})"
    ended = toolrepair(tmp_path, "run", "--", sys.executable, "-c", agent, OPENAI_BASE_URL=provider.url)
    assert "server-tools at tools.web_search: leaves out a tool" in ended.stderr


def test_the_summary_names_the_port_that_is_down(tmp_path, dead_address):
    agent = "import httpx, os; httpx.post(os.environ['OPENAI_BASE_URL'] + '/chat/completions', json=%r)"
    agent %= request("chat")
    ended = toolrepair(tmp_path, "run", "--", sys.executable, "-c", agent, OPENAI_BASE_URL=f"http://{dead_address}/v1")
    assert f"could not reach {dead_address}\n" in ended.stderr


def test_a_request_for_no_model_is_counted_and_raises_nothing(tmp_path, provider):
    provider.script = Refused({"data": []}, 200)
    agent = "import httpx, os; httpx.get(os.environ['OPENAI_BASE_URL'] + '/models')"
    flags = ["--set", "toolrepair_models=kimi", "--", sys.executable, "-c", agent]
    said = toolrepair(tmp_path, "run", *flags, OPENAI_BASE_URL=provider.url).stderr
    assert "saw 1 request to a provider" in said
    assert "Addon error" not in Path(said.split()[-1]).read_text("utf-8")
