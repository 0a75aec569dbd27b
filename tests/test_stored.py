"""What each release stored still opens. Each folder in `stored/` is named for the commit that wrote its files.

The CA there was made for this test alone. Its key is public, so never trust it anywhere else.
"""

import json
import shutil
import ssl
import subprocess

import httpx
from mitmproxy.io import read_flows_from_paths
from rig.agents import run_agent
from rig.core import hear
from rig.proxy import ROOT, clean_environment, copied, mitmdump, mitmdump_command, toolrepair
from rig.replies import LEAK, LEAKED_CALL, Answer, request

from mitm_toolrepair.proxy import authority
from mitm_toolrepair.report.report import report_in, to_metadata

STORED, SECOND, THIRD = (ROOT / "tests/stored" / commit for commit in ("e5c6906", "7079f2a", "6a06706"))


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
    copied(STORED / "ca", folder)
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


def test_a_version_2_log(tmp_path):
    (row,) = json.loads(toolrepair(tmp_path, "report", "--json", SECOND / "log.jsonl").stdout)["models"]
    assert (row["replies"], row["repaired"], row["mended"], row["refused"], row["asked"]["helped"]) == (4, 3, 1, 1, 1)


def test_flows_with_version_2_metadata(tmp_path):
    shown = toolrepair(tmp_path, "explain", SECOND / "flows").stdout
    assert all(words in shown for words in ("recovered read", "role-developer", "rescued", "No credit."))
    for flow in read_flows_from_paths([SECOND / "flows"]):
        stored = flow.metadata["toolrepair"]
        assert stored.items() <= to_metadata(report_in({"toolrepair": stored})).items()


def test_flows_of_a_later_version_are_refused_with_the_cause(tmp_path):
    (tmp_path / "flows").write_bytes((SECOND / "flows").read_bytes().replace(b"7:version;1:2#", b"7:version;1:9#"))
    assert "needs a newer toolrepair" in toolrepair(tmp_path, "explain", "flows").stderr


def test_a_settings_file_with_a_retired_option(tmp_path, provider):
    (folder := tmp_path / ".config/toolrepair").mkdir(parents=True)
    shutil.copy(SECOND / "config.yaml", folder)
    provider.script = Answer(LEAK.replace("=read", "=read_file"))
    calls, said = run_agent(tmp_path, [provider.url])
    assert calls == [[LEAKED_CALL]] and "toolrepair_cut_calls is gone" in said
    with mitmdump(folder) as proxy:
        proxy.wait_for("toolrepair_cut_calls is gone")


def test_the_files_of_last_in_format_1(tmp_path):
    copied(THIRD / "last", tmp_path / ".local/state/toolrepair/last")
    for command in (["last"], ["explain", "last"]):
        shown = toolrepair(tmp_path, *command).stdout
        assert all(words in shown for words in ("Let me look.", 'read {"path":"notes.txt"}', "No credit."))
