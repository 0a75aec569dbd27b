"""Text from a model or a user stays text."""

import re
from collections.abc import Container, Iterator
from typing import Literal

Style = Literal["heading", "label", "before", "after", "warning", "plain"]
Line = tuple[Style, str]


def printable(text: str, most: int | None = None) -> str:
    """Makes a text unable to move a cursor, start a line or turn the writing round."""
    shown = text if most is None or len(text) <= most else text[:most] + "…"
    if shown.isprintable():
        return shown
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)


def word(text: str) -> str:
    """Makes a text printable, and unable to pass for two fields of a line."""
    shown = printable(text, 100)
    return repr(shown) if not shown or " " in shown else shown


def as_markdown(text: str) -> str:
    """Escapes printable text, so that it is unable to format, link or mention."""
    escaped = re.sub(r"([\\`*_\[\]|~!#$]|:(?=/)|(?<=www)\.)", r"\\\1", text)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "&#64;")


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number} {singular if number == 1 else plural or singular + 's'}"


def server_name(host: str, port: int) -> str:
    if not port:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def table(rows: list[list[str]], *, is_markdown: bool, numbers: Container[int] = ()) -> Iterator[Line]:
    """The first row is the head, and `numbers` are the columns that stand to the right."""
    head, *body = rows
    if is_markdown:
        rule = ["---:" if n in numbers else "---" for n in range(len(head))]
        for row in (head, rule, *(list(map(as_markdown, row)) for row in body)):
            yield "plain", f"| {' | '.join(row)} |"
        return
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = [f"{cell:{'>' if n in numbers else '<'}{widths[n]}}" for n, cell in enumerate(row)]
        yield "heading" if row is head else "plain", "  ".join(padded).rstrip()
