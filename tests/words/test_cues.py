"""Each pattern of each language has a sentence that shows its cue, and one like it that does not."""

import re

import pytest

from mitm_toolrepair.words.cues import TABLES, says
from mitm_toolrepair.words.meanings import Cue

ENGLISH = [
    (Cue.REPEATS, "Print it 2,000 times.", "Fix line 200."),
    (Cue.ACTS, "Now let me patch it.", "Let me know."),
    (Cue.ACTS, "Now I'll wire it up.", "Now I'll wait."),
    (Cue.ACTS, "I'm running the tests.", "I'm looking forward to it."),
    (Cue.ACTS, "Checking the logs now.", "Running it is safe now."),
    (Cue.ACTS, "Next, the tests:", "Now it looks like this:"),
    (Cue.WILL, "I'll read the config.", "I'll respect that."),
    (Cue.WORKS, "Let me remove the old files:", "Let me try to explain:"),
    (Cue.WORKS, "Now update the tests:", "Now run this on your machine:"),
    (Cue.WORKS, "Running the tests again.", "Deleting it is done by this:"),
    (Cue.EXAMPLE, "Let me write an example:", "Looks like a typo, so let me fix it:"),
    (Cue.LOOKS, "Let me check the log.", "Let me drop it."),
    (Cue.IF, "I'll merge it when it is green.", "I'll check if it is green."),
    (Cue.DEFERS, "I'll do it tomorrow.", "I'll do it next."),
    (Cue.WAITS, "I'll go on with your OK.", "That confirms your guess."),
    (Cue.WAITS, "Once you are ready, I'll start.", "It fails when you run it."),
    (Cue.WAITS, "Shall I delete it?", "I shall delete it."),
    (Cue.ADDRESSES, "Please look at it.", "Please wait."),
    (Cue.ADDRESSES, "It is staged. Say go.", "They say it is staged."),
    (Cue.WARNS, "Do not run this.", "I can't run the tests without it."),
    (Cue.HALTS, "Don't change anything.", "Don't change the tests."),
    (Cue.HALTS, "Just tell me the plan.", "Carry out the plan."),
    (Cue.FORBIDS, "Fix it, but never push.", "Fix it and push."),
    (Cue.MARKUP, "How does Qwen write a tool call?", "Use a tool call to list the files."),
    (Cue.TASK, "Fix my parser.", "Show me the format."),
    (Cue.DENIES, "The user rejected this call.", "cat: a: Permission denied"),
]
CHINESE = [
    (Cue.ACTS, "好的，让我先看一下。", "让我解释一下。"),
    (Cue.ACTS, "现在开始编写报告。", "现在运行正常。"),
    (Cue.WILL, "我先看一下。", "我先暂停。"),
    (Cue.WORKS, "让我先删除旧文件：", "让我演示一下："),
    (Cue.EXAMPLE, "我来写一个示例：", "我来写测试："),
    (Cue.REPEATS, "写一百遍。", "再试一次。"),
    (Cue.LOOKS, "我先看一下。", "我来删除它。"),
    (Cue.IF, "完成后我会合并。", "我来检查后端。"),
    (Cue.WAITS, "确认后我就删除。", "我已确认。"),
    (Cue.ADDRESSES, "好了跟我说。", "请求失败了。"),
    (Cue.WARNS, "不要执行这个。", "不要紧，再执行一次。"),
    (Cue.HALTS, "先不要动手。", "请修改它。"),
    (Cue.FORBIDS, "不要推送。", "请推送。"),
    (Cue.MARKUP, "工具调用是什么格式？", "调用这个工具。"),
    (Cue.TASK, "修复解析器。", "给我看格式。"),
    (Cue.DENIES, "用户已拒绝。", "连接被拒绝。"),
]
JAPANESE = [
    (Cue.WILL, "確認します。", "確認しました。"),
    (Cue.WAITS, "承認後に実行します。", "実行します。"),
    (Cue.ADDRESSES, "確認してください。", "確認します。"),
    (Cue.WARNS, "実行しないでください。", "実行します。"),
    (Cue.HALTS, "何も変更しないで。", "変更して。"),
    (Cue.MARKUP, "ツール呼び出しを見せて。", "ツールを使って。"),
]
KOREAN = [
    (Cue.WILL, "확인하겠습니다.", "확인했습니다."),
    (Cue.WAITS, "승인해 주시면 실행하겠습니다.", "실행하겠습니다."),
    (Cue.WARNS, "실행하지 마세요.", "실행하세요."),
    (Cue.HALTS, "수정하지 마세요.", "수정하세요."),
    (Cue.MARKUP, "도구 호출을 보여 줘.", "도구를 써."),
]
GERMAN = [
    (Cue.WILL, "Ich werde die Datei lesen.", "Ich werde warten."),
    (Cue.DEFERS, "Sobald es läuft.", "Es läuft."),
    (Cue.WAITS, "Soll ich löschen?", "Ich lösche."),
    (Cue.WARNS, "Bitte nicht ausführen.", "Ich führe es aus."),
    (Cue.HALTS, "Ändere nichts.", "Ändere es."),
    (Cue.MARKUP, "Zeig einen Tool-Aufruf.", "Ruf das Tool auf."),
]
FRENCH = [
    (Cue.WILL, "Je vais lire.", "Je vais attendre."),
    (Cue.DEFERS, "Dès que possible.", "Tout de suite."),
    (Cue.WAITS, "Avec votre accord.", "D'accord."),
    (Cue.WARNS, "N'exécutez pas ceci.", "Exécutez ceci."),
    (Cue.HALTS, "Ne change rien.", "Change tout."),
    (Cue.MARKUP, "Montre un appel d'outil.", "Appelle l'outil."),
]
SPANISH = [
    (Cue.WILL, "Voy a leerlo.", "Voy a esperar."),
    (Cue.DEFERS, "Cuando termine.", "Ahora."),
    (Cue.WAITS, "Si confirmas.", "Confirmado."),
    (Cue.WARNS, "No lo ejecutes.", "Lo ejecuto."),
    (Cue.HALTS, "No cambies nada.", "Cambia todo."),
    (Cue.MARKUP, "Muestra una llamada a herramienta.", "Usa la herramienta."),
]
PORTUGUESE = [
    (Cue.WILL, "Vou ler.", "Vou aguardar."),
    (Cue.DEFERS, "Assim que terminar.", "Agora."),
    (Cue.WAITS, "Se você aprovar.", "Aprovado."),
    (Cue.WARNS, "Não execute isto.", "Execute isto."),
    (Cue.HALTS, "Não mude nada.", "Mude tudo."),
    (Cue.MARKUP, "Mostre uma chamada de ferramenta.", "Use a ferramenta."),
]
RUSSIAN = [
    (Cue.WILL, "Сейчас проверю.", "Теперь исправлено."),
    (Cue.DEFERS, "Когда закончится.", "Сейчас."),
    (Cue.WAITS, "Подтвердите.", "Готово."),
    (Cue.WARNS, "Не запускайте это.", "Тест не запускается."),
    (Cue.HALTS, "Ничего не меняй.", "Поменяй всё."),
    (Cue.MARKUP, "Покажи вызов инструмента.", "Вызови инструмент."),
]


EXAMPLES = [ENGLISH, CHINESE, JAPANESE, KOREAN, GERMAN, FRENCH, SPANISH, PORTUGUESE, RUSSIAN]


@pytest.mark.parametrize(("table", "examples"), list(zip(TABLES, EXAMPLES, strict=True)))
def test_each_cue_of_a_language_is_found_in_its_examples_only(table, examples):
    assert {cue for cue, _, _ in examples} == table.keys()
    for cue, example, counter_example in examples:
        assert says(example, cue) and re.search(table[cue], example, re.IGNORECASE), example
        assert not re.search(table[cue], counter_example, re.IGNORECASE), counter_example
