"""The examples in the docs are run, so that they stay true."""

import ast
import json
import re
import sys
import tomllib

import pytest
from rig.core import converse, play
from rig.pages import page, rows
from rig.proxy import ROOT, as_a_process, toolrepair
from rig.replies import Answer, Refused, request

from mitm_toolrepair.arguments.member_rules import MEMBER_RULES
from mitm_toolrepair.arguments.repair import RULE_NAMES
from mitm_toolrepair.arguments.value_rules import ROOT_RULES
from mitm_toolrepair.cli.agents import AGENTS
from mitm_toolrepair.common.findings import Outcome
from mitm_toolrepair.common.limits import Limit
from mitm_toolrepair.leaks.grammars import ALL_NAMES, PATCH
from mitm_toolrepair.leaks.ledger import Gate
from mitm_toolrepair.proxy.option_table import OPTIONS
from mitm_toolrepair.request.fixes import BY_NAME
from mitm_toolrepair.turn.model import StallKind

GRAMMARS = [(row[0][0], row[2][0]) for row in rows("docs/grammars.md", "| Grammar | Models |")]
RULES = [(row[0][0], row[1][0], row[2]) for row in rows("docs/rules.md", "| Rule | The model sends |")]


@pytest.mark.parametrize(("grammar", "example"), GRAMMARS)
def test_a_grammars_example_is_recovered_by_that_grammar_alone(grammar, example):
    heard = play(example, options={"grammars": grammar})
    assert (heard.calls, heard.text, heard.rules) == ([("read", {"path": "a.py"})], "", [grammar])
    switched_off = play(example, options={"grammars": "none"})
    assert switched_off.is_untouched
    assert switched_off.rules[0] == "grammar-off"


@pytest.mark.parametrize(("rule", "sent", "results"), RULES)
def test_a_rules_example_gives_its_result(rule, sent, results):
    schema = json.loads(re.search(r"```json\n(.*?)```", page("docs/rules.md"), re.DOTALL)[1])
    heard = play(Answer(calls=[sent.split(" ", 1)]), tools={"search": schema})
    assert heard.calls == [("search", json.loads(result)) for result in results]
    assert rule in heard.rules


@pytest.mark.parametrize("row", rows("docs/stalls.md", "| You said |"), ids=str)
def test_an_example_of_an_announcement_has_its_result(row):
    (said,), (reply,), (is_asked,) = row
    assert (len(play(reply, said=said).requests) > 1) == (is_asked == "yes")


@pytest.mark.parametrize("row", rows("docs/stalls.md", "| Kind |")[2:6], ids=str)
def test_an_example_of_a_stall_is_of_its_kind(row):
    (kind,), _, (example,) = row
    reply = Answer(calls=[example.split()]) if kind == "unusable" else example
    assert kind in play(reply).rules


@pytest.mark.parametrize("row", rows("docs/requests.md", "| The request has | The error says |"), ids=str)
def test_an_example_of_an_edit_has_its_result(row):
    (before,), (error,), (after,) = row
    heard = converse([Refused(error), Answer("Fine.")], body=request("chat", **json.loads(before)))
    assert heard.requests[1] == request("chat", **json.loads(after))


def test_the_docs_list_every_command_and_agent(tmp_path):
    commands = re.findall(r"(?m)^    (\w+)  ", as_a_process(tmp_path, "--help").stdout)
    assert {row[0][0].split()[1] for row in rows("docs/reference.md", "| Command |")} == set(commands)
    assert {row[3][0].split()[0] for row in rows("docs/agents.md", "| Agent | Version |")} == set(AGENTS)


def test_the_docs_list_every_grammar_rule_option_and_limit():
    assert {grammar for grammar, _ in GRAMMARS} | {PATCH} == set(ALL_NAMES)
    for rule in (*MEMBER_RULES, *ROOT_RULES):
        assert f"`{rule.__name__.replace('_', '-')}`" in page("docs/rules.md")
    assert [row[0][0] for row in rows("docs/reference.md", "| Option |")] == list(OPTIONS)
    for limit in Limit:
        assert f"| {limit.name.lower().replace('_', ' ')} |" in page("docs/limits.md").lower()


def test_the_docs_list_every_kind_of_stall_and_every_outcome():
    assert [row[0][0] for row in rows("docs/stalls.md", "| Kind |")] == list(StallKind)
    assert {name for row in rows("docs/debugging.md", "| Outcome |") for name in row[0]} == set(Outcome)


def test_links_lead_to_files_and_headings():
    for path in (*ROOT.glob("*.md"), ROOT / "certs/README.md", *(ROOT / "docs").glob("*.md")):
        for name, anchor in re.findall(r"\]\((?!https:)([\w./-]+)#?([\w-]*)\)", path.read_text("utf-8")):
            target = path.parent / name
            assert target.exists(), (path.name, name)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if anchor else [""]
            assert anchor in [re.sub("[`']", "", each).lower().replace(" ", "-") for each in headings], (
                path.name,
                anchor,
            )


def test_the_design_names_only_files_that_are_there():
    named = re.findall(r"`([\w/]+\.py)`", page("docs/design.md"))
    present = [path.as_posix() for folder in ("addon", "scripts") for path in (ROOT / folder).rglob("*.py")]
    assert named and [name for name in named if not any(path.endswith(f"/{name}") for path in present)] == []


def test_the_readme_shows_the_demos_real_output(tmp_path):
    demo = toolrepair(tmp_path, "demo")
    assert demo.returncode == 0
    assert 'call | grep {"pattern":"TODO"}' in demo.stdout
    assert demo.stdout in page("README.md")
    assert "No exchange" in toolrepair(tmp_path, "last").stdout


def test_the_docs_define_every_rule_that_the_console_prints():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "addon").rglob("*.py"))
    rules = re.findall(r'(?:Repair|Irregular|_Failed|(?<!given)\.add|\._strip)\(\s*(?:[\w.]+, )?"([a-z-]+)",', source)
    docs = "".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))
    assert len(rules) > 30 and [rule for rule in (*rules, *Gate) if f"`{rule}`" not in docs] == []
    assert not set(RULE_NAMES) & set(BY_NAME)


def test_every_package_that_the_source_imports_is_declared():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "addon").rglob("*.py"))
    imported = set(re.findall(r'(?m)(?:^ *import |^ *from (?=\S+ import )|import_module\(")(\w+)', source))
    declared = {re.match(r"\w+", each)[0] for each in tomllib.loads(page("pyproject.toml"))["project"]["dependencies"]}
    assert imported - sys.stdlib_module_names - {"mitm_toolrepair"} == declared


@pytest.mark.parametrize("script", sorted(path.name for path in (ROOT / "scripts").glob("*.py")))
def test_what_a_script_imports_from_the_project_is_there(script):
    for node in ast.walk(ast.parse(page(f"scripts/{script}"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("mitm_toolrepair", "rig")):
            names = [each.name for each in node.names]
            module = __import__(node.module, fromlist=names)
            assert [name for name in names if not hasattr(module, name)] == []
