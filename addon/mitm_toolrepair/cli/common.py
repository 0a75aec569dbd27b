"""What the commands share: their one kind of error, the user's options, times and output."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ..common.settings import BadOption, Settings
from ..proxy.option_table import OPTIONS, PREFIX, RETIRED, as_pairs, parse_settings
from ..report.text import Line
from ..system import user_folder

SCRIPT = Path(__file__).resolve().parents[2] / "toolrepair.py"
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_COLOURS = {"heading": "1", "label": "36", "before": "31", "after": "32", "warning": "33"}
_NOTHING = ("", "~", "null")


class Problem(Exception):
    """The user can put this right. It is shown as one line."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def config_file() -> Path:
    return user_folder("XDG_CONFIG_HOME", ".config") / "config.yaml"


def moment(text: str | None, flag: str) -> datetime | None:
    """A time with no zone is local."""
    if text is None:
        return None
    try:
        if ago := re.fullmatch(r"(\d{1,6}) ?([smhdw])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise Problem(f"{flag} takes a time such as 2026-12-25, 2026-12-25T09:00 or 2h; got {text!r}", 2) from None


def show(lines: Iterable[Line]) -> None:
    is_coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for style, text in lines:
        print(f"\x1b[{_COLOURS[style]}m{text}\x1b[0m" if is_coloured and style in _COLOURS else text)


@dataclass
class Given:
    """toolrepair's options and mitmproxy's own, each with its values as they were typed."""

    values: dict[str, list[str]]
    fixed: list[str] = field(default_factory=list)  # Those of the command line.

    @classmethod
    def of(cls, arguments: Namespace) -> "Given":
        typed = cls({})
        for setting in arguments.set:
            name, equals, value = setting.partition("=")
            typed.add(name, value if equals else "true")
        given = cls(read_config() | typed.values, list(typed.values))
        for name in RETIRED.keys() & given.values.keys():
            del given.values[name]
            print(f"toolrepair: {RETIRED[name]}", file=sys.stderr)
        given.add(f"{PREFIX}hosts", *getattr(arguments, "host", []))
        given.add(f"{PREFIX}upstreams", *getattr(arguments, "upstream", []))
        if path := getattr(arguments, "write", None):
            given.values["save_stream_file"] = [path]
        return given

    def add(self, name: str, *values: str) -> None:
        if values:
            self.values.setdefault(name, []).extend(values)

    def settings(self) -> Settings:
        return parse_settings({name: values for name, values in self.values.items() if name.startswith("toolrepair")})

    def specs(self) -> list[str]:
        """Writes them as mitmproxy takes them, for which a name alone is an empty list."""
        specs = []
        for name, values in self.values.items():
            specs += [f"{name}={value}" for value in (values[-1:] if _is_single(name) else values)] or [name]
        return specs

    def set_defaults(self, **defaults: object) -> None:
        for name, value in defaults.items():
            self.values.setdefault(name, [str(value)])


def own_settings(arguments: Namespace) -> Settings:
    """Reads them for a command that starts no proxy, and so has no use for mitmproxy's options."""
    if foreign := [setting.partition("=")[0] for setting in arguments.set if not setting.startswith("toolrepair")]:
        raise Problem(f"there is no option {foreign[0]!r} for {arguments.name}", 2)
    return Given.of(arguments).settings()


def _is_single(name: str) -> bool:
    return name in OPTIONS and not OPTIONS[name].is_list


def read_config() -> dict[str, list[str]]:
    path = config_file()
    try:
        # Every value stays a string, so that `off` is not false and `1.10` is not a number.
        content = YAML(typ="base", pure=True).load(path.read_bytes())
    except OSError:
        if os.path.exists(path):
            raise
        return {}  # The user has no settings, or has no home that can be read.
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or getattr(error, "reason", "")
        if "alias" in str(cause):
            cause = "put quotes round a value that begins with *"
        raise Problem(f"{path}{f', line {mark.line + 1}' if mark else ''}: this is not YAML: {cause}", 2) from None
    if content and not isinstance(content, dict):
        raise Problem(f"{path}: each line should be OPTION: VALUE", 2)
    values = {str(name): _as_words(path, str(name), value) for name, value in (content or {}).items()}
    # A name with nothing after it is not set. For the log, that is how it is turned off.
    values = {name: words for name, words in values.items() if words != [""] or name == f"{PREFIX}log"}
    try:
        Given(values).settings()
    except BadOption as error:
        raise Problem(f"{path}: {error}", 2) from None
    return values


def _as_words(path: Path, name: str, value: object) -> list[str]:
    if f"{PREFIX}{name}" in OPTIONS:
        raise Problem(f"{path}: there is no option {name!r}; did you mean {PREFIX}{name}?", 2)
    words = value if isinstance(value, list) else [value]
    if name == f"{PREFIX}aliases":
        words = as_pairs(value)
    is_single = _is_single(name)
    if not all(isinstance(word, str) for word in words) or (is_single and len(words) != 1):
        raise Problem(f"{path}: {name} takes {'one value' if is_single else 'a value or a list of values'}", 2)
    return ["" if word in _NOTHING else str(word) for word in words]


def check_mitmproxy_names(known: set[str]) -> None:
    """mitmproxy would name the option, but not the file that it stands in."""
    path = config_file()
    if unknown := [name for name in read_config() if name not in {*known, *RETIRED} and not name.startswith("web_")]:
        raise Problem(f"{path}: there is no option {unknown[0]!r}", 2)
