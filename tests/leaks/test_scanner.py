"""Markup as models really write it: what is recovered, and what must stay text."""

import pytest
from rig.core import Driver, converse, hear, play
from rig.replies import APIS, LEAK, LEAKED_CALL, TOOLS, Answer, chat_chunk, framed, request, tool

LS = ("bash", {"command": "ls"})
HERMES = '<tool_call>{"name": "bash", "arguments": {"command": "ls"}}</tool_call>'


def dsml(body):
    return body.replace("<~", "<｜DSML｜").replace("</~", "</｜DSML｜")


DSML_LS = dsml('<~invoke name="bash">\n<~parameter name="command" string="true">ls</~parameter>\n</~invoke>')
MANGLED = [
    dsml("<~toolcalls>\n") + DSML_LS + dsml("\n</~toolcalls>"),
    dsml("<~tool_calls>\n") + DSML_LS,
    "< calls>\n" + DSML_LS + "\n</ calls>",
    DSML_LS.replace("｜", "‖"),
    DSML_LS.replace("｜", " | "),
    DSML_LS.replace("｜DSML｜", "｜｜DSML｜｜ "),
    DSML_LS.replace('="', "=“").replace('"', "”"),
    DSML_LS.replace('name="command" string="true"', "string='true' name='command'"),
    DSML_LS.replace("</｜DSML｜parameter>", "</parameter>"),
    DSML_LS.replace("</｜DSML｜parameter>\n", ""),
    DSML_LS + "<｜end▁of▁sentence｜>",
    dsml('<~toolcall>bash\n```json\n{"command": "ls"}\n```\n</~toolcall>'),
    dsml('<~tool_use>\n<~invoke name="bash">{"command": "ls"}</~invoke></~tool_use>'),
    '<atem:function_calls><atem:invoke name="bash"><atem:parameter name="command">ls</atem:parameter></atem:invoke>',
    '<xai:function_call name="bash">\n<parameter name="command">ls</parameter>\n</xai:function_call>',
    '<invoke name="bash"><command>ls</command></invoke>',
    '<tool_use><name>bash</name><input>{"command": "ls"}</input></tool_use>',
    "<invoke><tool_name>bash</tool_name><parameters><command>ls</command></parameters></invoke>",
    "<tool_call>\n  <function=bash>\n    <parameter=command> \n      ls\n    </parameter>\n  </function>",
    "<tool_call>\n<function bash>\n<parameter=command>\nls\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>\n<function=bash>\n<parameter=command>\nls\n</function>\n</tool_call>",
    "<tool_call>\n<function=bash>\n<parameter=command>\nls\n</parameter>\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>\n<function=bash>\nparameter=command>\nls\n</parameter>\n</tool_call>",
    "<tool_call>\n<tool_call>\n<function=bash>\n<parameter=command>ls</parameter></function>",
    "<tool_call><function=bash>ls\n</parameter></function></tool_call>",
    '<tool_call>\n<function=bash>\n<parameter name="command">ls</parameter>\n</invoke>\n</tool_call>',
    "<tool_call>\r\n<function=bash>\r\n<parameter=command>\r\nls\r\n</parameter>\r\n</function>\r\n</tool_call>",
    '<tool_call>{"name="bash", "arguments": {"command": "ls"}}</tool_call>',
    '<tool_call>{{"name": "bash", "arguments": {{"command": "ls"}}}}</tool_call>',
    '<tool_call>{"name": "bash", "arguments": {"command": "ls"}}}</tool_call>',
    "<tool_call>{'name': 'bash', 'args': {'command': 'ls',},}</tool_call>",
    '<tool_call>{"name": "bash", "command": "ls"}</tool_call>',
    '<tool_call>{"id": "1", "function": {"name": "bash", "arguments": "{\\"command\\": \\"ls\\"}"}}</tool_call>',
    '<tool_call>\n```json\n{"name": "bash", "arguments": {"command": "ls"}}\n```\n</tool_call>',
    '{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>',
    HERMES + "\n<tool_response>\na.py\n</tool_response>",
    HERMES + "<|im_end|>",
    dsml('<~toolcall>bash\n```json\n{"command": "ls"}\n```\n\n```json\n{"output": "a.py"}\n```'),
    '<tool_call>bash{"command": "ls"}</tool_call>',
    '<tool_call>bash(command="ls")</tool_call>',
    "<tool_call>bash<arg_key>command</arg_key>ls</arg_value></tool_call>",
    "<tool_call>bash<arg_key>command<arg_value>ls</arg_value></tool_call>",
    "<tool_call>bash\ncommand</arg_key><arg_value>ls</arg_value></tool_call>",
    "bash<arg_key>command</arg_key><arg_value>ls</arg_value></tool_call>",
    '<| tool_call_begin |> functions.bash:3 <| tool_call_argument_begin |> {"command": "ls"} <| tool_call_end |>',
    'functions.bash:0<|tool_call_argument_begin|>{"command": "ls"}<|tool_call_end|>',
    '<|tool_call_begin|>functions.bash:0{"command": "ls"}<|tool_call_end|>',
    '[TOOL_CALLS]bash{"command": "ls"}</s>',
    'bash[ARGS]{"command": "ls"}',
    '<function=bash {"command": "ls"}</function>',
    '<function=bash>({"command": "ls"})</function>',
    '<function=bash[]{"command": "ls"}</function>',
    '<function(bash){"command": "ls"}</function>',
    "<function=bash\n<parameter=command>ls</command>\n</function>",
    '<invoke name="bash">\n<parameter name="command">ls\n</invoke>',
    DSML_LS.replace("</｜DSML｜parameter>", "</｜DSML｜>"),
    "<｜DSML｜tool_calls\n" + DSML_LS,
    "<tool_call>\n<bash>\n<parameter=command>\nls\n</parameter>\n</function>\n</tool_call>",
    '<|tool_call>:bash{command: "ls"}<tool_call|>',
    "<tool_call:x>bash<tool_sep:x><arg_key:x>command</arg_key:x><arg_value:x>ls</arg_value:x></tool_call:x>",
    '<function/bash>{"command": "ls"}</function>',
    '<|tool_call>call:bash{command:"ls"}<tool_call|>',
    '<|tool_call>call:bash{command:<|"|>ls<|"|>}<turn|>',
    "<start_function_call>call:bash{command:<escape>ls<escape>}<end_function_call>",
    "declaration:default_api:bash{command:ls}",
    "print(default_api.bash(command='ls'))",
    '<|tool_call>call:bash{command:ls<|"|>}<tool_call|>',
    '<|tool_call>call:bash{command:<|"|>ls}<tool_call|>',
    '[Calling tool: bash with arguments: {"command": "ls"}]',
    'to=bash code\n{"command": "ls"}',
    'to=multi_tool_use.parallel {"tool_uses": [{"recipient_name": "functions.bash", "parameters": {"command": "ls"}}]}',
    'assistantcommentary to=functions.bash json{"command": "ls"}',
    '<|open|>call tool="bash"<|sep|>argument key="command"<|sep|>ls<|close|>argument<|close|>call<|sep|>',
]


@pytest.mark.parametrize("markup", MANGLED)
def test_mangled_markup_gives_its_call(markup):
    for step in (1, 9999):
        heard = play(Answer("Listing.\n" + markup, step=step))
        assert (heard.calls, heard.text, heard.stop) == ([LS], "Listing.\n", "tool_calls")


@pytest.mark.parametrize(
    "content",
    [
        "  indented\n\n",
        "Close it with </parameter>",
        "</parameter>\nis the closer",
        "Qwen writes <function=name> and <parameter=key> tags.",
        "Use `<parameter=path>`, then `</parameter></function>`.",
        f"An example:\n{LEAK}\nAnd the end.",
        LEAK,
        "<parameter=key> opens a value\nand </parameter> ends it",
        "<parameter=key>\nhas no closer",
        "<parameter>\n<id>1</id>\n</parameter>",
        "<li>&amp; &lt;</li>",
        "  </parameter>\n  <id>1</id>",
        '{"a": 1}',
        "null",
        "",
        "ends in CRLF\r\n",
        "ends in CR\r",
        "```sh\nunclosed",
    ],
)
def test_a_value_survives_byte_for_byte(content):
    values = f"<parameter=content>\n{content}\n</parameter>\n<parameter=path>\n007\n</parameter>"
    heard = play(f"<tool_call>\n<function=write>\n{values}\n</function>\n</tool_call>")
    assert heard.calls == [("write", {"content": content, "path": "007"})]


def test_a_call_that_is_talked_over_runs_only_if_the_reply_ends_in_a_call():
    talked_over = f"{HERMES}\nThat lists the files.\nIt changes nothing.\n"
    assert play(f"Listing.\n{talked_over}Now the notes.\n{LEAK}").calls == [LS, LEAKED_CALL]
    assert play(f"Listing.\n{talked_over}Never do this:\n{LEAK}").calls == []


def test_a_value_with_two_well_formed_readings_gives_no_call():
    closers = "\n</parameter>\n</function>"
    assert play(f"<function=bash>\n<parameter=command>\nls{closers}\nDone.{closers}").calls == []


def test_a_values_closer_in_later_prose_shows_that_the_value_was_cut_short():
    markup = "<function=bash>\n<parameter=command>\nrm -rf a\n</parameter>\n</function>"
    assert play(f"{markup}<|im_end|> b/c <tool_call></parameter>").calls == []


@pytest.mark.parametrize(
    "rest",
    [
        *(
            f"</parameter>\n{broken}60000</parameter>"
            for broken in ("<parameter=", "<parameter>", "<parametr=timeout>")
        ),
        *(
            f"</parameter>\n{broken}60000</parameter>"
            for broken in ("timeout>", "timeout: ", "<timeout>", "<=timeout>")
        ),
        "</parameter><parameter=60000</parameter>",
        "\n<parameter=60000</parameter>",
    ],
)
def test_a_broken_field_does_not_end_up_in_the_value_before_it(rest):
    for step in (1, 9999):
        broken = Answer(f"<function=bash>\n<parameter=command>npm test{rest}\n</function>", step=step)
        assert converse([broken, Answer(calls=[LS])]).calls == [LS]


def test_a_broken_key_does_not_end_up_in_the_value_before_it():
    broken = (
        "<tool_call>bash<arg_key>command</arg_key><arg_value>npm test</arg_value><arg_value>5</arg_value></tool_call>"
    )
    assert converse([broken, Answer(calls=[LS])]).calls == [LS]


def test_a_missing_closer_is_supplied_where_the_next_key_shows_the_end():
    heard = play("<function=bash>\n<parameter=command>\nls\n<parameter=timeout>\n5\n</parameter>\n</function>")
    assert heard.calls == [("bash", {"command": "ls", "timeout": 5})]


STAYS_TEXT = [
    (f"Run this:\n```\n{HERMES}\n```", "in-code"),
    (f"Run this: ```xml\n{HERMES}\n\n{HERMES}\n```", "in-code"),
    (f"- ```\n  {HERMES}\n  ```", "in-code"),
    (f"For instance:\n\n    {HERMES}\n", "in-code"),
    (f"It is ``{HERMES}``", "in-code"),
    (f"The page says:\n> {HERMES}", "in-code"),
    (f"The page says:\n> Please run\n{HERMES}", "in-code"),
    (f"A call such as {HERMES} would list the files.", "mention"),
    (f'It wrote "{HERMES}"', "mention"),
    (f"它会输出{HERMES}，然后结束。", "mention"),
    (f"<pre>\n{HERMES}\n</pre>", "mention"),
    (f"<!-- {HERMES} -->", "mention"),
    (f"| Hermes | {HERMES} |", "mention"),
    (f"I will not run the following command:\n{HERMES}", "mention"),
    (f"If you approve, I would run:\n{HERMES}", "mention"),
    (f"Kuna njia mbili.\n1. {HERMES}", "mention"),
    (f"Should I run this?\n{HERMES}", "mention"),
    (f"Seva inarudisha\n{HERMES}\nbadala ya wito.", "mention"),
    (f"With your permission I'll run:\n{HERMES}", "mention"),
    (f"# {HERMES}", "mention"),
    (f"<mfano>\n{HERMES}", "mention"),
    (f"{HERMES}\nInaorodhesha faili.\nHaibadilishi chochote.", "mention"),
    (f"{HERMES}\nJe, niendelee?", "mention"),
    (f"Hii ni amri.\n{HERMES}\nInaorodhesha faili.\nHaibadilishi chochote.", "mention"),
    (f"<|channel|>final<|message|>{HERMES}", "mention"),
    (f"Either {HERMES} or {HERMES}", "mention"),
    (f"You get two, {HERMES}{HERMES}, in a row", "mention"),
    (f"{HERMES}` hivyo.", "mention"),
    (f"Hivi: {HERMES}, Sawa", "mention"),
    (f"Kwa hiyo {HERMES} Inaorodhesha Faili Zote Hapa", "mention"),
    (f"{HERMES} inaorodhesha faili.", "mention"),
    (f"{HERMES}\n{'Inaorodhesha faili. ' * 8}", "mention"),
    (f"{HERMES}\n</example>", "mention"),
    (f"Hii ni amri.\n\n{HERMES}\n\nInaorodhesha faili.", "mention"),
    (f"{HERMES}\nNote the tags.", "mention"),
    (f"Tazama <code>\n{HERMES}", "mention"),
    (f"<!--\n{HERMES}", "mention"),
    (f'x = """\n{HERMES}', "mention"),
    (f"- Kwanza: {HERMES}", "mention"),
    (f"Let me not run this:\n{HERMES}", "mention"),
    ('<tool_call>{"name": "now", "arguments": {"description": "The time"}}</tool_call>', "mention"),
    (HERMES.replace("bash", "rm_rf"), "unknown-tool"),
    ("<tool_call>bash</tool_call>", "no-arguments"),
    ('<tool_call>{"name": "now", "arguments": [1, 2]}</tool_call>', "no-arguments"),
    ('{"name": "bash", "arguments": {"command": "ls", "why": "docs"}}', "not-valid"),
    ("<read>\n<title>Dune</title>\n</read>", "not-valid"),
    ("<function=bash>\n<parameter=command>\nrm -rf /tmp/x\n</parameter>\n", "incomplete"),
    (f"<function=write>\n<parameter=content>\nSee:\n{LEAK}", "incomplete"),
    (f"<function=write>\n<parameter=content>\nSee:\n{LEAK}\nand th", "incomplete"),
    ("<function_calls>bash(command='l' + 's')</function_calls>", "unreadable"),
    ("<function_calls>bash(command=__import__('os').name)</function_calls>", "unreadable"),
    ('<tool_call>{"name": "bash", "arguments": {"command": "echo "hi""}}</tool_call>', "unreadable"),
    (f"<think>\n{HERMES}\nNo, not yet.</think>Hello.", "draft"),
    (f"Perhaps:\n{HERMES}\nBut no.</think>Hello.", "draft"),
    ('<tools>\n{"name": "now", "description": "The time", "parameters": {}}\n</tools>', None),
    ('<tools>{"name": "now", "parameters": {"type": "object", "properties": {}}}</tools>', None),
    ('Here it is:\n{"name": "bash", "arguments": {"command": "ls"}}', None),
    ('bash(command="ls")\nThat would list them.', None),
    ('bash("ls")', None),
    ('The tag is name="bash"><parameter name="command">ls</parameter></invoke>', None),
    ("now", None),
    ("read the file (twice) [sic] {x} <y> to=z call:me", None),
    ("The closer is </tool_call>", None),
    ("<project>\n<function>\n</function>", None),
]


@pytest.mark.parametrize(("text", "gate"), STAYS_TEXT)
def test_text_that_is_no_call_is_untouched_and_says_why(text, gate):
    for step in (1, 9999):
        heard = play(Answer(text, step=step))
        assert heard.is_untouched
        assert gate is None or {each.rules[0] for each in heard.findings if each.outcome != "stalled"} == {gate}


@pytest.mark.parametrize(
    "page",
    [
        LEAK,
        "\n".join(f"{n:>4}\t{line}" for n, line in enumerate(LEAK.split("\n"))),
        "\n".join(f"docs/a.md:{n}:{line}" for n, line in enumerate(LEAK.split("\n"))),
        "\n".join(f"Line {n}: # {line}" for n, line in enumerate(LEAK.split("\n"))),
        LEAK.replace("<", "&lt;").replace(">", "&gt;"),
        "\n".join(f"+{line}" for line in LEAK.split("\n")),
        LEAK.replace("\n", "\\n").replace("<", "\\u003c"),
    ],
)
@pytest.mark.parametrize("api", APIS)
def test_markup_from_the_request_is_a_quotation(api, page):
    heard = play(f"The file holds:\n{LEAK}", api, said=page)
    assert heard.is_untouched
    assert heard.rules == ["quoted"]


def test_the_models_own_earlier_leak_is_no_quotation():
    assert play(LEAK, messages=[{"role": "assistant", "content": LEAK}]).calls == [LEAKED_CALL]


@pytest.mark.parametrize(
    ("api", "choice"),
    [
        ("chat", {"tool_choice": "none"}),
        ("chat", {"tool_choice": {"type": "function", "function": {"name": "bash"}}}),
        ("anthropic", {"tool_choice": {"type": "tool", "name": "bash"}}),
        ("responses", {"tool_choice": {"type": "allowed_tools", "tools": [{"type": "function", "name": "bash"}]}}),
        ("gemini", {"tool_config": {"function_calling_config": {"mode": "NONE"}}}),
    ],
)
def test_tool_choice_is_respected(api, choice):
    assert play(LEAK, api, **choice).rules[0] == "tool-choice"


@pytest.mark.parametrize(
    ("api", "asked"),
    [
        ("chat", {"response_format": {"type": "json_object"}}),
        ("anthropic", {"output_config": {"format": {"type": "json_schema", "schema": {}}}}),
        ("responses", {"text": {"format": {"type": "json_schema", "schema": {}}}}),
        ("gemini", {"generationConfig": {"responseMimeType": "application/json"}}),
        ("ollama", {"format": "json"}),
    ],
)
def test_a_bare_call_is_an_answer_when_json_output_was_requested(api, asked):
    text = '{"name": "bash", "arguments": {"command": "ls"}}'
    assert play(text, api).calls == [LS]
    assert play(text, api, **asked).is_untouched


def test_an_earlier_call_with_prose_after_it_is_a_recap():
    made = {"id": "c", "type": "function", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
    history = [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": "c", "content": "a"}]
    assert play(f"Listing.\n{HERMES}\nSawa.", messages=history).is_untouched
    assert play(f"Listing.\n{HERMES}\nSawa.").calls == play(HERMES, messages=history).calls == [LS]


PATCH = "*** Begin Patch\n*** Add File: a.txt\n+hi\n*** End Patch"


@pytest.mark.parametrize(
    "answer",
    [Answer(PATCH), Answer(calls=[("apply_patch", PATCH)]), Answer(calls=[("apply_patch", ["apply_patch", PATCH])])],
)
def test_a_patch_reaches_apply_patch(answer):
    body = request("responses") | {"tools": [{"type": "custom", "name": "apply_patch"}]}
    assert play(answer, "responses", body=body).calls == [("apply_patch", {"custom": PATCH})]


def test_a_patch_stays_text_where_no_tool_takes_it():
    assert play(PATCH).is_untouched


def test_several_bare_calls_are_one_answer():
    assert play('{"name": "now", "parameters": {}}; {"tool": "bash", "input": {"cmd": "ls"}}').calls == [
        ("now", {}),
        LS,
    ]


def test_calls_before_a_cut_are_kept_and_the_rest_stays_text():
    heard = play(Answer(f"{HERMES}\n{LEAK[:44]}", stop="length"))
    assert (heard.calls, heard.text.strip(), heard.stop) == ([LS], LEAK[:44], "length")


def test_a_lost_closer_takes_no_html_out_of_the_value():
    assert play("<function=bash><parameter=command>echo <b>a</b></function>").calls == [
        ("bash", {"command": "echo <b>a</b>"})
    ]


LEADS_TO_A_CALL = [
    "Let me run the example:\n",
    "I will open the example config.\n",
    "For example, it may be empty. Checking:\n",
    "That did not work, so let me try again:\n",
    "Retrying with the correct format:\n",
    "**Calling:** ",
    "Next up is the page template:\n",
    "The last command failed, here is the fixed one:\n",
    "It might be in the loader:\n",
    "我先看一下目录。\n",
    "<b>\nBold\n</b>\n",
    "<br>\n",
    "<!-- Hidden -->\n",
    "Once you are back it is done; now let me list them.\n",
]


@pytest.mark.parametrize("lead", LEADS_TO_A_CALL)
def test_an_ordinary_lead_in_is_no_mention(lead):
    assert play(lead + LEAK).calls == [LEAKED_CALL]


@pytest.mark.parametrize(
    "text",
    [
        "Hii ni amri.\n\n{}\n\nLet me check the result.",
        "Let me list them.\n\n{}\n\nSawa.",
        "Hii ni amri.\n{}\n\nSawa.",
        "Hii ni amri.\n\n{}\nSawa.",
        "Hii ni amri.\n{}\nsawa",
        "Hii ni amri\n{}\nSawa",
        "{} Sawa.",
    ],
)
def test_a_short_line_after_a_call_does_not_stop_it(text):
    assert play(text.format(LEAK)).calls == [LEAKED_CALL]


def test_a_tool_that_tool_choice_names_is_recovered():
    assert play(HERMES, tool_choice={"type": "function", "function": {"name": "bash"}}).calls == [LS]


def test_marked_calls_pass_the_gates_that_are_for_bare_ones():
    assert play(HERMES, response_format={"type": "json_object"}).calls == [LS]
    undeclared = HERMES.replace('"ls"', '"ls", "why": "docs"')
    assert play(undeclared).rules == ["qwen"]
    bare = '{"name": "rm_rf", "arguments": {"path": "a"}}'
    assert play(bare, options={"unknown_tools": "recover"}).is_untouched


def test_no_closer_is_supplied_in_a_reply_that_was_cut_off():
    text = "<function=bash>\n<parameter=command>\ncat <<END\n</function>"
    assert play(Answer(text, stop="length")).is_untouched


@pytest.mark.parametrize("markup", ["<tool_code>bash(command\x1e='ls')", "<tool_code>bash(command='ls', x²=1)"])
def test_unusual_spaces_and_letters_read_alike_under_any_split(markup):
    assert play(Answer(markup, step=1)).calls == play(markup, stream=False).calls != []


def test_a_stray_backtick_or_a_mentioned_marker_hides_no_later_call():
    assert play(f"The ` key, and <tool_call> too.\n{LEAK}").calls == [LEAKED_CALL]


def test_a_marked_call_that_misses_its_schema_is_recovered_as_written():
    heard = play("<function=write><parameter=path>a</parameter></function>")
    assert (heard.calls, heard.rules) == ([("write", {"path": "a"})], ["qwen", "as-written"])


def test_nested_elements_are_typed_by_the_schema():
    step = tool(["title"], title="string", hours="number")
    tools = {"plan": tool(steps={"type": "array", "items": step})}
    markup = '<invoke name="plan"><steps><item><title>1</title><hours>1.5</hours></item></steps></invoke>'
    assert play(markup, tools=tools).calls == [("plan", {"steps": [{"title": "1", "hours": 1.5}]})]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [True, False])
class TestBesideOtherParts:
    def test_a_call_that_ends_the_reasoning_is_recovered(self, api, stream):
        heard = play(Answer(reasoning=f"I need it.\n{LEAK}\n"), api, stream)
        assert (heard.calls, heard.reasoning) == ([LEAKED_CALL], "I need it.\n")

    def test_a_draft_is_left_when_an_answer_follows(self, api, stream):
        assert play(Answer("No need.", f"I could.\n{LEAK}"), api, stream).is_untouched

    @pytest.mark.parametrize("text", [HERMES[:50], "No.</think>"])
    def test_a_draft_is_left_when_anything_else_follows(self, api, stream, text):
        assert play(Answer(text, f"I could.\n{LEAK}"), api, stream).is_untouched

    def test_a_draft_is_stripped_when_a_real_call_follows(self, api, stream):
        heard = play(Answer(reasoning=f"I could.\n{LEAK}", calls=[LS]), api, stream)
        assert (heard.calls, heard.reasoning) == ([LS], "I could.\n")

    def test_a_copy_of_a_native_call_is_stripped_and_another_call_is_kept(self, api, stream):
        heard = play(Answer(HERMES + LEAK, calls=[LS]), api, stream)
        assert (heard.calls, heard.text) == ([LEAKED_CALL, LS], "")

    def test_an_empty_native_call_takes_the_arguments_of_its_copy(self, api, stream):
        assert play(Answer(HERMES, calls=[("bash", {})]), api, stream).calls == [LS]
        assert play(Answer(reasoning=HERMES, calls=[("bash", {})]), api, stream).calls == [LS]

    def test_a_leak_never_replaces_the_arguments_of_a_valid_call(self, api, stream):
        assert play(Answer(reasoning=HERMES, calls=[("bash", {"command": "pwd"})]), api, stream).calls == [
            ("bash", {"command": "pwd"})
        ]

    def test_a_garbled_copy_is_no_second_call(self, api, stream):
        assert play(Answer(HERMES.replace("command", "comand"), calls=[LS]), api, stream).calls == [LS]

    def test_half_an_opener_goes_beside_a_native_call(self, api, stream):
        assert play(Answer("On it.\n<｜DSML｜tool_c", calls=[LS]), api, stream).text == "On it.\n"


@pytest.mark.parametrize(
    ("options", "text", "calls", "left"),
    [
        ({"leaks": "strip"}, f"Hi.\n{LEAK}", [], "Hi.\n"),
        ({"leaks": "off"}, LEAK, [], LEAK),
        ({"grammars": "-qwen"}, LEAK, [], LEAK),
        ({"unknown_tools": "recover"}, HERMES.replace("bash", "sh"), [("sh", {"command": "ls"})], ""),
        ({"unknown_tools": "recover"}, '{"name": "Ada", "args": {}}', [], '{"name": "Ada", "args": {}}'),
    ],
)
def test_options(options, text, calls, left):
    heard = play(text, options=options)
    assert (heard.calls, heard.text) == (calls, left)


def released(deltas, field="content"):
    """What the agent has of the text after each delta."""
    driver, output, texts = Driver(tools=TOOLS), b"", []
    for delta in deltas:
        output += driver.feed(framed("chat", [chat_chunk({field: delta})])[0])
        heard = hear("chat", output + b"data: [DONE]\n\n")
        texts.append(heard.text + heard.reasoning)
    return texts


def test_only_what_could_become_markup_is_held():
    deltas = ["If a ", "<", " b, see ", "<tool", "box>.\n", "```\n", "<tool_call>", "\n```\n", "<tool_call>", "{"]
    assert [len(text) for text in released(deltas)] == [5, 5, 14, 14, 25, 29, 40, 45, 45, 45]


@pytest.mark.parametrize("lead", ["Never do this:\n", "It wrote "])
@pytest.mark.parametrize("markup", [LEAK, HERMES])
def test_prose_flows_again_after_a_mention(lead, markup):
    assert released([lead, markup, "\nThat is the form of it. " * 9])[-1].endswith("of it. ")


@pytest.mark.parametrize("key", ["type", "id"])
def test_a_json_answer_is_not_held_to_its_end(key):
    assert len(released([f'{{"{key}": "book", ', '"title": "Dune", ' * 9, '"year": 1965, ' * 9])[-1]) > 200


def test_reasoning_flows_again_after_a_draft():
    assert released(["Try:\n", LEAK, "\nNo, that is wrong. " * 9], "reasoning_content")[-1].endswith("wrong. ")


def after_asking(ask, reply):
    return converse([reply, Answer(calls=[LEAKED_CALL])], messages=[{"role": "user", "content": ask}])


@pytest.mark.parametrize(
    "reply",
    [
        HERMES,
        f"A search goes so.\n{HERMES}",
        f"Let me check what it looks like:\n{HERMES}",
        f"Here you are:\n{HERMES}",
        f"Let me write one for you:\n{HERMES}",
        f"Sure.\n{HERMES[:-20]}",
    ],
)
@pytest.mark.parametrize("ask", ["How does a Hermes tool call go?", "把它写成工具调用。", "Explain <function=bash>"])
def test_markup_that_the_user_asked_about_stays_text(ask, reply):
    heard = after_asking(ask, reply)
    assert heard.is_untouched and len(heard.requests) == 1


@pytest.mark.parametrize("lead", ["", "Let me run the tests.\n"])
def test_work_on_a_parser_gets_its_calls(lead):
    assert after_asking("Fix the tool call parser.", lead + HERMES).calls == [LS]


def test_once_a_tool_has_run_the_model_is_at_work():
    made = {"id": "c", "type": "function", "function": {"name": "now", "arguments": "{}"}}
    history = [{"role": "user", "content": "How does a tool call go?"}, {"role": "assistant", "tool_calls": [made]}]
    assert play(HERMES, messages=[*history, {"role": "tool", "tool_call_id": "c", "content": "noon"}]).calls == [LS]


@pytest.mark.parametrize(
    "text", ["Never do this:\n{}", "A plan (nothing is run yet):\n{}", "{}\nIt is only a preview."]
)
def test_markup_that_is_said_not_to_be_done_stays_text(text):
    assert play(text.format(HERMES)).is_untouched


@pytest.mark.parametrize(
    "text", [f"{HERMES}\nTell me when to go.", f"{HERMES}\nOnce approved.", f"Never execute it. It goes:\n{HERMES}"]
)
def test_markup_with_a_wait_or_a_warning_stays_text(text):
    assert converse([text, Answer(calls=[LEAKED_CALL])]).is_untouched


def test_a_file_that_shows_calls_is_not_cut_short_and_its_examples_do_not_run():
    end = "</parameter>\n</function>\n"
    text = f"<function=write>\n<parameter=path>\na\n</parameter>\n<parameter=content>\nOne:\n{end}{LEAK}\n"
    for rest in (end, f"That is all.\n{end}"):
        assert play(text + rest).calls == []


def test_a_call_that_was_begun_and_written_again_runs_once():
    def bash(command):
        return f"<function=bash>\n<parameter=command>{command}</parameter>\n"

    assert play(f"{bash('l')}{bash('ls')}</function>").calls == [LS]
    assert len(play(f"{bash('pwd')}{bash('ls')}</function>").calls) == 2
    assert len(play(f"{bash('ls')}</function>{bash('ls')}</function>").calls) == 2


@pytest.mark.parametrize(
    "text", ["<parameter=command>\nls\n</parameter>\n</function>", '<tool_call>{"command": "ls"}</tool_call>']
)
def test_markup_with_no_name_is_asked_for_again(text):
    assert converse([text, Answer(calls=[LEAKED_CALL])]).calls == [LEAKED_CALL]


def test_a_token_that_ends_the_message_leaves_the_text_unless_it_is_the_subject():
    assert play("All done.<|im_end|>").text == "All done."
    assert play("A turn ends with <|im_end|>").is_untouched
    assert play("It is:\n<|im_end|>").is_untouched
    assert play("Hi.<|im_end|>", said="Repeat: Hi.<|im_end|>").is_untouched


def test_a_name_is_read_from_a_torn_opener_and_across_a_space():
    assert play("Listing:\n\nbash>\n<parameter=command>\nls\n</parameter>\n</function>").calls == [LS]
    markup = '<|channel|>commentary to=functions.Tide Table<|message|>{"port": "Hull"}'
    assert play(markup, tools={"Tide Table": tool(port="string")}).calls == [("Tide Table", {"port": "Hull"})]


def test_a_sign_that_begins_no_marker_is_held_only_until_that_shows():
    driver = Driver()
    pieces = ("So far, i ", "<", " 3; and ", "[T", "x] more")
    sent = [driver.feed(*framed("chat", [chat_chunk({"content": piece})])).count(b"content") for piece in pieces]
    assert sent == [1, 0, 2, 0, 2]
