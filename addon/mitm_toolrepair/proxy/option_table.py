"""The options: one table of what each takes."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from ..arguments.aliases import Group, spelling
from ..arguments.repair import RULE_NAMES
from ..common.settings import BadOption, Patterns, Settings
from ..leaks.grammars import ALL_NAMES, DEFAULT_NAMES
from ..request import fixes
from ..turn.model import StallKind
from .hosts import split_base_url

PREFIX = "toolrepair_"

_ON = ("true", "yes", "on", "1")
_OFF = ("false", "no", "off", "0", "none")
_SWITCH = dict.fromkeys(_ON, True) | dict.fromkeys(_OFF, False)
_PATTERN = re.compile(r"(?:\\.|\[[^\]]*\]|\{[^}]*\}|[^\s,])+")  # A comma in brackets is the pattern's own.


@dataclass(frozen=True)
class Option:
    help: str
    takes: str
    default: str | list[str]
    parse: Callable[[Any], object]

    @property
    def is_list(self) -> bool:
        return isinstance(self.default, list)


def _words(values: Sequence[str]) -> list[str]:
    return [word for value in values for word in re.split(r"[\s,]+", value) if word]


def _is_off(values: Sequence[str]) -> bool:
    return len(values) == 1 and values[0].strip().lower() in _OFF


def _choice(about: str, *choices: str) -> Option:
    def parse(value: str) -> str:
        return choices[choices.index("off" if _is_off([value]) else value.strip().lower())]

    return Option(about, ", ".join(choices[:-1]) + f" or {choices[-1]}", choices[0], parse)


def _switch(about: str, default: str = "false") -> Option:
    return Option(about, "true or false", default, lambda value: _SWITCH[value.lower()])


def _regexes(about: str, *default: str) -> Option:
    def parse(values: Sequence[str]) -> Patterns:
        meanings = {"all": ""} | dict.fromkeys(_OFF, "(?!)")
        words = [word for value in values for word in _PATTERN.findall(re.sub(r"\s*\|\s*", "|", value))]
        return tuple(re.compile(meanings.get(word.lower(), word), re.IGNORECASE) for word in words)

    return Option(about, "all, none or regular expressions", list(default), parse)


def _selection(about: str, names: Sequence[str], usual: frozenset[str]) -> Option:
    def parse(values: Sequence[str]) -> frozenset[str]:
        words = [word.lower() for word in _words(values)]
        chosen = set(usual if words and words[0][0] in "+-" else ())
        sets = {name: {name} for name in names} | {"all": set(names)}
        sets |= {word: set(usual) for word in ("default", *_ON)} | {word: set() for word in _OFF}
        for word in words:
            named = sets[word.lstrip("+-")]
            chosen = chosen - named if word[0] == "-" else chosen | named
        return frozenset(chosen)

    takes = f"default, all, none, or names with an optional + or -: {', '.join(names)}"
    return Option(about, takes, ["default"], parse)


def _hosts(values: Sequence[str]) -> tuple[str, ...]:
    hosts = tuple(word.lower().rstrip(".") for word in _words(values) if not _is_off([word]))
    if not all(re.fullmatch(r"[\w*?.-]+|[\da-f]*:[\da-f]*:[\da-f:.]*", host) for host in hosts):
        raise ValueError
    return hosts


def _upstreams(values: Sequence[str]) -> tuple[str, ...]:
    urls = (split_base_url(word).geturl().rstrip("/") for word in _words(values) if not _is_off([word]))
    return tuple(dict.fromkeys(urls))


def as_pairs(value: object) -> list[object]:
    """Writes aliases as `--set` takes them, from any way of writing them in YAML."""
    if isinstance(value, dict):
        return [f"{name}={','.join(map(str, as_pairs(others)))}" for name, others in value.items()]
    if isinstance(value, list):
        return [pair for each in value for pair in as_pairs(each)]
    return [value]


def _aliases(values: Sequence[str]) -> tuple[Group, ...]:
    if _is_off(values):
        return ()
    if not all(re.fullmatch(r"[^=,]+=[^=,]+(,[^=,]+)*", value) for value in values if value):
        raise ValueError
    return tuple(tuple(map(spelling, re.split("[=,]", value))) for value in values if value)


def _path(value: str) -> str:
    return "" if _is_off([value]) else value


def _last(value: str) -> str:
    if value.lower() == "full":
        return "full"
    return "masked" if _SWITCH[value.lower()] else "off"


_TABLE = {
    "enabled": _switch("Repair tool calls.", "true"),
    "hosts": Option("More provider hosts.", "host names or globs, with no scheme or port", [], _hosts),
    "upstreams": Option(
        "The providers that `toolrepair start` and `serve` stand for.",
        "base URLs such as https://api.example.com/v1, with no user or query",
        [],
        _upstreams,
    ),
    "decrypt_all": _switch("Decrypt TLS to every host, not only to providers."),
    "models": _regexes("Repair only the models that match; all, if none is given."),
    "leaks": _choice("What to do with calls that leak into the text.", "recover", "strip", "off"),
    "grammars": _selection("The markup to recover.", ALL_NAMES, DEFAULT_NAMES),
    "unknown_tools": _choice("What to do with a leaked call to a tool not on offer.", "keep", "recover"),
    "empty_tool_stop": _choice("What a tool-use stop with no call becomes.", "retry", "stop"),
    "ask_again": _selection("The replies after which the model is asked again.", list(StallKind), frozenset(StallKind)),
    "rules": _selection("The rules that may repair a call's arguments.", RULE_NAMES, frozenset(RULE_NAMES)),
    "aliases": Option("More names for a field or a tool.", "NAME=ALIAS,ALIAS,...", [], _aliases),
    "rewrites": _selection("The fixes that may be applied to requests.", list(fixes.BY_NAME), frozenset(fixes.BY_NAME)),
    "anchor_models": _regexes("Models that copy regex anchors into values.", "kimi-k2", "minimax", "glm"),
    "prompt_tools_models": _regexes("Models that always get their tools in the prompt."),
    "observe": _switch("Report everything, and change nothing."),
    "log": Option("A file that gets one JSON line per reply.", "a path, or off", "", _path),
    "last": Option("Keep findings for `toolrepair last`; `full` keeps words.", "true, false or full", "true", _last),
    "debug": _switch("Show and log the arguments before and after each repair."),
}
OPTIONS = {PREFIX + name: option for name, option in _TABLE.items()}


# Settings files may still have these. Each loads with its warning, and does nothing.
RETIRED = {f"{PREFIX}cut_calls": f"{PREFIX}cut_calls is gone, since a cut-off call is always withheld; remove it"}


def option_named(name: str) -> Option:
    if name not in OPTIONS:
        alike = get_close_matches(name, OPTIONS, 1, 0.8)
        raise BadOption(f"there is no option {name!r}" + (f"; did you mean {alike[0]}?" if alike else ""))
    return OPTIONS[name]


def parse_settings(given: Mapping[str, Sequence[str]]) -> Settings:
    """Reads each option's values as typed. Where an option takes one, the last counts."""
    parsed: dict[str, Any] = {name: option.parse(option.default) for name, option in _TABLE.items()}
    for name, values in given.items():
        if name in RETIRED:
            continue
        option = option_named(name)
        value = list(values) if option.is_list else values[-1]
        try:
            parsed[name.removeprefix(PREFIX)] = option.parse(value)
        except (KeyError, ValueError, re.error):
            raise BadOption(f"{name} takes {option.takes}; got {', '.join(map(repr, values))}") from None
    return Settings(**parsed)
