"""A streamed Chat Completions reply."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ..jsonio import Json, as_dict, dicts
from ..settings import Settings
from ..turn.model import Call, Request, Stop
from ..turn.turn import Turn
from .api import Hold, Reply, apply_cuts
from .chat_calls import Assembler
from .chat_reply import FINISHES, call_entries, is_foreign, read_stop, read_texts, texts_in
from .framing import Event, Frame, sse

_HEAD_KEYS = ("id", "object", "created", "model")
_DONE = b"[DONE]"


@dataclass
class _Choice:
    turn: Turn
    index: int
    calls: Assembler = field(default_factory=Assembler)
    finish: Json = None
    is_out_of_order: bool = False
    events_read: int = 0  # With the next, it tells the last event, which the calls and the finish replace.
    events_written: int = 0
    resends_calls: bool = False

    @property
    def resends_finish(self) -> bool:
        turn = self.turn
        return not turn.is_open and bool(self.resends_calls or self.is_out_of_order or turn.recovered or turn.new_stop)


class ChatStream(Reply):
    def __init__(self, request: Request, settings: Settings) -> None:
        super().__init__(request, settings)
        self._choices: dict[Json, _Choice] = {}
        self._head: Event = {}
        self._is_changed = False

    def _choice(self, choice: Event) -> _Choice:
        index = choice["index"] if isinstance(choice.get("index"), int) else 0
        if index not in self._choices:
            self._choices[index] = _Choice(self.turn_at(index), index)
        return self._choices[index]

    def read(self, event: Event) -> Sequence[Hold]:
        self.has_error |= bool(event.get("error"))
        holds: list[Hold] = []
        for choice in dicts(event.get("choices")):
            self._head = self._head or {key: event[key] for key in _HEAD_KEYS if key in event}
            state, delta = self._choice(choice), as_dict(choice.get("delta"))
            state.events_read += 1
            spans = read_texts(state.turn, delta)
            holds += spans
            if entries := dicts(delta.get("tool_calls")):
                state.calls.add(entries)
                state.is_out_of_order |= state.finish is not None
                holds.append(state.turn)
            elif "message" in choice and not state.calls.drafts:  # Some servers put calls only in a closing copy.
                state.calls.add(dicts(as_dict(choice["message"]).get("tool_calls")), is_misplaced=True)
            if entries or "function_call" in delta:
                self.has_error |= is_foreign(delta)
            if finish := choice.get("finish_reason"):
                state.finish = state.finish or finish
                read_stop(state.turn, finish)
                # A call may still follow, but text must not wait for that.
                if not ((spans or len(self._choices) > 1) and state.turn.is_clean and state.turn.stop is Stop.PLAIN):
                    holds.append(state.turn)
        return holds

    def read_other(self, data: bytes) -> None:
        self.is_over = data.strip() == _DONE

    @property
    def is_whole(self) -> bool:
        return self.is_over or (bool(self._choices) and all(state.finish for state in self._choices.values()))

    def conclude(self) -> None:
        for state in self._choices.values():
            state.calls.drafts = [draft for draft in state.calls.drafts if draft.name or draft.fragments]
            for draft in state.calls.drafts:
                state.turn.add_call(Call(draft.name, draft.arguments, draft.id))
            state.turn.conclude()
            if state.calls.is_malformed or state.is_out_of_order:
                state.turn.note("call-deltas", "put malformed tool-call deltas back together")
            state.resends_calls = state.calls.is_malformed or any(native.is_changed for native in state.turn.natives)
        self.must_break = bool(self.turns) and all(turn.new_stop is Stop.FAILURE for turn in self.turns.values())

    def write(self, frame: Frame, event: Event, holds: Sequence[Hold]) -> Iterable[Frame]:
        choices = dicts(event.get("choices"))
        changed = apply_cuts((each for choice in choices for each in texts_in(as_dict(choice.get("delta")))), holds)
        ending: list[tuple[_Choice, Event]] = []
        for choice in choices:
            state = self._choice(choice)
            state.events_written += 1
            if state.resends_calls and as_dict(choice.get("delta")).pop("tool_calls", None):
                changed = True
            if state.resends_finish:
                changed |= bool(choice.get("finish_reason"))
                choice["finish_reason"] = None
                ending += [(state, choice)] * (state.events_written == state.events_read)
        if not (changed or ending):
            return (frame,)
        self._is_changed = True
        is_emptied = not any(value for choice in choices for value in as_dict(choice.get("delta")).values())
        if not ending:
            return (frame.with_event(event, is_emptied=is_emptied),)
        frames = [] if is_emptied and len(ending) == len(choices) else [frame.with_event(event | {"usage": None})]
        if not self.must_break:
            frames += [call for state, _ in ending for call in self._call_chunks(state)]
            finishes: list[Event] = [
                choice | {"delta": {}, "finish_reason": self._finish(state)} for state, choice in ending
            ]
            frames.append(frame.with_event(event | {"choices": finishes}))
        return frames

    @staticmethod
    def _finish(state: _Choice) -> Json:
        return FINISHES.get(state.turn.new_stop, "stop") if state.turn.new_stop else state.finish

    def _call_chunks(self, state: _Choice) -> Iterator[Frame]:
        entries = call_entries(state.turn, [draft.extras for draft in state.calls.drafts])
        for index in range(0 if state.resends_calls else len(state.calls.drafts), len(entries)):
            yield self._chunk(state.index, {"tool_calls": [{"index": index} | entries[index]]})

    def _chunk(self, index: int, delta: Event) -> Frame:
        return sse(self._head | {"choices": [{"index": index, "delta": delta, "finish_reason": None}]})

    def write_other(self, frame: Frame) -> Iterable[Frame]:
        return () if self.must_break else (frame,)

    def missing_end(self) -> Iterable[Frame]:
        return [Frame(b"data: [DONE]\n\n")] if self._is_changed and not (self.is_over or self.must_break) else []

    def keep_alive(self) -> bytes:
        unfinished = [state.index for state in self._choices.values() if not state.finish] or [0]
        return self._chunk(unfinished[0], {}).raw if self._choices else b""
