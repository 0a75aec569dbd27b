"""Reads repair logs of any version, and selects their records."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ..common.jsonio import Json, as_dict, as_int, as_text, loads_or
from ..report.record import LOG_VERSION
from .common import Problem
from .saved import as_text_file, opened

Record = dict[str, Json]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def records(paths: list[str]) -> Iterator[Record | None]:
    """None stands for a line that is no record."""
    for path in paths:
        with opened(path) as file:
            for line in filter(str.strip, as_text_file(file, errors="replace")):
                record = as_dict(loads_or(line))
                version = as_int(record.get("version"))
                if version > LOG_VERSION:
                    raise Problem(f"{path} has log format {version}, which needs a newer toolrepair")
                yield record if version > 0 and isinstance(record.get("findings"), list) else None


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


@dataclass
class Selection:
    session: str | None  # Or the start of one.
    since: datetime | None
    until: datetime | None

    def takes(self, record: Record) -> bool:
        if self.session is not None and not as_text(record.get("session")).startswith(self.session):
            return False
        if not (self.since or self.until):
            return True
        try:
            time = datetime.fromisoformat(as_text(record.get("time"))).astimezone()
        except ValueError:
            return False
        return (self.since is None or self.since <= time) and (self.until is None or time < self.until)
