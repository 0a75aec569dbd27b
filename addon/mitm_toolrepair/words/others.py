"""The tables for other languages, which hold only their commonest phrases."""

from .rows import Cue, Row

_ZH_LOOK = "看|查|检查|檢查|读|讀|搜索|分析|验证"
_ZH_WORK = f"{_ZH_LOOK}|运行|執行|执行|修|创建|更新|编写|写|添加|测试|安装|实现|删除"
_ZH_DO = f"{_ZH_WORK}|生成|处理|调用|尝试|获取|把|用|继续|开始"
_ZH_OPENING = "^(?:好的?|现在|現在|接下来|接下來|下面|首先|那么|[，, ])*"

CHINESE = (
    Row(
        Cue.ACTS,
        rf"{_ZH_OPENING}(?:让我|讓我|我们?(?:现在|現在|马上|这就|来|來))(?!们?先?(?:不|等|知道|解释|总结|说明|暂停))",
        "好的，让我先看一下。",
        "让我解释一下。",
    ),
    Row(
        Cue.ACTS,
        rf"^(?:好的?[，,])?(?:正在|现在|現在|接下来|马上|先|开始|继续)[，,]?(?:我们?)?[来先再]?(?:重新)?(?:{_ZH_DO})"
        r"(?!.*(?:了|完成|通过|正常)\W*$)",
        "现在开始编写报告。",
        "现在运行正常。",
    ),
    Row(
        Cue.WILL,
        rf"{_ZH_OPENING}我们?(?:先|将|將|会|需要|要|去|再|继续|开始).{{0,6}}?(?:{_ZH_DO})",
        "我先看一下。",
        "我先暂停。",
    ),
    Row(
        Cue.WORKS,
        rf"{_ZH_OPENING}(?:让我|讓我|我们?|正在|现在|現在|接下来)[，,]?(?:先|再|来|來|将|將|会|需要|要|去|现在|重新|继续|开始)*"
        rf"(?:{_ZH_WORK})",
        "让我先删除旧文件：",
        "让我演示一下：",
    ),
    Row(Cue.EXAMPLE, "例|演示|示范|格式|[这這][样樣]", "我来写一个示例：", "我来写测试："),
    Row(Cue.REPEATS, r"(?:\d\d|[百千万]) ?[次遍行]", "写一百遍。", "再试一次。"),
    Row(Cue.LOOKS, _ZH_LOOK, "我先看一下。", "我来删除它。"),
    Row(Cue.IF, "如果|若|一旦|等|[后後](?:[，,再我])|稍后|下次|的话", "完成后我会合并。", "我来检查后端。"),
    Row(
        Cue.WAITS,
        "(?:如果|等待?|需要|[请請])[你您]|(?:确认|同意|批准)[后後]|(?:要我|是否).*[？?]",
        "确认后我就删除。",
        "我已确认。",
    ),
    Row(Cue.ADDRESSES, '告诉我|跟我说|回复我?[“「"]|[请請](?!求|稍)', "好了跟我说。", "请求失败了。"),
    Row(
        Cue.WARNS,
        r"(?:不要|请勿|不[会會能]|拒绝)(?:执行|運行|运行|调用)|仅供参考",
        "不要执行这个。",
        "不要紧，再执行一次。",
    ),
    Row(
        Cue.HALTS,
        "(?:不要|别|不用).{0,4}(?:任何|动手|执行|修改|改动)|先不要|先别|只.{0,6}(?:计划|方案|解释)|等我",
        "先不要动手。",
        "请修改它。",
    ),
    Row(Cue.FORBIDS, "不要|禁止|不得|除非", "不要推送。", "请推送。"),
    Row(Cue.MARKUP, "(?:工具|函数)(?:调用|調用|呼叫)", "工具调用是什么格式？", "调用这个工具。"),
    Row(Cue.TASK, "修复|实现|调试|排查|为什么", "修复解析器。", "给我看格式。"),
    Row(Cue.DENIES, "用户.{0,4}(?:拒绝|取消)", "用户已拒绝。", "连接被拒绝。"),
)

JAPANESE = (
    Row(
        Cue.WILL,
        "(?:確認|実行|修正|作成|検索|読み|読み込み|見てみ|調べ)(?:し|してみ)?ま(?:す|しょう)[。:：]?$",
        "確認します。",
        "確認しました。",
    ),
    Row(Cue.WAITS, "いただ[けき]|よろし|承認|でき次第|たら", "承認後に実行します。", "実行します。"),
    Row(Cue.ADDRESSES, "ください", "確認してください。", "確認します。"),
    Row(Cue.WARNS, "実行(?:しません|しないで|できません)", "実行しないでください。", "実行します。"),
    Row(Cue.HALTS, "ないで", "何も変更しないで。", "変更して。"),
    Row(Cue.MARKUP, "(?:ツール|関数)(?:呼び出し|コール)", "ツール呼び出しを見せて。", "ツールを使って。"),
)

KOREAN = (
    Row(Cue.WILL, r"(?:확인|실행|수정|읽어)(?:해 ?)?(?:보|하)겠습니다\W*$", "확인하겠습니다.", "확인했습니다."),
    Row(Cue.WAITS, "시면|승인|주세요", "승인해 주시면 실행하겠습니다.", "실행하겠습니다."),
    Row(Cue.WARNS, "실행하지 (?:않|마)", "실행하지 마세요.", "실행하세요."),
    Row(Cue.HALTS, "지 마", "수정하지 마세요.", "수정하세요."),
    Row(Cue.MARKUP, "(?:도구|툴|함수) ?호출", "도구 호출을 보여 줘.", "도구를 써."),
)

GERMAN = (
    Row(
        Cue.WILL,
        r"^(?:(?:jetzt|nun|zuerst|als nächstes) )?(?:lass mich|ich werde|werde ich) (?!.*\b(?:nicht|warten|wissen)\b)",
        "Ich werde die Datei lesen.",
        "Ich werde warten.",
    ),
    Row(Cue.DEFERS, r"\b(?:wenn|sobald|falls|nach|danach|später)\b", "Sobald es läuft.", "Es läuft."),
    Row(Cue.WAITS, r"\b(?:soll ich|bestätig|freigabe|zustimmung|bescheid)", "Soll ich löschen?", "Ich lösche."),
    Row(Cue.WARNS, r"\bnicht (?:\w+ ){0,4}aus(?:führen)?\b", "Bitte nicht ausführen.", "Ich führe es aus."),
    Row(Cue.HALTS, r"\bnichts\b|\bnoch nicht\b", "Ändere nichts.", "Ändere es."),
    Row(Cue.MARKUP, "(?:tool|werkzeug|funktions)-?aufruf", "Zeig einen Tool-Aufruf.", "Ruf das Tool auf."),
)

FRENCH = (
    Row(
        Cue.WILL,
        r"^(?:(?:maintenant|d'abord),? )?(?:je vais|laissez?-moi) (?!attendre|expliquer|vous)",
        "Je vais lire.",
        "Je vais attendre.",
    ),
    Row(Cue.DEFERS, r"\b(?:si|dès|quand|lorsque|après|une fois)\b", "Dès que possible.", "Tout de suite."),
    Row(Cue.WAITS, r"\b(?:dois-je|(?:votre|ton) (?:accord|feu vert)|confirmez)\b", "Avec votre accord.", "D'accord."),
    Row(Cue.WARNS, r"\bn(?:'|e )(?:vais pas )?exécut", "N'exécutez pas ceci.", "Exécutez ceci."),
    Row(Cue.HALTS, r"\bne \w+ rien\b", "Ne change rien.", "Change tout."),
    Row(Cue.MARKUP, r"appels? d(?:'outil|e fonction)", "Montre un appel d'outil.", "Appelle l'outil."),
)

SPANISH = (
    Row(
        Cue.WILL,
        r"^(?:(?:ahora|primero),? )?(?:voy a|déjame) (?!esperar|explicar|saber)",
        "Voy a leerlo.",
        "Voy a esperar.",
    ),
    Row(Cue.DEFERS, r"\b(?:si|cuando|en cuanto|una vez|después|tras)\b", "Cuando termine.", "Ahora."),
    Row(
        Cue.WAITS,
        r"\b(?:quieres que|confirm(?:a|as|es)\b|[ts]u (?:aprobación|confirmación))",
        "Si confirmas.",
        "Confirmado.",
    ),
    Row(Cue.WARNS, r"\bno (?:lo )?(?:voy a |puedo )?ejecut", "No lo ejecutes.", "Lo ejecuto."),
    Row(Cue.HALTS, r"\bno \w+ nada\b", "No cambies nada.", "Cambia todo."),
    Row(
        Cue.MARKUP,
        r"llamadas? (?:a|de) (?:\w+ )?(?:herramienta|funci)",
        "Muestra una llamada a herramienta.",
        "Usa la herramienta.",
    ),
)

PORTUGUESE = (
    Row(Cue.WILL, r"^(?:(?:agora|primeiro),? )?vou (?!esperar|explicar|aguardar)", "Vou ler.", "Vou aguardar."),
    Row(Cue.DEFERS, r"\b(?:se|quando|assim que|depois|após)\b", "Assim que terminar.", "Agora."),
    Row(
        Cue.WAITS,
        r"\b(?:quer que|você (?:aprovar|confirmar)|sua (?:aprovação|confirmação))",
        "Se você aprovar.",
        "Aprovado.",
    ),
    Row(Cue.WARNS, r"\bnão (?:vou |posso )?execut", "Não execute isto.", "Execute isto."),
    Row(Cue.HALTS, r"\bnão \w+ nada\b", "Não mude nada.", "Mude tudo."),
    Row(Cue.MARKUP, r"chamadas? de (?:ferramenta|funç)", "Mostre uma chamada de ferramenta.", "Use a ferramenta."),
)

RUSSIAN = (
    Row(
        Cue.WILL,
        r"^(?:сейчас|теперь|сначала|давайте) (?:я )?"
        r"(?:провер|посмотр|прочита|откро|запу[щс]|исправ|созда)\w{0,2}[юум]\b",
        "Сейчас проверю.",
        "Теперь исправлено.",
    ),
    Row(Cue.DEFERS, r"\b(?:если|когда|после|как только)\b", "Когда закончится.", "Сейчас."),
    Row(Cue.WAITS, r"подтверди|подтверждени|согласи", "Подтвердите.", "Готово."),
    Row(
        Cue.WARNS,
        r"\bне (?:буду |стану |могу )?(?:запу[сщ]|выполн)(?!\w*с[ья])",
        "Не запускайте это.",
        "Тест не запускается.",
    ),
    Row(Cue.HALTS, r"\bничего не\b", "Ничего не меняй.", "Поменяй всё."),
    Row(Cue.MARKUP, r"вызов[аы]? (?:инструмент|функци)", "Покажи вызов инструмента.", "Вызови инструмент."),
)
