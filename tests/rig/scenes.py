"""Three replies that the tests of reports share."""

from .replies import LEAK, Answer

SCENES = {
    "healthy": Answer("Hello."),
    "leak": Answer(f"Looking.\n{LEAK}"),
    "broken": Answer(calls=[("read", {"limit": 3})]),
}


def play_scenes(provider, proxy, **setup):
    provider.script = lambda received: SCENES[received.json["messages"][0]["content"]]
    return [proxy.post(said=scene, **setup) for scene in SCENES]
