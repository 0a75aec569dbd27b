"""The options' parsed values. `proxy/option_table.py` says what each takes."""

import re
from dataclasses import dataclass
from typing import Literal

Patterns = tuple[re.Pattern[str], ...]


class BadOption(ValueError):
    pass


def any_matches(patterns: Patterns, text: str) -> bool:
    return any(pattern.search(text) for pattern in patterns)


@dataclass(frozen=True)
class Settings:
    enabled: bool
    hosts: tuple[str, ...]
    upstreams: tuple[str, ...]
    decrypt_all: bool
    models: Patterns
    leaks: Literal["recover", "strip", "off"]
    grammars: frozenset[str]
    unknown_tools: Literal["keep", "recover"]
    empty_tool_stop: Literal["retry", "stop"]
    ask_again: frozenset[str]
    rules: frozenset[str]
    aliases: tuple[tuple[str, ...], ...]
    rewrites: frozenset[str]
    anchor_models: Patterns
    prompt_tools_models: Patterns
    observe: bool
    log: str
    last: Literal["masked", "full", "off"]
    debug: bool

    def covers(self, model: str) -> bool:
        return not self.models or any_matches(self.models, model)
