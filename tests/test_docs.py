"""The examples in the docs are run, so that they stay true."""

import json
import re

import pytest
from rig.core import play
from rig.proxy import ROOT, toolrepair
from rig.replies import Answer

from mitm_toolrepair.arguments.rules import MEMBER_RULES, ROOT_RULES
from mitm_toolrepair.leaks.grammars import ALL_NAMES
from mitm_toolrepair.limits import Limit
from mitm_toolrepair.settings import OPTIONS


def page(name):
    return (ROOT / name).read_text()


def rows(name, heading):
    """For each row of the table with this heading, the code spans in each cell."""
    table = page(name).split(heading)[1].split("\n\n")[0].split("\n")[2:]
    cells = [re.split(r"(?<!\\)\|", row)[1:-1] for row in table]
    spans = [[re.findall(r"(`+) ?(.+?) ?\1(?!`)", cell.replace("\\|", "|")) for cell in row] for row in cells]
    return [[[code.replace("⏎", "\n") for _, code in cell] for cell in row] for row in spans]


GRAMMARS = [(row[0][0], row[2][0]) for row in rows("docs/grammars.md", "| Grammar | Models |")]
RULES = [(row[0][0], row[1][0], row[2]) for row in rows("docs/rules.md", "| Rule | The model sends |")]


@pytest.mark.parametrize(("grammar", "example"), GRAMMARS)
def test_a_grammars_example_is_recovered_by_that_grammar_alone(grammar, example):
    heard = play(example, options={"grammars": grammar})
    assert (heard.calls, heard.text, heard.rules) == ([("read", {"path": "a.py"})], "", [grammar])
    switched_off = play(example, options={"grammars": "none"})
    assert switched_off.is_untouched
    assert switched_off.rules == ["grammar-off"]


@pytest.mark.parametrize(("rule", "sent", "results"), RULES)
def test_a_rules_example_gives_its_result(rule, sent, results):
    schema = json.loads(re.search(r"```json\n(.*?)```", page("docs/rules.md"), re.DOTALL)[1])
    heard = play(Answer(calls=[sent.split(" ", 1)]), tools={"search": schema})
    assert heard.calls == [("search", json.loads(result)) for result in results]
    assert rule in heard.rules


def test_the_docs_list_every_grammar_rule_option_and_limit():
    assert {grammar for grammar, _ in GRAMMARS} == set(ALL_NAMES)
    for rule in (*MEMBER_RULES, *ROOT_RULES):
        assert f"`{rule.__name__.replace('_', '-')}`" in page("docs/rules.md")
    assert [row[0][0] for row in rows("docs/reference.md", "| Option |")] == list(OPTIONS)
    for limit in Limit:
        assert f"| {limit.name.lower().replace('_', ' ')} |" in page("docs/limits.md").lower()


def test_the_readme_shows_the_demos_real_output(tmp_path):
    demo = toolrepair(tmp_path, "demo")
    assert demo.returncode == 0
    assert 'call | grep {"pattern":"TODO"}' in demo.stdout
    assert demo.stdout in page("README.md")
