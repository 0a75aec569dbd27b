"""The table of fixes, in the order in which they are applied. A fix applies to a request if it changes it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from . import anchors, history, parameters, prompt, reasoning, roles, schemas
from .case import Case


class Cost(Enum):
    HARMLESS = auto()  # It loses nothing that the model needs.
    LOSSY = auto()  # It changes what the model is told, or suits one provider and breaks another.
    LAST_RESORT = auto()  # Lossy, and tried only if the error points to it and the others have not helped.
    AHEAD = auto()  # It is for the model's sake, and no error asks for it.


class Side(Enum):
    """Providers that demand reasoning are lax about fields, and those that refuse it are strict. A guess takes one."""

    LAX = auto()
    STRICT = auto()


@dataclass(frozen=True)
class Fix:
    name: str
    apply: Callable[[Case], None]
    cost: Cost
    hint: str
    words: str = ""  # Of the errors that point to it.
    rivals: tuple[str, ...] = ()  # It takes their place.
    side: Side | None = None
    guessed_for: str = ""  # The models for which it is tried unasked; empty for all.

    def is_worth_a_guess(self, model: str) -> bool:
        return bool(re.search(self.guessed_for, model, re.IGNORECASE))


def _near(first: str, second: str, most: int = 100) -> str:
    """The two kinds of word in either order, with little between them."""
    return f"(?:{first}).{{0,{most}}}(?:{second})|(?:{second}).{{0,{most}}}(?:{first})"


_NEVER = "(?!)"
_UNKNOWN = (
    r"unknown|unrecogni[sz]ed|unexpected (?:key|field|arg|param|prop)|unsupported"
    r"|not (?:supported|permitted|allowed|valid)"
    r"|n['’o]t support|extra.(?:input|field|forbid)|additional prop|cannot find field|不支持"
)
_MISSING = r"missing|required|must (?:be (?:passed|provided|included|sent|present)|contain|include|start)|expected|缺少"
_REASONING = r"reasoning|thinking|思考"
_CHOICE = r"tool.?choice|forc\w+ (?:tool|function)|function.calling.config"
_ID = r"(?:tool|call|use)[\w .'`\]\[]{0,20}[ _.]ids?\b"
_RESULT = (
    r"tool.?(?:result|response|output|message)|function.(?:response|result|call.output)|role.{0,3}tool|tool.{0,3}role"
    r"|no tool (?:call|output)|response.{0,20}tool_call"
)
_SCHEMA = r"schema|parameters|function.?declaration|ToolFunction"
_ORDER = (
    r"alternat|(?:unexpected|expected (?:last )?)\W*role|role.{0,20}after|no user (?:query|message)"
    r"|(?:at least one|first|last).{0,30}user"
    r"|user.{0,30}(?:first|required)|consecutive|successive|message.order"
)
_NO_TOOLS = (
    r"(?:n['’o]t|no\b.{0,30}) support\w* (?:for )?(?:tools|(?:tool|function).(?:use|usage|call))\b"
    r"|\b(?:tools|(?:tool|function).(?:use|call\w*))\W* "
    r"(?:is |are )?(?:currently )?(?:not (?:\w+ )?(?:supported|enabled|available)|unsupported|disabled)"
    r"|(?:not |in)capable of (?:tool|function)|enable-auto-tool-choice|--jinja"
    r"|(?:unsupported|unknown|unrecognized) \w+( \w+)?:? ['\"`]?tools\b(?![.\[])|不支持\W*(?:工具|函数|function|tool)"
)

FIXES = (
    Fix("anchors", anchors.remove_anchors, Cost.AHEAD, "removed regex anchors from the request's schemas"),
    Fix(
        "empty-tools",
        parameters.drop_empty_tools,
        Cost.HARMLESS,
        "left out an empty list of tools, and the parameters that go with it",
        _near(r"\btools\b", r"empty|too short|at least (?:one|1)|only allowed when|must be set|are specified", 60),
    ),
    Fix(
        "tool-name",
        parameters.rename_tools,
        Cost.LOSSY,
        "gave tools names that every provider takes; the reply has the agent's own",
        _near(
            r"(?:tool|function)\S{0,30}[ ._]name\b|name of the (?:tool|function)",
            r"pattern|length|long|exceed|invalid|must|character|at most",
        ),
    ),
    Fix(
        "schema-json",
        schemas.full_json_schema,
        Cost.HARMLESS,
        "sent schemas in the field that takes all of JSON Schema",
        r"function.?declarations|unknown name|proto field",
    ),
    Fix(
        "schema-root",
        schemas.plain_roots,
        Cost.HARMLESS,
        "made each schema one plain object",
        _near(_SCHEMA, r"top.level|root|\bobject\b|empty|missing|field required|input should be|oneOf|allOf|anyOf"),
    ),
    Fix(
        "schema-refs",
        schemas.inline_references,
        Cost.HARMLESS,
        "wrote out references",
        r"\$ref|\$defs|\bref(?:erence)?s?\b",
    ),
    Fix(
        "schema-unions",
        schemas.types_into_branches,
        Cost.HARMLESS,
        "moved types into the branches of anyOf",
        _near("any_?of", r"\btype\b"),
        guessed_for="^(?!.*gemini)",
    ),
    Fix(
        "schema-forms",
        schemas.usual_forms,
        Cost.HARMLESS,
        "wrote schemas in the forms that every server reads",
        _near(
            _SCHEMA, r"\bitems\b|unmarshal|unrecogni[sz]ed|bool|is not (?:of type|valid)|required|invalid|conversion"
        ),
    ),
    Fix(
        "schema-patterns",
        schemas.describe_patterns,
        Cost.LOSSY,
        "moved patterns that a server cannot compile into descriptions",
        _near(r"pattern|regex", r"must (?:start|end|begin)|anchor|schema|grammar|look.?(?:ahead|around|behind)|compil"),
        rivals=("anchors",),
    ),
    Fix(
        "schema-enums",
        schemas.describe_enums,
        Cost.LOSSY,
        "moved enums with a slash or a blank into descriptions",
        r"\benum\b",
    ),
    Fix(
        "schema-strict", schemas.not_strict, Cost.LOSSY, "turned strict mode off", r"\bstrict\b|required to be supplied"
    ),
    Fix(
        "schema-keywords",
        schemas.core_keywords,
        Cost.LAST_RESORT,
        "moved all but the core keywords of schemas into descriptions",
        _near(_SCHEMA, rf"{_UNKNOWN}|invalid|fail|keyword|grammar"),
    ),
    Fix(
        "past-arguments",
        history.mend_arguments,
        Cost.HARMLESS,
        "made the arguments of past calls JSON objects",
        r"arguments|unterminated string|expecting (?:value|property|['\"])|extra data|invalid \\escape"
        r"|control character"
        r"|looks like object|eof while parsing|end of json|json.?decode|item pairs from a mapping",
    ),
    Fix(
        "call-unanswered",
        history.answer_calls,
        Cost.HARMLESS,
        "put each result after its call, and said so where none was recorded",
        rf"{_RESULT}|number of function|tool.?calls?.{{0,60}}(?:follow|respon|answer)",
    ),
    Fix(
        "result-orphaned",
        history.quote_orphans,
        Cost.HARMLESS,
        "turned results that have no call into marked text",
        rf"{_RESULT}|number of function|" + _near(_ID, r"not found|unknown|unexpected|no match|not exist", 60),
    ),
    Fix("ids", history.trained_ids, Cost.AHEAD, "gave the call ids in the history the model's own form"),
    Fix(
        "call-id",
        history.plain_ids,
        Cost.HARMLESS,
        "replaced call ids that were long, repeated or had unusual characters",
        _near(
            _ID,
            r"pattern|length|long|duplicate|unique|repeat|must be a-z|invalid (?:format|char)|empty|field required",
            80,
        ),
        rivals=("ids",),
        guessed_for="^(?!.*kimi)",
    ),
    Fix(
        "call-id-short",
        history.short_ids,
        Cost.LOSSY,
        "gave every call an id of nine letters and digits",
        _near(r"\bids?\b|_id\b", r"length (?:of )?9\b|\b(?:9|nine).(?:char|alphanum|digit)"),
        rivals=("ids",),
        guessed_for=_NEVER,
    ),
    Fix(
        "tools-in-prompt",
        prompt.tools_in_prompt,
        Cost.LOSSY,
        "wrote the tools into the system prompt, and past calls and results as text",
        _NO_TOOLS,
        guessed_for=_NEVER,
    ),
    Fix(
        "signature-foreign",
        reasoning.drop_signatures,
        Cost.LOSSY,
        "left out reasoning and signatures that the provider cannot verify",
        _near(
            r"signature|encrypted.content", r"invalid\b|not valid|corrupt|verif|decrypt|field required|malformed", 40
        ),
        rivals=("reasoning-missing",),
        side=Side.STRICT,
    ),
    Fix(
        "signature-missing",
        reasoning.supply_signatures,
        Cost.HARMLESS,
        "gave calls with no thought signature the stand-in for one",
        _near("thought.?signature", "missing|required|lack"),
        guessed_for="gemini",
    ),
    Fix(
        "reasoning-unwanted",
        reasoning.drop,
        Cost.LOSSY,
        "left the reasoning out of past turns",
        _near(
            r"reasoning_content|\.reasoning\b|['\"`]reasoning['\"`]|(?:thinking|reasoning) (?:block|item)", _UNKNOWN, 60
        ),
        rivals=("reasoning-missing",),
        side=Side.STRICT,
    ),
    Fix(
        "empty-content",
        roles.drop_empty,
        Cost.HARMLESS,
        "left out empty messages and blocks",
        _near(
            r"content|message|text|parts",
            r"empty|blank|whitespace|<nil>|\bnull\b|must (?:contain|have) either|at least 1 char|为空",
        )
        + "|end of json",
    ),
    Fix(
        "role-developer",
        roles.developer_as_system,
        Cost.HARMLESS,
        "renamed the developer role to system",
        r"developer|(?:unknown|invalid|unexpected|unsupported) (?:message )?role"
        r"|\brole\b.{0,60}(?:one of|should be|invalid)",
    ),
    Fix(
        "role-system",
        roles.one_system_message,
        Cost.LOSSY,
        "joined the leading system messages, and made later ones the user's",
        _near(
            r"\bsystem\b",
            r"beginning|first|start|only|single|multiple|more than one|top-level|unexpected role|after"
            r"|not (?:supported|allowed)",
            60,
        )
        + r"|unknown variant\W+system|alternat|chat setting",
    ),
    Fix(
        "role-order",
        roles.alternate,
        Cost.LOSSY,
        "added short messages, so that the user and the model take turns",
        _ORDER,
    ),
    Fix(
        "reasoning-missing",
        reasoning.pad,
        Cost.LOSSY,
        "gave past turns that have no reasoning a blank one",
        _near(
            r"reasoning.content|content\S*\.thinking|thinking (?:block|content)|reasoning (?:field|text)",
            _MISSING + "|passed back|回传",
            80,
        ),
        rivals=("reasoning-unwanted",),
        side=Side.LAX,
    ),
    Fix(
        "thinking-unsigned",
        reasoning.stop_for_unsigned_call,
        Cost.LOSSY,
        "turned thinking off while the last call has no signed reasoning",
        r"redacted_thinking",
        rivals=("reasoning-missing",),
        guessed_for=_NEVER,
    ),
    Fix(
        "choice-thinking",
        reasoning.stop_for_forced_call,
        Cost.LOSSY,
        "turned thinking off for a request that forces a call",
        _near(_CHOICE, _REASONING + "|reasoner"),
        side=Side.LAX,
    ),
    Fix(
        "choice-named",
        parameters.force_by_narrowing,
        Cost.LOSSY,
        "forced a call by offering only the tool that was named",
        rf"\A(?!.*(?:{_REASONING})).*(?:{_CHOICE})",
    ),
    Fix("choice-auto", parameters.stop_forcing, Cost.LAST_RESORT, "let the model choose whether to call", _CHOICE),
    Fix(
        "stray-fields",
        parameters.drop_fields,
        Cost.LOSSY,
        "left out or renamed fields that the provider does not know",
        _UNKNOWN,
        side=Side.STRICT,
    ),
)

NAMES = tuple(fix.name for fix in FIXES)
STRAY_FIELDS, TOOLS_IN_PROMPT = "stray-fields", "tools-in-prompt"
