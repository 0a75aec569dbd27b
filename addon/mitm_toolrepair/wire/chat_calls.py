"""Puts Chat Completions tool-call deltas back together, however the provider numbered them."""

from dataclasses import dataclass, field

from ..jsonio import Json, as_dict, as_text, loads_or
from .api import as_json_text, is_object, join_arguments
from .framing import Event

_OWN_KEYS = ("index", "id", "type", "function")


@dataclass
class Draft:
    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    extras: Event = field(default_factory=dict)  # Such as a thought signature.

    @property
    def joined(self) -> str:
        return "".join(self.fragments)

    @property
    def is_complete(self) -> bool:
        return bool(self.fragments) and self.fragments[-1].rstrip()[-1:] in "}" and is_object(self.arguments)

    @property
    def arguments(self) -> str:
        return join_arguments(self.fragments)


class Assembler:
    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self._is_irregular = False
        self._by_index: dict[int, Draft] = {}
        self._by_id: dict[str, Draft] = {}
        self._last: Draft | None = None

    @property
    def is_malformed(self) -> bool:
        return self._is_irregular or any(draft.arguments != draft.joined for draft in self.drafts)

    def add(self, entries: list[Event], *, is_misplaced: bool = False) -> None:
        self._is_irregular |= is_misplaced and bool(entries)
        touched: list[int] = []
        for entry in entries:
            function = as_dict(entry.get("function"))
            index = entry["index"] if isinstance(entry.get("index"), int) else None
            call_id, name = as_text(entry.get("id")), as_text(function.get("name"))
            fragment = as_json_text(function.get("arguments"))
            draft = self._owner(index, call_id, name, fragment)
            if draft is None:
                self._is_irregular |= not (index == len(self.drafts) and name and entry.get("type") == "function")
                self.drafts.append(draft := Draft())
            else:
                self._is_irregular |= bool(name) or entry.get("id") is not None or not self._is_at(index, draft)
            self._is_irregular |= id(draft) in touched or not isinstance(function.get("arguments"), str | None)
            touched.append(id(draft))
            self._extend(draft, entry, call_id, name, fragment)
            if index is not None:
                self._by_index[index] = draft

    def _is_at(self, index: int | None, draft: Draft) -> bool:
        return index is not None and 0 <= index < len(self.drafts) and self.drafts[index] is draft

    def _extend(self, draft: Draft, entry: dict[str, Json], call_id: str, name: str, fragment: str) -> None:
        draft.id = draft.id or call_id
        draft.name = name if name.startswith(draft.name) else draft.name + name
        draft.fragments += [fragment] * bool(fragment)
        draft.extras |= {key: value for key, value in entry.items() if key not in _OWN_KEYS and value is not None}
        self._last = draft
        if call_id:
            self._by_id[call_id] = draft

    def _owner(self, index: int | None, call_id: str, name: str, fragment: str) -> Draft | None:
        """The call that a delta continues, or None if it begins one."""
        at_index = None if index is None else self._by_index.get(index)
        with_id = self._by_id.get(call_id)
        draft = (at_index if at_index and at_index.id == call_id else with_id) or at_index or self._last
        if draft is None:
            return None
        could_begin = fragment.lstrip()[:1] in "{"
        has_new_id = bool(call_id and draft.id) and with_id is not draft
        if index is not None and at_index is None:
            if name or has_new_id:
                return None if could_begin else draft
            return None if fragment and could_begin and draft.is_complete else draft
        if name and draft.name and name != draft.name:
            return None if has_new_id or draft.fragments else draft
        if not (name and draft.name and could_begin and draft.is_complete):
            return draft
        is_repeat = not fragment or loads_or(fragment) == loads_or(draft.arguments)
        return draft if is_repeat and not has_new_id else None
