"""Text from a model or a user stays text."""

import re
from typing import Literal

Style = Literal["heading", "label", "before", "after", "warning", "plain"]
Line = tuple[Style, str]


def printable(text: str, most: int | None = None) -> str:
    """Unable to move a cursor, start a line or turn the writing round."""
    shown = text if most is None or len(text) <= most else text[:most] + "…"
    return shown if shown.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)


def word(text: str) -> str:
    """The same, unable to pass for two fields of a line."""
    shown = printable(text, 100)
    return repr(shown) if not shown or " " in shown else shown


def as_markdown(text: str) -> str:
    """For printable text: unable to format, link or mention."""
    escaped = re.sub(r"([\\`*_\[\]|~!#$]|:(?=/)|(?<=www)\.)", r"\\\1", text)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "&#64;")


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number} {singular if number == 1 else plural or singular + 's'}"
