import os
import socket
from pathlib import Path

import pytest

pytest.register_assert_rewrite("rig")

from rig.provider import Provider, write_certificate  # noqa: E402
from rig.proxy import ADDON, copied, mitmdump, toolrepair  # noqa: E402
from rig.replies import LEAK, Answer  # noqa: E402
from rig.scenes import INVALID, MISNAMED, play_scenes  # noqa: E402

os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # The fork server imports the rig.


@pytest.fixture(scope="session")
def provider():
    with Provider() as server:
        yield server


@pytest.fixture(scope="module")
def proxy(provider, tmp_path_factory):
    """A reverse proxy with default options."""
    with mitmdump(tmp_path_factory.mktemp("proxy"), upstream=provider) as running:
        yield running


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    names = ["localhost", "api.deepseek.com", "llm.corp.test", "private.test"]
    return write_certificate(tmp_path_factory.mktemp("tls") / "provider.pem", names)


@pytest.fixture(scope="session")
def tls_provider(certificate):
    with Provider(certificate) as server:
        yield server


@pytest.fixture(scope="session")
def recorded(tmp_path_factory, provider):
    """A folder with the flows, the HAR file and the log of three replies."""
    folder = tmp_path_factory.mktemp("session")
    with mitmdump(
        folder, "-w", folder / "flows", "--set", f"hardump={folder}/har", upstream=provider, log=folder / "log"
    ) as p:
        play_scenes(provider, p)
        p.wait_for("unrepairable")
    return folder


@pytest.fixture
def leaking(provider):
    provider.script = Answer(LEAK)
    return provider


@pytest.fixture
def lasting_ca(tmp_path):
    """The folder of the CA, and `toolrepair certs`. It runs from a copy, since a checkout keeps its CA in `certs/`."""
    source = copied(ADDON.parent, tmp_path / "installed")

    def certs(*arguments):
        return toolrepair(tmp_path, "certs", *arguments, PYTHONPATH=str(source))

    return tmp_path / ".local/share/toolrepair/certs", certs


@pytest.fixture
def dead_address():
    """A host and a port on which nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def session(tmp_path, provider):
    """A plain mitmdump that has had a repair, a healthy reply and a call that stayed broken."""
    with mitmdump(tmp_path, upstream=provider) as proxy:
        for provider.script in (MISNAMED, Answer("Fine."), INVALID):
            proxy.post()
        proxy.wait_for("unrepairable")
        yield proxy
