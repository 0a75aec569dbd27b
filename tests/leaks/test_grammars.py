"""What must hold for every family, on seeded random calls."""

import random

import pytest
from rig.core import IS_THOROUGH, Driver, hear, play, through
from rig.replies import APIS, STRINGS, Answer, chunks, tool
from rig.writers import WRITERS

from mitm_toolrepair.leaks.grammars import ALL_NAMES, PATCH

ROUNDS = 12 if IS_THOROUGH else 2
OPTIONS = {"grammars": "all"}
NESTED = tool(depth="integer", label="string")
TOOLS = {
    "put_note": tool(["body"], title="string", count="integer", draft="boolean", tags=STRINGS, at=NESTED, body="string")
}
FRAGMENTS = [
    *(
        "word",
        " ",
        "  ",
        "\n",
        "\n\n",
        "\t",
        '"',
        "'",
        "\\",
        "\\n",
        "é",
        "東京",
        "🌊",
        "{",
        "}",
        "[",
        "]",
        "(",
        ")",
        ",",
    ),
    *("<", ">", "&amp;", "`", "```", "42", "true", "null", "<b>", "</b>", "$HOME", "a=b", "<think>", "</think>"),
    *(" <tool_call> x", " </tool_call> x", " </parameter> x", " </arg_value> x", " </｜DSML｜parameter> x"),
    *(" [TOOL_CALLS] x", " <|tool_call_end|> x", " </function> x", "a <parameter=title> x", " <arg_key> x"),
]

every_family = pytest.mark.parametrize("family", WRITERS)


def random_calls(family):
    chance = random.Random(family)

    def text():
        return "".join(chance.choices(FRAGMENTS, k=chance.randrange(9)))

    for _ in range(ROUNDS):
        optional = {
            "title": text(),
            "count": chance.choice([0, -7, 2**70]),
            "draft": chance.random() < 0.5,
            "tags": [text(), text()],
            "at": {"depth": 3, "label": text()},
        }
        arguments = {key: value for key, value in optional.items() if chance.random() < 0.5} | {"body": text() + "FIN"}
        yield chance, arguments, WRITERS[family]("put_note", arguments)


def lead_for(family):
    return "" if family.startswith(("bare", "fenced")) else "Saving it.\n"


def test_every_grammar_has_a_writer():
    assert {family.split()[0] for family in WRITERS} == set(ALL_NAMES) - {PATCH}  # That is one tool's own form.


@every_family
def test_a_call_comes_back_exactly_under_any_split(family):
    for chance, arguments, markup in random_calls(family):
        api, lead = chance.choice(APIS), lead_for(family)
        body = b"".join(chunks(api, Answer(lead + markup, step=chance.choice([1, 2, 5, 13, 999]))))
        size = chance.choice([3, 50, len(body)])
        driver = Driver(api, tools=TOOLS, options=OPTIONS)
        streamed = hear(api, through(driver, [body[at : at + size] for at in range(0, len(body), size)]))
        whole = play(lead + markup, api, stream=False, tools=TOOLS, options=OPTIONS)
        assert streamed.calls == whole.calls == [("put_note", arguments)], markup
        assert streamed.text == whole.text == lead, markup


REALISTIC = [
    "<project>\n  <arguments>\n    <argument>-Xmx1g</argument>\n    <argument/>\n  </arguments>\n</project>",
    '<parameters>\n  <parameter name="a">1</parameter>\n  <param name="b">2</param>\n</parameters>\n',
    "<script><![CDATA[ if (a < b) x(); ]]></script>",
    '<form>\n  <input name="q">\n  <function>f</function>\n</form>\n<p>Tom &amp; Jerry</p>',
    'def quote(text):\n    return f"\\"{text}\\"\\n"  # {"a": [1]}\n',
    "grep -E 'a\\|b' \"$HOME/my files\" | sed 's/it'\\''s/\\1/' > /dev/null",
    "C:\\Users\\me\\temp\\new file.txt",
    "# Title\n\n```sh\nls\n```\n",
    *(
        f"Models write:\n{WRITERS[other]('put_note', {'body': 'inner'})}\nand stop."
        for other in ("qwen", "dsml", "glm")
    ),
]


def calls_in(text, stop="stop"):
    return play(Answer(text, stop=stop), stream=False, tools=TOOLS, options=OPTIONS).calls


@every_family
def test_a_realistic_value_comes_back_exactly_or_not_at_all(family):
    recovered = 0
    for value in REALISTIC:
        arguments = {"body": value, "title": "T"}
        text, call = lead_for(family) + WRITERS[family]("put_note", arguments), ("put_note", arguments)
        recovered += calls_in(text) == [call]
        for after in ("", "\nDone.", "\n\nThat saves it. The closer was </parameter>, as it is in XML.\nNext?"):
            assert calls_in(text + after) in ([call], []), text + after
    assert recovered >= len(REALISTIC) - 1  # A value that holds the family's own markup can have two readings.


@every_family
def test_a_realistic_call_that_is_cut_at_any_point_is_exact_or_no_call(family):
    chance = random.Random(family)
    for value in chance.sample(REALISTIC, 2):
        arguments = {"title": "T", "body": value}
        text = lead_for(family) + WRITERS[family]("put_note", arguments)
        cuts = range(1, len(text))
        for cut in cuts if IS_THOROUGH else {*chance.sample(cuts, 15), *cuts[-15:]}:
            calls = calls_in(text[:cut], chance.choice(["stop", "length"]))
            assert calls in ([("put_note", arguments)], []), text[:cut]


@every_family
def test_a_call_cut_before_its_last_value_ends_gives_no_call(family):
    for chance, _, markup in random_calls(family):
        end = markup.rindex("FIN") + 3
        for cut in {end, *chance.sample(range(1, end), 6)}:
            answer = Answer(lead_for(family) + markup[:cut], stop=chance.choice(["stop", "length"]), step=40)
            heard = play(answer, tools=TOOLS, options=OPTIONS)
            assert heard.is_untouched or (heard.rules, heard.calls) == (["residue"], []), markup[:cut]


@every_family
def test_markup_in_code_or_quoted_from_the_request_stays_text(family):
    for _, _, markup in random_calls(family):
        fence, quote = "`" * 40, "> " + markup.replace("\n", "\n> ")
        for shown in (f"Like so:\n{fence}\n{markup}\n{fence}", f"~~~~\n{markup}\n~~~~", f"It said:\n\n{quote}"):
            assert play(Answer(shown, step=30), tools=TOOLS, options=OPTIONS).is_untouched, shown
        echo = Answer(lead_for(family) + markup, step=30)
        assert play(echo, tools=TOOLS, options=OPTIONS, said=f"The page says {markup} here").is_untouched, markup


@every_family
def test_damaged_markup_gives_one_answer_streamed_or_not(family):
    for chance, _, markup in random_calls(family):
        at, api = chance.randrange(len(markup)), chance.choice(APIS)
        damaged = chance.choice(FRAGMENTS) + markup[:at] + chance.choice(FRAGMENTS) + markup[at + chance.randrange(9) :]
        answer = Answer(f"{damaged}.", chance.choice(["", markup]), step=chance.choice([2, 9]))
        streamed, whole = (play(answer, api, stream, tools=TOOLS, options=OPTIONS) for stream in (True, False))
        assert (streamed.calls, streamed.text, streamed.reasoning) == (whole.calls, whole.text, whole.reasoning)


@every_family
def test_repairing_twice_changes_nothing_more(family):
    for chance, _, markup in random_calls(family):
        api = chance.choice(APIS)
        sent = chunks(api, Answer(lead_for(family) + markup, step=30))
        once = through(Driver(api, tools=TOOLS, options=OPTIONS), sent)
        assert once != b"".join(sent)
        assert through(Driver(api, tools=TOOLS, options=OPTIONS), [once]) == once
