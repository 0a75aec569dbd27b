"""Writes a call as each family's chat template does."""

import json


def _text(value):
    return value if isinstance(value, str) else _json(value)


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def _envelope(opener, closer, key="arguments", name_key="name"):
    return lambda name, arguments: opener + _json({name_key: name, key: arguments}) + closer


def _named(opener, closer):
    return lambda name, arguments: opener.replace("NAME", name) + _json(arguments) + closer


def _tagged(opener, before, after, closer):
    def write(name, arguments):
        values = [
            before.replace("KEY", key)
            .replace("IS_STRING", _json(isinstance(value, str)))
            .replace("TYPE", "string" if isinstance(value, str) else "json")
            + _text(value)
            + after.replace("KEY", key)
            for key, value in arguments.items()
        ]
        return opener.replace("NAME", name) + "".join(values) + closer.replace("NAME", name)

    return write


def _python(opener, closer):
    return lambda name, arguments: f"{opener}{name}({', '.join(f'{k}={v!r}' for k, v in arguments.items())}){closer}"


def _gemma(value, quote='<|"|>'):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_gemma(item, quote)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_gemma(item, quote) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else _json(value)


def _arrows(name, arguments):
    flags = " ".join(f"--{key} {_json(value)}" for key, value in arguments.items())
    return f'[TOOL_CALL]\n{{tool => "{name}", args => {{ {flags} }}}}\n[/TOOL_CALL]'


_PAD = "]<]minimax[>["

# By grammar, with a variant after a space.
WRITERS = {
    "dsml": _tagged(
        '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="NAME">\n',
        '<｜DSML｜parameter name="KEY" string="IS_STRING">',
        "</｜DSML｜parameter>\n",
        "</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
    ),
    "invoke": _tagged(
        '<minimax:tool_call>\n<invoke name="NAME">\n',
        '<parameter name="KEY">',
        "</parameter>\n",
        "</invoke>\n</minimax:tool_call>",
    ),
    "invoke m3": _tagged(
        f'{_PAD}<tool_call>\n{_PAD}<invoke name="NAME">',
        f"{_PAD}<KEY>",
        f"{_PAD}</KEY>",
        f"{_PAD}</invoke>\n{_PAD}</tool_call>",
    ),
    "qwen": _tagged(
        "<tool_call>\n<function=NAME>\n", "<parameter=KEY>\n", "\n</parameter>\n", "</function>\n</tool_call>"
    ),
    "qwen hermes": _envelope("<tool_call>\n", "\n</tool_call>"),
    "kimi": _named(
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.NAME:0<|tool_call_argument_begin|>",
        "<|tool_call_end|><|tool_calls_section_end|>",
    ),
    "mistral": _named("[TOOL_CALLS]NAME[ARGS]", ""),
    "mistral v3": _envelope("[TOOL_CALLS] [", "]"),
    "llama": _envelope("<|python_tag|>", "<|eom_id|>", "parameters"),
    "llama 4": _python("<|python_start|>[", "]<|python_end|>"),
    "llama custom": _named("<function=NAME>", "</function>"),
    "glm": _tagged("<tool_call>NAME", "<arg_key>KEY</arg_key><arg_value>", "</arg_value>", "</tool_call>"),
    "granite": _envelope("<|tool_call|>[", "]"),
    "minimax-text": _named("<function_call>```typescript\nfunctions.NAME(", ")\n```"),
    "olmo": _python("<function_calls>", "</function_calls>"),
    "deepseek": _named(
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>NAME\n```json\n",
        "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ),
    "deepseek v3.1": _named("<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>NAME<｜tool▁sep｜>", "<｜tool▁call▁end｜>"),
    "harmony": _named("<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>", "<|call|>"),
    "harmony plain": _named("assistant to=functions.NAME json\n", ""),
    "gemma": lambda name, arguments: f"<|tool_call>call:{name}{_gemma(arguments)}<tool_call|>",
    "kimi-k3": _tagged(
        '<|open|>tools<|sep|><|open|>call tool="NAME" index="1"<|sep|>',
        '<|open|>argument key="KEY" type="TYPE"<|sep|>',
        "<|close|>argument<|sep|>",
        "<|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|>",
    ),
    "minimax-bracket": _arrows,
    "seed": _tagged(
        '<seed:tool_call><function name="NAME">',
        '<parameter name="KEY" string="IS_STRING">',
        "</parameter>",
        "</function></seed:tool_call>",
    ),
    "minicpm": _tagged('<function name="NAME">', '<param name="KEY">', "</param>", "</function>"),
    "longcat": _tagged(
        "<longcat_tool_call>NAME\n",
        "<longcat_arg_key>KEY</longcat_arg_key>\n<longcat_arg_value>",
        "</longcat_arg_value>\n",
        "</longcat_tool_call>",
    ),
    "step": _tagged(
        '<｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="NAME">\n',
        '<steptml:parameter name="KEY">',
        "</steptml:parameter>\n",
        "</steptml:invoke><｜tool_call_end｜>",
    ),
    "hunyuan": _tagged(
        "<tool_calls>\n<tool_call>NAME<tool_sep>\n",
        "<arg_key>KEY</arg_key>\n<arg_value>",
        "</arg_value>\n",
        "</tool_call>\n</tool_calls>",
    ),
    "lfm": _python("<|tool_call_start|>[", "]<|tool_call_end|>"),
    "cohere": _envelope("<|START_ACTION|>[", "]<|END_ACTION|>", "parameters", "tool_name"),
    "nemotron": _envelope("<TOOLCALL>[", "]</TOOLCALL>"),
    "apertus": _named('<|tools_prefix|>[{"NAME": ', "}]<|tools_suffix|>"),
    "gemini": _python("<tool_code>print(default_api.", ")</tool_code>"),
    "gemini ctrl46": lambda name, arguments: f"call:default_api:{name}{_gemma(arguments, '<ctrl46>')}",
    "k2-horizon": _tagged(
        "<ifm|tool_calls>\n<ifm|tool_call>NAME\n",
        "<ifm|arg_key>KEY</ifm|arg_key>\n<ifm|arg_value>",
        "</ifm|arg_value>\n",
        "</ifm|tool_call>\n</ifm|tool_calls>",
    ),
    "inkling": _envelope("<|content_invoke_tool_json|>", "<|end_message|>", "args"),
    "gigachat": _envelope("<|message_sep|>\n\nfunction call<|role_sep|>\n", ""),
    "gigachat 3.1": _envelope("<|function_call|>", ""),
    "gigachat gcml": _tagged(
        '<｜GCML｜tool_calls>\n<｜GCML｜invoke name="NAME">\n',
        '<｜GCML｜parameter name="KEY" string="IS_STRING">',
        "</｜GCML｜parameter>\n",
        "</｜GCML｜invoke>\n</｜GCML｜tool_calls>",
    ),
    "solar": _named("<|tool_calls|><|tool_call:begin|>0<|tool_call:name|>NAME<|tool_call:args|>", "<|tool_call:end|>"),
    "phi": _envelope("functools[", "]"),
    "internlm": _envelope("<|action_start|><|plugin|>\n", "<|action_end|>", "parameters"),
    "dots": _tagged(
        '<dots_function_call>\n<invoke name="NAME">\n',
        '<parameter name="KEY">',
        "</parameter>\n",
        "</invoke>\n</dots_function_call>",
    ),
    "zaya": _tagged(
        "<zyphra_tool_call>\n<function=NAME>\n",
        "<parameter=KEY>\n",
        "\n</parameter>\n",
        "</function>\n</zyphra_tool_call>",
    ),
    "muse": _tagged(
        '<atem:function_calls>\n<atem:invoke name="NAME">\n',
        '<atem:parameter name="KEY">',
        "</atem:parameter>\n",
        "</atem:invoke>\n</atem:function_calls>",
    ),
    "plamo": _named(
        "<|plamo:begin_tool_request:plamo|><|plamo:begin_tool_name:plamo|>NAME<|plamo:end_tool_name:plamo|>"
        "<|plamo:begin_tool_arguments:plamo|><|plamo:msg|>",
        "<|plamo:end_tool_arguments:plamo|><|plamo:end_tool_request:plamo|>",
    ),
    "pangu": _envelope("[unused11]\n[", "]\n[unused12]"),
    "calling-tool": _named("[Calling tool: NAME(", ")]"),
    "react": _named("Action: NAME\nAction Input: ", ""),
    "wrapper": _envelope("<acme_tool_call>\n", "\n</acme_tool_call>"),
    "element": _tagged("<NAME>\n", "<KEY>\n", "\n</KEY>\n", "</NAME>"),
    "bare": _envelope("", "", "parameters"),
    "bare python": _python("[", "]"),
    "fenced": _envelope("```json\n", "\n```"),
}
