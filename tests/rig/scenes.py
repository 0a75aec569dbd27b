"""The replies and keys that the tests of reports share."""

from .replies import LEAK, Answer

LIVE_KEY = "sk-live-SECRET123"
MISNAMED = Answer(calls=[("grep", {"query": "TODO", "include": None})])
INVALID = Answer(calls=[("read", {"path": "a", "limit": "many"})])
TOKEN = "tok0123456789secret"
SCENES = {
    "healthy": Answer("Hello."),
    "leak": Answer(f"Looking.\n{LEAK}"),
    "broken": Answer(calls=[("read", {"limit": 3})]),
}


def play_scenes(provider, proxy, **setup):
    provider.script = lambda received: SCENES[received.json["messages"][0]["content"]]
    return [proxy.post(said=scene, **setup) for scene in SCENES]
