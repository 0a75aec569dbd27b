"""Every capture mode of mitmproxy, each in a network namespace."""

import shutil
import subprocess
import sys

import pytest
from rig.core import hear
from rig.proxy import ROOT, clean_environment
from rig.replies import LEAKED_CALL

UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]
# Each mode has a command that works only where the mode can be tried.
NEEDS = {
    "socks5": "true",
    "upstream": "true",
    "transparent": "nft 'table ip a { chain b { type nat hook output priority 0; tcp dport 1 redirect; }; }'",
    "wireguard": "which wg wireguard-go nsenter && ip tuntap add mode tun",
}


@pytest.mark.parametrize("mode", NEEDS)
def test_a_provider_is_repaired_and_named_and_another_host_stays_encrypted(tmp_path, mode):
    environment = clean_environment(tmp_path, PATH="/usr/sbin:/usr/bin:/sbin:/bin")
    trial = [*UNSHARE, "sh", "-c", f"which curl && ip link set lo up && {NEEDS[mode]}"]
    if not shutil.which("unshare") or subprocess.run(trial, env=environment, capture_output=True).returncode:
        pytest.skip("no network namespace with these tools can be made here")
    command = [*UNSHARE, sys.executable, "-m", "rig.capture", mode, tmp_path]
    ended = subprocess.run(command, env=environment, cwd=ROOT / "tests", capture_output=True, timeout=120)
    assert ended.returncode == 0, ended.stderr.decode()
    *replies, console = ended.stdout.splitlines()
    assert [hear("chat", each, False).calls for each in replies] == [[LEAKED_CALL], [LEAKED_CALL], []]
    assert console.count(b"toolrepair: llm.test:") == 2
