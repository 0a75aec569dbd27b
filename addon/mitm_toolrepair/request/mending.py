"""The recipes that may answer a refusal, from the smallest change to the largest."""

import re
from collections.abc import Iterator
from functools import cache

from ..common.jsonio import as_dict, loads_or
from ..common.settings import Settings, any_matches
from .causes import Cause
from .diagnosis import Diagnosis
from .fixes import FIXES
from .fixes.base import Case, Cost, Fix, Guess, Scope
from .original import Original
from .recipe import Builder, Edit, Recipe, build

_LAX_MODELS = re.compile("deepseek|kimi|moonshot|qwen|glm|mimo|minimax", re.IGNORECASE)


def allowed(settings: Settings) -> list[Fix]:
    return [fix for fix in FIXES if fix.name in settings.rewrites and fix.suits(settings)]


def edits_ahead(settings: Settings, model: str) -> list[Edit]:
    ahead = [fix for fix in allowed(settings) if any_matches(fix.ahead_for(settings), model)]
    return [Edit(fix.name, scope=Scope.AHEAD) for fix in ahead]


def named(original: Original, settings: Settings, refused: Recipe, diagnosis: Diagnosis) -> Iterator[Recipe]:
    """Adds the fixes for the error's causes: the harmless together, then the others singly."""

    @cache
    def as_sent() -> Case:
        built = build(original, refused)
        conversation = original.api.conversation(as_dict(loads_or(built.body)))
        conversation.flags = list(original.request.flags if built.flags is None else built.flags)
        return Case(conversation, original.request)

    def edits(fix: Fix) -> list[Edit]:
        targets = fix.aim(diagnosis, as_sent()) if fix.aim else [None]
        return [Edit(fix.name, target, fix.scope) for target in targets]

    answering = [fix for fix in allowed(settings) if set(fix.answers) & set(diagnosis.causes)]
    yield refused.plus(edit for fix in answering if fix.cost is Cost.HARMLESS for edit in edits(fix))
    for cost in (Cost.LOSSY, Cost.LAST_RESORT):
        yield from (refused.plus(edits(fix)) for fix in answering if fix.cost is cost)


def last_resorts(settings: Settings, refused: Recipe, lasting: set[Cause]) -> list[Recipe]:
    """Gives those for the causes that have outlasted a fix, the surest first."""
    fixes = [fix for fix in allowed(settings) if fix.cost is Cost.LAST_RESORT and lasting & set(fix.answers)]
    return [refused.plus([Edit(fix.name)]) for fix in reversed(fixes) if fix.aim is None]


def guesses(builder: Builder, settings: Settings, first: Recipe, sure: list[Edit]) -> Iterator[Recipe]:
    """`first` was applied before any error, and errors have since pointed to `sure`."""
    request = builder.original.request
    model, case = request.model, Case(builder.conversation, request)
    for_the_model = [fix for fix in allowed(settings) if re.search(fix.guessed_for, model, re.IGNORECASE)]

    def edits(guess: Guess) -> list[Edit]:
        fixes = [fix for fix in for_the_model if guess in fix.guessed_in]
        return [Edit(fix.name, target) for fix in fixes for target in fix.guessed_at(case)]

    yield first.plus(sure).plus(edits(Guess.HARMLESS))
    # What was applied from the start may itself be the fault.
    needed = [edit for edit in first.edits if edit.scope is Scope.AHEAD and edit.fix.answers]
    untried = [edit for edit in edits(Guess.HARMLESS) if edit not in first.edits]
    yield Recipe(notes=first.notes).plus([*needed, *sure, *untried])
    for guess in (Guess.LAX, Guess.STRICT) if _LAX_MODELS.search(model) else (Guess.STRICT, Guess.LAX):
        yield first.plus(sure).plus(edits(guess))
