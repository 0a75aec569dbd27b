"""A small agent to put behind `toolrepair run`."""

import json
import sys

from .core import hear
from .proxy import toolrepair
from .replies import request

AGENT = """
import sys, urllib.request
for url in sys.argv[2:]:
    print(urllib.request.urlopen(url + "/v1/chat/completions", sys.argv[1].encode()).read().decode())
"""


def agent_command(urls, before="", body=None):
    return [sys.executable, "-c", before + AGENT, json.dumps(body or request("chat", False)), *urls]


def run_agent(home, urls, *flags, before="", body=None, **variables):
    """The calls in each reply, and what `run` said. The agent runs the code in `before` first."""
    ended = toolrepair(home, "run", *flags, "--", *agent_command(urls, before, body), **variables)
    return [hear("chat", line.encode(), False).calls for line in ended.stdout.splitlines()], ended.stderr
