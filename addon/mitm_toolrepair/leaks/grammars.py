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
    arg: Templates = ()  # Opens a value, and holds its key.
    end_arg: Templates = ()
    close: Templates = ()
    control: Templates = ()  # Goes with a call that it touches.
    think: Templates = ()
    end_think: Templates = ()
    result: Templates = ()  # Opens a result that the model made up.
    end_result: Templates = ()
    pads_values: bool = False  # A newline on each side of a value is layout.
    bare_text: bool = False  # Strings may have no quotes.
    debris: bool = False  # Stray words may follow an opener.


_TOOL_CALL, _END_TOOL_CALL = "<tool_call>", "</tool_call>"
_FUNCTION_CALLS, _END_FUNCTION_CALLS = "<{ns}function_calls>", "</{ns}function_calls>"
_CALL_BEGIN, _CALL_END = "<|tool_call_begin|>", "<|tool_call_end|>"
_INVOKE, _END_INVOKE = "<{ns}invoke{attrs}>", "</{ns}invoke>"
_PARAMETER, _END_PARAMETER = "<{ns}(parameter,param,arg,argument){attrs}>", "</{ns}(parameter,param,arg,argument)>"
_FUNCTION, _END_FUNCTION = "<function{attrs}>", "</function>"
_FUNCTION_EQUALS = '<function(=,:,/,{bracket})"{name}"({joint},{opens},{newline})'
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
        head=(_INVOKE, "<{ns}(function_call,tool_call,tool_use,tool){attrs}>", "invoke{attrs}>", '="{name}">'),
        inner_head=("<(name,tool_name,function_name,function,tool)>{gap}{name}{gap}</{any}>",),
        sep=("<(arguments,parameters,args,input)>",),
        arg=(_PARAMETER, "parameter{attrs}>"),
        end_arg=(_END_PARAMETER, "parameter>", "/parameter>"),
        close=(
            _END_INVOKE,
            _END_FUNCTION_CALLS,
            "</{ns}(tool_calls,tool_use,tool,function_call,arguments,parameters,args,input)>",
            "</{namespace}tool_call>",
            "invoke>",
            "/(invoke,minimax:tool_call)>",
        ),
        control=("[e~[",),
        think=("<(mm:think,thinking)>",),
        end_think=("</(mm:think,thinking)>",),
        result=("<(function_results,function_result)>",),
        end_result=("</(function_results,function_result)>",),
    ),
    Grammar(
        "qwen",
        ("tagged", "json"),
        wrap=(_TOOL_CALL, "<tools>"),
        head=(_FUNCTION_EQUALS, "<function {name}>", "function={name}>"),
        arg=('<parameter(=,:, )"{key}">', "parameter={key}>"),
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
        control=("<|(eom_id,eot_id,eom,eot)|>",),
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
            "<|(message,end,call,return)|>",
        ),
        think=("<|channel|>analysis<|message|>",),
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
        think=("<seed:think>",),
        end_think=("</seed:think>",),
    ),
    Grammar("minicpm", ("tagged",), head=(_FUNCTION,), close=(_END_FUNCTION,)),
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
        ),
        close=("</tool_code>", "/>"),
        bare_text=True,
    ),
)

# These have no markers of their own.
ELEMENT = "element"  # The tool's name is the tag.
BARE = "bare"  # The call is the whole answer.
FENCED = "fenced"  # The whole answer is one call in a code fence.

ALL_NAMES = (*(grammar.name for grammar in GRAMMARS), ELEMENT, BARE, FENCED)
DEFAULT_NAMES = frozenset(ALL_NAMES) - {FENCED}
