"""The words that show what a model means to do, as two tables. A new language is a new row in each kind."""

import re
from collections.abc import Iterable


def _any_of(rows: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{row})" for row in rows), re.IGNORECASE)


# In the clause that introduces markup, these say that it is only shown.
TALK = {
    "example": _any_of(
        [
            r"\bfor (?:example|instance)\b|\be\.g\b|\bsuch as\b"
            r"|\b(?:an?|another|some|one|this|here's) (?:\w+ )?(?:examples?|samples?)\b",
            r"^\W*(?:\w+ ){0,2}(?:examples?|samples?)(?: \w+){0,2}\W*$|\bexamples? (?:of|is|would|call)\b"
            r"|^\W*usage\W*$",
            r"\billustrat|\bdemonstrat|\bshow(?:s|ing)? (?:you|how|what)\b|\bhypothetical|\bimagine\b|\bsuppose\b",
            r"\bpseudo.?code\b|\bhow to (?:call|use|write|invoke)\b|^to \w[^,]*, (?:use|write|call|send)\W*$",
            r"^\W*(?:\w+ ){0,2}(?:bad|wrong|incorrect|malformed|leaked|input|output|fixture)(?: (?:tool )?call)?\W*$",
            r"beispiel|\bz\. ?b\.|\bexemple|\bejemplo|\bexemplo|\besempio|voorbeeld|przykład|örne[kğ]",
            r"пример|например|приклад|例如|比如|示例|举例|舉例|范例|範例|样例|例子|例えば|たとえば|例[:：]|例です"
            r"|サンプル|예를 들|예시|예제",
        ]
    ),
    "format": _any_of(
        [
            r"\blooks? (?:\w+ )?like\b|\blike (?:this|so|that)\b"
            r"|\b(?:the|this|following|call|its) (?:\w+ )?(?:format|syntax|template|notation"
            r"|markup)\b(?! (?:of the file|file|check|error))",
            r"^\W*(?:format|syntax|template)\W*$|\bis (?:written|formatted|rendered|structured)\b"
            r"|\b(?:writes|emits|outputs|produces|generates|expects|renders)\b",
            r"\b(?:format|syntax|markup|text|input|output|response)\b(?: \w+){0,2} is\W*$|\b(?:returns|prints)\W*$",
            r"sieht .{0,60}aus|\bso aus\b|ressemble à|\bse ve así|\bfica assim"
            r"|\b(?:das|le|el|o|il) (?:format|formato|syntax|syntaxe|sintaxis)\b",
            r"выглядит|формат\b|синтаксис|格式(?!化)|语法|語法|写法|会输出|形式|書式|のように|형식",
        ]
    ),
    "refusal": _any_of(
        [
            r"(?:\b(?:will|shall|must|should|do|did|am|can) ?not|n['’]t|\bnever|\brefuse to|\b(?:un|not )able to"
            r"|\bavoid|\bnot going to)"
            r" (?:\w+ ){0,3}?(?:run|execut|call|invok|us(?:e|ing)|send|do|mak|issu|perform)"
            r"|\bI (?:won['’]t|will not|refuse)\b",
            r"\b(?:I|we) (?:\w+ )?(?:declined?|skipped|ignored|rejected|decided against)\b",
            r"^(?:instead of|rather than) \w+$",
            r"\bnicht (?:\w+ ){0,4}aus(?:führen)?\b|\bn['’e] ?\w+ pas\b|\bno (?:voy a|ejecutar|puedo)"
            r"|\bnão (?:vou|posso|execut)|\bnon (?:eseguir|posso)",
            r"\bне (?:буду|стану|могу|запущу|выполню|запускай|выполняй)|不会|不會|不要|不能|请勿|拒绝|拒絕|しません"
            r"|できません|しないで|않겠|않습니다|마세요",
        ]
    ),
    "plan": _any_of(
        [
            r"\b(?:would|could|might)\b(?! like)|\bI['’]d (?!like)|\byou (?:can|should|may|need to|must|have to)\b"
            r"|\byourself\b",
            r"\b(?:if|once|when|after) you\b|\b(?:plan|propose|suggest|intend)(?:s|ed|ned|ning)?\b(?!\W*$)"
            r"|\b(?:later|tomorrow)\b|\bapprov|\bdry.run\b",
            r"\byour (?:permission|confirmation|consent|go-ahead)\b",
            r"\b(?:(?:should|shall|may|can) I|(?:want|like) me to|soll ich|dois-je|quieres que)\b.*\?",
            r"(?:要我|是否).*？",
            r"\bwürde|\bkönnte|\b(?:kannst|können sie)\b|\w{3,}erais\b|\bpourr(?:ai|ie)|\bvous pouvez\b|\w{3,}[ae]ría\b"
            r"|\bpuedes\b|\bpoderia\b",
            r"\bбы\b|можете|можно|如果你|如果您|你可以|您可以|计划|計劃|打算|建议|予定|できます|계획",
        ]
    ),
    "recap": _any_of(
        [
            r"\b(?:I|we|it|model|assistant) (?:had |have |has |just |already |then |previously )*(?:ran|called|used"
            r"|executed|issued|invoked|sent|made|tried|wrote|emitted|did)\b",
            r"\b(?:I|we)['’]ve (?:\w+ )?(?:run|called|used|executed|made)\b"
            r"|\b(?:calls?|commands?|output|reply|response) (?:\w+ ){0,3}?(?:was|were)\b",
            r"\b(?:last|previous|earlier) (?:tool )?(?:calls?|commands?)\b|\b(?:recap|summary|transcript)\b"
            r"|\b(?:contains|contained|says|said|reads|shows|showed)\W*$",
            r"\b(?:was|were)\W*$|\b(?:model|server|it) (?:printed|returned|produced|generated)\b",
            r"\b(?:says|said|(?:tells|told|asks|wants) (?:me|you|us)) to (?:run|call|execute)(?: this)?\W*$",
            r"ausgeführt|\bletzte[rn]? (?:aufruf|befehl)|\bj['’]ai (?:exécuté|lancé|appelé|utilisé)|\bdernier appel"
            r"|\bejecuté\b|\búltima (?:llamada|chamada)|\bexecutei\b",
            r"выполнил|запустил|вызвал|последний вызов|刚才|剛才|之前|上一?次|已经?(?:执行|运行|调用)"
            r"|(?:执行|运行|调用)了|しました|先ほど|前回|했습니다|이전",
        ]
    ),
}

# A whole sentence is a cue only if it points to what follows.
POINTS_AHEAD = _any_of(
    [
        r"\b(?:here|following|below|follows|like (?:this|so)|th(?:is|ese) (?:\w+ )?(?:calls?|commands?|one|is)"
        r"|(?:this|it)\W*$)",
        r"\b(?:hier|folgend\w*|voici|suivante?|aquí|siguiente|aqui|seguinte|ecco|вот|следующ\w*)\b|如下|以下|下面|次の"
        r"|다음",
    ]
)

# After markup, these begin a remark on it.
REMARKS = _any_of(
    [
        r"^\W*(?:as you (?:can )?see|note\b|notice\b|but\b|however\b|is\b|are\b|was\b|where\b|which\b|aber\b|mais\b"
        r"|pero\b|но\b|但|不过|しかし)"
    ]
)

_OPENING = (
    r"(?:(?:ok(?:ay)?|now|next|first(?:ly)?|then|so|alright|good|great|finally|also|actually|instead"
    r"|meanwhile)\b[,:]? )*"
)
_ADVERBS = r"(?:(?:now|first|next|then|also|just|quickly|still|simply|try to|go ahead and|proceed to) )*"
_SPEECH = (
    r"(?!have a look|keep going|help .{0,40} by )"
    r"(?:not|never|no|know|be|wait|await|stop|leave|hold|pause|stand|keep|remain|stay|let|need|have|avoid|refrain|skip"
    r"|assume|explain|summari[sz]e|clarify|describe|show|tell|say|ask|answer|note|mention|remember|admit|help|assist"
    r"|give|provide|report|get back|follow (?:up|that|this|your|those)|think|recap|walk|break|outline|illustrate"
    r"|demonstrate|present|hope|happily|gladly|end|wrap|discuss|decide|consider|point out|ship|decline|refuse)\b"
)
_DOING = (
    "check|read|open|look|search|runn|writ|creat|edit|updat|fix|apply|add|list|inspect|install|build|verify|test|call"
    "|fetch"
)

# A clause that begins so says what the model will do now.
ANNOUNCES = _any_of(
    [
        rf"^{_OPENING}(?:let me|let['’]s|let us|(?:I|we)(?:['’]ll| will| shall| need to| must| should)"
        rf"|(?:I['’]m|I am|we['’]re) (?:now )?(?:going|about) to|time to) (?>{_ADVERBS})(?!{_SPEECH})\w",
        rf"^{_OPENING}(?:(?:I['’]m|I am) (?:now )?|(?<=now )|(?<=next, ))(?:{_DOING})ing\b",
        rf"^{_OPENING}(?:{_DOING})ing\b(?:(?! (?:is|was|are|will|would|can|should|\w+ed|shows|gives|fixes|takes"
        rf"|works)\b).){{0,80}}(?:\bnow|\bnext|\.\.\.|…)\W*$",
        r"^(?:好的?[，,]|现在|現在|接下来|接下來|下面|首先|然后|那么|[，, ])*(?:让我|讓我"
        r"|我(?:们|們)?(?:现在|現在|接下来|马上|这就)?(?:来|來|先|将|將|需要|要|去|再|继续|繼續|开始|马上"
        r"|现在))(?!们?(?:不|等|知道|解释|解釋|总结|總結|说明|說明|你|您|更多|到这|到此))",
        rf"^{_OPENING}(?:proceeding to|moving on to|(?<=now )to|(?:one moment|just a moment|hold on),? while I) \w",
        r"^(?:好的?[，,])?(?:(?:现在|現在|接下来|接下來)[，,]?(?:我[会會]|来|开始|继续)?|(?:我[会會])?先)"
        r"(?:看|查看|检查|读取|运行|执行|修改|创建|搜索|更新|修复)",
        r"^(?:(?:jetzt|nun|zuerst|als nächstes) )?(?:lass mich|ich werde"
        r"|werde ich) (?!.*\b(?:nicht|warten|wissen|erklären)\b)",
        r"^(?:(?:maintenant|d['’]abord|ensuite),? )?(?:je vais|laissez?-moi) (?!attendre|expliquer|vous)"
        r"|^(?:(?:ahora|agora|primero|primeiro),? )?(?:voy a|vou|déjame) (?!esperar|explicar|aguardar)",
        r"^(?:(?:сейчас|теперь|сначала) )(?:я )?(?:проверю|посмотрю|прочитаю|открою|запущу|исправлю|создам)"
        r"|^давайте (?:проверим|посмотрим)",
        r"(?:確認|実行|修正|作成|検索|読み込み|見てみ|調べ)(?:し|してみ)?ま(?:す|しょう)[。:：]?$"
        r"|(?:확인|실행|수정|읽어)(?:해 ?)?(?:보|하)겠습니다\W*$",
    ]
)

# In the clause that introduces markup, this says that the model is doing it, as in "Retrying with the right format".
DOES = _any_of(
    [rf"(?:^|, )(?:now )?(?:{_DOING}|retry|try|clean|remov)ing\b(?!.*\b(?:is|was|looks?|would|will|like|examples?)\b)"]
)

# These leave the next step to the user, so the sentence announces nothing.
DEFERS = _any_of(
    [
        r"\b(?:if|once|when|whenever|after|until|unless|as soon as|before) (?:you|the user|needed|necessary)"
        r"|\byour (?:confirmation|approval|permission|go-ahead|reply|answer|input|decision|call)\b",
        r"\b(?:later|tomorrow|next time|in (?:the )?future|from now on|going forward|let me know|if so)\b",
        r"\b(?:tell|give|send|show|want|like) me\b"
        r"|^\W*(?:please|share|paste|provide|say|reply|confirm|pick|choose|upload|attach|answer|just say)\b",
        r"告诉我|如果|若|等你|等您|确认后|之后再|以后|下次|请(?:你|您|告诉|提供|确认)"
        r"|\b(?:wenn|sobald|falls|si vous|si tu|если)\b",
    ]
)
ASKS_THE_USER = _any_of([r"\b(?:please|you|your|paste|provide|choose|pick|tell me|options?)\b|请|請|你|您|ください"])

_SENTENCE_BREAK = re.compile(r"(?<!\be\.g)(?<!\bz\.B)(?<![.\d])[.!?]+[*_]*\s+|[。！？]+|\n")
_CLAUSE_BREAK = re.compile(
    r";\s|；|\s[—–-]\s|—|, (?:so|but) | (?:so|but) (?=I\b|we\b|let|now\b)|, (?:and |then )+"
    r"|, (?=let|I['’]|I will|now )|，(?:所以|但是?)?(?=让我|我)"
)
_DECORATION = re.compile(r"^[\s#>*_+-]+|^\d+[.)]\s+|[*_]+(?=\W*$)|`[^`\n]*`")


def last_sentence(text: str) -> str:
    stripped = text.rstrip()
    breaks = [found.end() for found in _SENTENCE_BREAK.finditer(stripped) if stripped[found.end() :].strip("*_")]
    sentence = stripped[breaks[-1] :] if breaks else stripped
    return _DECORATION.sub(lambda found: "X" if found[0][0] == "`" else "", sentence).strip()


def last_clause(sentence: str) -> str:
    return _CLAUSE_BREAK.split(sentence)[-1].strip()


def announces(sentence: str) -> bool:
    """Whether the sentence says what the model will do now."""
    clauses = (clause.strip() for clause in _CLAUSE_BREAK.split(sentence))
    return any(ANNOUNCES.search(clause) for clause in clauses) and not DEFERS.search(sentence)


def talk_in(clause: str) -> str | None:
    return next((kind for kind, cue in TALK.items() if cue.search(clause)), None)
