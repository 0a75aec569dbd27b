"""`toolrepair check`, through the real command, against scripted servers."""

import json
import re
import shlex
import signal
import subprocess
import time

import pytest
from rig.provider import ABORT, Provider, Response, respond
from rig.proxy import BIN, clean_environment, needs_posix, toolrepair, until
from rig.replies import Answer, Refused
from rig.writers import WRITERS

from mitm_toolrepair.cli.check.command import default_model
from mitm_toolrepair.cli.check.trial import checked_url, key_variable

PATHS = ("/v1/chat/completions", "/v1/messages", "/v1/responses", "/api/chat")
KEY = "secret-0123456789"


def good_call(received):
    if b"hello.py" in received.body:
        return "write_file", {"path": "hello.py", "content": 'def hello():\n    print("hi")\n'}
    return "read_file", {"path": "config.txt"}


def healthy(received):
    return Answer("It is 7319.") if b"7319" in received.body else Answer(calls=[good_call(received)])


def counting(answer, received, tokens):
    response = respond(received, answer)
    steps = [step.replace(b'"prompt_tokens": 3', b'"prompt_tokens": %d' % tokens) for step in response.steps]
    return Response(steps, {"content-type": response.headers["content-type"]})


def server(answer=healthy, paths=PATHS, owner="vllm", models=("coder", "text-embed")):
    def script(received):
        if received.path == "/v1/models":
            return Refused({"data": [{"id": name, "owned_by": owner} for name in models]}, 200)
        if received.path == "/api/version" and owner == "someone":
            return Refused({"version": "0.24.0"}, 200)
        if received.path not in paths:
            return Refused({"detail": "Not Found"}, 404)
        if received.json["model"] not in models:
            return Refused(f"The model `{received.json['model']}` does not exist.", 404)
        return answer(received)

    return script


@pytest.fixture
def check(tmp_path, provider):
    def run(script, *arguments, path="/v1", **variables):
        provider.script = script
        provider.received.clear()
        return toolrepair(tmp_path, "check", provider.url + path, *arguments, **variables)

    return run


def table(ended):
    """Each row's APIs and results, by its probe."""
    rows = [re.split("  +", line) for line in ended.stdout.splitlines()]
    return [(probe, *rest) for probe, *rest in rows if len(rest) == 3][1:]


def results(ended):
    return {row[2:] for row in table(ended)}


def cells(ended):
    return {(row["direct"]["word"], row["through"]["word"]) for row in json.loads(ended.stdout)["rows"]}


@pytest.mark.parametrize("path", ["/v1", "", "/v1/"])
def test_a_healthy_server_has_no_fault(check, provider, path):
    ended = check(server(), path=path)
    assert (ended.returncode, results(ended), "No fault was found" in ended.stdout) == (0, {("ok", "ok")}, True)
    assert [row[1] for row in table(ended)] == ["all", "all", "Responses", "all", "all", "all"]
    assert "Crush, Claude Code, Codex: directly" in ended.stdout
    assert re.search(f"ANTHROPIC_BASE_URL[ =']+{provider.url}[ '\"]", ended.stdout)
    assert len(ended.stdout.splitlines()) <= 27
    assert (
        "22 requests, 48 input and 168 output tokens" in ended.stdout
        and "Chat: a long prompt... ok / ok" in ended.stderr
    )
    assert max(len(each.body.split()) for each in provider.received) > 13_000


@needs_posix
def test_the_command_to_paste_starts_the_agent_without_anthropics_key(check, tmp_path):
    command = json.loads(check(server(models=["it's $(false)"]), "--json").stdout)["command"]
    (tmp_path / "claude").write_text('#!/bin/sh\necho "$2" "[$ANTHROPIC_API_KEY]"')
    (tmp_path / "claude").chmod(0o700)
    environment = clean_environment(tmp_path, ANTHROPIC_API_KEY=KEY)
    environment["PATH"] = f"{tmp_path}:{environment['PATH']}"
    said = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True).stdout
    assert said == "it's $(false) []\n"


def test_a_gemini_server(check):
    def script(received):
        return healthy(received) if received.path.startswith("/v1beta/models/flash:") else Refused("No.", 404)

    ended = check(script, "--model", "flash", path="/v1beta")
    assert ended.returncode == 0 and "Gemini CLI: directly" in ended.stdout


def test_agents_whose_api_is_missing_are_named(check):
    found = json.loads(check(server(paths=PATHS[:1]), "--json").stdout)
    assert (found["passes"], found["agents"]["pi"]) == (True, "directly")
    assert "no Responses API" in found["agents"]["Codex"] and "qwen" in shlex.split(found["command"])


def test_a_server_that_answers_200_on_any_path_has_only_its_own_apis(check):
    def script(received):
        if received.path in (PATHS[0], "/v1/models"):
            return server()(received)
        return Refused({"error": f"Unexpected endpoint or method. (POST {received.path})"}, 200)

    assert {row["api"] for row in json.loads(check(script, "--json").stdout)["rows"]} == {"chat"}


def test_nothing_listens(tmp_path, dead_address):
    ended = toolrepair(tmp_path, "check", dead_address)
    assert ended.returncode == 1 and f"Nothing listens on port {dead_address.partition(':')[2]}" in ended.stdout


def test_a_certificate_is_verified_before_the_key_is_sent(tmp_path, certificate):
    with Provider(certificate, ["http/1.1"]) as provider:
        provider.script, url = server(paths=PATHS[:1]), f"HTTPS://localhost:{provider.server_port}/v1"
        distrusted = toolrepair(tmp_path, "check", url, TOOLREPAIR_API_KEY=KEY)
        assert provider.received == [] and "SSL_CERT_FILE" in distrusted.stdout
        assert toolrepair(tmp_path, "check", url, SSL_CERT_FILE=str(certificate.with_suffix(".crt"))).returncode == 0


def test_the_wrong_scheme_is_suspected(tmp_path, provider):
    ended = toolrepair(tmp_path, "check", provider.url.replace("http:", "https:"))
    assert ended.returncode == 1 and "whether it takes http or https" in ended.stdout


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (Refused("Unauthorized", 401), "401: Unauthorized\n  Put the key in TOOLREPAIR_API_KEY"),
        (Refused({"error": {"message": "Loading model", "type": "unavailable_error"}}, 503), "503: Loading model\n"),
        (Refused("", 301, {"location": "https://llm.test/v1/models"}), "use https://llm.test/v1\n"),
        (Refused("", 302, {"location": "https://llm.test/login"}), "lists no model"),
        (Refused({"data": []}, 200), "load a model"),
    ],
)
def test_why_no_model_is_listed(check, answer, said):
    ended = check(answer)
    assert ended.returncode == 1 and said in ended.stdout


def hang_up(_):
    raise ConnectionError


def test_a_reset_is_one_rows_result_and_the_check_goes_on(check):
    ended = check(server(lambda received: (hang_up if len(received.body) > 9999 else healthy)(received)))
    assert table(ended)[-1] == ("A long prompt", "all", "no answer", "no answer") and "memory" in ended.stdout
    assert ended.returncode == 1 and "Claude Code, Codex: no, until this is cured: no answer" in ended.stdout


def test_nothing_is_claimed_of_the_apis_after_a_crash(tmp_path):
    def crash(received):
        if not doomed.received[2:]:
            return healthy(received)
        doomed.shutdown(), doomed.socket.close()
        return hang_up(received)

    with Provider() as doomed:
        doomed.script = server(crash)
        ended = toolrepair(tmp_path, "check", doomed.url)
    assert "Gemini CLI: not known, since the server stopped answering" in ended.stdout
    assert [row[0] for row in table(ended)] == ["A streamed call"] * 2


def test_an_api_that_refuses_the_key_is_not_said_to_be_missing(check):
    ended = check(server(lambda got: Refused("Forbidden", 403) if got.path == PATHS[1] else healthy(got)))
    assert ended.returncode == 0 and "Claude Code: not known, since the Messages API refuses the key" in ended.stdout


def test_an_api_that_answers_neither_call_gets_no_more(check, provider):
    ended = check(server(lambda got: healthy(got) if got.path == PATHS[0] else Refused("Not today.", 418), PATHS[:2]))
    assert [row[:2] for row in table(ended) if "refused" in row] == [
        ("A streamed call", "Messages"),
        ("A second turn", "Messages"),
    ]
    assert sum(each.path == PATHS[1] for each in provider.received) == 2 and "No setting is known" in ended.stdout


def test_a_server_that_only_streams_gets_every_probe(check):
    ended = check(server(lambda got: healthy(got) if got.json["stream"] else Refused("Not so.", 418), PATHS[:1]))
    assert [row[2] for row in table(ended)] == ["ok", "ok", "ok", "refused", "ok"]


@pytest.mark.parametrize("path", ["/v1/v1", "/v1/chat/completions", "/wrong"])
@pytest.mark.parametrize("model", [(), ("--model", "coder")])
def test_a_wrong_url_gets_the_one_that_works(check, provider, path, model):
    ended = check(server(), *model, path=path)
    assert ended.returncode == 1 and f"Use {provider.url}/v1\n" in ended.stdout and results(ended) == {("ok", "ok")}


def test_a_wrong_name_gets_the_models_on_offer(check):
    ended = check(server(models=("alpha", "coder-7b", "\x1b[2J")), "--model", "coder")
    assert ended.returncode == 1 and "On offer: coder-7b, alpha" in ended.stdout and "\x1b" not in ended.stdout


@pytest.mark.parametrize(("model", "is_blamed"), [("cod", True), ("coder", False)])
def test_a_name_that_is_not_listed_is_blamed_whatever_the_error_says(check, model, is_blamed):
    ended = check(
        lambda got: Refused("No channel.", 418) if got.body else server(models=["coder:latest"])(got), "--model", model
    )
    assert ("On offer: coder:latest" in ended.stdout) == is_blamed


def test_gemini_lists_its_models_in_its_own_way(check):
    listing = Refused({"models": [{"name": "models/flash"}]}, 200)
    ended = check(lambda got: Refused("Unknown model", 404) if got.body else listing, "--model", "x", path="/v1beta")
    assert "On offer: models/flash" in ended.stdout


@pytest.mark.parametrize(
    ("family", "parser"), [("qwen", "qwen3_coder"), ("qwen hermes", "hermes"), ("kimi", "kimi_k2")]
)
def test_a_leak_gets_the_servers_flag(check, family, parser):
    def leaking(received):
        return healthy(received) if b"7319" in received.body else Answer(WRITERS[family](*good_call(received)))

    ended = check(server(leaking))
    assert ended.returncode == 1 and f"--tool-call-parser {parser}\n" in ended.stdout
    assert ("leak", "ok") in results(ended) and "toolrepair repairs this" in ended.stdout
    assert "The server's fault" in ended.stdout and "Codex: through toolrepair" in ended.stdout


def test_a_fault_that_only_streams_have(check):
    def script(received):
        return Answer(calls=[good_call(received)], stop="stop") if received.json["stream"] else healthy(received)

    ended = check(server(script, PATHS[:1]), "--json")
    assert ended.returncode == 1 and {("ok", "ok"), ("malformed", "ok")} <= cells(ended)


@pytest.mark.parametrize(
    ("arguments", "expected", "whose"),
    [
        ("", "swallowed", "server"),
        ('{"path": "conf', "malformed", "server"),
        ({"path": "a", "content": "a\\nb"}, "bad call", "model"),
    ],
)
def test_a_damaged_call_that_no_repair_helps(check, arguments, expected, whose):
    def script(received):
        return Answer(calls=[("write_file", arguments)]) if b"hello.py" in received.body else healthy(received)

    ended = check(server(script, PATHS[:1]))
    assert ("Several lines", "Chat", expected, expected) in table(ended) and ended.returncode == 1
    assert re.findall(r"The (\w+)'s fault", ended.stdout) == [whose] and "repairs this" not in ended.stdout


def test_a_stream_that_breaks_is_one_fault(check):
    def script(received):
        steps = respond(received, healthy(received)).steps
        return Response([*steps[:2], ABORT]) if b"hello.py" in received.body else healthy(received)

    assert [each["word"] for each in json.loads(check(server(script, PATHS[:1]), "--json").stdout)["faults"]] == [
        "malformed"
    ]


def test_a_call_that_the_probes_own_limit_cuts_is_inconclusive(check):
    ended = check(server(lambda _: Answer(calls=[("read_file", '{"path": "conf')], stop="length"), PATHS[:1]))
    assert results(ended) == {("inconclusive", "inconclusive")}


@pytest.mark.parametrize("setting", ["toolrepair_models=other", "toolrepair_enabled=false", "toolrepair_observe=true"])
def test_settings_that_turn_repair_off_count(check, setting):
    ended = check(server(lambda got: Answer(WRITERS["qwen"](*good_call(got))), PATHS[:1]), "--set", setting)
    assert results(ended) == {("leak", "leak")} and "turn repair off" in ended.stderr


def test_a_server_that_refuses_tools_gets_its_flag(check):
    def script(received):
        if received.json.get("tools"):
            return Refused("tools param requires --jinja flag", 500)
        return healthy(received) if b"7319" in received.body else Answer(WRITERS["qwen hermes"](*good_call(received)))

    ended = check(server(script, owner="llamacpp"))
    assert (
        ("no tools", "ok") in results(ended) and "start it with --jinja" in ended.stdout and "vLLM" not in ended.stdout
    )


def test_a_server_that_drops_tools(check):
    def script(received):
        prompt = json.dumps(received.json["messages"])
        text = WRITERS["qwen hermes"](*good_call(received)) if "<tools>" in prompt else "I cannot."
        return counting(Answer(text), received, len(prompt) // 3)

    url = server(script, PATHS[:1])
    assert "toolrepair_prompt_tools_models=all" in check(url).stdout
    assert ("dropped", "ok") in cells(check(url, "--json", "--set", "toolrepair_prompt_tools_models=all"))


@pytest.mark.parametrize(
    ("owner", "answer", "said"),
    [
        (
            "someone",
            lambda received: counting(healthy(received), received, 4096),
            ("to 4,096", "OLLAMA_CONTEXT_LENGTH"),
        ),
        ("sglang", lambda _: Refused("The input is longer than the model's context length"), ("--context-length",)),
        ("llamacpp", lambda _: Refused("request exceeds the available context size (4096)"), ("4096", "--ctx-size")),
    ],
)
def test_a_small_window_gets_its_size_and_its_setting(check, owner, answer, said):
    script = server(lambda received: (answer if len(received.body) > 9999 else healthy)(received), PATHS[:1], owner)
    ended = check(script)
    assert ended.returncode == 1 and all(words in ended.stdout for words in said)


@pytest.mark.parametrize(("count", "said"), [(12_288, "to 12,288"), (13_001, "found.\n\n"), (0, "would not show")])
def test_the_count_of_the_long_prompt_decides(check, count, said):
    assert said in check(server(lambda got: counting(healthy(got), got, count), PATHS[:1])).stdout


def test_a_model_that_makes_no_call_is_inconclusive(check):
    ended = check(server(lambda _: Answer("No idea.")), "--json")
    assert (ended.returncode, cells(ended)) == (1, {("inconclusive", "inconclusive")})
    assert json.loads(ended.stdout)["faults"] == []


def test_arguments_that_miss_the_schema_are_the_models_fault(check):
    ended = check(server(lambda _: Answer(calls=[("read_file", {"file": "config.txt"})]), PATHS[:1]), "--markdown")
    assert "| bad call | ok |" in ended.stdout and "The model's fault" in ended.stdout and ended.returncode == 1


def test_the_key_goes_only_to_its_server_and_is_never_printed(check, provider):
    ended = check(lambda _: Refused(f"Incorrect API key: {KEY}", 401), "--model", "m", TOOLREPAIR_API_KEY=KEY)
    assert provider.received[-1].headers["authorization"] == f"Bearer {KEY}"
    assert "TOOLREPAIR_API_KEY" in ended.stdout and KEY[:8] not in ended.stdout + ended.stderr
    with Provider() as other:
        ended = check(lambda _: Refused("", 302, {"location": other.url}), "--model", "m", "--key-env", "K", K=KEY)
        assert other.received == [] and "There is no API" in ended.stdout


@pytest.mark.parametrize("key", [KEY, "k3y"])
def test_a_key_that_any_answer_quotes_is_never_printed(check, key):
    quoting = Refused(f"Cannot take {key} today", 401)
    scripts = (quoting, server(lambda got: quoting if b"hello.py" in got.body else healthy(got), PATHS[:1]))
    for script in scripts:
        ended = check(script, "--json", TOOLREPAIR_API_KEY=key)
        assert "Cannot take [hidden] today" in ended.stdout and key not in ended.stdout + ended.stderr


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
        ("http://api.deepseek.com/v1", ""),
        ("https://deepseek.test/v1", ""),
    ],
)
def test_a_providers_key_is_taken_only_for_its_own_host(url, variable):
    assert key_variable(url, {"DEEPSEEK_API_KEY": KEY}) == variable


@pytest.mark.parametrize(
    ("base", "variable"),
    [
        ({"OPENAI_API_BASE": "https://llm.test/v1"}, "OPENAI_API_KEY"),
        ({"OPENAI_BASE_URL": "http://llm.test/v1"}, ""),
        ({"OPENAI_COMPATIBLE_BASE_URL": "https://llm.test/v1"}, ""),
        ({"ANTHROPIC_BASE_URL": "https://llm.test"}, "ANTHROPIC_AUTH_TOKEN"),
    ],
)
def test_only_the_key_that_goes_with_a_base_url_is_taken(base, variable):
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), KEY)
    assert key_variable("https://llm.test/v1", base | keys) == variable


@pytest.mark.parametrize(
    ("given", "scheme"),
    [("llm.test/v1", "https"), ("llm.test:443", "https"), ("localhost", "http"), ("box:8000", "http")],
)
def test_a_host_with_no_scheme_gets_no_key_in_clear_text(given, scheme):
    assert checked_url(given) == f"{scheme}://{given}"


@pytest.mark.parametrize(("models", "chosen"), [(["cheap", "dear"], ""), (["only"], "only")])
def test_no_model_is_picked_among_several_of_a_hosted_provider(models, chosen):
    assert default_model("https://llm.test/v1", models) == chosen


def test_a_model_for_embeddings_is_not_picked(check):
    assert (
        json.loads(check(server(paths=PATHS[:1], models=["text-embed", "coder"]), "--json").stdout)["model"] == "coder"
    )


def test_a_rate_limit_is_inconclusive(check):
    assert cells(check(server(lambda _: Refused("Slow down.", 429), PATHS[:1]), "--json")) == {("inconclusive",) * 2}


@pytest.mark.parametrize(
    ("answer", "word"),
    [
        (Answer(), "swallowed"),
        (Answer("One moment.", stop="tools"), "swallowed"),
        (Answer('```json\n{"name": "read_file", "arguments": {"path": "config.txt"}}\n```'), "bad call"),
        (Answer(WRITERS["qwen"]("cat", {"path": "config.txt"})), "bad call"),
        (Answer('<tool_call>{"name": "read_file", "arguments": {"path": "a "b""}}</tool_call>'), "bad call"),
        (Answer('<tool_call>{"name": "read_file", "arguments": {"path": "conf'), "bad call"),
    ],
)
def test_whose_fault_a_reply_with_no_call_is(check, answer, word):
    assert cells(check(server(lambda _: answer, PATHS[:1]), "--json")) == {(word, word)}


@pytest.mark.parametrize("is_its_own", [True, False])
def test_another_providers_key_is_not_sent(check, provider, is_its_own):
    base = f"{provider.url}/v1" if is_its_own else "https://llm.test/v1"
    ended = check(server(), OPENAI_API_KEY=KEY, OPENAI_BASE_URL=base)
    assert (KEY in str(provider.received), bool(re.search('[$:%]OPENAI_API_KEY[";%]', ended.stdout))) == (
        is_its_own,
        is_its_own,
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["ftp://a"],
        ["http://u:p@a"],
        ["http://a:x"],
        ["http://a..b"],
        ["http://a", "--agent", "nobody"],
        ["localhost:1", "--set", "leaks=off"],
        ["http://a", "--key-env", "NONE"],
    ],
)
def test_bad_input_is_named(tmp_path, arguments):
    ended = toolrepair(tmp_path, "check", *arguments)
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)


def slow_after(provider, answers):
    """The model list counts as one."""
    return server(lambda got: healthy(got) if len(provider.received) <= answers else Response([30.0]))


def test_a_slow_server_gets_the_verdict_so_far_and_every_api_its_first_probe(tmp_path):
    with Provider() as provider:
        provider.script, began = slow_after(provider, 4), time.monotonic()
        ended = toolrepair(tmp_path, "check", provider.url, "--seconds", "2")
        assert time.monotonic() - began < 25
    assert (ended.returncode, table(ended)) == (0, [("A streamed call", "all", "ok", "ok")])
    assert "Not tried, since 2 seconds were over" in ended.stdout and "as far as it was tried" in ended.stdout


@needs_posix
def test_an_interrupted_check_prints_the_verdict_so_far(tmp_path):
    with Provider() as provider:
        provider.script = slow_after(provider, 2)
        command = [BIN / "toolrepair", "check", provider.url, "--json"]
        with subprocess.Popen(command, env=clean_environment(tmp_path), stdout=subprocess.PIPE) as process:
            until(lambda: len(provider.received) == 3)
            process.send_signal(signal.SIGINT)
            found = json.load(process.stdout)
    assert (found["agents"]["pi"], found["agents"]["Codex"]) == (
        "directly",
        "not known, since the check was interrupted",
    )
    assert "A long prompt" in found["untried"]


@pytest.mark.parametrize(("agent", "path", "title"), [("codex", PATHS[2], "Codex"), ("pi", PATHS[0], "pi")])
def test_only_what_one_agent_needs_is_probed(check, provider, agent, path, title):
    found = json.loads(check(server(), "--agent", agent, "--json").stdout)
    assert {each.path for each in provider.received} == {"/v1/models", path}
    assert found["agents"] == {title: "directly"} and f"toolrepair run -- {agent}" in found["command"]


def test_sglang_gets_its_own_flag(check):
    ended = check(server(lambda got: Answer(WRITERS["qwen hermes"](*good_call(got))), PATHS[:1], "sglang"))
    assert "SGLang: start it with --tool-call-parser qwen\n" in ended.stdout and "vLLM" not in ended.stdout


def test_a_missing_usage_is_told(check):
    def script(received):
        steps = respond(received, healthy(received)).steps
        return Response([step.replace(b'"usage"', b'"other"') for step in steps])

    assert "no `usage`" in check(server(script, PATHS[:1])).stdout
    assert "no `usage`" not in check(server(paths=PATHS[:1])).stdout


def test_a_base_url_to_which_claude_code_would_add_a_second_v1_is_named(check, provider):
    ended = check(server(), "--agent", "claude", ANTHROPIC_BASE_URL=f"{provider.url}/v1/")
    assert ended.returncode == 1 and f"has it already.\n  Use {provider.url}\n" in ended.stdout


def test_a_404_about_tools_is_no_missing_api(check):
    ended = check(server(lambda _: Refused("This model does not support tool use.", 404)), "--json", "--agent", "pi")
    assert {direct for direct, _ in cells(ended)} == {"no tools"}
