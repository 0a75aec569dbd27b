"""mitmweb under `run` and `serve`."""

import subprocess
import sys

import httpx
from mitmproxy.io import read_flows_from_paths
from rig.agents import agent_command
from rig.proxy import BIN, clean_environment, started, toolrepair, write_settings


def assert_mitmweb_shows_a_repair(url):
    with httpx.Client(base_url=url.partition("/?")[0], follow_redirects=True, trust_env=False) as browser:
        assert browser.get("/flows").status_code == 403
        assert browser.get(url).status_code == 200
        assert [flow["comment"] for flow in browser.get("/flows").json()] == ["toolrepair: recovered read (qwen)"]


def test_run_serves_mitmweb_before_the_agent_starts(tmp_path, leaking):
    command = agent_command([leaking.url])
    command[2] += "sys.stdout.flush(); input()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    run = [BIN / "toolrepair", "run", "--web", "--", *command]
    with subprocess.Popen(run, env=clean_environment(tmp_path), text=True, **pipes) as process:
        url = process.stderr.readline().split()[-1]
        assert url.startswith("http://127.0.0.1:") and process.stdout.readline()
        assert_mitmweb_shows_a_repair(url)
        process.communicate("\n")


def test_serve_has_settings_mitmweb_flows_and_a_log(tmp_path, leaking):
    write_settings(tmp_path, "toolrepair_debug: true\n")
    flags = ["--upstream", leaking.url, "--port", "0", "--web", "-w", tmp_path / "flows"]
    with started([BIN / "toolrepair", "serve", *flags], tmp_path, "base URL") as proxy:
        proxy.url = proxy.wait_for(r"base URL: (\S+)")[1]
        proxy.port = int(proxy.url.rpartition(":")[2])
        proxy.post()
        proxy.wait_for("result: read")
        assert_mitmweb_shows_a_repair(proxy.wait_for(r"Watch the traffic at (\S+)")[1])
    assert len(read_flows_from_paths([tmp_path / "flows"])) == 1
    assert "qwen 1" in toolrepair(tmp_path, "report").stdout


def test_the_web_view_can_be_reached_while_the_agent_has_the_screen(tmp_path):
    agent = "import httpx, subprocess; url = subprocess.getoutput('toolrepair web'); "
    agent += "print(httpx.Client(trust_env=False, follow_redirects=True).get(url).status_code)"
    assert toolrepair(tmp_path, "run", "--web", "--", sys.executable, "-c", agent).stdout == "200\n"
    assert "no session is being watched" in toolrepair(tmp_path, "web").stderr
