"""`toolrepair export`: what a provider needs is in the report, and what is private is not."""

import json
import shutil
import subprocess

import pytest
from rig.histories import Result, Said, request_with
from rig.provider import Response, respond
from rig.proxy import clean_environment, mitmdump, toolrepair
from rig.replies import APIS, LEAK, Answer, Refused, path_of

KEY = "sk-live-SECRET123"
PROMPT = "The merger with Initech is on Friday."
STEPS = [
    Said("user", PROMPT),
    Said("assistant", PROMPT, (("c", "bash", {"command": PROMPT}),)),
    Result("c", "bash", PROMPT),
]


@pytest.fixture(scope="module")
def session(tmp_path_factory, provider):
    """A leak twice in each format, with the prompt repeated where providers repeat it, and a refusal."""

    def script(received):
        if received.json.get("model") == "strict":
            return Refused(f"Cannot read this message: {PROMPT}")
        response = respond(received, Answer(LEAK))
        echo = b'"object": "response", "instructions": "%b"' % PROMPT.encode()
        steps = [step.replace(b'"object": "response"', echo) for step in response.steps]
        return Response(steps, response.headers | {"x-request-id": "req-42", "set-cookie": KEY})

    provider.script, folder = script, tmp_path_factory.mktemp("export")
    with mitmdump(folder, "-w", folder / "flows", upstream=provider) as proxy:
        for api, model in [*((api, api) for api in APIS * 2), ("chat", "strict")]:
            body = json.dumps(request_with(api, STEPS, model=model, user=KEY, metadata={"note": PROMPT})).encode()
            path = path_of(api, model=model) + ("&" if api == "gemini" else "?") + f"key={KEY}"
            proxy.post(body=body, path=path, headers={"authorization": f"Bearer {KEY}", "x-team": KEY})
        proxy.wait_for("outcome=refused")
    return folder


def exported(session, folder, *flags):
    ended = toolrepair(session, "export", "flows", "-o", folder, *flags)
    return ended.stdout, {path.name: path.read_text() for path in folder.iterdir()}


def test_no_key_and_no_prompt_is_anywhere_in_an_export(session, tmp_path):
    assert all(secret.encode() in (session / "flows").read_bytes() for secret in (KEY, PROMPT))
    said, files = exported(session, tmp_path)
    assert not [name for name, text in files.items() if KEY in text or "Initech" in text]
    assert "can itself hold private text" in said and all(name in said for name in files)


def test_the_prompt_goes_in_when_it_is_asked_for(session, tmp_path):
    _, files = exported(session, tmp_path, "--prompt")
    assert PROMPT in files["1-request.json"] and f"Bearer {KEY}" not in "".join(files.values())


def test_the_page_has_each_kind_of_fault_once(session, tmp_path):
    _, files = exported(session, tmp_path)
    page = files["report.md"]
    assert (page.count("\n## "), page.count("Seen: 2 times"), page.count("status 400")) == (6, 5, 1)
    assert all(words in page for words in ("req-42", "<function=read>", '"required"', "Model: chat", "Time: 20"))


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_curl_line_works(session, tmp_path, provider):
    page = exported(session, tmp_path)[1]["report.md"]
    provider.answer_in_turn(Answer("Hi."))
    curl = page.split("```sh\n")[1].split("```")[0]
    subprocess.run(curl, shell=True, cwd=tmp_path, env=clean_environment(tmp_path, API_KEY="dummy"), check=True)
    (received,) = provider.received
    assert (received.headers["authorization"], received.json["model"]) == ("Bearer dummy", "chat")


def test_an_export_is_never_mixed_with_other_files(session, tmp_path):
    (tmp_path / "diary").touch()
    assert "is not empty" in toolrepair(session, "export", "flows", "-o", tmp_path).stderr
