"""One answer of a model, from its first text to its verdict."""

from dataclasses import dataclass, replace
from functools import cached_property

from ..common.findings import Finding, Outcome, Repair, Transcript
from ..common.settings import Settings
from . import copies, stalls
from .channel import Range
from .gates import Candidate
from .ids import Ids, has_own_form
from .markup import Markup, Settled
from .model import TEXT, Call, Request, Stop
from .natives import OUTCOMES, Result, State, repair_native
from .verdict import AskAgain, Deliver, Fail, Texts, Verdict

_MOST_FINDINGS = 200


@dataclass(eq=False)
class _Native:
    """A call that the provider sent as one."""

    text_before: int  # How much of the answer's text had come before it.
    call: Call | None = None  # None if its pieces came to nothing.
    is_marked_incomplete: bool = False
    is_examined: bool = False
    is_sent: bool = False


class Turn:
    """Give it the text and the native calls as they come, then `conclude`. All edits wait for that."""

    def __init__(self, request: Request, settings: Settings, id_prefix: str | None) -> None:
        self.stop: Stop | None = None  # The provider's.
        self.has_other_output = False  # Such as an image, or a call of a kind that toolrepair does not know.
        self._request = request
        self._settings = settings
        self._id_prefix = id_prefix  # None where calls need no id.
        self._markup = Markup(request, settings)
        self.add_text = self._markup.add
        self._natives: dict[int, _Native] = {}
        self._findings: list[Finding] = []

    @cached_property
    def _ids(self) -> Ids:
        model = self._request.model
        counted = self._request.past.calls() if has_own_form(model) else ()  # Any other new id is random.
        return Ids(model, (call.id for call in counted), self._id_prefix or "")

    def _claim(self, call_id: str) -> bool:
        return self._id_prefix is None or (self._ids.claim(call_id) and not self._request.past.has_id(call_id))

    @property
    def findings(self) -> list[Finding]:
        return self._findings[:_MOST_FINDINGS]

    def sign(self, kind: str) -> None:
        self._markup.channel(kind).is_signed = True

    def begin_call(self, key: int) -> None:
        if key not in self._natives:
            self._natives[key] = _Native(self._markup.answer.length if self._markup.answer else 0)

    def set_call(self, key: int, call: Call, *, is_marked_incomplete: bool = False) -> None:
        self.begin_call(key)
        if not self._natives[key].is_sent:
            self._natives[key].call, self._natives[key].is_marked_incomplete = call, is_marked_incomplete

    def set_stop(self, stop: Stop) -> None:
        if stop.outranks(self.stop):
            self.stop = stop

    def note(self, rule: str, hint: str) -> None:
        """Records a repair of the wire format itself."""
        if not any(rule in finding.rules for finding in self._findings):
            self._findings.append(Finding(Outcome.REPAIRED, [Repair(rule, hint)]))

    def is_offered(self, key: int) -> bool:
        """Whether a call is finished, and has not been looked at."""
        return self._natives[key].call is not None and not self._natives[key].is_examined

    def send_if_sound(self, key: int) -> bool:
        """Lets a finished call go ahead of the rest of the reply, if nothing could change it."""
        native = self._natives[key]
        native.is_examined = True
        if native.call is None or not native.call.value:
            return False
        result = self._repair(native, native.call, self.stop)
        if result.calls == [native.call] and not result.repairs:
            native.is_sent = self._claim(native.call.id)
        return native.is_sent

    def unfinished_calls(self) -> set[int]:
        """For a reply that broke off: the native calls that the agent must not get."""
        held = {key: native for key, native in self._natives.items() if not native.is_sent}
        return {
            key
            for key, native in held.items()
            if not native.call or self._repair(native, native.call, Stop.LENGTH).state is State.CUT_OFF
        }

    def settled_texts(self) -> Texts:
        """For a reply that broke off: its text, without what may be the start of a call."""
        return {
            channel: channel.without([] if channel.held_from is None else [(channel.held_from, channel.length)])
            for channel in self._markup.channels
        }

    def _repair(self, native: _Native, call: Call, stop: Stop | None) -> Result:
        if native.is_marked_incomplete:
            return Result([call], [Repair("incomplete", "the provider says that it is unfinished")], State.CUT_OFF)
        is_cut_short = stop in (Stop.LENGTH, Stop.REFUSED) and native is next(reversed(self._natives.values()))
        return repair_native(call, self._request, self._settings, is_cut_short=is_cut_short)

    # The end of the turn.

    def conclude(self) -> Verdict:
        results = {each: self._repair(each, each.call, self.stop) for each in self._natives.values() if each.call}
        markup = self._markup.settle(self.stop, has_native_call=bool(results))
        self._findings += markup.findings
        leaked = self._without_copies(markup, list(results.values()))
        is_stripped = self._settings.leaks == "strip" and bool(leaked)
        recovered = self._recover(leaked, has_native_call=bool(results))
        calls = self._in_order(results, recovered)
        delivery = Deliver(self._texts(markup), calls)
        delivery.changes_calls = calls != [native.call for native in results if not native.is_sent]
        has_call = bool(calls) or any(native.is_sent for native in results)
        if has_call:
            delivery.stop = self._stop_beside(results, has_recovered=bool(recovered))
        has_usable_call = recovered or any(r.state not in (State.CUT_OFF, State.UNUSABLE) for r in results.values())
        if has_usable_call or self.has_other_output:
            return delivery
        if is_stripped:
            return replace(delivery, stop=Stop.PLAIN if self.stop is Stop.TOOLS else None)
        fallback = delivery if has_call else self._without_a_call(delivery, has_withheld=bool(results))
        return self._ask_again_or(fallback, list(results.values()), markup)

    def _without_copies(self, markup: Settled, natives: list[Result]) -> list[Candidate]:
        leaked = markup.calls + markup.drafts
        # Calls with no arguments come last, so that they cannot take another call's copy.
        for result in sorted(natives, key=lambda each: each.state is State.UNUSABLE) if leaked else ():
            if self._settings.leaks == "recover" and "leaked-copy" in self._settings.rules:
                copies.fill_from_copy(result, leaked)
            for copy in copies.copies_of(result, leaked):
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

    def _in_order(self, results: dict[_Native, Result], recovered: list[Candidate]) -> list[Call]:
        """The calls that the agent has not had, in the order in which the model wrote them."""
        placed = [
            (native.text_before, call)
            for native, result in results.items()
            if not native.is_sent
            for call in self._settle_native(native, result)
        ]
        for candidate in recovered:
            call_id = "" if self._id_prefix is None else self._ids.new(candidate.tool.name)
            call, leak = Call.of(candidate.tool, candidate.arguments, call_id), candidate.leak
            self._findings.append(Finding(Outcome.RECOVERED, candidate.repairs, call.name, leak.block.core, str(call)))
            placed.append((leak.start + 1, call))
        # Sorting is stable, so a leak stands before a native call only if it began earlier.
        leaks_first = placed[len(placed) - len(recovered) :] + placed[: len(placed) - len(recovered)]
        return [call for _, call in sorted(leaks_first, key=lambda pair: pair[0])]

    def _settle_native(self, native: _Native, result: Result) -> list[Call]:
        is_withheld = result.state is State.CUT_OFF
        calls = [] if is_withheld else [self._with_free_id(call) for call in result.calls]
        if calls and calls[0].id != result.calls[0].id:
            self.note("call-id", "gave a new id to a call whose id was missing or used before")
        if result.repairs:
            withheld = (
                [Repair("withheld", "it was withheld, so that no agent closes and runs it")] if is_withheld else []
            )
            after = "\n".join(map(str, calls)) if result.state is State.SOUND else ""
            tool = result.tool.name if result.tool else result.calls[0].name
            self._findings.append(
                Finding(OUTCOMES[result.state], result.repairs + withheld, tool, str(native.call), after)
            )
        return calls

    def _with_free_id(self, call: Call) -> Call:
        call = replace(call, name=self._request.renamed.get(call.name, call.name))
        if self._claim(call.id) or (call.id and self._request.server_keeps_history):
            return call
        return replace(call, id=self._ids.new(call.name))

    def _stop_beside(self, results: dict[_Native, Result], *, has_recovered: bool) -> Stop | None:
        is_whole = any(isinstance(call.value, dict) for result in results.values() for call in result.calls)
        if self.stop not in (Stop.PLAIN, Stop.MALFORMED, None) or not (has_recovered or is_whole):
            return None
        if not has_recovered:
            self.note("stop-reason", "the stop reason did not say that there are calls")
        return Stop.TOOLS

    def _without_a_call(self, delivery: Deliver, *, has_withheld: bool) -> Deliver | Fail:
        """Agents hang, loop or stop silently on a reply that promises a call and has none."""
        if self.stop is not Stop.TOOLS and not (has_withheld and self.stop in (Stop.PLAIN, None)):
            return delivery
        retries = self._settings.empty_tool_stop == "retry"
        repair = Repair("empty-tool-stop", "the model stopped for tool use, but there is no call")
        self._findings.append(Finding(Outcome.FAILED if retries else Outcome.REPAIRED, [repair]))
        return Fail(delivery.texts) if retries else replace(delivery, stop=Stop.PLAIN)

    def _ask_again_or(self, fallback: Deliver | Fail, natives: list[Result], markup: Settled) -> Verdict:
        failed_from = markup.failed[0].start if markup.failed else markup.open_from
        answer = self._markup.answer
        failed = [(failed_from, answer.length)] if answer and failed_from is not None else []
        words = self._words(failed)
        stall = stalls.find_stall(self._request, self.stop, natives, markup, words)
        if stall is None:
            return fallback
        return AskAgain(stall, fallback, self._texts(markup, failed), has_words=bool(words))

    def _texts(self, markup: Settled, failed: list[Range] | None = None) -> Texts:
        texts = {}
        for channel in self._markup.channels:
            cuts = markup.cuts.get(channel, [])
            if failed and channel.kind == TEXT:
                cuts = [cut for cut in cuts if cut[1] <= failed[0][0]] + failed
            texts[channel] = channel.without(cuts)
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
        """The answer as it came."""
        channels = self._markup.channels
        return Transcript(
            "".join(channel.text for channel in channels if channel.kind != TEXT),
            "".join(channel.text for channel in channels if channel.kind == TEXT),
            [str(native.call) for native in self._natives.values() if native.call],
            str(self.stop or ""),
        )

    @property
    def has_begun_call(self) -> bool:
        return bool(self._natives)

    @property
    def sent_calls(self) -> list[Call]:
        return [native.call for native in self._natives.values() if native.call and native.is_sent]
