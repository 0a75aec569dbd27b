"""Builds the bodies that go to the provider for one request of the agent, and chooses what to try after a refusal."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ..common.findings import Repair
from ..common.jsonio import as_dict, dumps, loads_or
from ..common.settings import Settings, any_matches
from ..turn.ids import has_own_form
from ..turn.model import Request
from ..wire.api import Api
from ..wire.conversation import Conversation, Message
from .case import Case
from .fixes import FIXES, STRAY_FIELDS, TOOLS_IN_PROMPT, Cost, Fix, Side
from .parameters import fields_named_in
from .refusal import Refusal

_LAX_MODELS = re.compile("deepseek|kimi|moonshot|qwen|glm|mimo|minimax", re.IGNORECASE)
_RULES = {"anchors": "schema-anchors", "ids": "history-ids"}  # As the log names them.


@dataclass(frozen=True)
class Plan:
    fixes: frozenset[str] = frozenset()
    refused_fields: frozenset[str] = frozenset()

    def plus(self, fixes: Iterable[Fix], fields: Iterable[str] = ()) -> "Plan":
        added = list(fixes)
        rivals = {rival for fix in added for rival in fix.rivals}
        return Plan((self.fixes | {fix.name for fix in added}) - rivals, self.refused_fields | set(fields))


@dataclass
class Built:
    plan: Plan
    body: bytes
    applied: list[Fix] = field(default_factory=list)  # Those that changed something.
    renamed: dict[str, str] = field(default_factory=dict)

    def repairs(self, *, ahead: bool) -> list[Repair]:
        chosen = [fix for fix in self.applied if (fix.cost is Cost.AHEAD) == ahead]
        return [Repair(_RULES.get(fix.name, fix.name), fix.hint) for fix in chosen]


@dataclass(frozen=True)
class Lesson:
    """What is known of one model at one endpoint."""

    plan: Plan = Plan()
    refused: frozenset[str] = frozenset()  # Fixes that would be applied ahead, and that the provider does not take.


class Mending:
    def __init__(self, api: Api, body: bytes, request: Request, settings: Settings, lesson: Lesson) -> None:
        self._api = api
        self._body = body
        self._request = request
        self._fixes = [fix for fix in FIXES if fix.name in settings.rewrites]
        self._lesson = lesson
        wanted = {
            "anchors": any_matches(settings.anchor_models, request.model),
            "ids": has_own_form(request.model),
            TOOLS_IN_PROMPT: any_matches(settings.prompt_tools_models, request.model),
        }
        self._ahead = frozenset(name for name, is_wanted in wanted.items() if is_wanted)
        self._start = Plan(lesson.plan.fixes | (self._ahead - lesson.refused), lesson.plan.refused_fields)
        self._named = Plan()  # What errors have pointed to.
        self._follow_up: Sequence[Message] = ()
        self.latest = self._build(self._start)
        self._tried = {hash(self.latest.body)}

    def with_follow_up(self, messages: Sequence[Message]) -> Built:
        self._follow_up = messages
        self.latest = self._build(self.latest.plan)
        self._tried.add(hash(self.latest.body))
        return self.latest

    def after(self, refusal: Refusal) -> Built | None:
        """The next body to try, if there is one that the provider has not had."""
        for plan in self._plans(refusal) if refusal.may_be_mended else ():
            built = self._build(plan)
            if hash(built.body) not in self._tried:
                self._tried.add(hash(built.body))
                self.latest = built
                return built
        return None

    def lesson(self) -> Lesson:
        """From the latest body, which the provider has taken. A guess that changed nothing teaches nothing."""
        plan = self.latest.plan
        kept = plan.fixes & (self._lesson.plan.fixes | {fix.name for fix in self.latest.applied})
        return Lesson(Plan(kept - self._ahead, plan.refused_fields), self._ahead - plan.fixes)

    def conversation(self) -> Conversation:
        """Of a copy, since replies are checked against what the agent sent."""
        return self._api.conversation(as_dict(loads_or(self._body)))

    def _plans(self, refusal: Refusal) -> Iterator[Plan]:
        pointed = [fix for fix in self._fixes if refusal.says(fix.words)]
        first = [fix for fix in pointed if fix.cost is not Cost.LAST_RESORT]
        # An error that another fix explains may still name a field, which is then not to blame.
        for fixes in ([fix for fix in first if fix.name != STRAY_FIELDS], first, pointed):
            fields = self._fields_in(refusal) if any(fix.name == STRAY_FIELDS for fix in fixes) else ()
            self._named = self._named.plus(fixes, fields)
            yield self.latest.plan.plus(fixes, fields)
        if refusal.invites_guessing:
            yield from self._guesses()

    def _fields_in(self, refusal: Refusal) -> frozenset[str]:
        return fields_named_in(refusal, self._api.conversation(as_dict(loads_or(self.latest.body))))

    def _guesses(self) -> Iterator[Plan]:
        model = self._request.model
        guesses = [fix for fix in self._fixes if fix.is_worth_a_guess(model)]
        named = [fix for fix in self._fixes if fix.name in self._named.fixes]
        harmless = [fix for fix in guesses if fix.cost is Cost.HARMLESS]
        sure = self._start.plus(named, self._named.refused_fields)
        yield sure.plus(harmless)
        # What was applied ahead may itself be the fault.
        afresh = Plan(self._named.fixes | (self._ahead & {TOOLS_IN_PROMPT}), self._named.refused_fields)
        yield afresh.plus(fix for fix in harmless if fix.name not in self._start.fixes)
        for side in Side if _LAX_MODELS.search(model) else reversed(Side):
            lossy = [fix for fix in guesses if fix.cost is Cost.LOSSY and fix.side in (None, side)]
            yield sure.plus(harmless + lossy, self.conversation().optional_fields if side is Side.STRICT else ())

    def _build(self, plan: Plan) -> Built:
        built = Built(plan, self._body)
        fixes = [fix for fix in self._fixes if fix.name in plan.fixes]
        if not (fixes or self._follow_up):
            return built
        body = as_dict(loads_or(self._body))
        conversation = self._api.conversation(body)
        if self._follow_up:
            conversation.messages += [Message(each.role, list(each.parts), each.raw) for each in self._follow_up]
            conversation.save()
        text = dumps(body)
        for fix in fixes:
            fix.apply(Case(conversation, self._request, plan.refused_fields))
            conversation.save()
            before, text = text, dumps(body)
            if text != before:
                built.applied.append(fix)
        if built.applied or self._follow_up:
            built.body, built.renamed = text.encode(), conversation.renamed
        return built
