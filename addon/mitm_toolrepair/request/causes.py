"""Why providers refuse a request, and the codes and words by which each cause shows."""

import re
from enum import StrEnum
from functools import cache


class Cause(StrEnum):
    """Each value finishes the sentence "The provider objects to..."."""

    # No change to the request helps with these.
    ACCOUNT = "the key, the account or its credit"
    RATE = "the rate of requests"
    MODEL = "the model's name"
    POLICY = "the content"
    OVERFLOW = "the length of the conversation"
    AGENTS_STATE = "a state that only the agent can rebuild"
    MOVED_SIGNATURE = "reasoning that was signed for another history"  # Unless toolrepair's note was the difference.
    SERVER = "nothing: the fault is its own"
    PARSER = "the model's call, which it could not parse"
    UNKNOWN = "something that toolrepair does not know"
    # Limits of the server. An error that names one says nothing else.
    ALLOWANCE = "the number of output tokens that was asked for"
    ROOM = "more output tokens than the conversation leaves room for"
    IMAGES = "images"
    ONE_IMAGE = "an image"
    THINKING = "thinking"
    FLAG = "a beta flag"
    TOOL_COUNT = "the number of tools"
    # The request is malformed, and the error does not say where.
    VAGUE = "the request, without saying why"
    # Faults of form.
    EMPTY_TOOLS = "an empty list of tools"
    TOOL_KIND = "a kind of tool"
    DESCRIPTION = "a tool's description"
    TOOL_NAME = "a tool's name"
    SCHEMA_DIALECT = "the dialect of a schema"
    SCHEMA_ROOT = "the top of a schema"
    SCHEMA_REFERENCE = "a reference in a schema"
    SCHEMA_UNION = "a union in a schema"
    SCHEMA_FORM = "the form of a schema"
    SCHEMA_PATTERN = "a pattern in a schema"
    SCHEMA_ENUM = "an enum in a schema"
    SCHEMA_REQUIRED = "a required field that its schema does not define"
    SCHEMA_KEYWORD = "a keyword in a schema"
    STRICT_MODE = "strict mode"
    PAST_ARGUMENTS = "the arguments of a past call"
    PAIRING = "a call or a result with no partner"
    CALL_ID = "the id of a past call"
    CALL_ID_LENGTH = "the length of a call's id"
    LOOSE_ITEM = "an item that it does not have, or that has lost its partner"
    TOOLS = "tools"
    FOREIGN_SIGNATURE = "a signature that it cannot verify"
    MISSING_SIGNATURE = "a call with no signature"
    REASONING = "past reasoning"
    MISSING_REASONING = "a past turn with no reasoning"
    UNSIGNED_CALL = "thinking after a call that was made without it"
    EMPTY_CONTENT = "empty content"
    DEVELOPER_ROLE = "a role that it does not know"
    SYSTEM_ROLE = "the system role"
    SYSTEM_PLACE = "the place of a system message"
    ROLE_ORDER = "the order of roles"
    CHOICE_WITH_THINKING = "a forced call while thinking is on"
    CHOICE_FORM = "the form of tool_choice"
    CHOICE = "a forced call"
    FIELD = "a field or its value"
    PLACE = "what stands at a place in the request"


def near(first: str, second: str, most: int = 100) -> str:
    """Gives the two kinds of word in either order, with little between them."""
    return f"(?:{first}).{{0,{most}}}(?:{second})|(?:{second}).{{0,{most}}}(?:{first})"


@cache
def compiled(words: str) -> re.Pattern[str]:
    return re.compile(words, re.IGNORECASE | re.DOTALL)


def matching(table: dict[Cause, str], text: str) -> list[Cause]:
    return [cause for cause, words in table.items() if compiled(words).search(text)]


BY_STATUS = dict.fromkeys((401, 402, 403, 407), Cause.ACCOUNT) | {429: Cause.RATE}

# For an error's `code`, `type` and `status`.
BY_CODE = {
    Cause.PARSER: "tool_use_failed|output_parse_failed",
    Cause.OVERFLOW: "context_length|exceed_context|context_window",
    Cause.ACCOUNT: "quota|billing|budget|api_key|authenticat|permission|arrear|account",
    Cause.RATE: "rate_limit|resource_exhausted",
    Cause.MODEL: "model_not_|unknown_model|invalid_model",
    Cause.POLICY: "policy|content_filter|invalid_prompt|inspection|moderation",
    Cause.AGENTS_STATE: "thread|previous_response",
}

_PROMPT = r"\b(?:prompt|inputs?|messages?|conversation|context)\b\W{0,3}(?:\w+\W+){0,3}?"
_TOO_MUCH = (
    r"(?<!took )(?<!taking )too (?:long|large|many)|exceed\w* .{0,40}(?:limit|max|length|window|size|tokens)"
    r"|longer than|over the limit"
)
# These prove an overflow only together with a fitting status or counts.
OVERFLOW_WORDS = re.compile(
    rf"(?is)context.(?:length|window|size|limit)|{_PROMPT}(?:{_TOO_MUCH})|(?:model|input) token (?:count|limit)"
    r"|(?:input|prompt)\W+(?:length|tokens?)\b|max(?:imum)? (?:model|prompt|message) |reduce the length"
    r"|current length|tokens \+|上下文|超长|超过.{0,12}长度|less than \d+ tokens|\bn_ctx"
    r"|max_tokens must be at least 1, got -"
)
# A limit on one field is a fault of form, although its path begins with `input` or `messages`.
ONE_FIELD = re.compile(r"above_max_length|\b(?:string|array) too long|\b(?:input|messages|tools)(?:\[\d|\.\d)")

# The first of these that shows is the only cause.
BEYOND_MENDING = {
    # Such an error quotes the model, who may have written any of the words below.
    Cause.PARSER: r"error parsing tool call|tool call (?:parsing|validation) failed|failed to call a function"
    r"|failed to parse (?:input at pos|tool call(?! arguments))|remaining in message header|xml syntax error"
    r"|model (?:generated|produced|output) .{0,40}(?:invalid|malformed|not be parsed|does not match)",
    Cause.ACCOUNT: r"api.?key|authenticat|unauthori[sz]ed|credential|\bcredits?\b|billing|balance|quota|payment"
    r"|arrear|subscription|budget\b|usage limit|extra usage|organi[sz]ation|user location|your (?:account|plan)"
    r"|permission|data retention|余额|欠费",
    Cause.RATE: r"rate.?limit|too many requests|tokens per m|throttl|please wait",
    Cause.MODEL: r"model\b[^\n]{0,80}(?:not (?:found|exist|available|loaded)|n['’]t exist|decommissioned)"
    r"|(?:unknown|invalid|no such|not a valid|unsupported) model|no models? loaded|模型不存在",
    Cause.POLICY: r"(?:content|usage).(?:polic|filter|management|exists risk)|safety system|flagged|moderation"
    r"|inappropriate|sensitive content|敏感|违规",
    # Claude Code cures these itself, and loses less than a fix would.
    Cause.AGENTS_STATE: r"(?:thinking|blocks?).{0,80}cannot be modified",
    Cause.MOVED_SIGNATURE: r"(?:thinking|signature|block).{0,80}different conversation",
}

UNKNOWN_KEY = (
    r"unknown|unrecogni[sz]ed|unexpected (?:key|field|arg|param|prop)|extra.(?:input|field|forbid)|additional prop"
    r"|cannot find field"
)
UNSUPPORTED = rf"{UNKNOWN_KEY}|unsupported|not (?:\w+ )?(?:supported|permitted|allowed|valid)|n['’o]t support|不支持"
TOO_MANY = r"too (?:many|long)|at most|max(?:imum)?\b|more than|exceed|up to|\blimit"
ONLY_ONE_OF = r"one of .{0,80}(?:can|may)|only (?:\w+ )?one\b|\bboth\b|mutually exclusive|together|same time"
ONLY_TEXT = r"content\W* (?:must|should) be (?:an? )?(?:valid )?string|only\W+(?:support\w* )?text\b"
_BLANK = r"empty|\b(?:null|none|nil)\b|too short|at least 1|(?:invalid|not of) type|should be|does not match|不能为空"
_MISSING = r"missing|required|must (?:be (?:passed|provided|included|sent|present)|contain|include|start)|expected|缺少"
_THINKING = r"reasoning|reasoner|thinking|思考"
_CHOICE = r"tool.?choice|forc\w+ (?:tool|function)|function.calling.config"
_ID = r"(?:tool|call|use)[\w .'`\]\[]{0,20}[ _.]ids?\b"
_SCHEMA = r"schema|parameters|function.?declaration|ToolFunction"
_TOOL_USE = r"(?:tools|(?:tool|function)s?.(?:use|usage|call\w*))"
_ONE_FEATURE = r"(?:parallel|forc\w+|strict|stream\w*|custom|built.in|multiple).(?:tool|function)|\bwith (?:tool|func)"

_CODEX_KIND = r"(?<![\w.])(?:custom(?:_tool_call|(?=['\"`]| tool))|namespace|web_search|tool_search|additional_tools)"
_CANNOT = (
    r"not (?:\w+ ){0,2}(?:support|accept|enabled|allowed|available|capable)|disabled|n['’]t support|unsupported|不支持"
)
# An error that names an image's source, type, count or place does not say that the model is blind.
_ONE_AT_A_TIME = r"\b(?:one|single|multiple) image"
_SOME_IMAGES = (
    rf"\burls?\b|base64|uploaded|format|media.type|mime|\bimage/|animated|{_ONE_AT_A_TIME}"
    r"|\brole\b|\btool.(?:result|message|output)"
)

# The first of these that shows is the only cause.
LIMITS = {
    Cause.IMAGES: rf"\A(?!.*(?:{_SOME_IMAGES}|\bdetail\b)).*(?:"
    + near(
        r"image|vision|multi.?modal|图[片像]",
        rf"{_CANNOT}|no endpoints|unknown variant|only support|missing data",
        60,
    )
    + r"|not an? (?:multi.?modal|vision|vlm)|at most 0 image|text.only model|only\W+(?:support\w* )?text\b)",
    Cause.ONE_IMAGE: r"\A(?!.*\b(?:tokens|detail)\b).*(?:"
    + near("image", rf"{_SOME_IMAGES}|exceed|\btoo\b|at most|dimension|corrupt|could not|unable|failed|valid", 60)
    + f"|{_ONE_AT_A_TIME})",
    Cause.THINKING: rf"\A(?!.*(?:{_CHOICE}|\bwith (?!this)|\bwhen\b)).*"
    rf"(?:(?:{_CANNOT})\w* (?:extended )?(?:thinking|reasoning)\W*$"
    rf"|(?<![\w.'`\"])(?:thinking|reasoning)(?: mode)? (?:is )?(?:{_CANNOT}))",
    Cause.FLAG: near(
        r"beta.(?:flag|header|feature)|anthropic.beta", rf"{UNSUPPORTED}|invalid|unexpected|not (?:yet )?available"
    ),
    Cause.TOOL_COUNT: r"\A(?!.*(?:token|char|byte|\bname\b|description|context|prompt)).*(?:"
    + near(r"\b(?:tools|functions|function.declarations)\b(?![.\[]\w)", TOO_MANY, 60)
    + ")",
}

FAULTS_OF_FORM = {
    Cause.TOOL_KIND: r"tools?\W{1,2}\d+\W{1,2}type\b|only \W?function\W? (?:tool|type|is)|tool.type"
    r"|type\W? of \W?(?:tool|item)|should be \W?function\b|function\W? is a required"
    r"|tools\W{1,2}\d+\W{1,3}(?:missing field\W+)?(?:function|name)\W+(?:field required|at line|\Z)"
    r"|missing required \w+\W+tools\W\d+\W+(?:function|name)['\"]|"
    + near(_CODEX_KIND, rf"{UNSUPPORTED}|invalid|not implemented", 60),
    # These may as well be about another kind of content.
    Cause.IMAGES: r"content\W* must be a string|type.{0,30}(?:should be |\[)'text'\]?(?!,| or)|unknown.{0,20}image",
    Cause.DESCRIPTION: near(r"\bdescription\b", r"null|none|string|required|missing|not found|empty|length", 60)
    + r"|\btools?\b.{0,100}is null",
    Cause.EMPTY_TOOLS: near(
        r"\btools\b", r"empty|too short|at least (?:one|1)|only allowed when|must be set|are specified", 60
    ),
    Cause.TOOL_NAME: near(
        r"(?:tool|function)\S{0,30}[ ._]names?\b|name of the (?:tool|function)",
        r"pattern|length|long|exceed|invalid|must|character|at most|duplicate",
    ),
    Cause.SCHEMA_DIALECT: r"function.?declarations|unknown name|proto field",
    Cause.SCHEMA_ROOT: near(
        _SCHEMA, r"top.level|root|\bobject\b|empty|missing|field required|input should be|oneOf|allOf|anyOf"
    ),
    Cause.SCHEMA_REFERENCE: r"\$ref|\$defs|\bref(?:erence)?s?\b",
    Cause.SCHEMA_UNION: near("any_?of", r"\btype\b"),
    Cause.SCHEMA_FORM: near(
        _SCHEMA, r"\bitems\b|unmarshal|unrecogni[sz]ed|bool|is not (?:of type|valid)|required|invalid|conversion"
    ),
    Cause.SCHEMA_PATTERN: near(
        r"pattern|regex", r"must (?:start|end|begin)|anchor|schema|grammar|look.?(?:ahead|around|behind)|compil"
    ),
    Cause.SCHEMA_ENUM: r"\benum\b",
    Cause.SCHEMA_REQUIRED: near(r"\brequired\b", r"not (?:defined|exist|found|in)\b|un(?:defined|specified)"),
    Cause.SCHEMA_KEYWORD: near(_SCHEMA, rf"{UNSUPPORTED}|invalid|fail|keyword|grammar"),
    Cause.STRICT_MODE: r"\bstrict\b|required to be supplied",
    Cause.PAST_ARGUMENTS: r"(?:call|function|tool)\W+arguments|arguments\W.{0,40}json|unterminated string"
    r"|expecting (?:value|property|['\"])|extra data|invalid \\escape|control character|looks like object"
    r"|eof while parsing|end of json|json.?decode|item pairs from a mapping",
    Cause.PAIRING: r"tool.?(?:result|response|output|message)|function.(?:response|result|call.output)"
    r"|role.{0,3}tool|tool.{0,3}role|no tool (?:call|output)|response.{0,20}tool_call|number of function"
    r"|tool.?calls?.{0,60}(?:follow|respon|answer)|" + near(_ID, "not found|unknown|unexpected|no match|not exist"),
    Cause.CALL_ID: near(
        _ID, r"pattern|length|long|duplicate|unique|repeat|must be a-z|invalid (?:format|char)|empty|field required"
    ),
    Cause.CALL_ID_LENGTH: near(r"\bids?\b|_id\b", r"length (?:of )?9\b|\b(?:9|nine).(?:char|alphanum|digit)"),
    Cause.LOOSE_ITEM: near(r"\bitem\b", "not found|without its required"),
    Cause.TOOLS: rf"\A(?!.*(?:{_ONE_FEATURE})).*(?:(?:n['’o]t|no\b.{{0,30}}) support\w* (?:for )?{_TOOL_USE}\b"
    rf"|\b{_TOOL_USE}\W* (?:is |are )?(?:currently )?(?:not (?:\w+ )?(?:supported|enabled|available)|unsupported"
    r"|disabled)|(?:not |in)capable of (?:tool|function)|enable-auto-tool-choice|--jinja"
    r"|(?:unsupported|unknown|unrecognized) \w+( \w+)?:? ['\"`]?tools\b(?![.\[])"
    r"|不支持\W*(?:工具|函数|function|tool))",
    Cause.FOREIGN_SIGNATURE: near(
        r"signature|encrypted.content",
        r"invalid(?:\b|(?=_enc))|not valid|corrupt|verif|decrypt|field required|malformed",
        40,
    )
    # llama-server takes only reasoning in plain text, and OpenAI takes none.
    + r"|item\['content'\] is not an array|\.content\W+array too long.{0,50}length 0",
    Cause.MISSING_SIGNATURE: near("thought.?signature|reasoning.details", "missing|require|lack"),
    Cause.REASONING: near(
        r"reasoning_content|\.reasoning\b|['\"`]reasoning['\"`]|(?:thinking|reasoning) (?:block|item)", UNSUPPORTED
    )
    + r"|(?:variant|tag|content.type)\W+(?:redacted_)?thinking",
    Cause.MISSING_REASONING: near(
        r"reasoning.content|content\S*\.thinking|thinking (?:block|content)|reasoning (?:field|text)",
        _MISSING + "|passed back|回传",
    ),
    Cause.UNSIGNED_CALL: near("redacted_thinking", _MISSING),
    Cause.EMPTY_CONTENT: near(
        r"content|message|text|parts",
        r"empty|blank|whitespace|<nil>|\bnull\b|must (?:contain|have) either|at least 1 char|valid string|为空",
    )
    + "|end of json",
    Cause.DEVELOPER_ROLE: near(r"\bdeveloper\b", r"role|message|instruction|variant|\bsystem\b", 60)
    + r"|['\"`]developer['\"`]|(?:unknown|invalid|unexpected|unsupported) (?:message )?role"
    r"|\brole\b.{0,60}(?:one of|should be|invalid)",
    Cause.SYSTEM_ROLE: near(r"\bsystem\b|system.?instruction|developer instruction", _CANNOT, 40)
    + r"|only \W?user\W? and \W?(?:assistant|model)|(?:unknown variant|invalid role)\W+system",
    Cause.SYSTEM_PLACE: near(
        r"\bsystem\b",
        r"beginning|first|start|only|single|multiple|more than one|top-level|unexpected role|after"
        r"|not (?:supported|allowed)",
        60,
    )
    + r"|unknown variant\W+system|alternat|chat setting",
    Cause.ROLE_ORDER: r"alternat|(?:unexpected|expected (?:last )?)\W*role|role.{0,20}after|consecutive|successive"
    r"|no user (?:query|message)|(?:at least one|first|last).{0,30}user|user.{0,30}(?:first|required)"
    r"|message.order",
    Cause.CHOICE_WITH_THINKING: near(_CHOICE, _THINKING),
    Cause.CHOICE_FORM: rf"\A(?!.*(?:{_THINKING})).*(?:{_CHOICE})",
    Cause.CHOICE: _CHOICE,
    Cause.FIELD: rf"{UNSUPPORTED}|invalid.value|input should be ['\"]|must be one of|(?:string|array) too long"
    r"|deprecated|only allowed when|type (?:should|must) be \w+ or ",
    Cause.PLACE: near(r"""\w[.\[_]\w|['"`]\w+['"`]""", f"{_BLANK}|{TOO_MANY}|{ONLY_ONE_OF}") + f"|{ONLY_TEXT}",
}

# There is no end of things that an error can be about, and few ways to say that a request is malformed. So it counts
# as vague only if it speaks of a request's parts, or has nothing but these words.
SPEAKS_OF_FORM = re.compile(
    r"(?i)\b(?:messages?|tools?|tool_\w+|functions?|schemas?|roles?|templates?|json|param(?:eter)?s?|arguments?|fields?"
    r"|payload|pars\w+|validation)\b|参数"
)
SAYS_NOTHING = re.compile(
    r"(?i)(?:\W|\d|_|an?\b|the|is|was|from|with|your|this|bad|invalid|illegal|malformed|unprocessable|entity|request"
    r"|input|body|format|provider|upstream|backend|api|http|status|code|returned|rejected|failed|errors?|occurred"
    r"|unknown|unexpected|something|went|wrong|please|check|and|try|again|chat|setting|client|in|请求|错误|失败|无效)+"
)
