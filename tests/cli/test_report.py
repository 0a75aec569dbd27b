"""`toolrepair report`."""

import json

from rig.agents import run_agent
from rig.provider import Provider, Response, respond
from rig.proxy import toolrepair
from rig.replies import LEAK, Answer
from rig.scenes import MISNAMED


def test_report_does_not_count_what_was_only_observed_as_repaired(tmp_path, leaking):
    run_agent(tmp_path, [leaking.url], "--set", "toolrepair_observe=true")
    (row,) = json.loads(toolrepair(tmp_path, "report", "--json").stdout)["models"]
    assert (row["repaired"], row["only_observed"]) == (0, 1)


def test_report_selects_by_session_and_time(tmp_path, provider):
    def with_id(received):
        response = respond(received, Answer(LEAK))
        return Response(response.steps, response.headers | {"x-request-id": "req-7"})

    provider.script = with_id
    for count in (1, 2):
        run_agent(tmp_path, [provider.url] * count)
    first = json.loads((tmp_path / ".local/state/toolrepair/repairs.jsonl").read_text("utf-8").splitlines()[0])
    assert first["request_id"] == "req-7"

    def replies(*flags):
        return json.loads(toolrepair(tmp_path, "report", "--json", *flags).stdout)["models"][0]["replies"]

    assert [replies("--session", first["session"]), replies("--session", "last"), replies("--since", "1h")] == [1, 2, 3]
    assert "none of the 3 records" in toolrepair(tmp_path, "report", "--until", "1h").stderr


def test_report_sums_logs_and_counts_torn_lines(recorded, tmp_path):
    log = (recorded / "log").read_text("utf-8")
    (tmp_path / "torn").write_text(log + log[:50], encoding="utf-16")
    report = json.loads(toolrepair(tmp_path, "report", "--json", recorded / "log", "torn").stdout)
    counts = {
        "replies": 6,
        "faults": 4,
        "repaired": 2,
        "unrepairable": 2,
        "only_observed": 0,
        "mended": 0,
        "refused": 0,
    }
    counts["rules"] = {"qwen": 2, "schema": 2, "unusable": 2}
    counts["asked"] = {"times": 4, "helped": 0, "input_tokens": 12, "output_tokens": 32}
    counts["port"] = json.loads(log.splitlines()[0])["port"]
    assert (report["models"], report["skipped_lines"]) == ([{"host": "127.0.0.1", "model": "model"} | counts], 1)
    table = toolrepair(tmp_path, "report", "torn").stdout
    assert "66.7%" in table and "Skipped 1 unreadable line." in table


def test_report_tells_two_ports_apart(tmp_path, provider):
    with Provider() as other:
        provider.script = other.script = MISNAMED
        run_agent(tmp_path, [provider.url, other.url])
    shown = toolrepair(tmp_path, "report").stdout
    assert all(f"127.0.0.1:{each.server_port} " in shown for each in (provider, other))


def test_a_reply_in_another_form_is_no_fault_and_a_record_needs_no_time(tmp_path):
    record = {"version": 2, "findings": [{"outcome": "rewritten", "rules": ["usual-form"]}]}
    (tmp_path / "log").write_text(json.dumps(record))
    (row,) = json.loads(toolrepair(tmp_path, "report", "--json", "log").stdout)["models"]
    assert (row["replies"], row["faults"]) == (1, 0)
