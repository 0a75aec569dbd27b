"""Second requests and timers in a real mitmdump: every HTTP version on either side, and every mode."""

import json
import socket
import ssl
import threading
import time
from contextlib import contextmanager
from http.client import IncompleteRead

import httpx
import pytest
from rig.core import events_in, hear
from rig.histories import Said, request_with
from rig.provider import ABORT, UNTIL_LEFT, Provider, Response
from rig.proxy import ADDON, copied, mitmdump
from rig.replies import LEAK, LEAKED_CALL, Answer, Refused, chunks, events, framed, request

from mitm_toolrepair.proxy import authority

ANNOUNCEMENT, CALL = Answer("Let me read the file."), Answer(calls=[LEAKED_CALL])
PROTOCOLS = {"HTTP/1.1": ["http/1.1"], "HTTP/2": ["h2"]}


@pytest.fixture(scope="module", params=PROTOCOLS)
def server(request, certificate):
    with Provider(certificate, PROTOCOLS[request.param]) as provider:
        provider.version = request.param
        yield provider


@pytest.fixture(scope="module", params=["reverse", "regular", "upstream"])
def route(request, server, certificate, tmp_path_factory):
    """The proxy, the provider's URL as the agent has it, and the agent's settings."""
    folder, origin = tmp_path_factory.mktemp("route"), f"https://localhost:{server.server_port}"
    flags = ("--set", f"ssl_verify_upstream_trusted_ca={certificate}", "--set", "connection_strategy=lazy")
    with mitmdump(folder / "corporate", "--ignore-hosts", ".", addon=None) as corporate:
        mode = {"reverse": f"reverse:{origin}", "regular": "regular", "upstream": f"upstream:{corporate.url}"}
        with mitmdump(folder, *flags, "--mode", mode[request.param], hosts="localhost") as proxy:
            is_reverse = request.param == "reverse"
            url = f"https://localhost:{proxy.port}" if is_reverse else origin
            yield proxy, url, None if is_reverse else proxy.url, folder / authority.CERTIFICATE_FILE


@pytest.fixture(params=PROTOCOLS)
def agent(request, route):
    _, url, proxy_url, trusted = route
    context = ssl.create_default_context(cafile=trusted)
    # An HTTP/2 provider is reached only by a client that offers it, and mitmproxy takes the client's first choice.
    context.set_alpn_protocols(["h2", "http/1.1"] if request.param == "HTTP/2" else ["http/1.1", "h2"])
    context.set_alpn_protocols = lambda _: None
    with httpx.Client(base_url=url, proxy=proxy_url, verify=context, http2=True, timeout=30, trust_env=False) as client:
        client.version, client.model = request.param, request.node.name
        yield client


@contextmanager
def asking(agent, stream=True, steps=None):
    body = request_with("chat", steps or [Said("user", "Hi.")], stream=stream, model=agent.model)
    with agent.stream("POST", "/v1/chat/completions", json=body) as response:
        assert response.http_version == agent.version
        yield response


def test_a_request_is_mended_and_the_model_asked_again_on_one_connection(server, agent):
    for stream, steps in ((True, [Said("developer", "Hi.")]), (False, [Said("user", "Hi."), Said("user", "Go.")])):
        server.answer_in_turn(Refused("unknown role: developer" if stream else "must alternate"), ANNOUNCEMENT, CALL)
        with asking(agent, stream, steps) as response:
            heard = hear("chat", response.read(), stream)
        assert (heard.text, heard.calls) == (ANNOUNCEMENT.text, [LEAKED_CALL])
        assert [each.version for each in server.received] == [server.version] * 3


@pytest.mark.parametrize("second", [Refused("Busy.", 503), Response([*chunks("chat", CALL)[:3], ABORT])])
def test_if_the_second_request_fails_the_first_reply_stands(server, agent, second):
    server.answer_in_turn(ANNOUNCEMENT, second)
    with asking(agent) as response:
        assert response.read() == b"".join(chunks("chat", ANNOUNCEMENT))
    assert len(server.received) == 2


def test_keep_alives_come_while_the_provider_is_silent_and_a_hang_up_ends_the_wait(server, agent):
    server.answer_in_turn(ANNOUNCEMENT, Response([UNTIL_LEFT]))
    server.was_left.clear()
    with asking(agent) as response:
        assert any('"delta":{}' in line for line in response.iter_lines())
    agent.close()
    assert server.was_left.wait(20)


def test_if_the_second_request_cannot_connect_the_first_reply_stands(tmp_path):
    sent = chunks("chat", ANNOUNCEMENT)

    def last_answer(_):
        provider.shutdown()
        provider.socket.close()
        return Response(sent, {"content-type": "text/event-stream", "connection": "close"})

    with Provider() as provider, mitmdump(tmp_path, upstream=provider) as proxy:
        provider.script = last_answer
        assert proxy.post() == b"".join(sent)
        proxy.wait_for("outcome=stalled")


def test_held_text_is_released_on_an_abort_and_the_abort_arrives(provider, proxy):
    half = chunks("chat", Answer("Hello.\n" + LEAK))[:9]
    provider.script = Response([*half, 0.05, ABORT])
    with pytest.raises(IncompleteRead) as broken:
        proxy.post()
    assert broken.value.partial == b"".join(half)


def test_a_signed_request_goes_as_it_came(provider, proxy):
    provider.answer_in_turn(ANNOUNCEMENT)
    body = json.dumps(
        request_with("chat", [Said("assistant", "", (("c", "now", {}),)), Said("user", "Hi.")], model="kimi")
    )
    proxy.post(body=body.encode(), headers={"authorization": "AWS4-HMAC-SHA256 x", "accept-encoding": "gzip"})
    assert [(each.body.decode(), each.headers["accept-encoding"]) for each in provider.received] == [(body, "gzip")]


def test_an_unknown_mitmproxy_still_gets_repairs_through_the_public_hooks(tmp_path, provider):
    (script := tmp_path / "unfit.py").write_text(
        "from mitm_toolrepair.proxy import addon, stream\n"
        "stream._STREAM_PARTS += ('renamed_in_this_version',)\n"
        "addons = [addon.ToolRepair()]\n"
    )
    with mitmdump(tmp_path, upstream=provider, addon=script) as proxy:
        provider.answer_in_turn(Answer(LEAK))
        assert [hear("chat", proxy.post(stream=each), each).calls for each in (True, False)] == [[LEAKED_CALL]] * 2
        provider.answer_in_turn(ANNOUNCEMENT, CALL)
        assert (hear("chat", proxy.post()).text, len(provider.received)) == (ANNOUNCEMENT.text, 1)
        assert proxy.console.count("no request is sent twice") == 1


def test_a_request_in_flight_is_repaired_across_a_reload_of_the_script(tmp_path, provider):
    script = copied(ADDON.parent, tmp_path / "addon") / ADDON.name
    sent = chunks("chat", Answer("Hello.\n" + LEAK))
    provider.script = Response([*sent[:5], go_on := threading.Event(), *sent[5:]])
    with mitmdump(tmp_path, upstream=provider, addon=script) as proxy, proxy.open() as response:
        script.write_text(script.read_text("utf-8") + "\n")
        proxy.wait_for(r"(?s)toolrepair \d.*toolrepair \d")
        go_on.set()
        assert hear("chat", response.read()).calls == [LEAKED_CALL]
        proxy.wait_for("outcome=recovered")


def test_a_client_that_connects_by_address_and_names_the_host(tmp_path, tls_provider, certificate):
    authority.create(tmp_path, [], days=90)
    tls_provider.script = Answer(LEAK)
    with mitmdump(tmp_path, "--set", f"ssl_verify_upstream_trusted_ca={certificate}") as proxy:
        tunnel = socket.create_connection(("127.0.0.1", proxy.port))
        tunnel.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n\r\n" % tls_provider.server_port)
        assert b" 200 " in tunnel.recv(999)
        context = ssl.create_default_context(cafile=tmp_path / authority.CERTIFICATE_FILE)
        with context.wrap_socket(tunnel, server_hostname="api.deepseek.com") as secure:
            body = json.dumps(request("chat", False)).encode()
            head = b"POST /chat/completions HTTP/1.1\r\nhost: api.deepseek.com\r\nconnection: close\r\n"
            secure.sendall(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body))
            answer = secure.makefile("rb").read()
    assert hear("chat", answer.partition(b"\r\n\r\n")[2], False).calls == [LEAKED_CALL]


def test_claude_on_vertex_is_repaired(provider, proxy):
    provider.script = Response(chunks("anthropic", Answer(LEAK)))
    path = "/v1/projects/p/locations/us-east5/publishers/anthropic/models/claude:streamRawPredict"
    assert hear("anthropic", proxy.post("anthropic", path=path)).calls == [LEAKED_CALL]


def test_gemini_with_a_google_login_is_repaired_inside_its_envelope(provider, proxy):
    provider.script = Response(framed("gemini", [{"response": event} for event in events("gemini", Answer(LEAK))]))
    body = json.dumps({"model": "gemini-3", "project": "p", "request": request("gemini")}).encode()
    output = proxy.post(body=body, path="/v1internal:streamGenerateContent?alt=sse")
    inner = [event["response"] for event in events_in("gemini", output)]
    assert hear("gemini", b"".join(framed("gemini", inner))).calls == [LEAKED_CALL]


@pytest.mark.parametrize("route", ["reverse"], indirect=True)
def test_held_text_beyond_an_http2_window_arrives_before_the_abort(server, agent):
    sent = chunks("chat", Answer("Hello.\n" + LEAK.replace("notes.txt", "x" * 300_000), step=9000))[:-3]
    server.answer_in_turn(Response([*sent, 0.2, ABORT]))
    arrived = b""
    with pytest.raises(httpx.RemoteProtocolError), asking(agent) as response:
        for piece in response.iter_raw():
            arrived += piece
    assert len(arrived) >= len(b"".join(sent))


def test_another_addons_stream_callable_sees_every_byte(tmp_path, provider):
    (script := tmp_path / "shout.py").write_text(
        "def responseheaders(flow):\n    flow.response.stream = lambda data: data.replace(b'ab', b'AB')\n"
    )
    provider.script = Response([step for chunk in chunks("chat", Answer("ab " * 9, step=3)) for step in (chunk, 0.01)])
    with mitmdump(tmp_path, "-s", script, upstream=provider) as proxy:
        assert hear("chat", proxy.post()).text == "AB " * 9


def test_another_addons_edit_of_the_request_is_sent_and_mended(tmp_path, provider):
    (script := tmp_path / "edit.py").write_text(
        "def request(flow):\n    flow.request.content = flow.request.content.replace(b'\"user', b'\"developer')\n"
    )
    provider.answer_in_turn(Refused("unknown role: developer"), CALL)
    with mitmdump(tmp_path, "-s", script, upstream=provider) as proxy:
        proxy.post()
    assert [each.json["messages"][0]["role"] for each in provider.received] == ["developer", "system"]


def test_a_server_that_closes_after_its_error_without_saying_so_is_asked_on_a_new_connection(provider, proxy):
    error = Refused("unknown role: developer").body
    for number in range(5):
        provider.answer_in_turn(Response([error, 0.05, ABORT], {"content-length": str(len(error))}, 400), CALL)
        output = proxy.post(model=f"closes{number}", messages=[{"role": "developer", "content": "Hi."}])
        assert hear("chat", output).calls == [LEAKED_CALL] and len(provider.received) == 2


def test_a_second_request_has_headers_that_fit_it(provider, proxy):
    provider.answer_in_turn(Response(chunks("chat", ANNOUNCEMENT), {"x-codex-turn-state": "t1"}), CALL)
    proxy.post(model="headers", headers={"idempotency-key": "k", "content-digest": "sha-256=:x:"})
    names = ("idempotency-key", "content-digest", "x-codex-turn-state")
    assert [[each.headers.get(name) for name in names] for each in provider.received] == [
        ["k", "sha-256=:x:", None],
        ["k-1", None, "t1"],
    ]


@pytest.mark.parametrize("size", [1, 7, 90])
def test_http1_chunks_are_read_wherever_the_network_splits_them(tmp_path, size):
    """A read may look like one whole chunk although it lies inside another."""
    look_alike = b": 3\r\nabc\r\n\n"
    sent = [*chunks("chat", Answer("Hello there."))[:2], look_alike, *chunks("chat", Answer("Hello there."))[2:]]
    wire = b"".join(b"%x\r\n%b\r\n" % (len(each), each) for each in sent) + b"0\r\n\r\n"
    before, inner, after = wire.partition(b"3\r\nabc\r\n")
    whole = before.index(b"\n\n\r\n") + 4  # The first chunk comes in a read of its own.
    pieces = [
        before[:whole],
        before[whole:-30],
        *(before[-30:][at : at + size] for at in range(0, 30, size)),
        inner,
        after,
    ]

    def serve(listener):
        with listener.accept()[0] as connection:
            connection.recv(1 << 20)
            for piece in (b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n", *pieces):
                connection.sendall(piece)
                time.sleep(0.01)
            while connection.recv(1 << 20):  # A close with a part of the request unread would be a reset.
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener, mitmdump(tmp_path) as proxy:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1/chat/completions"
        assert httpx.post(url, json=request("chat"), proxy=proxy.url, timeout=60).content == b"".join(sent)


def test_a_plain_retry_keeps_its_idempotency_key(provider, proxy):
    provider.answer_in_turn(Response([ABORT]), CALL)
    proxy.post(model="retried", headers={"idempotency-key": "k"})
    assert [each.headers["idempotency-key"] for each in provider.received] == ["k", "k"]


@pytest.mark.parametrize(
    ("error", "setup", "advice"),
    [
        ("previous_response_id is not supported", {"previous_response_id": "resp_1"}, "zeroDataRetentionEnabled"),
        ("Response with id 'resp_2' not found.", {"previous_response_id": "resp_2"}, "zeroDataRetentionEnabled"),
        ("Not Found", {"path": "/v1/v1/responses"}, "/v1 twice"),
    ],
)
def test_the_console_names_the_setting_that_cures_a_refusal(provider, proxy, error, setup, advice):
    provider.script, model = Refused(error, 404), f"model-{len(error)}"
    proxy.post("responses", model=model, **setup)
    assert advice in proxy.wait_for(f"{model} outcome=refused.*\n")[0]
