"""The addon in a real mitmdump: which traffic it takes, how bodies travel, its options and its console."""

import gzip
import json
import ssl
import subprocess
import threading
from http.client import HTTPConnection, HTTPSConnection, IncompleteRead

import openai
import pytest
from mitmproxy.net.encoding import encode
from rig.core import hear
from rig.provider import ABORT, Provider, Response, respond
from rig.proxy import ROOT, clean_environment, mitmdump, mitmdump_command
from rig.replies import LEAK, LEAKED_CALL, Answer, Refused, chunks, request, tool

TO_LOOPBACK = ("-s", ROOT / "tests/rig/to_loopback.py")
CODINGS = ("gzip", "deflate", "br", "zstd")


@pytest.fixture(scope="module")
def forward(tmp_path_factory, certificate):
    """A regular proxy, and its CA."""
    folder = tmp_path_factory.mktemp("forward")
    trust = ("--set", f"ssl_verify_upstream_trusted_ca={certificate}")
    with mitmdump(folder, *trust, *TO_LOOPBACK, hosts="*.corp.test") as running:
        yield running, folder / "mitmproxy-ca-cert.pem"


def client(proxy, trusted, url, **options):
    http = openai.DefaultHttpxClient(proxy=proxy.url, verify=ssl.create_default_context(cafile=trusted), **options)
    return openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0, http_client=http)


@pytest.mark.parametrize("version", ["HTTP/1.1", "HTTP/2"])
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("host", ["api.deepseek.com", "llm.corp.test"])
def test_tls_to_a_provider_is_repaired(forward, tls_provider, host, stream, version):
    tls_provider.script = Answer(LEAK)
    sdk = client(*forward, f"https://{host}:{tls_provider.server_port}", http2=version == "HTTP/2")
    raw = sdk.chat.completions.with_raw_response.create(**request("chat", stream))
    choices = [each.choices[0].delta for each in raw.parse()] if stream else [raw.parse().choices[0].message]
    assert [call.function.name for choice in choices for call in choice.tool_calls or []] == ["read"]
    assert raw.http_version == tls_provider.received[-1].version == version
    assert tls_provider.received[-1].headers["accept-encoding"] == "identity"


def test_an_empty_tool_stop_resets_an_http2_stream(forward, tls_provider):
    tls_provider.script = Answer("Hm.", stop="tools")
    sdk = client(*forward, f"https://llm.corp.test:{tls_provider.server_port}", http2=True)
    with pytest.raises(Exception, match=r"StreamReset|Connection error"):
        list(sdk.chat.completions.create(**request("chat")))


def test_a_failure_reaches_an_http1_client_of_an_http2_provider(tmp_path, tls_provider, certificate):
    tls_provider.script = Answer("Hm.", stop="tools")
    flags = ("--set", f"ssl_verify_upstream_trusted_ca={certificate}", "--set", "connection_strategy=lazy")
    with mitmdump(tmp_path, *flags, hosts="localhost") as proxy:
        context = ssl.create_default_context(cafile=tmp_path / "mitmproxy-ca-cert.pem")
        context.set_alpn_protocols(["http/1.1", "h2"])  # mitmproxy picks the first, and the provider the second.
        connection = HTTPSConnection("127.0.0.1", proxy.port, context=context)
        connection.set_tunnel("localhost", tls_provider.server_port)
        connection.request("POST", "/v1/chat/completions", json.dumps(request("chat")))
        with pytest.raises(IncompleteRead):
            connection.getresponse().read()
    assert tls_provider.received[-1].version == "HTTP/2"


def test_tls_to_another_host_is_tunnelled(forward, tls_provider, certificate):
    tls_provider.script = Answer(LEAK)
    # The client trusts only the provider's own certificate.
    sdk = client(forward[0], certificate, f"https://private.test:{tls_provider.server_port}")
    assert sdk.chat.completions.create(**request("chat", False)).choices[0].message.content == LEAK


def test_an_option_decrypts_all_and_still_repairs_only_providers(tmp_path, tls_provider, certificate):
    tls_provider.script = Answer(LEAK)
    with mitmdump(
        tmp_path, "--set", f"ssl_verify_upstream_trusted_ca={certificate}", *TO_LOOPBACK, decrypt_all="true"
    ) as p:
        sdk = client(p, tmp_path / "mitmproxy-ca-cert.pem", f"https://private.test:{tls_provider.server_port}")
        assert sdk.chat.completions.create(**request("chat", False)).choices[0].message.content == LEAK


@pytest.mark.parametrize(("host", "calls"), [("127.0.0.1", [LEAKED_CALL]), ("private.test", [])])
def test_plain_http_is_repaired_on_loopback(forward, provider, host, calls):
    provider.script = Answer(LEAK)
    body = forward[0].post(path=f"http://{host}:{provider.server_port}/v1/chat/completions")
    assert hear("chat", body).calls == calls


@pytest.mark.parametrize("path", ["/api/messages", "/survey/responses", "/api/chat", "/v1/m:generateContent"])
@pytest.mark.parametrize("error", [Refused("mailer is down", 500), Refused("Unknown field: is_admin")])
@pytest.mark.parametrize("fields", [{"text": "Hi."}, {"messages": ["Hi."], "input": [{"a": 1}], "contents": [{}]}])
def test_a_post_with_no_history_passes_once(provider, proxy, path, error, fields):
    provider.answer_in_turn(error)
    body = json.dumps(fields | {"is_admin": True}).encode()
    assert proxy.post(path=path, body=body) == error.body
    assert [each.body for each in provider.received] == [body]


def test_a_request_with_no_model_is_repaired(provider, proxy):
    provider.script = Answer(LEAK)
    body = {key: value for key, value in request("chat").items() if key != "model"}
    assert hear("chat", proxy.post(body=json.dumps(body).encode())).calls == [LEAKED_CALL]


@pytest.mark.parametrize(
    ("setup", "requests"),
    [({}, 1), ({"hosts": "127.0.0.1"}, 2), ({"variables": {"LLM_BASE_URL": "http://localhost:{port}/v1"}}, 2)],
)
def test_without_tools_a_loopback_port_is_a_providers_only_if_it_was_named(tmp_path, provider, setup, requests):
    provider.answer_in_turn(Refused("Unknown field: top_k"), Answer("Fine."))
    with mitmdump(tmp_path, **json.loads(json.dumps(setup).replace("{port}", str(provider.server_port)))) as proxy:
        proxy.post(path=f"{provider.url}/v1/chat/completions", tools={}, top_k=1)
    assert len(provider.received) == requests


@pytest.mark.parametrize(("api", "body_api"), [("chat", "responses"), ("chat", "anthropic"), ("anthropic", "chat")])
def test_a_body_in_another_format_is_named_and_not_guessed_at(provider, proxy, api, body_api):
    provider.answer_in_turn(error := Refused("Missing required parameter: 'messages'."))
    assert proxy.post(api, body=json.dumps(request(body_api)).encode()) == error.body
    assert len(provider.received) == 1
    proxy.wait_for(f"a body in the {body_api} format on the path of the {api} format")


@pytest.mark.parametrize("setup", [{}, {"tools": {}}, {"path": "/v1/embeddings"}])
def test_the_first_event_arrives_before_the_rest_is_sent(provider, proxy, setup):
    role, first, *rest = chunks("chat", Answer("Plain words, streamed."))
    provider.script = Response([role + first, go_on := threading.Event(), *rest])
    with proxy.open(**setup) as response:
        assert response.read(len(role + first)) == role + first
        go_on.set()
        assert response.read() == b"".join(rest)


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("stream", [True, False])
def test_compressed_requests_and_replies(provider, proxy, coding, stream):
    packed = encode(b"".join(chunks("chat", Answer(LEAK), stream)), coding)
    provider.script = Response([packed[:9], 0.01, packed[9:]], {"content-encoding": coding})
    body = encode(json.dumps(request("chat", stream)).encode(), coding)
    assert hear("chat", proxy.post(body=body, headers={"content-encoding": coding}), stream).calls == [LEAKED_CALL]
    assert provider.received[-1].body == body


@pytest.mark.parametrize("asked", [True, False])
@pytest.mark.parametrize("sent", [True, False])
def test_the_body_decides_its_framing_and_not_the_content_type(provider, proxy, asked, sent):
    headers = {"content-type": "application/json" if sent else "text/event-stream"}
    provider.script = Response([b"\n", *chunks("chat", Answer(LEAK), sent)], headers)
    assert hear("chat", proxy.post(stream=asked), sent).calls == [LEAKED_CALL]


@pytest.mark.parametrize("fault", ["abort", "corrupt gzip"])
def test_a_broken_reply_never_looks_like_success(provider, proxy, fault):
    half = chunks("chat", Answer("Hello.\n" + LEAK))[:6]
    corrupt = Response([gzip.compress(b"".join(half))[:-8], 0.05, b"garbage!"], {"content-encoding": "gzip"})
    provider.script = Response([*half, 0.05, ABORT]) if fault == "abort" else corrupt
    with pytest.raises(IncompleteRead):
        proxy.post(model=fault[:5])
    proxy.wait_for(rf"model={fault[:5]} outcome=(cut-off|gave-up)")


def test_a_client_that_hangs_up_leaves_no_state(tmp_path, provider):
    (spy := tmp_path / "spy.py").write_text(
        "import gc\nfrom mitmproxy import http\n"
        "def request(flow):\n"
        "    if flow.request.path == '/exchanges':\n"
        "        gc.collect()\n"
        "        count = sum(type(each).__name__ == 'Exchange' for each in gc.get_objects())\n"
        "        flow.response = http.Response.make(200, str(count))\n"
    )
    provider.script = Response([*chunks("chat", Answer(LEAK))[:5], go_on := threading.Event()])
    with mitmdump(tmp_path, "-s", spy, upstream=provider) as proxy:
        with proxy.open() as response:
            response.read(10)
            assert proxy.post(path="/exchanges") == b"1"
        assert any(proxy.post(path="/exchanges") == b"0" for _ in range(100))
        assert "outcome" not in proxy.console
    go_on.set()


BRANCH = {"branch": tool(["name"], name={"type": "string", "pattern": "^[a-z]+$"})}
HISTORY = [
    {"role": "assistant", "tool_calls": [{"id": "call_7", "function": {"name": "branch", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "call_7", "content": "ok"},
]


def test_requests_are_rewritten_for_kimi_and_replies_checked_against_the_original(provider, proxy):
    provider.script = Answer(calls=[("branch", {"name": "^main$"})])
    output = {"type": "json_schema", "json_schema": {"schema": BRANCH["branch"]}}
    body = proxy.post(model="kimi-k2.6", tools=BRANCH, messages=HISTORY, response_format=output, seed=2**70)
    assert hear("chat", body).calls == [("branch", {"name": "main"})]
    sent = provider.received[-1]
    assert sent.body.count(b'"[a-z]+"') == sent.body.count(b'"functions.branch:0"') == 2
    assert sent.json["seed"] == 2**70


@pytest.mark.parametrize("setup", [{"model": "kimi-k2.6"}, {"model": "qwen", "tools": BRANCH, "messages": HISTORY}])
def test_a_request_with_nothing_to_change_keeps_its_bytes(provider, proxy, setup):
    provider.script = Answer("Hi.")
    proxy.post(body=(body := json.dumps(request("chat", **setup), indent=3).encode()))
    assert provider.received[-1].body == body


def test_rewrites_and_models_can_be_turned_off(tmp_path, provider):
    provider.script = Answer(LEAK)
    with mitmdump(tmp_path, upstream=provider, rewrites="-ids", models="^kimi") as proxy:
        proxy.post(model="kimi-k2", tools=BRANCH, messages=HISTORY)
        assert b"call_7" in provider.received[-1].body and b"^" not in provider.received[-1].body
        assert [hear("chat", proxy.post(model=name)).calls for name in ("Kimi", "glm")] == [[LEAKED_CALL], []]


@pytest.mark.parametrize(
    ("client", "status"),
    [
        ({"originator": "codex_cli_rs"}, 426),
        ({"user-agent": "pi (linux)"}, 426),
        ({"user-agent": "OpenAI/Python"}, 403),
    ],
)
def test_only_a_client_that_falls_back_has_its_websocket_refused(provider, proxy, client, status):
    provider.script = Response([b"The provider's own answer."], status=403)
    connection = HTTPConnection("127.0.0.1", proxy.port)
    connection.request("GET", "/v1/responses", headers={"connection": "upgrade", "upgrade": "websocket"} | client)
    assert connection.getresponse().status == status
    connection.close()


def test_a_request_over_the_limit_passes_whole(provider, proxy):
    provider.script = Response(sent := chunks("chat", Answer(LEAK)))
    body = gzip.compress(json.dumps(request("chat", said=" " * (33 << 20))).encode(), 1)
    assert proxy.post(body=body, headers={"content-encoding": "gzip"}) == b"".join(sent)
    assert provider.received[-1].body == body
    proxy.wait_for("limit on request size")


def test_a_reply_that_inflates_past_the_limit_is_broken_off(provider, proxy):
    provider.script = Response([gzip.compress(b"{" + b" " * (129 << 20), 1)], {"content-encoding": "gzip"})
    with pytest.raises(IncompleteRead):
        proxy.post(stream=False)
    proxy.wait_for("limit on decompressed size")


def test_many_streams_at_once_get_their_own_calls(provider, proxy):
    def script(received):
        response = respond(received, Answer(LEAK.replace("notes.txt", received.json["model"])))
        return Response([step for chunk in response.steps for step in (chunk, 0.002)])

    provider.script = script
    streams = [proxy.open(model=f"m{n}") for n in range(30)]
    assert [hear("chat", each.read()).calls for each in streams] == [[("read", {"path": f"m{n}"})] for n in range(30)]


def test_the_console_has_a_line_for_each_repair_and_values_only_in_debug(tmp_path, provider, proxy):
    provider.script = Answer(calls=[("read", {"file": "private.txt"}), ("bash", '{"command": "cut')])
    proxy.post(model="m-1")
    proxy.wait_for(r":\d+ model=m-1 tool=read outcome=repaired rules=rename-alias .*\n.* tool=bash outcome=cut-off")
    assert "private.txt" not in proxy.console
    with mitmdump(tmp_path, upstream=provider, variables={"TOOLREPAIR_DEBUG": "1"}) as debugging:
        debugging.post()
        debugging.wait_for(r"input: read .*private.txt.*\n.*result: read .*\n.*rename-alias at path: renamed 'file'")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("toolrepair_leaks=yes", "toolrepair_leaks takes recover, strip or off"),
        ("toolrepair_enabled=maybe", "toolrepair_enabled takes true or false"),
        ("toolrepair_models=(", "toolrepair_models takes all, none or regular expressions"),
        ("toolrepair_hosts=https://a.test", "toolrepair_hosts takes host names"),
        ("toolrepair_grammar=dsml", "did you mean toolrepair_grammars"),
    ],
)
def test_a_bad_option_stops_start_up(tmp_path, setting, message):
    command = mitmdump_command(tmp_path, "--listen-host", "127.0.0.1", "-p", "0", "--set", setting)
    ended = subprocess.run(command, env=clean_environment(tmp_path), capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1
    assert message in ended.stdout + ended.stderr


def test_options_come_from_config_yaml_too(tmp_path):
    (tmp_path / "config.yaml").write_text("toolrepair_leaks: off\ntoolrepair_debug: true\ntoolrepair_hosts: a.test\n")
    with Provider() as provider, mitmdump(tmp_path, upstream=provider) as proxy:
        proxy.wait_for("hosts=a.test leaks=off .*debug=true")
        assert "beyond loopback" not in proxy.console


def test_a_beta_flag_that_is_refused_leaves_the_header_and_the_others_stay(provider, proxy):
    refusal = Refused("Unexpected value(s) `new-2026` for the `anthropic-beta` header.")
    provider.script = lambda got: refusal if "new" in got.headers["anthropic-beta"] else Answer("Fine.")
    assert b"Fine." in proxy.post("anthropic", model="flagged", headers={"anthropic-beta": "old-2025, new-2026"})
    assert provider.received[-1].headers["anthropic-beta"] == "old-2025"


def test_a_request_that_an_earlier_addon_has_refused_is_no_fault_of_the_provider(tmp_path, provider):
    refuser = tmp_path / "refuser.py"
    refuser.write_text("from mitmproxy import http\ndef requestheaders(flow): flow.response = http.Response.make(403)")
    with mitmdump(tmp_path, "-s", refuser, upstream=provider) as proxy:
        assert proxy.open().status == 403
        assert proxy.open().status == 403
    assert "outcome=" not in proxy.console
