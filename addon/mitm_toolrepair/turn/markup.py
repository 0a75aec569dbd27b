"""Settles an answer's markup: which calls it gives, what is cut out, and why the rest stays."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from ..arguments.judge import CannotJudge
from ..arguments.repair import Mender, has_undeclared
from ..arguments.tools import Tool
from ..common.findings import Finding, Outcome, Repair
from ..common.jsonio import Json
from ..common.limits import LimitExceeded
from ..common.settings import Settings
from ..leaks.envelopes import REHEARSAL_KEY, Written
from ..leaks.grammars import FENCED, UNMARKED
from ..leaks.intent import Evidence, asks_about_markup
from ..leaks.ledger import CLOSERS, FAILED_CALLS, Gate, Leak, Ledger, Residue
from ..leaks.markers import OPENS_A_CALL, Role, with_roles
from ..leaks.scanner import Scanner
from ..words.cues import only_reads
from .channel import Channel, Range, Span
from .model import TEXT, UNPARSED, Call, FinishReason, Request

_OUTCOMES = {Gate.INCOMPLETE: Outcome.CUT_OFF, Gate.UNREADABLE: Outcome.UNREPAIRABLE}
_CLOSING_TAG = re.compile(r"</([^<>]++)>")


@dataclass(eq=False)
class Candidate:
    """Holds a leaked call that has passed the gates."""

    leak: Leak
    tool: Tool
    arguments: dict[str, Json]
    repairs: list[Repair]
    is_valid: bool

    @property
    def call(self) -> Call:
        return Call.of(self.tool, self.arguments)

    @property
    def only_reads(self) -> bool:
        return self.tool.namespace in ("", "functions") and only_reads(self.tool.name)


def lacks_all_required(tool: Tool, arguments: Json) -> bool:
    return not isinstance(arguments, dict) or (bool(tool.required) and not arguments.keys() & set(tool.required))


def admit(leak: Leak, request: Request, settings: Settings) -> list[Candidate] | Gate:
    """Gives the block's calls, if all of them pass."""
    if request.server_keeps_history:
        return Gate.UNSEEN_HISTORY
    if leak.block.core in request.past.quotations:
        return Gate.QUOTED
    families = leak.block.families
    family = next((name for name in families if name in settings.grammars), families[0])
    candidates = []
    for written in leak.block.calls:
        admitted = _admit_call(leak, written, family, request, settings)
        if isinstance(admitted, Gate):
            return admitted
        candidates.append(admitted)
    return candidates if family in settings.grammars else Gate.GRAMMAR_OFF


def _admit_call(leak: Leak, written: Written, family: str, request: Request, settings: Settings) -> Candidate | Gate:
    is_unmarked = family in UNMARKED
    tool = request.tools.find(written.name)
    if tool is None and (is_unmarked or settings.unknown_tools == "keep"):
        return Gate.NOT_VALID if is_unmarked else Gate.UNKNOWN_TOOL
    tool = tool or Tool.unlisted(written.name)
    if request.allowed is not None and tool.name not in request.allowed:
        return Gate.TOOL_CHOICE
    if is_unmarked and request.wants_json:
        return Gate.JSON_OUTPUT
    if _describes(tool, written.arguments):
        leak.evidence = Evidence.DEFINITION
        return Gate.MENTION
    repairs = [Repair(family, f"read {family} markup")]
    try:
        mended = Mender(tool, settings, is_first_hand=True).mend(written.arguments)
        if mended and not (is_unmarked and has_undeclared(tool.schema, mended.value, tool.schema.root)):
            return Candidate(leak, tool, mended.value, repairs + mended.repairs, is_valid=True)
        repairs.append(Repair("as-written", "the arguments miss the schema, and the agent's error will say how"))
    except (LimitExceeded, CannotJudge) as error:
        repairs.append(Repair("as-written", f"the arguments were not checked: {error}"))
    if is_unmarked:
        return Gate.NOT_VALID
    if not isinstance(written.arguments, dict) or (not written.arguments and tool.required):
        return Gate.NO_ARGUMENTS
    return Candidate(leak, tool, written.arguments, repairs, is_valid=False)


def _describes(tool: Tool, arguments: Json) -> bool:
    """An entry in a catalogue of tools looks like a call whose one argument is a description."""
    is_catalogued = isinstance(arguments, dict) and "description" in arguments.keys() <= {"description", "parameters"}
    return is_catalogued and (tool.required != ["description"] if tool.required else "description" not in tool.fields)


@dataclass
class Settled:
    calls: list[Candidate] = field(default_factory=list)
    drafts: list[Candidate] = field(default_factory=list)  # These precede a real call.
    cuts: dict[Channel, list[Range]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    failed: list[Leak] = field(default_factory=list)  # The answer ends in these failed calls.
    open_from: int | None = None  # The answer ends in openers, with no call after them.
    is_only_fenced: bool = False
    shows_markup: bool = False
    last_markers: str = ""  # These follow the answer's last word.

    def cuts_but_for(self, kept: Collection[Leak]) -> dict[Channel, list[Range]]:
        """Gives the cuts that leave these leaks in the text."""
        ranges = {(leak.start, leak.end) for leak in kept}
        return {channel: [cut for cut in cuts if cut not in ranges] for channel, cuts in self.cuts.items()}


class Markup:
    def __init__(self, request: Request, settings: Settings) -> None:
        self.channels: list[Channel] = []
        self.active: Channel | None = None  # The one that had the last text.
        self._request = request
        self._settings = settings
        self._current: dict[str, Channel] = {}
        self._candidates: dict[Leak, list[Candidate]] = {}

    @property
    def answer(self) -> Channel | None:
        return self._current.get(TEXT)

    @cached_property
    def _is_about_markup(self) -> bool:
        """Once a tool has run, the model is at work, whatever the user asked."""
        latest = self._request.past.latest
        return latest.result is None and asks_about_markup(latest.ask)

    def channel(self, kind: str) -> Channel:
        if kind not in self._current:
            scanner = Scanner(
                self._request.tools,
                self._admit,
                lambda: self._is_about_markup,
                is_reasoning=kind not in (TEXT, UNPARSED),
                reads_fenced=FENCED in self._settings.grammars,
            )
            self._current[kind] = Channel(kind, None if self._settings.leaks == "off" else scanner)
            self.channels.append(self._current[kind])
        return self._current[kind]

    def add(self, kind: str, text: str) -> Span:
        self.active = channel = self._current.get(kind) or self.channel(kind)
        span = channel.add(text)
        if len(self._current) > 1:
            self._settle_others(channel)
        return span

    def _settle_others(self, active: Channel) -> None:
        """One channel must not hold up another for longer than it has to."""
        if self.answer and self.answer is not active:
            active.text_before = self.answer.length
        for kind, channel in list(self._current.items()):
            if channel is active or channel.scanner is None:
                continue
            if self._is_answered(channel):
                channel.close()
                channel.held_from = None
                del self._current[kind]
            elif channel.held_from == 0 and channel.scanner.is_blank:
                channel.held_from = None

    def _is_answered(self, channel: Channel) -> bool:
        """Says whether it is reasoning that words have followed, so that it holds only drafts."""
        scanner = self.answer.scanner if self.answer and self.answer is not channel else None
        return scanner is not None and scanner.ledger.prose_end > channel.text_before

    def _admit(self, leak: Leak) -> Gate | None:
        admitted = admit(leak, self._request, self._settings)
        if isinstance(admitted, Gate):
            return admitted
        self._candidates[leak] = admitted
        return None

    def settle(self, finish_reason: FinishReason | None, *, has_native_call: bool) -> Settled:
        for channel in self.channels:
            channel.close(is_cut_short=finish_reason is FinishReason.LENGTH)
        scanned = [(channel, channel.scanner) for channel in self.channels if channel.scanner]
        for channel, scanner in scanned:
            for leak in scanner.ledger.leaks:
                if has_native_call and leak.in_thought and REHEARSAL_KEY in leak.block.core:
                    leak.gate = leak.gate or Gate.DRAFT
                leak.gate = leak.gate or self._last_gate(leak, channel, scanner.ledger, finish_reason)
        live = [leak for _, scanner in scanned for leak in scanner.ledger.leaks if leak.gate is None]
        has_real_call = has_native_call or any(not leak.in_thought for leak in live)
        settled = Settled()
        settled.findings += [Finding.of(Outcome.GAVE_UP, "limit", each.limit) for each in self.channels if each.limit]
        for channel, scanner in scanned:
            removed = [leak for leak in scanner.ledger.leaks if leak.gate is None]
            # Two fields can mirror one reasoning, so only the first gives calls.
            is_outdone = has_real_call or bool(settled.calls)
            for leak in removed:
                (settled.drafts if leak.in_thought and is_outdone else settled.calls).extend(self._candidates[leak])
            settled.cuts[channel] = [(leak.start, leak.end) for leak in removed]
            settled.findings += [self._left(leak, leak.gate) for leak in scanner.ledger.leaks if leak.gate]
            self._strip_residue(channel, scanner, settled, beside_a_call=has_real_call or bool(removed))
            if channel.kind == TEXT:
                self._read_the_ending(channel, scanner, settled)
        return settled

    def unannounced(self, leaked: list[Candidate]) -> list[Candidate]:
        """Gives those calls that the model did not plainly mean. Its words may only show them."""
        if not (leaked and self._has_words()):
            return []
        announced: set[Leak] = set()
        for scanner in (channel.scanner for channel in self.channels if channel.scanner):
            is_announced = False
            for leak in scanner.ledger.leaks:
                if leak.lead.text.strip():  # Else it goes with the markup before it.
                    is_announced = leak.lead.announces_work
                if is_announced:
                    announced.add(leak)
        return [each for each in leaked if not (each.leak in announced or each.only_reads)]

    def _has_words(self) -> bool:
        answer = self.answer
        if answer is None or answer.scanner is None:
            return answer is not None
        shown = (leak for leak in answer.scanner.ledger.leaks if leak.gate and leak.gate not in FAILED_CALLS)
        return answer.scanner.has_words or any(not leak.in_thought for leak in shown)

    def _last_gate(self, leak: Leak, channel: Channel, ledger: Ledger, reason: FinishReason | None) -> Gate | None:
        """Gives a gate that only the end of the reply can show."""
        is_last = leak.start >= ledger.prose_end and not self._is_answered(channel)
        if reason is FinishReason.REFUSED:
            return Gate.REFUSED
        if leak.in_thought:
            return Gate.DRAFT if not is_last or reason is FinishReason.LENGTH else None
        is_talked_of = not is_last and ledger.leaks[-1].end < ledger.prose_end
        if is_talked_of and any(map(self._was_made_before, self._candidates[leak])):
            leak.evidence = Evidence.REPEAT
            return Gate.MENTION
        return None

    def _was_made_before(self, candidate: Candidate) -> bool:
        call = candidate.call
        return any(past.name == call.name and past.value == call.value for past in self._request.past.calls)

    def _left(self, leak: Leak, gate: Gate) -> Finding:
        name = leak.block.calls[0].name
        tool = self._request.tools.find(name)
        outcome = Outcome.LEFT if leak.in_thought and gate is Gate.UNREADABLE else _OUTCOMES.get(gate, Outcome.LEFT)
        return Finding(outcome, [leak.reason(gate)], tool.name if tool else name, leak.block.core)

    def _strip_residue(self, channel: Channel, scanner: Scanner, settled: Settled, *, beside_a_call: bool) -> None:
        """Markers that end the channel go if they can only be left over from a call."""
        residue = scanner.ledger.residue
        if residue is None or channel.is_signed or self._is_answered(channel):
            return
        before, markers = channel.text[: residue.start], channel.text[residue.start :]
        names = _CLOSING_TAG.findall(markers)
        closes_nothing = bool(names) and not any(f"<{name}" in before for name in names)
        is_orphan = residue.roles <= CLOSERS and closes_nothing and not scanner.ledger.leaks
        is_of_a_call = (beside_a_call or is_orphan) and not residue.lead.is_in_sentence
        if is_of_a_call or ((closes_nothing or not names) and self._ends_the_message(residue, markers)):
            settled.cuts[channel].append((residue.start, scanner.length))
            repair = Repair("residue", "removed markers that belong to no call")
            settled.findings.append(Finding(Outcome.STRIPPED, [repair], before=markers))

    def _ends_the_message(self, residue: Residue, markers: str) -> bool:
        """Says whether they are the model's own last tokens, and not what its words lead up to."""
        words = residue.lead.text
        is_apart = words.rstrip().endswith(tuple(".!?。！？")) or words[-1:].isalnum()
        if residue.roles != {Role.CONTROL} or not is_apart or not markers.rstrip().endswith((">", "[")):
            return False
        return markers.strip() not in self._request.past.quotations

    def _read_the_ending(self, channel: Channel, scanner: Scanner, settled: Settled) -> None:
        ledger = scanner.ledger
        end = ledger.prose_end
        for leak in reversed(ledger.leaks):
            if leak.gate not in FAILED_CALLS or leak.in_thought or channel.text[leak.end : end].strip():
                break
            settled.failed.insert(0, leak)
            end = leak.start
        if ledger.residue and Role.WRAP in ledger.residue.roles and not ledger.residue.lead.is_in_sentence:
            settled.open_from = ledger.residue.start
        in_code = self._markup_in_code(channel, scanner) if scanner.markdown.has_code else []
        for leak in in_code:
            is_fenced = leak.block.families == [FENCED]
            if is_fenced and not self._is_about_markup:
                admitted = admit(leak, self._request, self._settings)
                settled.is_only_fenced |= admitted is Gate.GRAMMAR_OFF or isinstance(admitted, list)
            settled.findings.append(self._left(leak, Gate.GRAMMAR_OFF if is_fenced else Gate.IN_CODE))
        settled.last_markers = channel.text[ledger.prose_end :].rstrip()
        ending = [leak for leak in ledger.leaks[-1:] if leak.end >= ledger.prose_end]
        settled.shows_markup = any(leak.gate is not Gate.NOT_VALID for leak in ending)

    def _markup_in_code(self, channel: Channel, scanner: Scanner) -> list[Leak]:
        text = channel.text
        if not (text.lstrip().startswith("```") or with_roles(*OPENS_A_CALL).search(text)):
            return []
        blind = Scanner(self._request.tools, lambda _: Gate.IN_CODE, reads_fenced=True, respects_code=False)
        with suppress(LimitExceeded):  # This look only explains.
            blind.feed(text)
            blind.close()
        seen = {leak.end for leak in scanner.ledger.leaks}
        return [leak for leak in blind.ledger.leaks if leak.end not in seen and leak.block.families]
