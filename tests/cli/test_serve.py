"""`toolrepair serve`."""

import socket

import httpx
import pytest
from rig.core import hear
from rig.proxy import BIN, started
from rig.replies import LEAK, LEAKED_CALL, Answer, request

from mitm_toolrepair.cli.common import Problem
from mitm_toolrepair.cli.running import free_port


def test_serve_takes_a_base_url_with_a_path(tmp_path, provider):
    provider.script = Answer(LEAK)
    command = [BIN / "toolrepair", "serve", "--upstream", f"{provider.url}/team/v1/", "--port", "0"]
    with started(command, tmp_path, "base URL") as proxy:
        assert f"{proxy.url}/team/v1\n" in proxy.console
        assert hear("chat", proxy.post(path="/team/v1/chat/completions")).calls == [LEAKED_CALL]
    assert provider.received[-1].path == "/team/v1/chat/completions"


def test_serve_takes_several_upstreams(tmp_path, leaking):
    flags = ["--upstream", f"{leaking.url}/a", "--upstream", f"{leaking.url}/b", "--port", "0"]
    with started([BIN / "toolrepair", "serve", *flags], tmp_path, "/b, give") as proxy:
        for name in "ab":
            assert hear("chat", proxy.post(path=f"/http/{leaking.url[7:]}/{name}/chat/completions")).calls
            assert leaking.received[-1].path == f"/{name}/chat/completions"


@pytest.mark.parametrize(("flags", "status"), [((), 403), (("--set", "listen_host=0.0.0.0"), 200)])
def test_another_name_is_served_only_if_the_user_listens_beyond_loopback(tmp_path, leaking, flags, status):
    with started([BIN / "toolrepair", "serve", "--upstream", leaking.url, "--port", "0", *flags], tmp_path) as proxy:
        assert proxy.open(headers={"host": "my-desktop.test"}).status == status
    assert status == 403 or leaking.received[-1].headers["host"] == leaking.url[7:]


def test_a_port_that_a_server_has_on_all_addresses_is_taken():
    with socket.create_server(("0.0.0.0", 0)) as other, pytest.raises(Problem, match="in use by another program"):
        free_port(other.getsockname()[1])


def test_a_forward_proxy_works_beside_the_upstreams(tmp_path, leaking):
    port = free_port()
    flags = ["--upstream", "http://other.invalid", "--port", "0", "--set", f"mode=regular@{port}"]
    with started([BIN / "toolrepair", "serve", *flags], tmp_path, "base URL"):
        url, proxy = f"{leaking.url}/v1/chat/completions", f"http://127.0.0.1:{port}"
        assert hear("chat", httpx.post(url, json=request("chat"), proxy=proxy).content).calls == [LEAKED_CALL]
    assert leaking.received[-1].headers["host"] == leaking.url[7:]
