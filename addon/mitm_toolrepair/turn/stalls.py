"""Recognises a reply that would stop the agent: it has no usable call, or it never ends."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from ..common.settings import Settings
from ..leaks.intent import asks_about_markup
from ..leaks.ledger import Gate
from ..words import cues
from ..words.cues import ends_of, says
from ..words.meanings import Cue
from .call_repair import Checked, Condition
from .channel import Channel, Range
from .markup import Settled
from .model import TEXT, Call, FinishReason, Latest, Past, Request, Stall, StallKind

_MOST_NAMES = 200
_THOUGHT = re.compile(r"(?s)\A.*</think(?:ing)?>|<think(?:ing)?>.*\Z")

CUT_OFF = Stall(
    StallKind.CUT_OFF,
    "The reply ended inside a tool call, so the call was not run. If it was too long, write it in smaller parts.",
)
UNREADABLE = Stall(StallKind.UNUSABLE, "A tool call in the reply could not be read, so it was not run.")
UNANNOUNCED = Stall(
    StallKind.UNANNOUNCED,
    "The reply held a tool call as text, which was not run. If it was meant to run, send that call again, with no "
    "other words. If it was only shown, or is for later, send no call.",
)
LOOP = Stall(StallKind.LOOP, "The model keeps making the same tool calls, with the same results.")
RUNAWAY = Stall(StallKind.RUNAWAY, "The reply repeated itself without end, so it was cut.")
_CALL_SHAPED = Stall(
    StallKind.CALL_SHAPED,
    "The reply ended in text that looks like a tool call, so nothing was run. If a call was meant, make it as a tool "
    "call. If not, send none.",
)
_NO_ARGUMENTS = "A tool call in the reply had none of the arguments that the tool requires, so it was not run."
# By the last character of a text, the way in which its JSON or its element begins.
_OPENERS = {"}": r'\{\s*"', "]": r"\[\s*\{", ">": r"<[\w|｜]"}
_EMPTY_ELEMENT = re.compile(r"<([\w:.-]+)\s*(?:/>|>\s*</\1>)")
_NAME_IN_JSON = re.compile(r'"([\w.:-]+)"')
_NAME_IN_A_TAG = re.compile(r"""[<=>:]["']?([\w.-]+)(?=["'<>/]|\s+[\w-]+=|\s*/?>)""")
_LOOK_BACK = 2000
_START_OF_A_RESULT = 500  # An agent's verdict stands there. Further on, the words are a file's.
_CODE = re.compile(r"(?ms)^[ \t]*+(`{3,}+|~{3,}+).*?(?:^[ \t]*+\1|\Z)")
_SET_APART = re.compile(r"\s*(?:[-*+>|]|\d+[.)])\s|    |\t")  # In a list, a table, a quote or code.
_SEQUEL = re.compile(r"(?:then|after that|然后)", re.IGNORECASE)
_QUESTION = re.compile(r"[?？][*_)\s]*$")
_THE_USER = re.compile(r"\byour?\b|[你您]", re.IGNORECASE)
_PERSON = re.compile(r"\b(?:you|your|I|we|me)\b|[你您我]", re.IGNORECASE)
# One passage must fill so many characters. An answer may hold a grid or a table.
_IN_ANSWER, _IN_REASONING = 12_000, 8_000
_FEWEST_REPEATS = 4
_IN_A_FENCE = 10 * _IN_ANSWER  # Data is regular by nature.
_MOST_COPIES = 2  # Of one call, in a reply that was cut off.
_FEWEST_STALE_CALLS = 200  # In a row, none of which is new, before a reply is taken to have no end.


def words_in(text: str) -> str:
    """Gives the words of a text that no scanner has read."""
    return _THOUGHT.sub("", text).strip() if "think" in text else text.strip()


def find_stall(
    request: Request, reason: FinishReason | None, natives: list[Checked], markup: Settled, words: str, has_worked: bool
) -> Stall | None:
    """Judges a reply with no usable call. `words` is its answer, without reasoning and failed markup.

    `has_worked`: the model has written something, so that its allowance was not simply too small to begin.
    """
    if reason is FinishReason.REFUSED or request.allowed == frozenset():
        return None
    if broken := _broken_call(request, natives, markup):
        return broken
    if reason is FinishReason.LENGTH and (words or not has_worked):
        return None
    if reason in (FinishReason.TOOLS, FinishReason.MALFORMED):
        return Stall(StallKind.NO_CALL, "The reply was meant to hold a tool call, but none arrived.")
    if not words and is_denied(request.past.latest):
        return None
    if not words:
        return Stall(StallKind.EMPTY, "The reply held no text and no tool call.")
    if request.must_call:
        return Stall(StallKind.NO_CALL, "This request requires a tool call, and the reply held none.")
    is_data = request.wants_json or markup.shows_markup
    if not is_data and _ends_in_the_shape_of_a_call(words + markup.last_markers, request):
        return _CALL_SHAPED
    is_free_prose = not (is_data or request.has_stop_sequences)
    if is_free_prose and announces(words, request.past):
        return Stall(StallKind.ANNOUNCED, "The reply said what comes next, but held no tool call, so nothing was run.")
    return None


def _broken_call(request: Request, natives: list[Checked], markup: Settled) -> Stall | None:
    gates = {leak.gate for leak in markup.failed} | {native.gate for native in natives}
    if any(native.condition is Condition.CUT_OFF for native in natives):
        return CUT_OFF
    if Gate.INCOMPLETE in gates or markup.open_from is not None:
        return CUT_OFF
    if Gate.UNKNOWN_TOOL in gates:
        names = ", ".join(tool.name for tool in request.tools.tools[:_MOST_NAMES])
        fault = f"A call in the reply named no tool on offer, so it was not run. The tools are: {names}."
        return Stall(StallKind.UNUSABLE, fault)
    if Gate.NO_ARGUMENTS in gates:
        return Stall(StallKind.UNUSABLE, _NO_ARGUMENTS)
    if gates:
        return UNREADABLE
    if markup.is_only_fenced:
        return Stall(StallKind.UNUSABLE, "The reply showed a tool call in a code block, which is not run.")
    return None


def _ends_in_the_shape_of_a_call(words: str, request: Request) -> bool:
    """Says whether the answer ends in JSON or a tag that names a tool, or is an empty element."""
    prose = _CODE.sub("| code", words)
    opener = _OPENERS.get(prose[-1])
    start = re.search(rf"(?m)(?:^|(?<=[:.] ))(?={opener})", prose) if opener else None
    if start is None:
        return False
    lead, shape = prose[: start.start()], prose[start.start() :]
    names = _NAME_IN_A_TAG.findall(shape[:_LOOK_BACK]) if shape[0] == "<" else []
    if not (_EMPTY_ELEMENT.fullmatch(prose) or any(map(request.tools.named, names + _NAME_IN_JSON.findall(shape)))):
        return False
    is_shown = says(cues.last_sentence(lead[-_LOOK_BACK:]), Cue.EXAMPLE, Cue.WARNS, Cue.WAITS)
    return not (is_shown or shape in request.past.quotations or asks_about_markup(request.past.latest.ask))


def is_denied(latest: Latest) -> bool:
    """Says whether the user has just stopped a call, after which silence is right."""
    return says((latest.result or "")[:_START_OF_A_RESULT], Cue.DENIES)


def announces(words: str, past: Past) -> bool:
    prose = _CODE.sub("| code", words)[-_LOOK_BACK:].rstrip()
    earlier, _, line = prose.rpartition("\n")
    said = cues.sentences(line)
    while len(said) > 1 and _SEQUEL.match(said[-1]):  # What comes first decides.
        said.pop()
    if not said or _SET_APART.match(line) or not _is_for_now(said[-1]):
        return False
    only_looks = says(said[-1], Cue.LOOKS)
    # A question that names nobody, just before a look, is the model's to itself.
    questions = [each for each in said if _PERSON.search(each) or not only_looks] + cues.sentences(earlier)
    if any(map(_QUESTION.search, [*questions, said[-1]])) or says(prose, Cue.WAITS, Cue.ADDRESSES):
        return False
    latest = past.latest  # The history is read only where the words leave it to decide.
    ask = cues.ends_of(latest.ask)
    if says(ask, Cue.HALTS) or is_denied(latest):
        return False
    is_at_work = latest.result is not None and any(says(clause, Cue.ACTS) for clause in cues.clauses(said[-1]))
    return only_looks or is_at_work or not says(ask, Cue.FORBIDS)


def _is_for_now(sentence: str) -> bool:
    if says(sentence, Cue.DEFERS):
        return False
    clauses = cues.clauses(sentence)
    for at, clause in enumerate(clauses):
        if says(clause, Cue.ACTS):  # A condition after these words is part of what is done.
            return not says(" ".join(clauses[:at]), Cue.IF)
    promises_more = sentence.endswith((":", "：")) and not _THE_USER.search(sentence)
    return (promises_more or cues.tells_of_action(sentence)) and not says(sentence, Cue.IF)


def _repetition(text: str, size: int) -> Range | None:
    """Gives all but the first copy of a passage that fills the last `size` characters."""
    tail = text[-size:]
    period = tail.find(tail[: size // 2], 1)
    if len(tail) < size or not 0 < period <= size // _FEWEST_REPEATS or tail[period:] != tail[:-period]:
        return None
    start = len(text) - size
    while start and text[start - 1] == text[start - 1 + period]:
        start -= 1
    return start + period, len(text)


class Runaways:
    def __init__(self, request: Request, settings: Settings) -> None:
        self.found: dict[Channel, Range] = {}
        self.has_endless_calls = False
        self.next_look_at_calls = _FEWEST_STALE_CALLS + 2  # The first and the unfinished last do not count.
        self._request = request
        self._is_on = StallKind.RUNAWAY in settings.ask_again

    @cached_property
    def _was_asked_for(self) -> bool:
        return says(ends_of(self._request.past.latest.ask), Cue.REPEATS)

    def look_at(self, channel: Channel) -> None:
        # Each look joins the text, so the gaps must grow for the sum to be linear.
        channel.next_look = channel.length + max(channel.length // 16, 1000)
        size = _IN_ANSWER if channel.kind == TEXT else _IN_REASONING
        if not self._is_on or channel.length < size or channel.scanner is None:
            return
        is_in_a_call = channel.scanner.undecided > size // 2
        cut = None if is_in_a_call else _repetition(channel.text, size)
        if cut is None:
            return
        if channel.kind == TEXT and (self._was_asked_for or (cut[1] - cut[0] < _IN_A_FENCE and channel.is_in_fence())):
            return
        self.found[channel] = cut

    def look_at_calls(self, finished: Sequence[Call]) -> None:
        self.next_look_at_calls += self.next_look_at_calls // 2
        written = list(map(str, finished))
        is_stale = set(written[-_FEWEST_STALE_CALLS:]) <= set(written[:-_FEWEST_STALE_CALLS])
        self.has_endless_calls = is_stale and self.are_copies(finished)

    def are_copies(self, calls: Sequence[Call]) -> bool:
        """Judges the calls of a cut-off reply. One that ended normally means them all."""
        if not self._is_on or len(calls) <= _MOST_COPIES:
            return False
        return max(Counter(map(str, calls)).values()) > _MOST_COPIES and not self._was_asked_for
