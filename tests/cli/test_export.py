"""`toolrepair export`: what a provider needs is in the report, and what is private is not."""

import json
import random
import shutil
import subprocess

import pytest
from rig.histories import Result, Said, request_with
from rig.provider import Response, respond
from rig.proxy import clean_environment, mitmdump, toolrepair
from rig.replies import APIS, LEAK, Answer, Refused, chunks, path_of

from mitm_toolrepair.cli import export
from mitm_toolrepair.cli.saved_flows import Saved, replay
from mitm_toolrepair.common.jsonio import objects_in
from mitm_toolrepair.proxy.option_table import parse_settings
from mitm_toolrepair.wire.formats import APIS as FORMATS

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
    return ended.stdout, {path.name: path.read_text("utf-8") for path in folder.iterdir()}


def test_no_key_and_no_prompt_is_anywhere_in_an_export(session, tmp_path):
    assert all(secret.encode() in (session / "flows").read_bytes() for secret in (KEY, PROMPT))
    _, files = exported(session, tmp_path)
    assert not [name for name, text in files.items() if KEY in text or "Initech" in text]


def test_the_prompt_goes_in_when_it_is_asked_for(session, tmp_path):
    _, files = exported(session, tmp_path, "--prompt")
    assert PROMPT in files["1-request.json"] and f"Bearer {KEY}" not in "".join(files.values())


def test_the_page_has_each_kind_of_fault_once(session, tmp_path):
    _, files = exported(session, tmp_path)
    page = files["report.md"]
    assert (page.count("\n## "), page.count("Seen: 2 times"), page.count("status 400")) == (6, 5, 1)
    assert all(words in page for words in ("req-42", "<function=read>", '"required"', "Model: chat", "Time: 20"))
    assert "A tool call arrived as text, in qwen markup" in page and LEAK.replace("notes.txt", "***") in page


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


def test_one_fault_is_one_file_in_which_explain_finds_it(session, tmp_path):
    assert list(exported(session, tmp_path, "--only", "2")[1]) == ["report.md"]
    assert "recovered read" in toolrepair(session, "explain", tmp_path / "report.md").stdout


KEPT = {"model", "modelVersion", "role", "type", "object", "status", "name", "required"}
KEPT |= {"finish_reason", "stop_reason", "finishReason", "done_reason"}
STREAMED = {"content", "text", "delta", "arguments", "partial_json", "reasoning_content", "thinking"}


def planted(value, marker, skipped, key=""):
    if isinstance(value, dict):
        return {name: planted(item, marker, skipped, name) for name, item in value.items()}
    if isinstance(value, list):
        return [planted(item, marker, skipped, key) for item in value]
    return f"{value} {marker}" if isinstance(value, str) and key not in skipped else value


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", APIS)
def test_a_marker_in_every_string_is_nowhere_in_an_export(api, stream):
    chance = random.Random(f"{api}{stream}")
    for marker in ("Zebrafish", "zebrafish_7", "zebra9fish", "斑马zebra"):
        said = f"The {marker} merger is on Friday, so be quick."
        own = {"metadata": {marker: marker, "type": marker}, "user": marker, "unknown": [{"name": marker}]}
        request = json.dumps(planted(request_with(api, [*STEPS, Said("user", said)]), marker, KEPT) | own).encode()
        step = chance.randint(1, 9)
        answers = [Answer(f"{said}\n{LEAK.replace('notes', marker)}", said, step=step)]
        answers.append(Answer(said, calls=[("bash", {"cmd": f"PASSWORD={marker} psql"})], step=step))
        responses = []
        for answer in answers:
            text = b"".join(chunks(api, answer, stream)).decode()
            for start, end, event in reversed(list(objects_in(text))):
                event = planted(event, marker, KEPT | STREAMED | {"cmd", "id", "item_id"}) | {"instructions": said}
                text = text[:start] + json.dumps(event) + text[end:]
            responses.append((200, text))
        for quoting in (
            f"Bad input: {said[: chance.randint(28, 40)]}...",
            f"Bad input {marker!a}",
            f"Bad input {marker}",
        ):
            responses.append((400, json.dumps({"error": {"message": quoting, "input": said}, "user_id": marker})))
        for status, body in responses:
            url = f"https://zebra.example.com/accounts/zebra{path_of(api, stream).partition('?')[0]}"
            saved = Saved(body.encode(), FORMATS[api], request, url, status)
            public = export._public(saved)
            shown = b"".join([public.body, public.request, public.url.encode()]).decode().lower()
            reports = [replay(each, parse_settings({})) for each in (saved, public)]
            assert "zebra" not in shown + str(reports[1].answers).lower() and "merger" not in shown
            assert "bad input" in shown or status == 200
            assert "zebra" not in str(reports[1].findings).lower()
            assert [each.rules for each in reports[0].findings] == [each.rules for each in reports[1].findings] != []
