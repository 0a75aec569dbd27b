"""What the commands share: their one kind of error, and how they read times and print."""

import os
import re
import sys
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ..report.text import Line
from ..system import user_folder

SCRIPT = Path(__file__).resolve().parents[2] / "toolrepair.py"


class Problem(Exception):
    """The user can put this right. It is shown as one line."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def config_file() -> Path:
    return user_folder("XDG_CONFIG_HOME", ".config") / "config.yaml"


_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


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


_COLOURS = {"heading": "1", "label": "36", "before": "31", "after": "32", "warning": "33"}


def show(lines: Iterable[Line]) -> None:
    is_coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for style, text in lines:
        print(f"\x1b[{_COLOURS[style]}m{text}\x1b[0m" if is_coloured and style in _COLOURS else text)
