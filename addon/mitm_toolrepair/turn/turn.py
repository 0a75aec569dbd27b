"""One answer of a model, from its first text to its stop reason."""

import re
from dataclasses import replace
from functools import cached_property

from ..findings import Finding, Outcome, Repair, Transcript
from ..ids import Ids
from ..leaks.scanner import Leak, Scanner
from ..settings import Settings
from . import copies
from .channel import TEXT, Channel, Span
from .gates import Candidate, Stopped, admit
from .model import Call, Native, Request, Stop
from .natives import Result, repair_native

_COULD_HIDE_A_CALL = re.compile(r"(?i)tool.?call|invoke|<function[=_ ]|to=functions|default_api|\A\s*```")
_MOST_FINDINGS = 200


class Turn:
    """Give it the text and the native calls as they come, then `conclude`. All edits wait for that."""

    def __init__(self, request: Request, settings: Settings, id_prefix: str | None) -> None:
        self.findings: list[Finding] = []
        self.natives: list[Native] = []
        self.recovered: list[Call] = []
        self.stop: Stop | None = None  # The provider's.
        self.new_stop: Stop | None = None  # Set if the agent must get another.
        self.is_open = True
        self._request = request
        self._settings = settings
        self._id_prefix = id_prefix  # None where calls need no id.
        self._channels: list[Channel] = []
        self._current: dict[str, Channel] = {}
        self._candidates: dict[int, list[Candidate]] = {}

    @cached_property
    def _ids(self) -> Ids:
        return Ids(self._request.model, self._request.used_ids(), self._id_prefix or "")

    @property
    def is_held(self) -> bool:
        """What waits for the turn as a whole is held until it is concluded."""
        return self.is_open

    @property
    def is_clean(self) -> bool:
        return not self.natives and all(channel.held_from is None for channel in self._current.values())

    def add(self, kind: str, text: str) -> Span:
        channel = self._current.get(kind) or self._open(kind)
        span = channel.add(text)
        if len(self._current) > 1:
            self._settle_others(channel)
        return span

    def sign(self, kind: str) -> None:
        (self._current.get(kind) or self._open(kind)).is_signed = True

    def add_call(self, call: Call) -> Native:
        self.natives.append(native := Native(call))
        return native

    def release_if_sound(self, native: Native) -> None:
        """Lets a finished call go ahead of the rest of the reply, if nothing could change it."""
        call = native.call
        if not native.is_held or "".join(call.arguments[:80].split()) == "{}" or self._repair(native).repairs:
            return
        if self._id_prefix is None or self._ids.claim(call.id):
            native.becomes = [call]

    def infer_stop(self, given: Stop) -> None:
        """For a format that has no stop reason for tool use."""
        self.stop = Stop.TOOLS if given is Stop.PLAIN and self.natives else given

    def note(self, rule: str, hint: str) -> None:
        """Records a repair of the wire format itself."""
        if not any(rule in finding.rules for finding in self.findings):
            self._find(Finding(Outcome.REPAIRED, [Repair(rule, hint)]))

    def _find(self, finding: Finding) -> None:
        if len(self.findings) < _MOST_FINDINGS:
            self.findings.append(finding)

    def _open(self, kind: str) -> Channel:
        reads_fenced = "fenced" in self._settings.grammars
        scanner = Scanner(self._request.tools, self._admit, is_reasoning=kind != TEXT, reads_fenced=reads_fenced)
        self._current[kind] = channel = Channel(kind, None if self._settings.leaks == "off" else scanner)
        self._channels.append(channel)
        return channel

    def _settle_others(self, active: Channel) -> None:
        """One channel must not hold up another for longer than it has to."""
        text = self._current.get(TEXT)
        if text and text is not active:
            active.text_before = text.length
        for kind, channel in list(self._current.items()):
            if channel is active or channel.scanner is None:
                continue
            if self._is_answered(channel):
                channel.scanner.close()
                channel.held_from = None
                del self._current[kind]
            elif channel.held_from == 0 and channel.scanner.is_blank:
                channel.held_from = None

    def _is_answered(self, channel: Channel) -> bool:
        """Whether it is reasoning that words of the answer have followed, so that it holds only drafts."""
        text = self._current.get(TEXT)
        return bool(text and text is not channel and text.scanner and text.scanner.prose_end > channel.text_before)

    def _admit(self, leak: Leak) -> bool:
        try:
            self._candidates[id(leak)] = admit(leak, self._request, self._settings)
        except Stopped as stopped:
            self._leave(leak, stopped)
            return False
        return True

    def _leave(self, leak: Leak, stopped: Stopped) -> None:
        name = leak.block.calls[0].name
        tool = self._request.tools.find(name)
        self._find(Finding(Outcome.LEFT, [stopped.reason], tool.name if tool else name, leak.block.core))

    def _repair(self, native: Native) -> Result:
        is_cut_short = self.stop is Stop.LENGTH and native is self.natives[-1]
        return repair_native(native.call, self._request.tools, self._settings.aliases, is_cut_short=is_cut_short)

    # The end of the turn.

    def conclude(self) -> None:
        scanned = [(channel, channel.scanner) for channel in self._channels if channel.scanner]
        for _, scanner in scanned:
            scanner.close(is_cut_short=self.stop is Stop.LENGTH)
        has_real_call = bool(self.natives) or any(
            leak.is_live and not leak.in_thought for _, scanner in scanned for leak in scanner.leaks
        )
        leaked: list[Candidate] = []
        drafts: list[Candidate] = []
        for channel, scanner in scanned:
            removed = [leak for leak in scanner.leaks if leak.is_live and self._is_removed(leak, channel, scanner)]
            found = [candidate for leak in removed for candidate in self._candidates[id(leak)]]
            if has_real_call or leaked:  # Two fields can mirror one reasoning, so only the first gives calls.
                drafts += [candidate for candidate in found if candidate.leak.in_thought]
            leaked += found
            self._cut(channel, scanner, removed, has_real_call or bool(removed))
            self._explain_the_rest(channel, scanner)
        has_whole_call = self._settle_natives(leaked)
        for candidate in leaked:
            if candidate in drafts:
                self._strip(candidate, "draft", "the real call follows it")
            else:
                self._recover(candidate)
        self._settle_stop(has_whole_call or bool(self.recovered))
        self.is_open = False
        for channel in self._channels:
            channel.held_from = None

    def _is_removed(self, leak: Leak, channel: Channel, scanner: Scanner) -> bool:
        is_last = leak.start >= scanner.prose_end and not self._is_answered(channel)
        if self.stop is Stop.REFUSED:
            self._leave(leak, Stopped("refused"))
        elif leak.in_thought and (not is_last or self.stop is Stop.LENGTH):
            self._leave(leak, Stopped("draft"))
        else:
            return True
        return False

    def _cut(self, channel: Channel, scanner: Scanner, removed: list[Leak], has_call: bool) -> None:
        ranges = [(leak.start, leak.end) for leak in removed]
        start = scanner.strippable_residue(beside_a_call=has_call)
        if start is not None and not (channel.is_signed or self._is_answered(channel)):
            ranges.append((start, scanner.length))
            repair = Repair("residue", "removed markers that belong to no call")
            self._find(Finding(Outcome.STRIPPED, [repair], before=channel.text[start:]))
        channel.cut_out(ranges)

    def _explain_the_rest(self, channel: Channel, scanner: Scanner) -> None:
        if scanner.cut_off:
            self._find(Finding(Outcome.CUT_OFF, [Stopped("incomplete").reason], scanner.cut_off))
        if channel.kind != TEXT:
            return
        for tool in scanner.malformed:
            self._find(Finding(Outcome.UNREPAIRABLE, [Stopped("unreadable").reason], tool))
        if scanner.markdown.has_code and _COULD_HIDE_A_CALL.search(channel.text):
            blind = Scanner(self._request.tools, lambda _: False, reads_fenced=True, respects_code=False)
            blind.feed(channel.text)
            blind.close()
            seen = {leak.end for leak in scanner.leaks}
            for leak in blind.leaks:
                if leak.end not in seen:
                    is_fenced = leak.block.families == ["fenced"]
                    self._leave(leak, Stopped("grammar-off", "fenced") if is_fenced else Stopped("in-code"))

    def _strip(self, candidate: Candidate, rule: str, hint: str) -> None:
        repairs = [candidate.repairs[0], Repair(rule, hint)]
        self._find(Finding(Outcome.STRIPPED, repairs, candidate.tool.name, candidate.leak.block.core))

    def _settle_natives(self, leaked: list[Candidate]) -> bool:
        """Repairs them, takes their copies out of `leaked`, and says whether any is whole."""
        results = {native: self._repair(native) for native in self.natives if native.is_held or leaked}
        # Hollow calls come last, so that they cannot take another call's copy.
        for result in sorted(results.values(), key=copies.is_hollow) if leaked else ():
            if self._settings.leaks == "recover":
                copies.fill_from_copy(result, leaked)
            for copy in copies.copies_of(result, leaked):
                leaked.remove(copy)
                self._strip(copy, "duplicate", "the provider sent the same call natively")
        for native, result in results.items():
            if native.is_held:
                self._settle(native, result)
        return any(native not in results or results[native].is_whole for native in self.natives)

    def _settle(self, native: Native, result: Result) -> None:
        native.becomes = calls = [replace(call) for call in result.calls]
        if self._id_prefix is not None:
            for call in calls:
                if not self._ids.claim(call.id) and not (call.id and self._request.server_keeps_history):
                    call.id = self._ids.new(call.name)
            if calls[0].id != native.call.id:
                self.note("call-id", "gave a new id to a call whose id was missing or used before")
        if result.repairs:
            after = "" if result.failure else "\n".join(map(str, calls))
            tool = result.tool.name if result.tool else native.call.name
            self._find(Finding(result.failure or Outcome.REPAIRED, result.repairs, tool, str(native.call), after))

    def _recover(self, candidate: Candidate) -> None:
        if self._settings.leaks == "strip":
            self._strip(candidate, "strip-only", "toolrepair_leaks=recover would make it a call")
            return
        call_id = "" if self._id_prefix is None else self._ids.new(candidate.tool.name)
        self.recovered.append(call := Call.of(candidate.tool, candidate.arguments, call_id))
        self._find(Finding(Outcome.RECOVERED, candidate.repairs, call.name, candidate.leak.block.core, str(call)))

    def _settle_stop(self, has_whole_call: bool) -> None:
        if has_whole_call and self.stop in (Stop.PLAIN, None):
            self.new_stop = Stop.TOOLS
            if not self.recovered:
                self.note("stop-reason", "the stop reason did not say that there are calls")
        elif self.stop is Stop.TOOLS and not self.natives and not self.recovered:
            was_stripped = any("strip-only" in finding.rules for finding in self.findings)
            retries = self._settings.empty_tool_stop == "retry" and not was_stripped
            self.new_stop = Stop.FAILURE if retries else Stop.PLAIN
            repair = Repair("empty-tool-stop", "the stop reason is tool use, but there is no call")
            self._find(Finding(Outcome.FAILED if retries else Outcome.REPAIRED, [repair]))

    def transcripts(self) -> tuple[Transcript, Transcript]:
        """The answer as it came, and as the agent got it."""
        before, after = Transcript(stop=self.stop or ""), Transcript(stop=self.new_stop or self.stop or "")
        for channel in self._channels:
            name = "text" if channel.kind == TEXT else "reasoning"
            setattr(before, name, getattr(before, name) + channel.text)
            setattr(after, name, getattr(after, name) + channel.kept())
        before.calls = [str(native.call) for native in self.natives]
        kept = [call for native in self.natives for call in native.becomes or [native.call]]
        after.calls = list(map(str, kept + self.recovered))
        return before, after
