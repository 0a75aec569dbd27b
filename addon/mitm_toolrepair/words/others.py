"""The tables for other languages, which hold only their commonest phrases."""

from .meanings import Cue

_ZH_LOOK = "看|查|检查|檢查|读|讀|搜索|分析|验证"
_ZH_WORK = f"{_ZH_LOOK}|运行|執行|执行|修|创建|更新|编写|写|添加|测试|安装|实现|删除"
_ZH_DO = f"{_ZH_WORK}|生成|处理|调用|尝试|获取|把|用|继续|开始"
_ZH_OPENING = "^(?:好的?|现在|現在|接下来|接下來|下面|首先|那么|[，, ])*"

CHINESE = {
    Cue.ACTS: (
        rf"{_ZH_OPENING}(?:让我|讓我|我们?(?:现在|現在|马上|这就|来|來))(?!们?先?(?:不|等|知道|解释|总结|说明|暂停))"
        rf"|^(?:好的?[，,])?(?:正在|现在|現在|接下来|马上|先|开始|继续)[，,]?(?:我们?)?[来先再]?(?:重新)?(?:{_ZH_DO})"
        r"(?!.*(?:了|完成|通过|正常)\W*$)"
    ),
    Cue.WILL: rf"{_ZH_OPENING}我们?(?:先|将|將|会|需要|要|去|再|继续|开始).{{0,6}}?(?:{_ZH_DO})",
    Cue.WORKS: (
        rf"{_ZH_OPENING}(?:让我|讓我|我们?|正在|现在|現在|接下来)[，,]?(?:先|再|来|來|将|將|会|需要|要|去|现在|重新|继续|开始)*"
        rf"(?:{_ZH_WORK})"
    ),
    Cue.EXAMPLE: "例|演示|示范|格式|[这這][样樣]",
    Cue.REPEATS: r"(?:\d\d|[百千万]) ?[次遍行]",
    Cue.LOOKS: _ZH_LOOK,
    Cue.IF: "如果|若|一旦|等|[后後](?:[，,再我])|稍后|下次|的话",
    Cue.WAITS: "(?:如果|等待?|需要|[请請])[你您]|(?:确认|同意|批准)[后後]|(?:要我|是否).*[？?]",
    Cue.ADDRESSES: '告诉我|跟我说|回复我?[“「"]|[请請](?!求|稍)',
    Cue.WARNS: r"(?:不要|请勿|不[会會能]|拒绝)(?:执行|運行|运行|调用)|仅供参考",
    Cue.HALTS: "(?:不要|别|不用).{0,4}(?:任何|动手|执行|修改|改动)|先不要|先别|只.{0,6}(?:计划|方案|解释)|等我",
    Cue.FORBIDS: "不要|禁止|不得|除非",
    Cue.MARKUP: "(?:工具|函数)(?:调用|調用|呼叫)",
    Cue.TASK: "修复|实现|调试|排查|为什么",
    Cue.DENIES: "用户.{0,4}(?:拒绝|取消)",
}

JAPANESE = {
    Cue.WILL: "(?:確認|実行|修正|作成|検索|読み|読み込み|見てみ|調べ)(?:し|してみ)?ま(?:す|しょう)[。:：]?$",
    Cue.WAITS: "いただ[けき]|よろし|承認|でき次第|たら",
    Cue.ADDRESSES: "ください",
    Cue.WARNS: "実行(?:しません|しないで|できません)",
    Cue.HALTS: "ないで",
    Cue.MARKUP: "(?:ツール|関数)(?:呼び出し|コール)",
}

KOREAN = {
    Cue.WILL: r"(?:확인|실행|수정|읽어)(?:해 ?)?(?:보|하)겠습니다\W*$",
    Cue.WAITS: "시면|승인|주세요",
    Cue.WARNS: "실행하지 (?:않|마)",
    Cue.HALTS: "지 마",
    Cue.MARKUP: "(?:도구|툴|함수) ?호출",
}

GERMAN = {
    Cue.WILL: (
        r"^(?:(?:jetzt|nun|zuerst|als nächstes) )?(?:lass mich|ich werde|werde ich) (?!.*\b(?:nicht|warten|wissen)\b)"
    ),
    Cue.DEFERS: r"\b(?:wenn|sobald|falls|nach|danach|später)\b",
    Cue.WAITS: r"\b(?:soll ich|bestätig|freigabe|zustimmung|bescheid)",
    Cue.WARNS: r"\bnicht (?:\w+ ){0,4}aus(?:führen)?\b",
    Cue.HALTS: r"\bnichts\b|\bnoch nicht\b",
    Cue.MARKUP: "(?:tool|werkzeug|funktions)-?aufruf",
}

FRENCH = {
    Cue.WILL: r"^(?:(?:maintenant|d'abord),? )?(?:je vais|laissez?-moi) (?!attendre|expliquer|vous)",
    Cue.DEFERS: r"\b(?:si|dès|quand|lorsque|après|une fois)\b",
    Cue.WAITS: r"\b(?:dois-je|(?:votre|ton) (?:accord|feu vert)|confirmez)\b",
    Cue.WARNS: r"\bn(?:'|e )(?:vais pas )?exécut",
    Cue.HALTS: r"\bne \w+ rien\b",
    Cue.MARKUP: r"appels? d(?:'outil|e fonction)",
}

SPANISH = {
    Cue.WILL: r"^(?:(?:ahora|primero),? )?(?:voy a|déjame) (?!esperar|explicar|saber)",
    Cue.DEFERS: r"\b(?:si|cuando|en cuanto|una vez|después|tras)\b",
    Cue.WAITS: r"\b(?:quieres que|confirm(?:a|as|es)\b|[ts]u (?:aprobación|confirmación))",
    Cue.WARNS: r"\bno (?:lo )?(?:voy a |puedo )?ejecut",
    Cue.HALTS: r"\bno \w+ nada\b",
    Cue.MARKUP: r"llamadas? (?:a|de) (?:\w+ )?(?:herramienta|funci)",
}

PORTUGUESE = {
    Cue.WILL: r"^(?:(?:agora|primeiro),? )?vou (?!esperar|explicar|aguardar)",
    Cue.DEFERS: r"\b(?:se|quando|assim que|depois|após)\b",
    Cue.WAITS: r"\b(?:quer que|você (?:aprovar|confirmar)|sua (?:aprovação|confirmação))",
    Cue.WARNS: r"\bnão (?:vou |posso )?execut",
    Cue.HALTS: r"\bnão \w+ nada\b",
    Cue.MARKUP: r"chamadas? de (?:ferramenta|funç)",
}

RUSSIAN = {
    Cue.WILL: (
        r"^(?:сейчас|теперь|сначала|давайте) (?:я )?"
        r"(?:провер|посмотр|прочита|откро|запу[щс]|исправ|созда)\w{0,2}[юум]\b"
    ),
    Cue.DEFERS: r"\b(?:если|когда|после|как только)\b",
    Cue.WAITS: r"подтверди|подтверждени|согласи",
    Cue.WARNS: r"\bне (?:буду |стану |могу )?(?:запу[сщ]|выполн)(?!\w*с[ья])",
    Cue.HALTS: r"\bничего не\b",
    Cue.MARKUP: r"вызов[аы]? (?:инструмент|функци)",
}
