"""Output for people: coloured on a terminal, plain in a pipe."""

import os
import sys
from collections.abc import Iterable

from ..report.text import Line

_COLOURS = {"heading": "1", "label": "36", "before": "31", "after": "32", "warning": "33"}


def show(lines: Iterable[Line]) -> None:
    is_coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for style, text in lines:
        print(f"\x1b[{_COLOURS[style]}m{text}\x1b[0m" if is_coloured and style in _COLOURS else text)
