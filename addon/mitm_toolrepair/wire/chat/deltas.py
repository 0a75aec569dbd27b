"""Puts tool-call deltas back together, however the provider numbered them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ...common.jsonio import as_dict, as_text, loads_or
from ...turn.model import Call
from ..events import NORMAL_FORM, CallPiece, Event, Irregular, Object, as_json_text, is_object, join_arguments

SCRAMBLED = Irregular("call-deltas", "put malformed tool-call deltas back together")


@dataclass(eq=False)
class PartialCall:
    """Holds what the deltas have brought of one call."""

    part: int
    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    extras: Object = field(default_factory=dict)  # Such as its type, or a thought signature.

    @property
    def arguments(self) -> str:
        return join_arguments(self.fragments)

    @property
    def is_complete(self) -> bool:
        return bool(self.fragments) and self.fragments[-1].rstrip()[-1:] in "}" and is_object(self.arguments)

    @property
    def call(self) -> Call:
        return Call(
            self.name, self.arguments, self.id, is_free_text=self.extras.get("type") == "custom", original=self.extras
        )


class Assembler:
    def __init__(self) -> None:
        self.calls: list[PartialCall] = []
        self._by_index: dict[int, PartialCall] = {}
        self._by_id: dict[str, PartialCall] = {}
        self._last: PartialCall | None = None

    def add(self, entries: list[Object]) -> Iterator[Event]:
        touched: list[PartialCall] = []
        for entry in entries:
            function = as_dict(entry.get("function") or entry.get("custom"))
            index = entry["index"] if isinstance(entry.get("index"), int) else None
            call_id, name = as_text(entry.get("id")), as_text(function.get("name"))
            given = function.get("arguments", function.get("input"))
            fragment = as_json_text(given)
            call = self._owner(index, call_id, name, fragment)
            if call is None:
                if index != len(self.calls) or not name:
                    yield SCRAMBLED
                self.calls.append(call := PartialCall(len(self.calls)))
            elif name or call_id or not self._is_at(index, call):
                yield SCRAMBLED
            elif entry.get("id") is not None:
                yield NORMAL_FORM
            if call in touched or not isinstance(given, str | None):
                yield SCRAMBLED
            touched.append(call)
            self._extend(call, entry, call_id, name, fragment)
            if index is not None:
                self._by_index[index] = call
            yield CallPiece(call.part)

    def _is_at(self, index: int | None, call: PartialCall) -> bool:
        return index is not None and 0 <= index < len(self.calls) and self.calls[index] is call

    def _extend(self, call: PartialCall, entry: Object, call_id: str, name: str, fragment: str) -> None:
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name
        if fragment:
            call.fragments.append(fragment)
        call.extras |= {key: value for key, value in entry.items() if value and key not in ("index", "id", "function")}
        self._last = call
        if call_id:
            self._by_id[call_id] = call

    def _owner(self, index: int | None, call_id: str, name: str, fragment: str) -> PartialCall | None:
        """Gives the call that a delta continues, or None if it begins one."""
        at_index = None if index is None else self._by_index.get(index)
        with_id = self._by_id.get(call_id)
        call = (at_index if at_index and at_index.id == call_id else with_id) or at_index or self._last
        if call is None:
            return None
        could_begin = not fragment.strip() or fragment.lstrip().startswith("{")
        has_new_id = bool(call_id and call.id) and with_id is not call
        if index is not None and at_index is None:
            if name or (has_new_id and (call.is_complete or not fragment)):
                return None if could_begin else call
            return None if fragment and could_begin and call.is_complete else call
        if name and call.name and name != call.name:
            return None if has_new_id or call.fragments else call
        if not (name and call.name and could_begin and call.is_complete):
            return call
        is_repeat = not fragment or loads_or(fragment) == loads_or(call.arguments)
        return call if is_repeat and not has_new_id else None
