"""What the formats' requests have in common."""

from collections.abc import Iterable

from ..arguments.tools import Tool, Toolbox
from ..common.jsonio import Json, as_dict, as_text, dicts
from .conversation import Declaration


def toolbox(declarations: Iterable[Declaration], others: Iterable[Tool] = ()) -> Toolbox:
    declared = [
        Tool(each.name, each.schema, each.namespace, each.is_free_text, each.is_deferred) for each in declarations
    ]
    return Toolbox([*declared, *others])


def asks_for_json(output_format: Json) -> bool:
    return as_text(as_dict(output_format).get("type")).startswith("json")


def has_mcp_server(tools: Json) -> bool:
    return any(tool.get("type") == "mcp" for tool in dicts(tools))
