"""The table of fixes, in the order in which they are applied. A fix applies to a request if it changes it."""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import Enum, auto

from ..common.settings import Settings, any_matches
from ..turn.ids import has_own_form
from . import anchors, features, fields, history, images, parameters, prompt, reasoning, roles, schemas
from .case import Case
from .causes import Cause
from .diagnosis import Diagnosis


class Cost(Enum):
    HARMLESS = auto()  # It loses nothing that the model needs.
    LOSSY = auto()  # It changes what the model is told, or suits one provider and breaks another.
    LAST_RESORT = auto()  # Lossy, and tried only if the others have not helped.


class Reach(Enum):
    """What a fix may change."""

    SETTINGS = auto()  # Tools and parameters.
    HISTORY = auto()
    BOTH = auto()
    JSON = auto()  # Any part, in the format's own terms.
    HEADERS = auto()


class Scope(Enum):
    """For whom a fix that has worked is applied from then on."""

    MODEL = auto()  # At this endpoint.
    CONVERSATION = auto()
    REQUEST = auto()  # The next one needs another.
    AHEAD = auto()  # The settings ask for it, so there is nothing to learn.


class Guess(Enum):
    """The rounds. Providers that demand reasoning are lax about fields, and those that refuse it are strict."""

    HARMLESS = auto()
    STRICT = auto()
    LAX = auto()


_LOSSY_ROUNDS = (Guess.STRICT, Guess.LAX)
_EVERY_ROUND = tuple(Guess)


@dataclass(frozen=True)
class Fix:
    name: str
    apply: Callable[[Case], None]
    hint: str
    answers: tuple[Cause, ...] = ()
    cost: Cost = Cost.HARMLESS
    reach: Reach = Reach.SETTINGS
    widest_scope: Scope = Scope.MODEL
    aim: Callable[[Diagnosis, Case], Iterable[Hashable]] | None = None  # Finds the targets of one that takes them.
    rivals: tuple[str, ...] = ()  # It takes their place.
    guessed_in: tuple[Guess, ...] = ()
    guessed_for: str = ""  # A pattern for the models; empty for all.
    guessed_at: Callable[[Case], Iterable[Hashable]] = lambda _: [None]
    is_ahead: Callable[[Settings, str], bool] = lambda _settings, _model: False
    suits: Callable[[Settings], bool] = lambda _: True
    logged_as: str = ""

    @property
    def scope(self) -> Scope:
        """A fix that loses something is tried anew in each conversation, since the server may have been cured."""
        if self.widest_scope is Scope.MODEL and self.cost is not Cost.HARMLESS:
            return Scope.CONVERSATION
        return self.widest_scope

    def is_guessed(self, guess: Guess, model: str) -> bool:
        return guess in self.guessed_in and bool(re.search(self.guessed_for, model, re.IGNORECASE))


FIXES = (
    Fix(
        "anchors",
        anchors.remove_anchors,
        "removed regex anchors from the request's schemas",
        is_ahead=lambda settings, model: any_matches(settings.anchor_models, model),
        logged_as="schema-anchors",
    ),
    Fix(
        "empty-tools",
        parameters.drop_empty_tools,
        "left out an empty list of tools, and the parameters that go with it",
        (Cause.EMPTY_TOOLS,),
        guessed_in=_EVERY_ROUND,
    ),
    Fix(
        "function-tools",
        features.use_only_functions,
        "sent custom tools and namespaces as functions; the reply has the agent's own kinds",
        (Cause.TOOL_KIND,),
        reach=Reach.JSON,
        guessed_in=_EVERY_ROUND,
    ),
    Fix(
        "server-tools",
        features.drop_server_tool,
        "left out a tool that only the provider could run",
        (Cause.TOOL_KIND,),
        Cost.LOSSY,
        aim=features.server_tools,
    ),
    Fix(
        "tool-description",
        parameters.describe_tools,
        "gave tools with no description their name as one",
        (Cause.DESCRIPTION,),
        aim=parameters.names_description,
        guessed_in=_EVERY_ROUND,
    ),
    Fix(
        "tool-name",
        parameters.rename_tools,
        "gave tools names that every provider takes; the reply has the agent's own",
        (Cause.TOOL_NAME,),
        Cost.LOSSY,
        Reach.BOTH,
        guessed_in=_LOSSY_ROUNDS,
    ),
    Fix(
        "schema-json",
        schemas.full_json_schema,
        "sent schemas in the field that takes all of JSON Schema",
        (Cause.SCHEMA_DIALECT,),
        guessed_in=_EVERY_ROUND,
    ),
    Fix(
        "schema-root",
        schemas.plain_roots,
        "made each schema one plain object",
        (Cause.SCHEMA_ROOT,),
        guessed_in=_EVERY_ROUND,
    ),
    Fix(
        "schema-refs",
        schemas.inline_references,
        "wrote out references",
        (Cause.SCHEMA_REFERENCE,),
        guessed_in=_EVERY_ROUND,
    ),
    Fix(
        "schema-unions",
        schemas.types_into_branches,
        "moved types into the branches of anyOf",
        (Cause.SCHEMA_UNION,),
        guessed_in=_EVERY_ROUND,
        guessed_for="^(?!.*gemini)",
    ),
    Fix(
        "schema-forms",
        schemas.usual_forms,
        "wrote schemas in the forms that every server reads",
        (Cause.SCHEMA_FORM,),
        guessed_in=_EVERY_ROUND,
    ),
    Fix(
        "schema-patterns",
        schemas.describe_patterns,
        "moved patterns that a server cannot compile into descriptions",
        (Cause.SCHEMA_PATTERN,),
        Cost.LOSSY,
        rivals=("anchors",),
        guessed_in=_LOSSY_ROUNDS,
    ),
    Fix(
        "schema-enums",
        schemas.describe_enums,
        "moved enums with a slash or a blank into descriptions",
        (Cause.SCHEMA_ENUM,),
        Cost.LOSSY,
        guessed_in=_LOSSY_ROUNDS,
    ),
    Fix(
        "schema-strict",
        schemas.not_strict,
        "turned strict mode off",
        (Cause.STRICT_MODE,),
        Cost.LOSSY,
        guessed_in=_LOSSY_ROUNDS,
    ),
    Fix(
        "schema-keywords",
        schemas.core_keywords,
        "moved all but the core keywords of schemas into descriptions",
        (Cause.SCHEMA_KEYWORD,),
        Cost.LAST_RESORT,
    ),
    Fix(
        "images",
        images.leave_out_all,
        "replaced each image with a line which says that it was left out",
        (Cause.IMAGES,),
        Cost.LOSSY,
        Reach.JSON,
    ),
    Fix(
        "image-refused",
        images.leave_out_refused,
        "replaced an image that the provider refused with a line which says that it was left out",
        (Cause.ONE_IMAGE,),
        Cost.LOSSY,
        Reach.JSON,
        aim=images.refused,
    ),
    Fix(
        "past-arguments",
        history.mend_arguments,
        "made the arguments of past calls JSON objects",
        (Cause.PAST_ARGUMENTS,),
        reach=Reach.HISTORY,
        widest_scope=Scope.CONVERSATION,
        guessed_in=_EVERY_ROUND,
    ),
    Fix(
        "call-unanswered",
        history.answer_calls,
        "put each result after its call, and said so where none was recorded",
        (Cause.PAIRING,),
        reach=Reach.HISTORY,
        widest_scope=Scope.CONVERSATION,
        guessed_in=_EVERY_ROUND,
    ),
    Fix(
        "result-orphaned",
        history.quote_orphans,
        "turned results that have no call into marked text",
        (Cause.PAIRING,),
        Cost.LOSSY,  # It may be the late result of a call that is still running.
        Reach.HISTORY,
        guessed_in=_LOSSY_ROUNDS,
    ),
    Fix(
        "ids",
        history.trained_ids,
        "gave the call ids in the history the model's own form",
        reach=Reach.HISTORY,
        is_ahead=lambda _settings, model: has_own_form(model),
        logged_as="history-ids",
    ),
    Fix(
        "call-id",
        history.plain_ids,
        "replaced call ids that were long, repeated or had unusual characters",
        (Cause.CALL_ID,),
        reach=Reach.HISTORY,
        rivals=("ids",),
        guessed_in=_EVERY_ROUND,
        guessed_for="^(?!.*kimi)",
    ),
    Fix(
        "call-id-short",
        history.short_ids,
        "gave every call an id of nine letters and digits",
        (Cause.CALL_ID_LENGTH,),
        Cost.LOSSY,
        Reach.HISTORY,
        rivals=("ids",),
    ),
    Fix(
        "tools-in-prompt",
        prompt.tools_in_prompt,
        "wrote the tools into the system prompt, and past calls and results as text",
        (Cause.TOOLS,),
        Cost.LOSSY,
        Reach.HISTORY,
        is_ahead=lambda settings, model: any_matches(settings.prompt_tools_models, model),
        suits=prompt.can_be_read,
    ),
    Fix(
        "signature-foreign",
        reasoning.drop_signatures,
        "left out reasoning and signatures that the provider cannot verify",
        (Cause.FOREIGN_SIGNATURE, Cause.MOVED_SIGNATURE),
        Cost.LOSSY,
        Reach.HISTORY,
        aim=reasoning.signatures,
        rivals=("reasoning-missing",),
    ),
    Fix(
        "signature-missing",
        reasoning.supply_signatures,
        "gave calls with no thought signature the stand-in for one",
        (Cause.MISSING_SIGNATURE,),
        reach=Reach.HISTORY,
        guessed_in=_EVERY_ROUND,
        guessed_for="gemini",
    ),
    Fix(
        "reasoning-unwanted",
        reasoning.drop,
        "left the reasoning out of past turns",
        (Cause.REASONING,),
        Cost.LOSSY,
        Reach.HISTORY,
        rivals=("reasoning-missing",),
        guessed_in=(Guess.STRICT,),
        guessed_at=lambda _: [reasoning.UNSIGNED],
    ),
    Fix(
        "empty-content",
        roles.drop_empty,
        "left out empty messages and blocks",
        (Cause.EMPTY_CONTENT,),
        reach=Reach.HISTORY,
        guessed_in=_EVERY_ROUND,
    ),
    Fix(
        "role-developer",
        roles.developer_as_system,
        "renamed the developer role to system",
        (Cause.DEVELOPER_ROLE,),
        reach=Reach.HISTORY,
        guessed_in=_EVERY_ROUND,
    ),
    Fix(
        "role-system",
        roles.one_system_message,
        "joined the leading system messages, and made later ones the user's",
        (Cause.SYSTEM_PLACE,),
        Cost.LOSSY,
        Reach.HISTORY,
        guessed_in=_LOSSY_ROUNDS,
    ),
    Fix(
        "system-as-user",
        roles.system_as_user,
        "put the system prompt before the user's first words",
        (Cause.SYSTEM_ROLE,),
        Cost.LAST_RESORT,
        Reach.HISTORY,
    ),
    Fix(
        "role-order",
        roles.alternate,
        "added short messages, so that the user and the model take turns",
        (Cause.ROLE_ORDER,),
        Cost.LOSSY,
        Reach.HISTORY,
        guessed_in=_LOSSY_ROUNDS,
    ),
    Fix(
        "thinking-unsigned",
        reasoning.stop_for_unsigned_call,
        "turned thinking off while the last call has no signed reasoning",
        (Cause.UNSIGNED_CALL,),
        Cost.LOSSY,
        Reach.BOTH,
        rivals=("reasoning-missing",),
    ),
    Fix(
        "reasoning-missing",
        reasoning.pad,
        "gave past turns that have no reasoning a blank one",
        (Cause.MISSING_REASONING,),
        Cost.LOSSY,
        Reach.HISTORY,
        rivals=("reasoning-unwanted",),
        guessed_in=(Guess.LAX,),
    ),
    Fix(
        "choice-thinking",
        reasoning.stop_for_forced_call,
        "turned thinking off for a request that forces a call",
        (Cause.CHOICE_WITH_THINKING,),
        Cost.LOSSY,
    ),
    Fix(
        "choice-named",
        parameters.force_by_narrowing,
        "forced a call by offering only the tool that was named",
        (Cause.CHOICE_FORM,),
        Cost.LOSSY,
        guessed_in=_LOSSY_ROUNDS,
    ),
    Fix(
        "choice-auto",
        parameters.stop_forcing,
        "let the model choose whether to call",
        (Cause.CHOICE,),
        Cost.LAST_RESORT,
    ),
    Fix(
        "thinking-off",
        fields.drop_field,
        "did not ask the model to think",
        (Cause.THINKING,),
        Cost.LOSSY,
        aim=features.thinking_fields,
    ),
    Fix(
        "output-limit",
        features.lower_allowance,
        "asked for no more output tokens than the model gives",
        (Cause.ALLOWANCE,),
        Cost.LOSSY,
        aim=features.most_output,
    ),
    Fix(
        "output-room",
        features.lower_allowance,
        "asked for no more output tokens than the conversation leaves room for",
        (Cause.ROOM,),
        Cost.LOSSY,
        widest_scope=Scope.REQUEST,
        aim=features.most_output,
    ),
    Fix(
        "beta-named",
        features.drop_flag,
        "left out the beta flag that the provider named",
        (Cause.FLAG,),
        Cost.LOSSY,
        Reach.HEADERS,
        aim=features.named_flags,
    ),
    Fix(
        "beta-newest",
        features.drop_flag,
        "left out the newest beta flags, since the provider refuses one and does not say which",
        (Cause.FLAG,),
        Cost.LAST_RESORT,
        Reach.HEADERS,
        aim=features.newest_flags,
    ),
    Fix(
        "loose-item",
        reasoning.loosen_item,
        "left out an item, or the id of one, that the server does not have or that has lost its partner",
        (Cause.LOOSE_ITEM,),
        Cost.LOSSY,
        Reach.JSON,
        aim=reasoning.named_items,
    ),
    Fix(
        "stored-response",
        history.go_on_from_stored,
        "went on from the response that the server has stored, and sent the calls that it does not have",
        reach=Reach.JSON,
    ),
    Fix(
        "stray-fields",
        fields.drop_field,
        "left out or renamed a field that the provider does not take",
        (Cause.FIELD,),
        Cost.LOSSY,
        Reach.JSON,
        aim=fields.refused_fields,
        guessed_in=(Guess.STRICT,),
        guessed_at=fields.optional_fields,
    ),
)

BY_NAME = {fix.name: fix for fix in FIXES}
