"""The table for English. Its rows for announcing list what counts, never what does not."""

from .meanings import Cue

_OPENING = (
    r"^(?:(?:ok(?:ay)?|now|next|first|so|and|but|alright|good|great|finally|also|actually|wait|instead)\b[,:]? )*"
)
_ADVERBS = r"(?>(?:(?:now|first|next|also|both|just|still|try to|go ahead and|proceed to|(?!apply)\w+ly) )*)"
_FUTURE = r"(?:I|we)(?:'ll| will|(?: \w+)? need to| must| should|(?:'m| am|'re)(?: now)? (?:going|about) to)"
_SPEECH = (
    r"(?:not|never|know|be|wait|await|stop(?! the)|leave|hold|pause|stand|stay|explain|summari[sz]e|clarify|ask|tell"
    r"|recap|discuss|hand|wrap up|call it|take that|do (?:nothing|my)|see how it goes"
    r"|\w+ (?:back|with you|in mind)|(?:show|give|walk|let) you)\b"
)
_LOOK = "check|read|open|look|search|list|inspect|examin|explor|investigat|review|find|grep|fetch|verif|analy[sz]|view"
_CHANGE = (
    "run|execut|call|us|test|tr(?:y|ie)|writ|creat|edit|updat|fix|apply|add|install|build|remov|delet|clean|replac"
    "|modify|chang|implement|refactor|renam|mov|copy|start|begin|continu|proceed|commit|push|generat|set|mak|get|tak"
    "|do|debug|adjust|correct|patch|revert|restor|switch|sav|load|download|compil|launch|see|trac|dig|locat|retriev"
    "|query|compar|configur|extract|convert|merg|deploy|append|insert|pull|scan|gather|work|tackl|address|handl"
    "|understand|perform"
)
_VERB = rf"(?:re-?)?(?:{_LOOK}|{_CHANGE})"
# Markup runs unasked only after these. A verb that can also mean talk would be unsafe.
_WORK = (
    f"(?:re-?|double-)?(?:{_LOOK}|run|execut|call|perform|test|writ|creat|edit|updat|fix|apply|add|install|build|remov"
    "|delet|clean|replac|modify|chang|adjust|implement|refactor|renam|mov|commit|push|patch|revert|restor|sav|load"
    "|download|retriev|extract|compil|generat|debug|trac|kill|start|continu|try|confirm|validat|set(?:ting)? up"
    r"|tak(?:e|ing) an? (?:\w+ )?look|(?:get|see|mak|us)(?:e|t?ing)? (?:the|sure|if|what))"
)
_I_WILL = (
    rf"(?:let me|let's|let us|time to|{_FUTURE}|I'm|I am) {_ADVERBS}"
    r"(?:(?:start|begin|continue) by |help .{0,60} by )?(?!(?:start|begin|continue) (?:by|with|from)|try (?:to|and))"
)
_YES = r"(?:approv|confirm|agree|consent|permission|go-ahead|green light|sign.off|say.so)"
_NOT = r"(?:do not|don't|never|must not|without)"
_RUN = r"(?:run|execut|call|invok)\w*"

ENGLISH = {
    Cue.REPEATS: r"(?:\d\d|hundred|thousand|million)k?\W+(?:\w+ ){0,2}(?:times|lines|rows|copies)\b|\brepeat\b",
    Cue.ACTS: (
        # Now let me patch it.
        rf"{_OPENING}(?:let me|let's|let us|time to) {_ADVERBS}(?!{_SPEECH})\w"
        # Now I'll wire it up.
        rf"|{_OPENING}(?:(?:(?<=now )|(?<=now, )){_FUTURE}|{_FUTURE} now) {_ADVERBS}(?!{_SPEECH})\w"
        # I'm running the tests.
        rf"|{_OPENING}(?:I'm |I am )(?:now )?{_VERB}\w?ing (?!to\b|forward|back)"
        # Checking the logs now.
        rf"|{_OPENING}{_VERB}\w?ing\b(?!.*\b(?:is|was|are|will|would|can|should|like)\b)"
        r"(?:\W*$|.*(?:\bnow|\bnext|\.\.\.|…|:)\W*$|(?<=proceeding) to\b| (?:on to|with|again)\b)"
        # Next, the tests:
        r"|^(?:now|next|first)\b(?!.*\b(?:is|are|looks?|you)\b).*:$|^now to \w|\bwhile I \w+ the\b"
    ),
    Cue.WILL: (
        rf"{_OPENING}{_FUTURE} {_ADVERBS}(?!{_SPEECH})"
        rf"(?:(?!make sure){_VERB}[ey]?\b|have a look|help .{{0,60}} by |\w.* (?:now|next|for you)\W*$)"
    ),
    Cue.WORKS: (
        # Let me remove the old files:
        rf"{_OPENING}{_I_WILL}{_WORK}(?:[ey]|\w?ing)?\b"
        # Now update the tests:
        rf"|{_OPENING}(?:(?<=now )|(?<=now, )|(?<=next, ))(?:to )?{_WORK}[ey]?\b(?!.*\b(?:your?|this)\b)"
        # Running the tests again.
        rf"|{_OPENING}{_WORK}\w?ing\b(?!.*\b(?:is|was|are|will|can|should|takes|needs|means)\b)"
    ),
    Cue.EXAMPLE: (
        r"\b(?:examples?|samples?|instance|e\.g|would|illustrat\w*|hypothetical\w*|markup|tool.calls?)\b"
        r"|\b(?:looks? like|like (?:this|so)|writ\w+ (?:\w+ )?(?:out|down)|one for you)\W*$|\bwrite out\b"
    ),
    Cue.LOOKS: rf"\b(?:re-?)?(?:{_LOOK})(?:e|y|ing)?\b(?! back)",
    Cue.IF: r"(?<!check )(?<!see )(?<!verify )(?<!test )\bif\b|\b(?:when(?:ever)?|after(?:wards?)?)\b",
    Cue.DEFERS: (
        r"\b(?:once(?! more| again)|until|unless|upon|assuming|pending|as (?:soon|long) as|subject to|otherwise|later"
        r"|tomorrow|next (?:time|session|turn|week)|future|from \w+ on|going forward|after .* (?:is|has|have))\b"
        r"|, provided\b"
    ),
    Cue.WAITS: (
        # I'll go on with your OK.
        rf"\byour (?:\w+ )?(?:{_YES}|ok\b|okay|word|signal|reply|answer|decision|call\b"
        r"|input|move|feedback|choice)"
        rf"|\b(?:once|if|when|upon|on|after|until|pending|needs?|requires?) (?:\w+ ){{0,2}}?{_YES}(?!ing)"
        r"|\b(?:awaiting|standing by)\b|(?:^|[.!\n] ?|I'm )waiting\b"
        # Once you are ready, I'll start.
        r"|\b(?:if|once|when(?:ever)?|after|until|unless|as soon as) (?:you|the user)\b(?! (?:run|call|pass))"
        # Shall I delete it?
        r"|\b(?:(?:should|shall|may) (?:I|we)|(?:want|like) me to|ok(?:ay)? to)\b.*\?|\by(?:es)?/no?\b"
    ),
    Cue.ADDRESSES: (
        # Please look at it.
        r"\bplease\b(?! (?:wait|hold|note))|\b(?:let me know|tell me|(?:up|over) to you|(?:with|from|for|need) you"
        r" (?:first|before|to)|you(?:'ll| will)? (?:need|have) to|(?:wait(?:ing)?|stand(?:ing)? by) (?:for|on) you)"
        # It is staged. Say go.
        r"|(?:^|\n|[.!] )\**(?:just )?(?:say|reply|type|confirm|approve|choose|pick|paste|give (?:me|the)"
        r"|(?:send|ping|show) me)\b(?! (?:err|check|hint))"
    ),
    Cue.WARNS: (
        rf"(?:\bnot|n't|\bnever|\brefuse to|\b(?:un|not )able to) (?:be |going to |actually )?{_RUN}"
        r"(?: (?:this|it|that|these|the (?:following|call|command))\b(?! (?:\w+ )?(?:without|because|with))|\W*$)"
        rf"|\b{_NOT} do (?:this|that)\W*$|\bnothing (?:is|will be) {_RUN}(?<!ing)\b"
        r"|\bfor (?:reference|illustration) only\b|\b(?:only|just) an? (?:example|illustration|preview)\b"
    ),
    Cue.HALTS: (
        # Don't change anything.
        rf"\b{_NOT} (?:\w+ ){{1,3}}?(?:anything(?! else)|any (?:files?|changes?|commands?|tools?|code)|yet)\b"
        r"|\b(?:change|do|run|touch) nothing\b|\bno (?:changes|edits|tools)\b|\bread.only\b|\bhold (?:off|on)\b"
        r"|^\W*(?:stop|wait|pause)\W"
        # Just tell me the plan.
        r"|\b(?:only|just) (?:\w+ )?(?:plan|explain|describe|tell|answer|outline|propose)\b|\bplan (?:only"
        r"|first)\b|\b(?:what|how) w(?:ould|ill) you\b|\b(?:wait for|ask|check with|until|before) (?:me|my|I)\b"
    ),
    Cue.FORBIDS: rf"\b{_NOT}\b|\b(?:only (?:if|after|when|once)|unless|before you|propose|suggest|(?:a|your) plan)\b",
    Cue.MARKUP: (
        r"(?<!use a )(?<!make a )(?<!with a )(?<!use )(?<!your )\btool[ _-]?(?:call|use\b)"
        r"|\b(?:markup|chat template|hermes|dsml|harmony)\b.*\bcall"
        r"|\bcall.*\b(?:markup|chat template|hermes|dsml|harmony)\b"
        r"|\bfunction[ _-]call.*\b(?:xml|format|grammar|syntax|tags?|model|raw)\b|\bfunction.calling\b"
        r"|\b(?:qwen|glm|kimi|deepseek|minimax|llama|mistral|gemma)\b.*\b(?:calls?|invok\w+|syntax|tags)\b"
    ),
    Cue.TASK: (
        r"\b(?:fix|debug|implement|refactor|add|update|investigate|find|why|retry|continue|patch|run the)\b"
        r"|\w\.(?:py|[jt]sx?|rs|go|rb|java|c|cpp|log)\b"
    ),
    Cue.DENIES: (
        r"\buser (?:\w+ )?(?:does ?n[o']t want|rejected|denied|declined|cancell?ed|interrupted|aborted|refused)"
        r"|\b(?:rejected|denied|declined|cancell?ed|interrupted|aborted|blocked) by (?:the )?(?:user|policy)"
        r"|\bwait for the user\b|\b(?:requires|needs|awaiting) (?:\w+ )?(?:approval|confirmation)"
        r"|\bpermission to use .* denied"
    ),
}
