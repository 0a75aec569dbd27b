"""A recipe says how a request differs from the agent's, by fixes or a question. `build` follows it."""

from collections.abc import Hashable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..arguments.tools import FREE_TEXT_SCHEMA
from ..common.findings import Repair
from ..common.jsonio import Object, as_dict, dumps, loads_or, without
from ..common.settings import Settings
from ..leaks.grammars import BARE
from ..turn.model import Renamed
from ..wire.conversation import ASSISTANT, USER, Conversation, Declaration, Message, Part, PartKind, said
from .fixes import BY_NAME, FIXES
from .fixes.base import Case, Fix, Reach, Scope
from .fixes.fields import Field
from .fixes.schemas import standalone
from .loops import FROM_TOOLREPAIR, Note, add_notes
from .original import Original

# It urges nothing: a model that had finished must be free to say so.
_NOTE = FROM_TOOLREPAIR + " {fault} If you have finished, or need the user, you may stop."
_NO_WORDS = "(no text)"  # Several providers refuse an empty turn.
_NO_CALL = {"type": "object", "properties": {"no_call_needed": {"const": True}}, "required": ["no_call_needed"]}


@dataclass(frozen=True)
class Question:
    """Holds the model's turn, and what was wrong with it."""

    fault: str = ""
    text: str = ""
    reasoning: str = ""
    signed: tuple[Object, ...] = ()


def add_question(conversation: Conversation, question: Question) -> None:
    thoughts = conversation.thoughts_to_return(question.reasoning, question.signed)
    turn = Message(ASSISTANT, [*thoughts, Part(PartKind.TEXT, question.text.strip() or _NO_WORDS)])
    conversation.messages += [turn, said(USER, _NOTE.format(fault=question.fault))]


def takes_json_schema(original: Original, settings: Settings) -> bool:
    is_readable = settings.leaks == "recover" and BARE in settings.grammars and not original.request.wants_json
    return is_readable and original.api.conversation.takes_json_schema


def _call_of(tool: Declaration) -> Object:
    arguments = FREE_TEXT_SCHEMA if tool.is_free_text else standalone(deepcopy(as_dict(tool.schema)))
    fields = {"name": {"type": "string", "enum": [tool.full_name]}, "arguments": {"type": "object"} | arguments}
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def ask_with_json_schema(case: Case) -> None:
    """The prompt gains no word about the schema: with any, a small model finished fewer tasks."""
    conversation, request = case.conversation, case.request
    tools = [tool for tool in conversation.declarations() if request.allowed is None or tool.name in request.allowed]
    answers = [*map(_call_of, tools), *([] if request.must_call else [_NO_CALL])]
    if request.must_call:
        conversation.force(None)  # That constrains the answer too, and a server takes only one.
    conversation.answer_by({"type": "object", "anyOf": answers})


@dataclass(frozen=True)
class Edit:
    name: str
    target: Hashable = None
    scope: Scope = field(default=Scope.CONVERSATION, compare=False)

    @property
    def fix(self) -> Fix:
        return BY_NAME[self.name]

    @property
    def repair(self) -> Repair:
        place = str(self.target) if isinstance(self.target, Field) else ""
        return Repair(self.fix.logged_as or self.name, self.fix.hint, place)


@dataclass(frozen=True)
class Recipe:
    edits: tuple[Edit, ...] = ()
    notes: tuple[Note, ...] = ()
    question: Question | None = None
    uses_json_schema: bool = False

    def plus(self, edits: Iterable[Edit]) -> "Recipe":
        kept = self.edits
        for edit in edits:
            if edit not in kept:
                kept = (*(each for each in kept if each.name not in edit.fix.rivals), edit)
        return replace(self, edits=kept)


@dataclass(frozen=True)
class Built:
    recipe: Recipe
    body: bytes
    digest: int = 0  # Zero for the agent's own request.
    applied: tuple[Edit, ...] = ()  # Those that changed something.
    renamed: Renamed = field(default_factory=dict)
    flags: tuple[str, ...] | None = None  # The beta flags, if they are not the agent's own.
    most_output: int = 0  # Its allowance, if it is not the agent's own request.


def _snapshot(conversation: Conversation, reach: Reach) -> object:
    """Gives enough to show a change. Writing out a long history each time would be slow."""
    body = conversation.body
    if reach is Reach.JSON:
        conversation.save()
        return dumps(body)
    outside = without(body, conversation.history_key)
    if reach is Reach.SETTINGS:
        return dumps([outside, conversation.flags, [tool.holder for tool in conversation.declarations()]])
    return dumps(outside), [message.state for message in conversation.messages]


def _in_order(recipe: Recipe, original: Original) -> list[Edit]:
    is_hidden = original.request.server_keeps_history
    edits = [edit for edit in recipe.edits if not (is_hidden and edit.fix.reach is Reach.HISTORY)]
    return sorted(edits, key=lambda edit: FIXES.index(edit.fix))


class Builder:
    """Most recipes change nothing, so it keeps its parsed copy until one does."""

    def __init__(self, original: Original, notes: tuple[Note, ...]) -> None:
        """`notes` are those of every recipe that it is given."""
        self.original = original
        self._notes = notes
        self._idle: set[Edit] = set()  # They leave the agent's request as it is.

    @cached_property
    def _copy(self) -> tuple[Object, Conversation]:
        whole = as_dict(loads_or(self.original.body))
        conversation = self.original.api.conversation(whole)
        conversation.flags = list(self.original.request.flags)
        add_notes(conversation, self._notes)
        return whole, conversation

    def _unedited(self, recipe: Recipe) -> Built:
        if not self._notes:
            return Built(recipe, self.original.body)
        body = dumps(self._copy[0]).encode()
        return Built(recipe, body, hash((body, None)))

    @property
    def conversation(self) -> Conversation:
        return self._copy[1]

    def build(self, recipe: Recipe) -> Built:
        edits = _in_order(recipe, self.original)
        is_changed = recipe.question is not None or recipe.uses_json_schema
        if self._idle.issuperset(edits) and not is_changed:
            return self._unedited(recipe)
        whole, conversation = self._copy
        if recipe.question:
            add_question(conversation, recipe.question)
        if recipe.uses_json_schema:
            ask_with_json_schema(Case(conversation, self.original.request))
        applied = self._apply(edits, is_changed=is_changed)
        if not (applied or is_changed):
            return self._unedited(recipe)
        del self._copy
        conversation.save()
        body = dumps(whole).encode()
        flags = None if tuple(conversation.flags) == self.original.request.flags else tuple(conversation.flags)
        digest = hash((body, flags))
        return Built(recipe, body, digest, tuple(applied), conversation.renamed, flags, conversation.allowance)

    def _apply(self, edits: list[Edit], *, is_changed: bool) -> Iterable[Edit]:
        conversation, applied = self.conversation, []
        reach, before = None, object()
        for edit in edits:
            if not is_changed and edit in self._idle:
                continue
            if edit.fix.reach is not reach:
                reach = edit.fix.reach
                if reach is Reach.JSON and not is_changed:
                    conversation.forget_messages()
                before = _snapshot(conversation, reach)
            edit.fix.apply(Case(conversation, self.original.request, edit.target))
            if (after := _snapshot(conversation, reach)) != before:
                applied.append(edit)
                before, is_changed = after, True
            elif not is_changed:
                self._idle.add(edit)
        return applied


def build(original: Original, recipe: Recipe) -> Built:
    return Builder(original, recipe.notes).build(recipe)
