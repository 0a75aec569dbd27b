"""`toolrepair last`, and what is kept for it."""

import json
import os
import subprocess
import time

import pytest
from rig.histories import Said, request_with
from rig.proxy import ROOT, clean_environment, is_private, mitmdump, mitmdump_command, toolrepair
from rig.replies import APIS, LEAK, Answer, Refused, events, path_of
from rig.scenes import MISNAMED


def kept(home):
    return list((home / ".local/state/toolrepair/last").glob("*"))


KEY, PRIVATE = "key-0123456789abcdef", "the merger with Zorblax closes on Friday"


def test_last_shows_each_finding_before_and_after(tmp_path, session, provider):
    shown = toolrepair(tmp_path, "last").stdout
    assert all(words in shown for words in ('"query": "***"', 'grep {"pattern":"***"}', "== 1. 20", "== 2. 20"))
    assert "Fine." not in shown and f"127.0.0.1:{provider.server_port}, model, chat" in shown
    assert f"127.0.0.1:{provider.server_port}, model" in toolrepair(tmp_path, "explain", "last").stdout
    assert "rules=rename-alias,drop-null (query → pattern, include)" in session.console


def test_last_has_filters(tmp_path, session):
    def numbers(*arguments):
        return [line[3] for line in toolrepair(tmp_path, "last", *arguments).stdout.splitlines() if line[:2] == "=="]

    filters = [("1",), ("--unfixed",), ("--match", "GREP"), ("-n", "1"), ("--since", "1h"), ("--since", "2999-01-01")]
    assert [numbers(*each) for each in filters] == [["1"], ["2"], ["1"], ["2"], ["1", "2"], []]
    assert toolrepair(tmp_path, "last", "7").returncode == 1


@pytest.mark.parametrize("api", APIS)
def test_export_takes_one_of_them(tmp_path, provider, api):
    provider.script = Answer(f"Well, some words first.\n{LEAK}")
    with mitmdump(tmp_path, upstream=provider) as proxy:
        proxy.post(api), proxy.post(api, stream=False)
    for number in "12":
        assert toolrepair(tmp_path, "export", "last", "--only", number, "-o", number).returncode == 0
        (page,) = (tmp_path / number).iterdir()
        assert "<function=read>" in page.read_text("utf-8") and "request was not kept" in page.read_text("utf-8")


def test_what_is_kept_is_private_and_has_no_key_and_no_history(tmp_path, provider):
    echo = events("responses", Answer(f"{KEY}\n{LEAK}"), stream=False) | {"instructions": PRIVATE}
    answers = [Refused(f"Bad key {KEY}", 401), Refused(f"Flagged by policy: '{PRIVATE}'"), Refused(echo, 200)]
    with mitmdump(tmp_path, upstream=provider) as proxy:
        for provider.script in answers:
            path = f"{path_of('responses')}?key={KEY}"
            proxy.post("responses", False, headers={"authorization": f"Bearer {KEY}"}, path=path, said=PRIVATE)
    texts = [path.read_text("utf-8") for path in kept(tmp_path)]
    assert len(texts) == 3 and not any(word in text for text in texts for word in (KEY, "Zorblax", "merger"))
    assert all(map(is_private, (*kept(tmp_path), kept(tmp_path)[0].parent)))
    assert "Flagged by policy" in toolrepair(tmp_path, "last").stdout


@pytest.mark.parametrize("api", APIS)
def test_a_key_that_the_model_streams_in_pieces_is_in_nothing(tmp_path, provider, api):
    shaped = "sk-" + "z9" * 12
    provider.script = Answer(LEAK.replace("notes.txt", f"{KEY} {shaped}"), calls=[("bash", {"cmd": f"curl {KEY}"})])
    with mitmdump(tmp_path, "-w", tmp_path / "flows", upstream=provider, last="full") as proxy:
        assert KEY.encode() in proxy.post(api, headers={"authorization": f"Bearer {KEY}"})
    for source in ("last", "flows"):
        toolrepair(tmp_path, "export", source, "--prompt", "--only", "1", "-o", f"from-{source}")
        for text in (
            toolrepair(tmp_path, "explain", source).stdout,
            (tmp_path / f"from-{source}/report.md").read_text("utf-8"),
        ):
            assert "curl " in text.split("again")[0] and KEY not in text and shaped not in text


@pytest.mark.parametrize("api", APIS)
def test_words_and_values_are_kept_only_if_they_are_asked_for(tmp_path, provider, api):
    write = ("write", {"file": ".env", "content": "PIN=4711\nPASSWORD=hunter2"})
    provider.script = Answer(f"Zorblax is next.\n{LEAK.replace('notes', 'Zorblax')}", "Hm, Zorblax.", [write])
    for setting, is_kept in (("true", False), ("full", True)):
        with mitmdump(home := tmp_path / setting, upstream=provider, last=setting) as proxy:
            proxy.post(api, stream=False), proxy.post(api)
        text = "".join(path.read_text("utf-8") for path in kept(home))
        assert [word in text for word in ("Zorb", "4711", "hunter2", ".env")] == [is_kept] * 4
    shown = toolrepair(tmp_path / "true", "last").stdout
    assert all(words in shown for words in ("<tool_call>", "<parameter=path>", '"file"', "toolrepair_last=full"))


def test_it_is_bounded_in_number_size_and_age(tmp_path, provider):
    with mitmdump(tmp_path, upstream=provider) as proxy:
        provider.script = MISNAMED
        for _ in range(52):
            proxy.post()
        provider.script = Answer(LEAK.replace("notes", "".join(map(str, range(400_000)))), step=9999)
        proxy.post()
    assert len(kept(tmp_path)) == 50 and sum(path.stat().st_size for path in kept(tmp_path)) < 500_000
    assert "too large to keep" in toolrepair(tmp_path, "export", "last", "--only", "53", "-o", "out").stdout
    for path in kept(tmp_path):
        os.utime(path, (0, time.time() - 8 * 86400))
    assert "No exchange" in toolrepair(tmp_path, "last").stdout and not kept(tmp_path)


def test_a_learnt_fix_is_kept_once(tmp_path, provider):
    provider.script = lambda got: Refused("unknown role: developer") if b"developer" in got.body else Answer("Fine.")
    with mitmdump(tmp_path, upstream=provider) as proxy:
        for _ in range(3):
            proxy.post(body=json.dumps(request_with("chat", [Said("developer", "Hi."), Said("user", "Hi.")])))
    assert len(kept(tmp_path)) == 1


def test_a_torn_file_and_one_of_a_later_version_are_passed_over(tmp_path, session):
    folder = kept(tmp_path)[0].parent
    (folder / "3.json").write_text('{"version": 1, "ti')
    (folder / "4.json").write_text('{"version": 9}')
    ended = toolrepair(tmp_path, "last")
    assert (ended.returncode, ended.stdout.count("== ")) == (0, 2)


def test_a_replay_of_saved_flows_is_not_kept(tmp_path):
    command = mitmdump_command(tmp_path, "--no-server", "-r", ROOT / "tests/stored/7079f2a/flows")
    ended = subprocess.run(command, env=clean_environment(tmp_path), capture_output=True, text=True)
    assert "outcome=" in ended.stdout and not kept(tmp_path)


def test_one_setting_turns_it_off(tmp_path, provider):
    provider.script = MISNAMED
    with mitmdump(tmp_path, upstream=provider, last="false") as proxy:
        assert b"pattern" in proxy.post()
    assert not kept(tmp_path)


def test_a_folder_that_cannot_be_written_costs_one_warning(tmp_path, provider):
    provider.script = MISNAMED
    (tmp_path / ".local").write_text("")
    with mitmdump(tmp_path, upstream=provider) as proxy:
        assert all(b"pattern" in proxy.post() for _ in range(2))
    assert proxy.console.count("cannot keep exchanges") == 1
