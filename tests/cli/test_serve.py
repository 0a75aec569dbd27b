"""`toolrepair serve`."""

from rig.core import hear
from rig.proxy import BIN, started
from rig.replies import LEAK, LEAKED_CALL, Answer


def test_serve_takes_a_base_url_with_a_path(tmp_path, provider):
    provider.script = Answer(LEAK)
    command = [BIN / "toolrepair", "serve", "--upstream", f"{provider.url}/team/v1/", "--port", "0"]
    with started(command, tmp_path, "base URL") as proxy:
        assert f"{proxy.url}/team/v1\n" in proxy.console
        assert hear("chat", proxy.post(path="/team/v1/chat/completions")).calls == [LEAKED_CALL]
    assert provider.received[-1].path == "/team/v1/chat/completions"
