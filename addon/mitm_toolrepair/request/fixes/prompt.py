"""For a model with no tool support: tools go into the prompt, and past calls become text."""

from ...arguments.tools import FREE_TEXT_SCHEMA
from ...common.jsonio import as_text, dumps_spaced, loads_or
from ...common.settings import Settings
from ...wire.conversation import SYSTEM, TOOL, USER, Declaration, Message, Part, PartKind
from ..causes import Cause
from .base import Case, Fixes, Reach
from .history import result_as_text

# This is the grammar of Hermes, which more open models know than any other.
_INSTRUCTIONS = """\
You can call these tools. Each line describes one, with a JSON Schema for its arguments.
<tools>
{tools}
</tools>

To call a tool, write its name and arguments as JSON between these tags, and then end your reply:
<tool_call>
{{"name": TOOL_NAME, "arguments": ARGUMENTS_OBJECT}}
</tool_call>
The result comes in the next message, between <tool_response> tags. \
Once you have what you need, answer the user in plain text."""
fixes = Fixes(Reach.HISTORY)


def can_be_read(settings: Settings) -> bool:
    """Says whether calls in this form would be recovered, and not reach the agent as text."""
    return settings.leaks == "recover" and not settings.grammars.isdisjoint({"qwen", "granite"})


def _described(tool: Declaration) -> str:
    schema = FREE_TEXT_SCHEMA if tool.is_free_text else tool.schema or {"type": "object", "properties": {}}
    about = {"name": tool.full_name, "description": as_text(tool.holder.get("description")), "parameters": schema}
    return dumps_spaced({"type": "function", "function": about})


def _call_as_text(call: Part) -> Part:
    arguments = loads_or(call.arguments, call.arguments) if isinstance(call.arguments, str) else call.arguments
    written = dumps_spaced({"name": call.name, "arguments": arguments or {}})
    return Part(PartKind.TEXT, f"<tool_call>\n{written}\n</tool_call>")


def history_as_text(messages: list[Message]) -> list[Message]:
    written: list[Message] = []
    for previous, message in zip([None, *messages], messages, strict=False):
        if message.role == TOOL:
            parts = result_as_text(message.parts[0], "<tool_response>\n{text}\n</tool_response>")
            if previous and previous.role == TOOL:
                written[-1].parts += parts
            else:
                written.append(Message(USER, parts))
            continue
        if message.of(PartKind.CALL):
            kept = [part for part in message.parts if part.kind is not PartKind.TEXT or part.text]
            message.parts = [_call_as_text(part) if part.kind is PartKind.CALL else part for part in kept]
        written.append(message)
    return written


@fixes.lossy("tools-in-prompt", Cause.TOOLS, ahead_for=lambda given: given.prompt_tools_models, suits=can_be_read)
def tools_in_prompt(case: Case) -> None:
    """Writes the tools into the system prompt, and past calls and results as text."""
    conversation = case.conversation
    tools, forced = conversation.declarations(), conversation.forced
    if tools:  # Else there are only the server's own, which no prompt can stand for.
        conversation.remove_tools()
    conversation.messages = messages = history_as_text(conversation.messages)
    if not tools or case.request.allowed == frozenset():
        return
    text = _INSTRUCTIONS.format(tools="\n".join(map(_described, tools)))
    if forced is not None:
        text += f"\nIn this reply you must call {forced or 'a tool'}."
    if not messages or messages[0].role != SYSTEM:
        messages.insert(0, Message(SYSTEM, [], is_preamble=True))
    messages[0].parts.append(Part(PartKind.TEXT, text))
