"""`toolrepair certs`, and what its CA may vouch for."""

import socket
import ssl

import pytest
from rig.provider import Provider, write_certificate
from rig.proxy import is_private

from mitm_toolrepair.cli import certs as command
from mitm_toolrepair.proxy import authority
from mitm_toolrepair.system import native


def test_certs_never_replaces_a_ca_unasked(lasting_ca):
    folder, certs = lasting_ca
    key = folder / authority.KEY_FILE
    assert native.shell_lines({"NODE_EXTRA_CA_CERTS": str(folder / "bundle.pem")})[0] in certs().stdout
    first = key.read_bytes()
    assert is_private(key)
    assert certs().returncode == 0
    assert "needs a new CA: toolrepair certs --force --host new.test" in certs("--host", "new.test").stderr
    assert key.read_bytes() == first
    certs("--force", "--host", "new.test")
    assert key.read_bytes() != first and certs("--host", "api.new.test").returncode == 0


@pytest.mark.parametrize(
    ("host", "is_refused"),
    [
        ("api.openai.com", False),
        ("us-east5-aiplatform.googleapis.com", False),
        ("a.corp.test", False),
        ("bank.test", True),
        ("storage.googleapis.com", True),
    ],
)
def test_the_ca_vouches_for_providers_only(tmp_path, host, is_refused):
    authority.create(tmp_path, ["*.corp.test"], days=1)
    forged = write_certificate(tmp_path / "server.pem", [host], signed_by=tmp_path / authority.KEY_FILE)
    client = ssl.create_default_context(cafile=tmp_path / authority.CERTIFICATE_FILE)
    with Provider(forged) as server, socket.create_connection(server.server_address) as connection:
        if is_refused:
            with pytest.raises(ssl.SSLCertVerificationError, match="permitted subtree violation"):
                client.wrap_socket(connection, server_hostname=host)
        else:
            client.wrap_socket(connection, server_hostname=host).close()


@pytest.mark.parametrize(
    ("damage", "status", "message"),
    [("lost", 1, "has lost its key"), ("wrong", 1, "is not that of its certificate"), ("old", 0, "the CA expires on")],
)
def test_a_damaged_or_ageing_ca_gets_a_clear_message(tmp_path, lasting_ca, damage, status, message):
    folder, command = lasting_ca
    authority.create(folder, [], days=5 if damage == "old" else 90)
    key = folder / authority.KEY_FILE
    if damage == "lost":
        key.unlink()
    elif damage == "wrong":
        authority.create(tmp_path / "other", [], days=90)
        secret = (tmp_path / "other" / authority.KEY_FILE).read_text("utf-8").partition("-----BEGIN CERT")[0]
        key.write_text(secret + (folder / authority.CERTIFICATE_FILE).read_text("utf-8"))
    ended = command("--quiet")
    assert (ended.returncode, ended.stderr.count("\n")) == (status, 1)
    assert message in ended.stderr and "toolrepair certs --force" in ended.stderr


@pytest.mark.parametrize("found", ["README.md", authority.KEY_FILE, "other"])
def test_a_checkout_keeps_the_ca_in_its_own_folder(tmp_path, monkeypatch, found):
    (tmp_path / "certs").mkdir()
    (tmp_path / "certs" / found).touch()
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.setattr(command, "SCRIPT", tmp_path / "addon/toolrepair.py")
    assert (command.certs_folder() == tmp_path / "certs") == (found != "other")
