"""Each value goes whole, and the form round it stays."""

import json
import random

import pytest
from rig.core import job_for
from rig.writers import WRITERS

from mitm_toolrepair.report.masking import Mask, Public
from mitm_toolrepair.report.report import Report

MASK = Mask(["bash", "command", "timeout"])


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Run it, and then read the path.", "***"),
        ('bash {"command": "ls -l \\"a b\\"", "timeout": 60}', 'bash {"command": "***", "timeout": 1}'),
        ('{"command": "rm -rf bui', '{"command": "***'),
        ("{'command': 'ls', 'secret': True}", "{'command': '***', '***': True}"),
        (
            'Look:\n<tool_call>\n<function=bash>\n<parameter=command>\n{"a": "b"}\n</parameter>\n</function>',
            "***\n<tool_call>\n<function=bash>\n<parameter=command>\n***\n</parameter>\n</function>",
        ),
        ("<bash><command>ls a</command></bash>", "<bash><command>***</command></bash>"),
        ('bash(command="ls")', 'bash(command="***")'),
    ],
)
def test_a_text_and_its_mask(text, masked):
    assert MASK.text(text) == masked == MASK.text(masked)
    assert "".join(MASK.pieces(list(text))) == masked


@pytest.mark.parametrize("writer", WRITERS)
def test_no_part_of_a_value_stays_in_any_grammar(writer):
    chance = random.Random(writer)
    for _ in range(20):
        value = "".join(chance.choices(["zebra", "4711", " ", '"', "'", "\n", "=", ":", "{", "<", "bash"], k=12))
        masked = MASK.text(WRITERS[writer]("bash", {"command": f"zebra{value}zebra"}))
        assert "zebra" not in masked and "4711" not in masked
    assert "command" in MASK.text("Well, then.\n" + WRITERS[writer]("bash", {"command": "ls"}))


@pytest.mark.parametrize(
    ("error", "masked"),
    [
        ("Invalid 'messages[0].content': not a list", "Invalid 'messages[0].content': not a list"),
        ("Flagged: the merger with Zorblax closes soon", "Flagged: ***"),
        ("Bad input [input_value='The merger with Zo...']", "Bad input [input_value='***']"),
        ("""error parsing tool call: raw='{"command": "pw hunter2"'""", "error parsing tool call: raw=***"),
        (
            'Failed to parse input at pos 9: <tool_call>{"command": "pw"',
            'Failed to parse input at pos 9: <tool_call>{"command": "***"',
        ),
    ],
)
def test_an_error_keeps_its_own_words_and_none_that_it_quotes(error, masked):
    public = Public(job_for(said="The merger with Zorblax closes soon.").original, Report("", "", ""))
    assert json.loads(public.response(json.dumps({"error": error}).encode(), 400)) == {"error": masked}
