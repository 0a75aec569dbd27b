"""Tries one of mitmproxy's capture modes in a network namespace of its own: capture.py MODE FOLDER. Linux only.

It prints what curl got from a provider over TLS and in plain HTTP, and from another host, and then the console.
"""

import json
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from mitmproxy_rs.wireguard import pubkey

from mitm_toolrepair.proxy import authority

from .provider import Provider, write_certificate
from .proxy import ROOT, mitmdump, mitmdump_command, started, until
from .replies import LEAK, Answer, request

ADDRESS, CLIENT = "198.51.100.1", "198.51.100.2"


def sh(*lines):
    for line in lines:
        subprocess.run(line, shell=True, check=True)


def redirect(proxy, _folder, _stack):
    """Only what comes from the client's address is redirected, so the proxy's own requests pass."""
    rule = f"ip saddr {CLIENT} tcp dport 1-65535 redirect to :{proxy.port}"
    sh(f"nft 'table ip capture {{ chain out {{ type nat hook output priority -100; {rule}; }}; }}'")
    return ["curl", "--interface", CLIENT]


def tunnel(proxy, folder, stack):
    """The client has a namespace of its own, whose only way out is the tunnel."""
    keys = json.loads((folder / "wireguard.conf").read_text("utf-8"))
    (folder / "client.key").write_text(keys["client_key"])
    sh("mount -t tmpfs none /var/run")
    for command in (["wireguard-go", "-f", "wg0"], ["unshare", "--net", "sh", "-c", "echo; exec sleep 600"]):
        client = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
        stack.callback(client.terminate)
    client.stdout.readline()
    until(Path("/var/run/wireguard/wg0.sock").exists)
    inside, peer = f"nsenter --net --target {client.pid}", f"peer {pubkey(keys['server_key'])} allowed-ips 0.0.0.0/0"
    sh(f"wg set wg0 private-key {folder}/client.key {peer} endpoint {ADDRESS}:{proxy.port}", "ip link set wg0 up")
    sh(f"ip link set wg0 netns {client.pid}", f"{inside} ip address add 10.0.0.1/32 dev wg0")
    sh(f"{inside} ip link set wg0 up", f"{inside} ip route add default dev wg0")
    return [*inside.split(), "curl"]


CLIENTS = {
    "socks5": lambda proxy, *_: ["curl", "--socks5", f"127.0.0.1:{proxy.port}"],
    "upstream": lambda proxy, *_: ["curl", "--proxy", proxy.url],
    "transparent": redirect,
    "wireguard": tunnel,
}


def main(mode, folder):
    sh("ip link set lo up", *(f"ip address add {address}/32 dev lo" for address in (ADDRESS, CLIENT)))
    socket.getfqdn = str  # A server would ask a resolver, and there is none.
    certificate = write_certificate(folder / "provider.pem", ["llm.test", "bank.test"])
    authority.create(folder, ["llm.test"], days=1)
    with ExitStack() as stack:
        secure, plain = (stack.enter_context(Provider(each, host="0.0.0.0")) for each in (certificate, None))
        secure.script = plain.script = Answer(LEAK)
        spec = mode
        if mode == "upstream":
            flags = ["-s", ROOT / "tests/rig/to_loopback.py", "--ignore-hosts", f":{secure.server_port}"]
            spec += ":" + stack.enter_context(mitmdump(folder / "next", *flags, addon=None, may_fork=False)).url
        flags = ["--mode", spec, "-p", "8080", "--set", "toolrepair_hosts=llm.test"]
        command = mitmdump_command(folder, *flags, "--set", f"ssl_verify_upstream_trusted_ca={certificate}")
        proxy = stack.enter_context(started(command, folder, r"toolrepair \d"))
        curl = CLIENTS[mode](proxy, folder, stack)
        for scheme, host, server, trusted in (
            ("https", "llm.test", secure, folder / authority.CERTIFICATE_FILE),
            ("http", "llm.test", plain, certificate),
            ("https", "bank.test", secure, certificate),
        ):
            place = f"{host}:{server.server_port}"
            flags = ["-sS", "-m", "20", "--cacert", trusted, "--resolve", f"{place}:{ADDRESS}"]
            body = json.dumps(request("chat", False))
            print(
                subprocess.check_output(
                    [*curl, *flags, "-d", body, f"{scheme}://{place}/v1/chat/completions"], text=True
                )
            )
        print(re.sub(r"\s+", " ", proxy.console))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
