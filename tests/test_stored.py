"""What the first release stored still opens. The files in `stored/` were written by commit e5c6906.

The CA there was made for this test alone. Its key is public, so never trust it anywhere else.
"""

import json
import shutil
import ssl
import subprocess

import httpx
from rig.core import hear
from rig.proxy import ROOT, clean_environment, mitmdump, mitmdump_command, toolrepair
from rig.replies import LEAK, LEAKED_CALL, Answer, request

from mitm_toolrepair.proxy import authority

STORED = ROOT / "tests/stored/e5c6906"


def test_a_version_1_log(tmp_path):
    report = json.loads(toolrepair(tmp_path, "report", "--json", "--since", "2026-01-01", STORED / "log.jsonl").stdout)
    (row,) = report["models"]
    assert (row["replies"], row["repaired"], row["unrepairable"], report["skipped_lines"]) == (3, 1, 1, 0)
    assert row["rules"] == {"qwen": 1, "schema": 1}


def test_flows_with_version_1_metadata(tmp_path):
    command = mitmdump_command(tmp_path, "--no-server", "-r", STORED / "flows", detail=4)
    in_view = subprocess.run(command, env=clean_environment(tmp_path), capture_output=True, text=True).stdout
    for shown in (in_view, toolrepair(tmp_path, "explain", STORED / "flows").stdout):
        assert "| <function=read>" in shown and 'call | read {"path":"notes.txt"}' in shown
        assert "'path' is a required property" in shown


def test_a_ca_keeps_working_for_the_hosts_that_it_covers(tmp_path, lasting_ca, tls_provider, certificate):
    folder, certs = lasting_ca
    shutil.copytree(STORED / "ca", folder)
    ended = certs("--quiet")
    assert ended.returncode == 0 and "the CA works, but is older than" in ended.stderr
    assert (folder / authority.KEY_FILE).read_bytes() == (STORED / "ca" / authority.KEY_FILE).read_bytes()
    tls_provider.script = Answer(LEAK)
    flags = ("--set", f"ssl_verify_upstream_trusted_ca={certificate}", "-s", ROOT / "tests/rig/to_loopback.py")
    with mitmdump(folder, *flags) as proxy:
        trust = ssl.create_default_context(cafile=folder / authority.CERTIFICATE_FILE)
        url = f"https://api.deepseek.com:{tls_provider.server_port}/chat/completions"
        reply = httpx.post(url, json=request("chat"), proxy=proxy.url, verify=trust, trust_env=False)
    assert hear("chat", reply.content).calls == [LEAKED_CALL]
