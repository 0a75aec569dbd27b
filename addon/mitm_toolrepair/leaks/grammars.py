"""The families of tool-call markup. `markers.py` explains the templates, and docs/grammars.md how to add a family."""

from dataclasses import dataclass
from typing import Literal

Shape = Literal["json", "tagged", "python"]
Templates = tuple[str, ...]


@dataclass(frozen=True)
class Grammar:
    name: str
    shapes: tuple[Shape, ...]
    wrap: Templates = ()  # Opens a call or a list of calls, and holds no name.
    head: Templates = ()  # Opens a call, and holds its name.
    inner_head: Templates = ()  # The same, but too plain to count outside a wrapper.
    sep: Templates = ()  # Stands between the name and the arguments.
    end_sep: Templates = ()  # Counts only after its `sep`.
    arg: Templates = ()  # Opens a value, and holds its key.
    end_arg: Templates = ()
    close: Templates = ()
    control: Templates = ()  # Goes with a call that it touches.
    think: Templates = ()
    end_think: Templates = ()
    final: Templates = ()  # Opens the answer for the user, which holds no call.
    result: Templates = ()  # Opens a result that the model made up.
    end_result: Templates = ()
    pads_values: bool = False  # A newline on each side of a value is layout.
    has_cdata: bool = False  # A value may be wrapped in CDATA.
    tag_prefix: str = ""  # Is written before every tag.
    raw_quotes: tuple[str, ...] = ()  # Delimit a string in which nothing is escaped.
    bare_text: bool = False  # Strings may have no quotes.
    debris: bool = False  # Stray words may follow an opener.


_TOOL_CALL, _END_TOOL_CALL = "<tool_call>", "</tool_call>"
_FUNCTION_CALLS, _END_FUNCTION_CALLS = "<{ns}function_calls>", "</{ns}function_calls>"
_CALL_BEGIN, _CALL_END = "<|tool_call_begin|>", "<|tool_call_end|>"
_INVOKE, _END_INVOKE = "<{ns}invoke{attrs}>", "</{ns}invoke>"
_PARAMETER, _END_PARAMETER = "<{ns}parameter{attrs}>", "</{ns}parameter>"
_PARAMETER_EQUALS = '<parameter(=,:, )"{key}">'
_FUNCTION, _END_FUNCTION = "<function{attrs}>", "</function>"
_FUNCTION_EQUALS = '<function(=,:,/,{bracket})"{name}"({joint},{opens},{newline})'
_END, _END_OF_MESSAGE = "<|end|>", "<|(eom,eot)|>"
_END_OF_SENTENCE = "<|end_of_sentence|>"


def _keys_and_values(prefix: str = "") -> Templates:
    key, value = f"{prefix}arg_key>", f"{prefix}arg_value>"
    return (
        f"<{key}{{key}}(</{key}{{gap}}<{value},</{key},<{value})",
        f"<{prefix}tool_call>{{word}}</{key}{{gap}}<{value}",
        f"{{word}}</{key}{{gap}}<{value}",
    )


GRAMMARS = (
    Grammar(
        "dsml",
        ("tagged", "json"),
        wrap=("<{dsml}{wrapper}(>,{newline})", "<calls>"),
        head=("<{dsml}invoke{attrs}>",),
        arg=("<{dsml}(parameter,param){attrs}>",),
        end_arg=("<(/{dsml},{dsml}/)(parameter,param)>",),
        close=("<(/{dsml},{dsml}/)(invoke,{wrapper})>", "</calls>"),
        control=(_END_OF_SENTENCE,),
    ),
    Grammar(
        "invoke",
        ("tagged",),
        wrap=(
            _FUNCTION_CALLS,
            "<{ns}(tool_calls,tool_use,function,invoke,tool)>",
            "<{namespace}tool_call>",
            "minimax:tool_call(>,)",
        ),
        head=(_INVOKE, "<{ns}(function_call,tool_call,tool_use,tool){attrs}>", "invoke{attrs}>", '^="{name}">'),
        inner_head=("<(name,tool_name,function_name,function,tool)>{gap}{name}{gap}</{any}>",),
        sep=("<(arguments,parameters,args,input)>",),
        end_sep=("</(arguments,parameters,args,input)>",),
        arg=(_PARAMETER, "parameter{attrs}>"),
        end_arg=(_END_PARAMETER, "parameter>", "/parameter>"),
        close=(
            _END_INVOKE,
            _END_FUNCTION_CALLS,
            "</{ns}(tool_calls,tool_use,tool,function_call)>",
            "</{namespace}tool_call>",
            "invoke>",
            "/(invoke,minimax:tool_call)>",
        ),
        control=("[e~[",),
        think=("<(mm:think,thinking)>",),
        end_think=("</(mm:think,thinking)>",),
        result=("<(function_results,function_result)>",),
        end_result=("</(function_results,function_result)>",),
        tag_prefix="]<]minimax[>[",
    ),
    # A value ends only at the closer that matches its opener, so each pair is a row.
    Grammar("invoke", ("tagged",), arg=("<{ns}arg{attrs}>",), end_arg=("</{ns}arg>",)),
    Grammar("invoke", ("tagged",), arg=("<{ns}argument{attrs}>",), end_arg=("</{ns}argument>",)),
    Grammar(
        "qwen",
        ("tagged", "json"),
        wrap=(_TOOL_CALL, "<tools>"),
        head=(_FUNCTION_EQUALS, "<function {name}>", "function={name}>"),
        arg=(_PARAMETER_EQUALS, "parameter={key}>"),
        end_arg=(_END_PARAMETER,),
        close=(_END_FUNCTION, _END_TOOL_CALL, "</tools>"),
        control=("<|(im_end,endoftext)|>",),
        think=("<think>",),
        end_think=("</think>",),
        result=("<tool_(result,response)>",),
        end_result=("</tool_(result,response)>",),
        pads_values=True,
    ),
    Grammar(
        "kimi",
        ("json",),
        wrap=("<|tool_(calls,call)_section_begin|>", _CALL_BEGIN),
        sep=("<|tool_call_(argument,arguments)_begin|>",),
        close=("<|tool_(calls,call)_section_end|>", _CALL_END, "<|tool_call_argument_end|>"),
        debris=True,
    ),
    Grammar(
        "mistral",
        ("json",),
        wrap=("[TOOL_CALLS]",),
        sep=("[ARGS]", "[CALL_ID]{any}"),
        close=("[/TOOL_CALLS]",),
        control=("</s>",),
        think=("[THINK]",),
        end_think=("[/THINK]",),
    ),
    Grammar(
        "llama",
        ("json", "python"),
        wrap=("<|python_(tag,start)|>",),
        head=(_FUNCTION_EQUALS,),
        close=("<|python_end|>", _END_FUNCTION),
        control=("<|(eom_id,eot_id)|>", _END_OF_MESSAGE),
    ),
    Grammar(
        "glm",
        ("tagged",),
        wrap=(_TOOL_CALL,),
        arg=_keys_and_values(),
        end_arg=("</arg_value>",),
        close=(_END_TOOL_CALL,),
        control=("<|observation|>",),
    ),
    Grammar(
        "granite",
        ("json", "python"),
        wrap=(_TOOL_CALL, "<|tool_call|>"),
        close=(_END_TOOL_CALL, "<|/tool_call|>", "</|tool_call|>"),
        control=("<|end_of_text|>",),
    ),
    Grammar("minimax-text", ("python", "json"), wrap=("<function_call>",)),
    Grammar("olmo", ("python",), wrap=(_FUNCTION_CALLS,), close=(_END_FUNCTION_CALLS,)),
    Grammar(
        "deepseek",
        ("json",),
        wrap=("<|tool_calls_begin|>", _CALL_BEGIN, "function<|tool_sep|>"),
        sep=("<|tool_sep|>",),
        close=("<|tool_calls_end|>", _CALL_END),
        control=(_END_OF_SENTENCE,),
        result=("<|tool_outputs_begin|>",),
        end_result=("<|tool_outputs_end|>",),
    ),
    Grammar(
        "harmony",
        ("json",),
        head=(
            "to={name}",
            "=functions.{name}",
            "assistant(commentary,analysis, commentary,) to={name}",
            "commentary to={name}",
            "analysis to={name}",
        ),
        control=(
            "<|start|>(assistant,)",
            "<|channel|>(commentary,analysis,final,)",
            "<|constrain|>(json,)",
            "<|(message,call,return)|>",
            _END,
        ),
        think=("<|channel|>analysis<|message|>",),
        final=("<|channel|>final( ,)(<|constrain|>json,)<|message|>",),
        debris=True,
    ),
    Grammar(
        "gemma",
        ("json",),
        wrap=("<|tool_call>", "<start_function_call>"),
        head=("call:( ,){name}{opens}",),
        inner_head=(":{name}{opens}",),
        close=("<tool_call|>", "<end_function_call>"),
        control=("<turn|>", "<|tool_response>", "<end_of_turn>", "<eos>"),
        think=("<|channel>thought",),
        end_think=("<channel|>",),
        raw_quotes=('<|"|>', "<escape>"),
        bare_text=True,
    ),
    Grammar(
        "kimi-k3",
        ("tagged", "json"),
        wrap=("<|open|>tools(<|sep|>,)",),
        head=("<|open|>(tools,)call{attrs}(<|sep|>,)", "call{attrs}<|sep|>"),
        sep=("<|open|>json({attrs},)<|sep|>",),
        arg=("<|open|>argument{attrs}<|sep|>", "argument{attrs}<|sep|>"),
        end_arg=("<|close|>argument(<|sep|>,)", "argument<|sep|>"),
        close=("<|close|>(json,call,tools)(tools,)(message,)(<|sep|>,)", "call<|sep|>", "tools(message,)<|sep|>"),
        control=("<|(open,close)|>(response,message)(<|sep|>,)", "<|end_of_msg|>"),
        think=("<|open|>think<|sep|>",),
        end_think=("<|close|>think(<|sep|>,)",),
    ),
    Grammar("minimax-bracket", ("json",), wrap=("[TOOL_CALL]",), close=("[/TOOL_CALL]",)),
    Grammar(
        "seed",
        ("tagged",),
        wrap=("<seed:tool_call>",),
        head=(_FUNCTION, _FUNCTION_EQUALS),
        arg=(_PARAMETER, _PARAMETER_EQUALS),
        end_arg=(_END_PARAMETER,),
        close=(_END_FUNCTION, "</seed:tool_call>"),
        think=("<seed:think>",),
        end_think=("</seed:think>",),
    ),
    Grammar(
        "minicpm",
        ("tagged",),
        head=(_FUNCTION,),
        arg=("<{ns}param{attrs}>",),
        end_arg=("</{ns}param>",),
        close=(_END_FUNCTION,),
        has_cdata=True,
    ),
    Grammar(
        "longcat",
        ("tagged", "json"),
        wrap=("<longcat_tool_call>",),
        arg=_keys_and_values("longcat_"),
        end_arg=("</longcat_arg_value>",),
        close=("</longcat_tool_call>",),
        think=("<longcat_think>",),
        end_think=("</longcat_think>",),
    ),
    Grammar("step", ("tagged",), head=("<steptml:invoke{attrs}>",)),
    Grammar(
        "hunyuan",
        ("tagged", "json"),
        wrap=("<tool_(call,calls){suffix}>",),
        sep=("<tool_sep({suffix},)>",),
        arg=("<arg_key{suffix}>{key}</arg_key{suffix}>{gap}<arg_value{suffix}>",),
        end_arg=("</arg_value{suffix}>",),
        close=("</tool_(call,calls){suffix}>",),
        control=("<(/,)answer>",),
        think=("<think{suffix}>",),
        end_think=("</think{suffix}>",),
    ),
    Grammar("lfm", ("python", "json"), wrap=("<|tool_call_start|>",), close=(_CALL_END,)),
    Grammar(
        "cohere",
        ("json",),
        wrap=("<|START_ACTION|>",),
        close=("<|END_ACTION|>",),
        control=("<|(START_RESPONSE,END_RESPONSE,START_TEXT,END_TEXT,END_OF_TURN_TOKEN)|>",),
        think=("<|START_THINKING|>",),
        end_think=("<|END_THINKING|>",),
    ),
    Grammar("nemotron", ("json", "python"), wrap=("<TOOLCALL>",), close=("</TOOLCALL>",)),
    Grammar("apertus", ("json",), wrap=("<|tools_prefix|>",), close=("<|tools_suffix|>",)),
    Grammar(
        "gemini",
        ("python", "json"),
        wrap=("<tool_code>", "tool_code{newline}"),
        head=(
            "<call:{name}{opens}",
            "declaration:{name}{opens}",
            "default_api(.,:){name}{opens}",
            "print{bracket}default_api.{name}{opens}",
            "<call_record{attrs}>",
        ),
        close=("</tool_code>", "/>", "</call_record>"),
        raw_quotes=("<ctrl46>",),
        bare_text=True,
    ),
    Grammar(
        "k2-horizon",
        ("tagged", "json"),
        wrap=("<ifm|tool_(call,calls)>",),
        arg=("<ifm|arg_key>{key}</ifm|arg_key>{gap}(<ifm|arg_type>{type}</ifm|arg_type>{gap},)<ifm|arg_value>",),
        end_arg=("</ifm|arg_value>",),
        close=("</ifm|tool_(call,calls)>",),
        think=("<ifm|think(_fast,_faster,)>",),
        end_think=("</ifm|think(_fast,_faster,)>",),
    ),
    Grammar(
        "inkling",
        ("json",),
        wrap=("<|content_invoke_tool_json|>", "<|message_model|>{any}<|content_invoke_tool_json|>"),
        control=("<|(message_model,content_text,end_message,content_model_end_sampling)|>",),
        think=("<|content_thinking|>",),
    ),
    Grammar(
        "gigachat",
        ("json", "tagged"),
        wrap=("<|function_call|>", "function call<|role_sep|>", "<|GCML|tool_calls>"),
        head=("<|GCML|invoke{attrs}>",),
        arg=("<|GCML|parameter{attrs}>",),
        end_arg=("</|GCML|parameter>",),
        close=("</|GCML|(invoke,tool_calls)>",),
        control=("<|message_sep|>",),
    ),
    Grammar(
        "solar",
        ("json",),
        wrap=("<|tool_calls|>", "<|tool_call:begin|>({any},)<|tool_call:name|>"),
        sep=("<|tool_call:args|>",),
        close=("<|tool_call:end|>",),
        control=("<|(content,calls,flush)|>", "<|begin|>assistant", _END),
        think=("<|think|>",),
    ),
    Grammar("phi", ("json",), wrap=("functools{array}",)),
    Grammar("internlm", ("json",), wrap=("<|action_start|>{gap}<|plugin|>",), close=("<|action_end|>",)),
    Grammar("dots", ("tagged", "json"), wrap=("<dots_function_call>",), close=("</dots_function_call>",)),
    Grammar(
        "zaya",
        ("tagged",),
        wrap=("<zyphra_tool_call>",),
        head=(_FUNCTION_EQUALS,),
        close=("</zyphra_tool_call>",),
        pads_values=True,
    ),
    Grammar(
        "muse",
        ("tagged",),
        wrap=("<atem:function_calls>",),
        head=("<atem:invoke{attrs}>",),
        control=(_END_OF_MESSAGE,),
        think=("to=self<|message|>",),
        final=("to=user<|message|>",),
    ),
    Grammar(
        "plamo",
        ("json",),
        wrap=("<|plamo:begin_tool_(requests,request,name):plamo|>",),
        sep=(
            "<|plamo:(end_tool_name,begin_tool_arguments):plamo|>",
            "<|plamo:constrain|>json",
            "<|plamo:msg|>",
        ),
        close=("<|plamo:end_tool_(arguments,requests,request):plamo|>",),
        think=("<|plamo:begin_think:plamo|>",),
        end_think=("<|plamo:end_think:plamo|>",),
    ),
    Grammar("pangu", ("json",), wrap=("[unused11]",), close=("[unused12]",)),
    Grammar(
        "calling-tool",
        ("json", "python"),
        head=("[(Calling tool,Tool call)(:,) {name}( with (arguments,args,input)(:,),)",),
    ),
    Grammar("react", ("json",), head=("^Action: {name}{gap}Action Input:",)),
)

# These have no markers of their own.
ELEMENT = "element"  # The tool's name is the tag.
BARE = "bare"  # The call is the whole answer.
FENCED = "fenced"  # The whole answer is one call in a code fence.
WRAPPER = "wrapper"  # A tag that no family has, whose name speaks of a call.
PATCH = "patch"  # The whole answer is a patch for the `apply_patch` tool.
UNMARKED = (ELEMENT, BARE, FENCED, WRAPPER, PATCH)

ALL_NAMES = (*dict.fromkeys(grammar.name for grammar in GRAMMARS), *UNMARKED)
RAW_QUOTES = tuple(quote for grammar in GRAMMARS for quote in grammar.raw_quotes)
TAG_PREFIXES = tuple(grammar.tag_prefix for grammar in GRAMMARS if grammar.tag_prefix)
DEFAULT_NAMES = frozenset(ALL_NAMES) - {FENCED}
