"""What a rule is told: one branch of the schema, at the value that is being repaired."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..common.jsonio import Json
from .aliases import Group
from .judge import Node
from .schema import Schema

Members = dict[str, Json]


@dataclass(frozen=True)
class Place:
    schema: Schema
    node: Node
    tool: str
    key: str  # Of the value, in the object that holds it.
    own_aliases: Sequence[Group]
    is_first_hand: bool  # The arguments are the model's own text, which no server has parsed.

    @property
    def fields(self) -> dict[str, Node]:
        return dict(self.node["properties"])

    def wants(self, *types: str) -> bool:
        return not self.schema.types(self.node).isdisjoint(types)

    def undeclared(self, members: Members) -> list[str]:
        """The keys that a rule may touch. Only an object that fails for its keys puts those provided for in doubt."""
        fails = self.missing(members) or self.node.get("additionalProperties") is False
        is_safe = self.schema.declares if fails else self.schema.provides_for
        return [key for key in members if not is_safe(key, self.node)]

    def missing(self, members: Members) -> list[str]:
        return [name for name in self.node["required"] if name not in members]

    def failing_optionals(self, members: Members, looks_empty: Callable[[Json], bool]) -> list[str]:
        optional = [key for key in members if key in self.node["properties"] and key not in self.node["required"]]
        empty = [key for key in optional if looks_empty(members[key])]
        return [key for key in empty if not self.schema.accepts(members[key], self.node["properties"][key])]

    def takes_any_text(self, node: Node) -> bool:
        branches = self.schema.branches(node)
        return any("string" in branch.get("type", ()) and "enum" not in branch for branch in branches)

    def sole_field(self) -> str | None:
        """The field that a bare value must have been meant for."""
        names = list(dict.fromkeys(self.node["required"])) or list(self.fields)
        return names[0] if len(names) == 1 else None
