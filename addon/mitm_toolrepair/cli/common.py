"""What the commands share: their one kind of error, their folders, and `--set`."""

import os
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from ..settings import OPTIONS, PREFIX, Settings, parse_settings

SCRIPT = Path(__file__).resolve().parents[2] / "toolrepair.py"


class Problem(Exception):
    """Something that the user can put right. It is shown as one line."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def _user_folder(variable: str, usual: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / usual) / "toolrepair"


def state_folder() -> Path:
    return _user_folder("XDG_STATE_HOME", ".local/state")


def default_log() -> Path:
    return state_folder() / "repairs.jsonl"


def certs_folder() -> Path:
    in_checkout = SCRIPT.parents[1] / "certs"
    return (
        in_checkout if (in_checkout / "README.md").exists() else _user_folder("XDG_DATA_HOME", ".local/share") / "certs"
    )


@dataclass
class Given:
    """The options from `--set` and `--host`: toolrepair's and mitmproxy's own."""

    values: dict[str, list[str]]

    @classmethod
    def of(cls, arguments: Namespace) -> "Given":
        given = cls({})
        for setting in arguments.set:
            name, equals, value = setting.partition("=")
            given.add(name, value if equals else "true")
        given.add(f"{PREFIX}hosts", *getattr(arguments, "host", []))
        return given

    def add(self, name: str, *values: str) -> None:
        if values:
            self.values.setdefault(name, []).extend(values)

    def settings(self) -> Settings:
        return parse_settings({name: values for name, values in self.values.items() if name.startswith("toolrepair")})

    def specs(self) -> list[str]:
        """As mitmproxy takes them."""
        return [
            f"{name}={value}"
            for name, values in self.values.items()
            for value in (values[-1:] if name in OPTIONS and isinstance(OPTIONS[name].default, str) else values)
        ]
