"""One answer of a model, from its first text to its verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ..common.findings import Finding, Outcome, Repair, Transcript
from ..common.settings import Settings
from ..leaks.ledger import Gate
from ..leaks.scanner import NO_WORDS
from . import stalls
from .call_repair import Checked, Condition, copies_of, fill_from_copy
from .channel import Channel, Range
from .markup import Candidate, Markup, Settled
from .model import TEXT, Abandoned, Call, Deliver, Fail, FinishReason, Request, Stalled, StallKind, Texts, Verdict
from .native_calls import Native, NativeCalls, Release
from .stalls import Runaways

Sent = Mapping[Channel, int]  # The agent has so many characters of each.

_MOST_FINDINGS = 200
_SOME_TOKENS = 200
_DROPPED = "[toolrepair: the reply ended inside {call}, so that call was dropped and did not run.]"
_RAN_AWAY = "[toolrepair: the model kept repeating itself, so its reply was cut here.]"
_LOOPED = (
    "[toolrepair: the model keeps making the same tool calls with the same results, so the turn ends here, and its "
    "last call did not run. Tell it what to do differently.]"
)


def _unannounced(candidate: Candidate) -> Finding:
    repairs = [candidate.repairs[0], candidate.leak.reason(Gate.UNANNOUNCED)]
    return Finding(Outcome.LEFT, repairs, candidate.tool.name, candidate.leak.block.core)


class Turn:
    """It takes text and native calls as they come. All edits wait for `conclude`."""

    def __init__(self, request: Request, settings: Settings, id_prefix: str | None) -> None:
        self.finish_reason: FinishReason | None = None  # The provider's.
        self.has_other_output = False  # An image is such, and so is an unknown kind of call.
        self.output_tokens = 0
        self._request = request
        self._settings = settings
        self._markup = Markup(request, settings)
        self.channels, self.add_text = self._markup.channels, self._markup.add
        self._findings: list[Finding] = []
        self.natives = NativeCalls(request, settings, id_prefix, self._findings)
        self._runaways = Runaways(request, settings)
        self._sent: Sent = {}

    @property
    def findings(self) -> list[Finding]:
        return self._findings[:_MOST_FINDINGS]

    def sign(self, kind: str) -> None:
        self._markup.channel(kind).is_signed = True

    def begin_call(self, key: int) -> Native:
        if key not in self.natives.by_key:
            self.natives.by_key[key] = Native(self._markup.answer.length if self._markup.answer else 0)
        return self.natives.by_key[key]

    def set_call(self, key: int, call: Call, *, is_marked_incomplete: bool = False) -> None:
        native = self.begin_call(key)
        if native.release is not Release.SENT:
            native.call, native.is_marked_incomplete = call, is_marked_incomplete

    def look_for_runaway(self, calls_so_far: Callable[[], Mapping[int, Call]]) -> bool:
        """Looks at what is being written, once enough is new. Says whether it found one."""
        channel, natives = self._markup.active, self.natives.by_key
        if len(natives) >= self._runaways.next_look_at_calls:
            unread = calls_so_far()
            calls = [unread.get(key) or native.call for key, native in natives.items()]
            self._runaways.look_at_calls([call for call in calls[:-1] if call])
        elif channel and channel.length >= channel.next_look and not natives:
            self._runaways.look_at(channel)
        else:
            return False
        return self.has_run_away

    @property
    def has_run_away(self) -> bool:
        return bool(self._runaways.found) or self._runaways.has_endless_calls

    def finish(self, reason: FinishReason) -> None:
        if reason.outranks(self.finish_reason):
            self.finish_reason = reason

    def note(self, rule: str, hint: str) -> None:
        """Records a repair of the wire format itself."""
        if not any(rule in finding.rules for finding in self._findings):
            self._findings.append(Finding.of(Outcome.REPAIRED, rule, hint))

    def settled_texts(self, sent: Sent) -> Texts:
        """Gives the text of an answer that broke off, without what may be the start of a call."""
        texts = {}
        for channel in self.channels:
            undecided = [] if channel.held_from is None else [(channel.held_from, channel.length)]
            texts[channel] = channel.without(undecided, sent[channel])
        return texts

    # The end of the turn.

    def conclude(self, sent: Sent) -> Verdict:
        self._sent = sent
        if self.finish_reason is FinishReason.LENGTH and self._markup.active and not self.natives.by_key:
            self._runaways.look_at(self._markup.active)
        if self._runaways.has_endless_calls:
            self.natives.forget_the_last()
        results = self.natives.repair_all(self.finish_reason)
        finish_reason = FinishReason.LENGTH if self.has_run_away else self.finish_reason
        markup = self._markup.settle(finish_reason, has_native_call=bool(results))
        self._findings += markup.findings
        leaked = self._without_copies(markup, list(results.values()))
        if unannounced := self._markup.unannounced(leaked):
            if not (results or self.has_other_output or self.has_run_away or self._settings.leaks == "strip"):
                return self._ask_if_meant(markup, leaked)
            shown = {each.leak for each in unannounced}
            self._findings += [_unannounced(each) for each in leaked if each.leak in shown]
            leaked, markup.cuts = [each for each in leaked if each.leak not in shown], markup.cuts_but_for(shown)
        return self._judge(results, markup, leaked)

    def _judge(self, results: dict[Native, Checked], markup: Settled, leaked: list[Candidate]) -> Verdict:
        recovered = self._recover(leaked, has_native_call=bool(results))
        calls = self._each_once(self._in_order(results, recovered))
        delivery = Deliver(self._texts(markup), calls, notice=self._notice(list(results.values())))
        for native, result in results.items():
            if not self.natives.can_finish(native, result):
                stall = stalls.CUT_OFF if result.condition is Condition.CUT_OFF else stalls.UNREADABLE
                return Abandoned(delivery.texts, stall)
        if looped := self._end_of_loop(delivery):
            return looped
        delivery.changes_calls = calls != [native.call for native in results if native.release is not Release.SENT]
        if calls or self.natives.sent:
            delivery.finish_reason = self._stop_beside(results, has_recovered=bool(recovered))
        if recovered or {each.condition for each in results.values()} - {Condition.CUT_OFF, Condition.UNUSABLE}:
            return delivery
        if self.has_run_away:
            finish_reason = None if self.finish_reason else FinishReason.PLAIN
            ending = replace(delivery, changes_calls=True, finish_reason=finish_reason, notice=_RAN_AWAY)
            return Stalled(stalls.RUNAWAY, ending, delivery.texts, has_words=False)
        if self.has_other_output:
            return delivery
        if leaked and self._settings.leaks == "strip":
            delivery.finish_reason = FinishReason.PLAIN if self.finish_reason is FinishReason.TOOLS else None
            return delivery
        fallback: Deliver | Fail = delivery
        if not (calls or self.natives.sent):
            fallback = self._without_a_call(delivery, has_withheld=bool(results))
        return self._ask_again_or(fallback, list(results.values()), markup)

    def _ask_if_meant(self, markup: Settled, leaked: list[Candidate]) -> Stalled:
        """None of the calls runs, since a later one may rely on one that is in doubt."""

        def without_repeated(calls: Sequence[Call]) -> Texts:
            repeated = [(call.name, call.value) for call in calls]
            kept = {each.leak for each in leaked if (each.call.name, each.call.value) not in repeated}
            return self._texts(replace(markup, cuts=markup.cuts_but_for(kept)))

        as_it_came = self._texts(Settled())
        self._findings[:] = [each for each in self._findings if each.outcome is not Outcome.STRIPPED]
        self._findings += map(_unannounced, leaked)
        fallback = self._without_a_call(Deliver(as_it_came), has_withheld=False)
        return Stalled(stalls.UNANNOUNCED, fallback, as_it_came, has_words=True, without_repeated=without_repeated)

    @staticmethod
    def _notice(results: list[Checked]) -> str:
        """Without it, a reply whose call was withheld would look as if the work was done."""
        tools = [result.tool for result in results if result.condition is Condition.CUT_OFF]
        if not tools:
            return ""
        return _DROPPED.format(call=f"a call to `{tools[0].name}`" if tools[0] else "a tool call")

    def _each_once(self, calls: list[Call]) -> list[Call]:
        sent = self.natives.sent
        is_cut = self.has_run_away or self.finish_reason is FinishReason.LENGTH
        if not (is_cut and self._runaways.are_copies([*sent, *calls])):
            return calls
        firsts: dict[str, Call] = {}
        for call in (*sent, *calls):
            firsts.setdefault(str(call), call)
        hint = f"the reply repeated its calls; {len(firsts)} of {len(sent) + len(calls)} were kept"
        self._findings[:] = [Finding.of(Outcome.STRIPPED, StallKind.RUNAWAY.value, hint), *self._findings[:1]]
        return list(firsts.values())[len(sent) :]

    def _end_of_loop(self, delivery: Deliver) -> Stalled | None:
        loop, calls = self._request.loop, [*self.natives.sent, *delivery.calls]
        if loop is None:
            return None
        goes_on = bool(calls) and all(map(loop.holds, calls))
        if loop.is_hopeless:
            ending = Deliver(delivery.texts, changes_calls=True, finish_reason=FinishReason.PLAIN, notice=_LOOPED)
            return Stalled(stalls.LOOP, ending, delivery.texts, has_words=False) if goes_on else None
        hint = f"the model was told that it had made the same calls {loop.repeats} times, and "
        repair = Repair(StallKind.LOOP.value, hint + ("went on" if goes_on else "stopped"))
        self._findings.append(Finding(Outcome.STALLED if goes_on else Outcome.RESCUED, [repair], loop.next_calls[0][0]))
        return None

    def _without_copies(self, markup: Settled, natives: list[Checked]) -> list[Candidate]:
        leaked = markup.calls + markup.drafts
        # Calls with no arguments come last, so that they cannot take another call's copy.
        for result in sorted(natives, key=lambda each: each.condition is Condition.UNUSABLE) if leaked else ():
            if self._settings.leaks == "recover" and "leaked-copy" in self._settings.rules:
                fill_from_copy(result, leaked)
            for copy in copies_of(result, leaked):
                leaked.remove(copy)
                self._strip(copy, "duplicate", "the provider sent the same call natively")
        for draft in markup.drafts:
            if draft in leaked:
                leaked.remove(draft)
                self._strip(draft, "draft", "the real call follows it")
        return leaked

    def _strip(self, candidate: Candidate, rule: str, hint: str) -> None:
        repairs = [candidate.repairs[0], Repair(rule, hint)]
        self._findings.append(Finding(Outcome.STRIPPED, repairs, candidate.tool.name, candidate.leak.block.core))

    def _recover(self, leaked: list[Candidate], *, has_native_call: bool) -> list[Candidate]:
        recovered: list[Candidate] = []
        for candidate in leaked:
            if self._settings.leaks == "strip":
                self._strip(candidate, "strip-only", "toolrepair_leaks=recover would make it a call")
            elif not self._request.allows_parallel_calls and (has_native_call or recovered):
                self._strip(candidate, "one-call", "the request allows only one call")
            else:
                recovered.append(candidate)
        return recovered

    def _in_order(self, results: dict[Native, Checked], recovered: list[Candidate]) -> list[Call]:
        """Gives the calls that the agent has not had, in the model's order."""
        natives, leaks = [], []
        for native, result in results.items():
            if native.release is not Release.SENT:
                natives += [(native.text_before, call) for call in self.natives.settle(native, result)]
        for candidate in recovered:
            call_id = self.natives.new_id(candidate.tool.name)
            call, leak = Call.of(candidate.tool, candidate.arguments, call_id), candidate.leak
            self._findings.append(Finding(Outcome.RECOVERED, candidate.repairs, call.name, leak.block.core, str(call)))
            leaks.append((leak.start + 1, call))
        # Sorting is stable, so a leak stands before a native call only if it began earlier.
        return [call for _, call in sorted(leaks + natives, key=lambda pair: pair[0])]

    def _stop_beside(self, results: dict[Native, Checked], *, has_recovered: bool) -> FinishReason | None:
        is_whole = any(isinstance(call.value, dict) for result in results.values() for call in result.calls)
        if self.finish_reason not in (FinishReason.PLAIN, FinishReason.MALFORMED, None):
            return None
        if not (has_recovered or is_whole):
            return None
        if not has_recovered:
            self.note("stop-reason", "the stop reason did not say that there are calls")
        return FinishReason.TOOLS

    def _without_a_call(self, delivery: Deliver, *, has_withheld: bool) -> Deliver | Fail:
        """Agents hang, loop or stop silently on a reply that promises a call and has none."""
        looks_finished = has_withheld and self.finish_reason in (FinishReason.PLAIN, None)
        if self.finish_reason is not FinishReason.TOOLS and not looks_finished:
            return delivery
        retries = self._settings.empty_tool_stop == "retry"
        hint = "the model stopped for tool use, but there is no call"
        self._findings.append(Finding.of(Outcome.FAILED if retries else Outcome.REPAIRED, "empty-tool-stop", hint))
        if retries:
            return Fail(delivery.texts, delivery.notice)
        return replace(delivery, finish_reason=FinishReason.PLAIN)

    def _ask_again_or(self, fallback: Deliver | Fail, natives: list[Checked], markup: Settled) -> Verdict:
        failed_from = markup.failed[0].start if markup.failed else markup.open_from
        answer = self._markup.answer
        failed = [(failed_from, answer.length)] if answer and failed_from is not None else []
        words = self._words(failed)
        words = words if words.strip(NO_WORDS) else ""
        has_reasoning = any(channel.length for channel in self.channels if channel.kind != TEXT)
        has_worked = has_reasoning or self.output_tokens >= _SOME_TOKENS
        stall = stalls.find_stall(self._request, self.finish_reason, natives, markup, words, has_worked=has_worked)
        if stall is None:
            return fallback
        return Stalled(stall, fallback, self._texts(markup, failed), has_words=bool(words))

    def _texts(self, markup: Settled, failed: list[Range] | None = None) -> Texts:
        texts = {}
        for channel in self.channels:
            cuts = markup.cuts.get(channel, [])
            if channel in self._runaways.found:
                start, end = self._runaways.found[channel]
                start = start if channel.held_from is None else min(start, channel.held_from)
                cuts = [*(cut for cut in cuts if cut[1] <= start), (start, end)]
            elif failed and channel.kind == TEXT:
                cuts = [cut for cut in cuts if cut[1] <= failed[0][0]] + failed
            texts[channel] = channel.without(cuts, self._sent[channel])
        return texts

    def _words(self, failed: list[Range]) -> str:
        answer = self._markup.answer
        if answer is None or answer.scanner is None:
            return stalls.words_in(answer.text) if answer else ""
        if answer.scanner.answer_start is None:
            return ""
        end = failed[0][0] if failed else answer.scanner.ledger.prose_end
        return answer.text[answer.scanner.answer_start : end].strip()

    def transcript(self) -> Transcript:
        """Gives the answer as it came."""
        reasoning = "".join(channel.text for channel in self.channels if channel.kind != TEXT)
        text = "".join(channel.text for channel in self.channels if channel.kind == TEXT)
        calls = [str(native.call) for native in self.natives.by_key.values() if native.call]
        return Transcript(reasoning, text, calls, str(self.finish_reason or ""))
