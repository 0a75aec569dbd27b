"""The calls that a provider sends as calls in one answer, and how much of each the agent has."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from ..arguments.judge import CannotJudge
from ..arguments.tools import Tool
from ..arguments.value_rules import says_no_value
from ..common.findings import Finding, Outcome, Repair
from ..common.jsonio import Json, dumps, loads_or
from ..common.limits import LimitExceeded
from ..common.settings import Settings, any_matches
from .call_repair import OUTCOMES, Checked, Condition, repair_native
from .ids import WITH_OWN_FORM, Ids
from .model import Call, FinishReason, Request

_CHARACTERS = (
    r"""(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u(?![dD][89abAB])[0-9a-fA-F]{4}|\\u[0-9a-fA-F]{4}\\u[0-9a-fA-F]{4})*+"""
)
_KEY = re.compile(rf'\s*[{{,](\s*("{_CHARACTERS}")\s*:\s*)')
_OPEN_STRING = re.compile(f'"{_CHARACTERS}')
_SHORTEST = 100  # An open string of this length is text, and no word for "nothing".
_DECODER = json.JSONDecoder()
_NEW_ID = Repair("new-id", "gave a new id to a call whose id was missing or used before")
WITHHELD = Repair("withheld", "it was withheld, so that no agent closes and runs it")


def _is_settled(tool: Tool, key: str, value: Json) -> bool:
    """No rule touches a value that its own field accepts, unless it is empty or has members."""
    if key not in tool.fields or says_no_value(value):
        return False
    has_members = any(isinstance(each, dict) for each in (value if isinstance(value, list) else [value]))
    return not has_members and tool.schema.accepts(value, tool.fields[key])


def _takes_any_text(tool: Tool, key: str) -> bool:
    branches = tool.schema.branches(tool.fields[key]) if key in tool.fields else []
    return any("string" in each.get("type", ()) and not each.keys() & {"enum", "matches"} for each in branches)


def _settled_members(text: str, tool: Tool) -> Iterator[str]:
    """Gives them as they are written. The others wait for the end of the call."""
    at = 0
    while member := _KEY.match(text, at):
        key, start = json.loads(member[2]), member.end()
        try:
            value, at = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            at = len(text)
        if text[at:].lstrip().startswith(","):
            yield from [text[member.start(1) : at]] if _is_settled(tool, key, value) else []
            continue
        string = _OPEN_STRING.match(text, start)
        if string and len(string[0]) > _SHORTEST and _takes_any_text(tool, key):
            yield member[1] + string[0]
        return


def settled_start(call: Call, tool: Tool) -> str:
    """Gives as much of a call as no repair can change. It only grows, and is never whole JSON."""
    start = call.arguments if call.is_free_text else "{" + ",".join(_settled_members(call.arguments, tool))
    return start if len(start) > _SHORTEST and call.is_free_text == tool.is_free_text else ""


def continued(start: Call, whole: Call) -> Call | None:
    """Writes the whole call so that it goes on from the start that the agent has, if it can."""
    value, text = whole.value, whole.arguments
    if (start.name, start.is_free_text) != (whole.name, whole.is_free_text) or not isinstance(value, dict):
        return None
    if text.startswith(start.arguments):
        return replace(start, arguments=text)
    is_open = loads_or(start.arguments + "}") is None
    sent = loads_or(start.arguments + ('"}' if is_open else "}"))
    if not (isinstance(sent, dict) and sent.keys() <= value.keys()):
        return None
    last = next(reversed(sent))
    rest = ""
    if is_open and isinstance(value[last], str):
        rest = dumps(value[last][len(sent[last]) :]).removeprefix('"')
    others = "".join(f",{dumps(key)}:{dumps(item)}" for key, item in value.items() if key not in sent)
    text = f"{start.arguments}{rest}{others}}}"
    return replace(start, arguments=text) if loads_or(text) == value else None


class Release(Enum):
    """Says how much of a call has been let go before the end of its answer."""

    ARRIVING = auto()
    HELD = auto()  # It waits for the end of the reply.
    BEGUN = auto()  # The agent has its start.
    SENT = auto()


@dataclass(eq=False)
class Native:
    text_before: int  # How much of the answer's text had come before it.
    call: Call | None = None  # None if its pieces came to nothing.
    is_marked_incomplete: bool = False
    release: Release = Release.ARRIVING
    sent: Call | None = None  # What the agent has of it.


class NativeCalls:
    def __init__(self, request: Request, settings: Settings, id_prefix: str | None, findings: list[Finding]) -> None:
        self.by_key: dict[int, Native] = {}
        self._request = request
        self._settings = settings
        self._id_prefix = id_prefix  # None where calls need no id.
        self._findings = findings
        self._sent: set[str] = set()

    @property
    def sent(self) -> list[Call]:
        return [native.sent for native in self.by_key.values() if native.sent and native.release is Release.SENT]

    @cached_property
    def _ids(self) -> Ids:
        model = self._request.model
        # For any other model a new id is random, so the history need not be read.
        counted = self._request.past.calls if any_matches(WITH_OWN_FORM, model) else ()
        return Ids(model, (call.id for call in counted), self._id_prefix or "")

    def new_id(self, tool: str) -> str:
        return "" if self._id_prefix is None else self._ids.new(tool)

    def _claim(self, call_id: str) -> bool:
        return self._id_prefix is None or (self._ids.claim(call_id) and not self._request.past.has_id(call_id))

    def _with_free_id(self, call: Call) -> Call:
        if self._claim(call.id) or (call.id and self._request.server_keeps_history):
            return call
        return replace(call, id=self._ids.new(call.name))

    def repair(self, native: Native, call: Call, finish_reason: FinishReason | None) -> Checked:
        if native.is_marked_incomplete:
            return Checked([call], [Repair("incomplete", "the provider says that it is unfinished")], Condition.CUT_OFF)
        is_last = native is next(reversed(self.by_key.values()))
        is_cut_short = is_last and finish_reason in (FinishReason.LENGTH, FinishReason.REFUSED)
        return repair_native(call, self._request, self._settings, is_cut_short=is_cut_short)

    def repair_all(self, finish_reason: FinishReason | None) -> dict[Native, Checked]:
        return {each: self.repair(each, each.call, finish_reason) for each in self.by_key.values() if each.call}

    def unfinished(self) -> set[int]:
        """Gives the calls of a reply that broke off: those that the agent must not get."""
        checked = self.repair_all(FinishReason.LENGTH)
        whole = {native for native, result in checked.items() if result.condition is not Condition.CUT_OFF}
        return {key for key, each in self.by_key.items() if each not in whole and each.release is not Release.SENT}

    # Before the end of the reply.

    def is_new(self, key: int) -> bool:
        """Says whether a call is finished, and has not been looked at."""
        return self.by_key[key].call is not None and self.by_key[key].release is Release.ARRIVING

    def _may_go_ahead(self, call: Call) -> bool:
        """A repeated call may be part of a runaway or a loop, which only the end shows."""
        return str(call) not in self._sent and not (self._request.loop and self._request.loop.holds(call))

    def _mark_sent(self, native: Native, call: Call) -> None:
        native.release, native.sent = Release.SENT, call
        self._sent.add(str(call))

    def send_if_sound(self, key: int, finish_reason: FinishReason | None) -> bool:
        """Lets a finished call go as it came, if nothing could change it."""
        native = self.by_key[key]
        native.release, call = Release.HELD, native.call
        if call is None or not call.value or not self._may_go_ahead(call):
            return False
        result = self.repair(native, call, finish_reason)
        if result.calls != [call] or result.repairs or not self._claim(call.id):
            return False
        self._mark_sent(native, call)
        return True

    def send_ahead(self, so_far: Mapping[int, Call]) -> Iterator[tuple[Call, bool]]:
        """Yields what the agent may have of each call so far, and whether it is whole."""
        for key, call in so_far.items():
            if self.by_key[key].release is Release.SENT:
                continue
            is_whole = key != list(so_far)[-1]
            sendable = self._send_finished(key, call) if is_whole else self._send_start(key, call)
            if sendable is None:
                return
            yield sendable, is_whole

    def _send_start(self, key: int, so_far: Call) -> Call | None:
        """Gives what the agent may have by now of the call that is being written."""
        native, tool = self.by_key[key], self._request.tools.find(so_far.name, so_far.namespace)
        if tool is None or self._request.loop or (tool.name, tool.namespace) != (so_far.name, so_far.namespace):
            return None
        with suppress(LimitExceeded, CannotJudge):
            start = settled_start(so_far, tool)
            if start and start.startswith(native.sent.arguments if native.sent else ""):
                native.sent = replace(native.sent or self._with_free_id(so_far), arguments=start)
                native.release = Release.BEGUN
        return native.sent

    def _send_finished(self, key: int, call: Call) -> Call | None:
        """Gives a call that another has followed, repaired, if it can go now."""
        native = self.by_key[key]
        if not self._may_go_ahead(call):
            return None
        result = self.repair(native, call, None)
        if result.condition is not Condition.SOUND or len(result.calls) > 1 or not self.can_finish(native, result):
            return None
        native.call = call
        (settled,) = self.settle(native, result)
        self._mark_sent(native, settled)
        return settled

    # At the end.

    def forget_the_last(self) -> None:
        """We stopped reading mid-stream, so the last call may be partial. It was never sent."""
        self.by_key.popitem()

    @staticmethod
    def can_finish(native: Native, result: Checked) -> bool:
        if native.release is not Release.BEGUN or native.sent is None:
            return True
        if result.condition is Condition.CUT_OFF:
            return False
        return continued(native.sent, result.calls[0]) is not None

    def settle(self, native: Native, result: Checked) -> list[Call]:
        """Gives the calls that the agent gets for one that it does not have whole."""
        is_withheld = result.condition is Condition.CUT_OFF or not self.can_finish(native, result)
        first, *others = result.calls
        begun = continued(native.sent, first) if native.sent else None
        calls = [] if is_withheld else [begun or self._with_free_id(first), *map(self._with_free_id, others)]
        if calls and calls[0].id != first.id and not any(_NEW_ID in each.repairs for each in self._findings):
            self._findings.append(Finding(Outcome.REPAIRED, [_NEW_ID]))
        if result.repairs or is_withheld:
            outcome = Outcome.CUT_OFF if is_withheld else OUTCOMES[result.condition]
            after = "\n".join(map(str, calls)) if result.condition is Condition.SOUND else ""
            repairs = [*result.repairs, WITHHELD] if is_withheld else result.repairs
            tool = result.tool.name if result.tool else first.name
            self._findings.append(Finding(outcome, repairs, tool, str(native.call), after))
        return calls
