"""`toolrepair start`, `stop` and `status`."""

import json
import socket
import subprocess

import httpx
import psutil
import pytest
from rig.agents import run_agent
from rig.core import hear
from rig.provider import Provider
from rig.proxy import BIN, clean_environment, is_private, toolrepair, until, write_settings
from rig.replies import LEAK, LEAKED_CALL, Answer, request


def status(home):
    return json.loads(toolrepair(home, "status", "--json").stdout)


def base_urls(home):
    return {each["url"]: each["base_url"] for each in status(home)["upstreams"]}


def post(base_url, **headers):
    return httpx.post(f"{base_url}/chat/completions", json=request("chat", False), headers=headers, trust_env=False)


def is_repaired(response):
    return hear("chat", response.content, False).calls == [LEAKED_CALL]


@pytest.fixture
def home(tmp_path):
    yield tmp_path
    toolrepair(tmp_path, "stop")


def test_each_upstream_has_an_address_that_never_moves_and_is_never_given_to_another(home, leaking):
    with Provider() as other:
        other.script, first, second = Answer(LEAK), f"{leaking.url}/v1", f"{other.url}/team/v1"
        write_settings(home, f"toolrepair_upstreams: [{first}/]")
        printed, before = toolrepair(home, "start").stdout, base_urls(home)
        assert before[first] in printed and is_repaired(post(before[first]))
        process = status(home)["proxies"]
        assert toolrepair(home, "start").stdout.startswith(printed) and status(home)["proxies"] == process

        write_settings(home, f"toolrepair_upstreams: [{second}]")
        assert post(before[first]).status_code == 404 and not other.received
        assert toolrepair(home, "start", "--upstream", first).returncode == 0
        after = base_urls(home)
        assert after[first] == before[first] and is_repaired(post(after[second]))
        (received,) = other.received
        assert (received.path, received.headers["host"]) == ("/team/v1/chat/completions", other.url[7:])

    counted = next(each for each in status(home)["upstreams"] if each["url"] == second)
    assert (counted["requests"], counted["repaired"], counted["answers"]) == (1, 1, False) and counted["last_request"]
    assert "nothing listens there" in toolrepair(home, "status").stdout
    assert "could not reach" in post(after[second]).text
    assert toolrepair(home, "stop").returncode == 0 and toolrepair(home, "status").returncode == 1
    with pytest.raises(httpx.ConnectError):
        post(after[first])


def test_it_is_private_and_survives_being_killed(home, leaking):
    toolrepair(home, "start", "--upstream", leaking.url)
    (base_url,) = base_urls(home).values()
    hosts = ("rebound.test", "localhost.rebound.test:80", "localhost:1", "host.docker.internal:1")
    assert [post(base_url, host=host).status_code for host in hosts] == [403, 403, 200, 200]
    (record,) = (home / ".local/state/toolrepair/running").iterdir()
    with socket.create_connection(("127.0.0.1", json.loads(record.read_bytes())["control_port"])) as stranger:
        stranger.sendall(b"guess stop\n")
        assert stranger.recv(1) == b"" and is_private(record)

    psutil.Process(status(home)["proxies"][0]["pid"]).kill()
    until(lambda: toolrepair(home, "status").returncode == 1)
    with socket.create_server(("127.0.0.1", httpx.URL(base_url).port)):
        taken = toolrepair(home, "start", "--upstream", leaking.url)
    assert taken.returncode == 1 and "already in use by another program" in taken.stderr
    assert base_url in toolrepair(home, "start", "--upstream", leaking.url).stdout
    assert "in use by `toolrepair start`" in toolrepair(home, "serve", "--port", httpx.URL(base_url).port).stderr


def test_a_certificate_is_verified_and_a_distrusted_one_is_named(home, tls_provider, certificate):
    tls_provider.script, url = Answer(LEAK), f"https://localhost:{tls_provider.server_port}/v1"
    assert "certificate is not trusted" in toolrepair(home, "start", "--upstream", url).stdout
    assert "name its CA in SSL_CERT_FILE" in post(base_urls(home)[url]).text
    toolrepair(home, "stop")
    (home / "own.crt").write_bytes(certificate.with_suffix(".crt").read_bytes())
    toolrepair(home, "start", "--upstream", url, SSL_CERT_FILE="own.crt")
    assert is_repaired(post(base_urls(home)[url]))


def test_findings_can_be_followed_and_a_run_does_not_repair_twice(home, leaking):
    toolrepair(home, "start", "--upstream", leaking.url)
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([BIN / "toolrepair", "last", "--follow"], env=clean_environment(home), **pipes) as follower:
        try:
            follower.stderr.readline()
            calls, said = run_agent(home, base_urls(home).values())
            heading = follower.stdout.readline().decode()
        finally:
            for process in (*psutil.Process(follower.pid).children(recursive=True), follower):
                process.kill()
    assert calls == [[LEAKED_CALL]] and "1 reply" not in said
    assert "Python-urllib/" in heading and "session 20" in heading


def test_start_names_what_is_wrong(home):
    assert "name a provider with --upstream" in toolrepair(home, "start").stderr
    assert "colour" in toolrepair(home, "start", "--upstream", "http://localhost:1", "--set", "colour=red").stderr
    ended = toolrepair(home, "start", "--upstream", "http://localhost:1", XDG_STATE_HOME=str(write_settings(home, "")))
    assert ended.returncode == 1 and "config.yaml" in ended.stderr and "Traceback" not in ended.stderr


def test_a_proxy_that_nothing_could_find_again_does_not_stay(home, leaking):
    (state := home / ".local/state/toolrepair").mkdir(parents=True)
    (state / "running").touch()
    ended = toolrepair(home, "start", "--upstream", leaking.url)
    assert ended.returncode == 1 and "running" in ended.stderr and "Addon" not in ended.stderr


def test_neither_a_login_nor_a_bad_option_disturbs_the_proxy_that_runs(home, leaking):
    toolrepair(home, "start", "--upstream", leaking.url)
    before = status(home)["proxies"]
    assert toolrepair(home, "serve", "--background", "--upstream", leaking.url).returncode == 0
    assert toolrepair(home, "start", "--set", "toolrepair_leaks=x").returncode == 2
    assert status(home)["proxies"] == before
