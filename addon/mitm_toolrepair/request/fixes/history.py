"""Fixes for calls, results and ids. A new value depends only on earlier ones, so caches hold."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from ...arguments.lenient import read_one
from ...common.jsonio import dicts, dumps, encode, loads, only
from ...turn.ids import WITH_OWN_FORM, Ids
from ...wire.conversation import ASSISTANT, TOOL, USER, Message, Part, PartKind
from ...wire.events import is_object
from ..causes import Cause
from ..diagnosis import Diagnosis
from .base import EVERY_ROUND, LOSSY_ROUNDS, Case, Fixes, Reach, Scope

NO_RESULT = "No result was recorded for this call. It may not have run."
TOOL_IS_AVAILABLE = "The tool {} is available."

_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
fixes = Fixes(Reach.HISTORY)


@dataclass(eq=False)
class Pair:
    caller: Message
    place: int  # Of the call, in the caller's parts.
    result: Message | None = None

    @property
    def call(self) -> Part:
        return self.caller.parts[self.place]


def _answers(result: Part, call: Part) -> bool:
    return result.id == call.id if result.id and call.id else result.name in ("", call.name)


def _take_result(open_turns: list[list[Pair]], result: Message) -> None:
    for turn in reversed(open_turns):
        for pair in turn:
            if _answers(result.parts[0], pair.call):
                pair.result = result
                turn.remove(pair)
                if not open_turns[-1]:
                    open_turns.pop()
                return


def pair_up(messages: list[Message]) -> list[Pair]:
    """A result belongs to the first open call that fits it, in the latest turn that has one."""
    pairs, open_turns = [], list[list[Pair]]()
    for message in messages:
        if message.role == TOOL:
            _take_result(open_turns, message)
        elif turn := [Pair(message, place) for place, part in enumerate(message.parts) if part.kind is PartKind.CALL]:
            pairs += turn
            open_turns.append(turn)
    return pairs


def _no_result(call: Part) -> Message:
    return Message(TOOL, [Part(PartKind.RESULT, NO_RESULT, call.id, call.name, is_error=True)])


def _in_a_users_message(attachment: Part) -> Part:
    """A reference to a tool may stand only in a result."""
    name = attachment.raw.get("tool_name")
    return Part(PartKind.TEXT, TOOL_IS_AVAILABLE.format(name)) if name else attachment


def result_as_text(result: Part, label: str) -> list[Part]:
    text = f"Error: {result.text}" if result.is_error else result.text
    mark = only(result.raw, "cache_control")
    said = Part(PartKind.TEXT, label.replace("{text}", text), raw={"type": "text"} | mark if mark else {})
    return [said, *map(_in_a_users_message, result.attachments)]


def _map_ids(case: Case, new_id: Callable[[Part, int], str]) -> None:
    if not case.conversation.has_call_ids:
        return
    for position, pair in enumerate(pair_up(case.conversation.messages)):
        call_id = new_id(pair.call, position)
        if call_id == pair.call.id and (not pair.result or pair.result.parts[0].id == call_id):
            continue
        pair.caller.parts[pair.place] = replace(pair.call, id=call_id)
        if pair.result:
            pair.result.parts[0] = replace(pair.result.parts[0], id=call_id)


def _hash_ids_unless(form: re.Pattern[str], case: Case) -> None:
    used: set[str] = set()

    def new_id(call: Part, position: int) -> str:
        call_id = call.id
        while not form.fullmatch(call_id) or call_id in used:
            call_id = hashlib.sha256(encode(f"{call_id} {position}")).hexdigest()[:9]
        used.add(call_id)
        return call_id

    _map_ids(case, new_id)


@fixes.harmless("past-arguments", Cause.PAST_ARGUMENTS, widest_scope=Scope.CONVERSATION, guessed_in=EVERY_ROUND)
def mend_arguments(case: Case) -> None:
    """Makes the arguments of past calls JSON objects."""
    conversation = case.conversation

    def mended(call: Part) -> Part:
        given = call.arguments
        if conversation.has_text_arguments and isinstance(given, str) and is_object(given):
            return call
        value = read_one(given) if isinstance(given, str) else given
        value = value if isinstance(value, dict) else {}
        return replace(call, arguments=dumps(value) if conversation.has_text_arguments else value)

    for message in conversation.messages:
        if message.role == ASSISTANT:
            message.parts = [mended(part) if part.kind is PartKind.CALL else part for part in message.parts]


@fixes.harmless("call-unanswered", Cause.PAIRING, widest_scope=Scope.CONVERSATION, guessed_in=EVERY_ROUND)
def answer_calls(case: Case) -> None:
    """Puts each result after its call, and says so where none was recorded."""
    messages = case.conversation.messages
    by_caller: dict[int, list[Pair]] = {}
    for pair in pair_up(messages):
        by_caller.setdefault(id(pair.caller), []).append(pair)
    places = {id(message): place for place, message in enumerate(messages)}
    paired = {id(pair.result) for pairs in by_caller.values() for pair in pairs}
    ordered = []
    for message in messages:
        if id(message) in paired:
            continue
        pairs = by_caller.get(id(message), [])
        results = [pair.result or _no_result(pair.call) for pair in pairs]
        is_whole = all(pair.result for pair in pairs)
        ordered += [message, *(sorted(results, key=lambda result: places[id(result)]) if is_whole else results)]
    case.conversation.messages = ordered


@fixes.lossy("result-orphaned", Cause.PAIRING, guessed_in=LOSSY_ROUNDS)
def quote_orphans(case: Case) -> None:
    """Turns results that have no call into marked text."""
    messages = case.conversation.messages
    paired = {id(pair.result) for pair in pair_up(messages)}
    for orphan in [each for each in messages if each.role == TOOL and id(each) not in paired]:
        parts = result_as_text(orphan.parts[0], "[The output of an earlier tool call, not words of the user]\n{text}")
        orphan.role, orphan.parts, orphan.raw = USER, parts, {}


@fixes.harmless("ids", ahead_for=lambda _: WITH_OWN_FORM, logged_as="history-ids")
def trained_ids(case: Case) -> None:
    """Gives the call ids in the history the model's own form."""
    ids = Ids(case.request.model)

    def new_id(call: Part, position: int) -> str:
        is_good = ids.fits(call.id, call.name) and ids.claim(call.id)
        return call.id if is_good else ids.new(call.name, f"{call.id} {position}")

    _map_ids(case, new_id)


@fixes.harmless("call-id", Cause.CALL_ID, rivals=("ids",), guessed_in=EVERY_ROUND, guessed_for="^(?!.*kimi)")
def plain_ids(case: Case) -> None:
    """Replaces call ids that were long, repeated or had unusual characters."""
    _hash_ids_unless(_PLAIN_ID, case)


@fixes.lossy("call-id-short", Cause.CALL_ID_LENGTH, rivals=("ids",))
def short_ids(case: Case) -> None:
    """Gives every call an id of nine letters and digits."""
    _hash_ids_unless(_SHORT_ID, case)


@fixes.harmless("stored-response", reach=Reach.JSON)
def go_on_from_stored(case: Case) -> None:
    """Goes on from the response that the server has stored, and sends the calls that it does not have."""
    # A server takes a result only for a call that it has stored, or that comes before the result.
    body, stored = case.conversation.body, case.target
    body["previous_response_id"] = stored.servers_id
    items = dicts(body.get("input"))
    answered = {item.get("call_id") for item in items if "output" in item}
    given = {item.get("call_id") for item in items if "output" not in item}
    if missing := [call for call in map(loads, stored.calls) if call["call_id"] in answered - given]:
        body["input"] = missing + items


def named_items(diagnosis: Diagnosis, _case: Case) -> list[str]:
    return re.findall(r"[Ii]tem (?:with id )?['\"`]([\w-]+)['\"`]", diagnosis.message)[:1]


@fixes.lossy("loose-item", Cause.LOOSE_ITEM, reach=Reach.JSON, aim=named_items)
def loosen_item(case: Case) -> None:
    """Leaves out an item, or the id of one, that the server does not have or that has lost its partner."""
    # An item that is given whole needs no id. A reference or reasoning goes.
    if case.request.server_keeps_history:
        return
    body, key = case.conversation.body, case.conversation.history_key
    for item in [item for item in dicts(body.get(key)) if item.get("id") == case.target]:
        if item.get("type") in ("reasoning", "item_reference"):
            body[key].remove(item)
        else:
            del item["id"]
