"""Tells whether markup was copied from the request. A page or a file must not get a command run by being quoted."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property

# What changes when text is copied out of a file listing, a diff, a quote or a JSON string.
_ESCAPED_CHARACTER = re.compile(r"\\u([0-9a-fA-F]{4})")
_LINE_PREFIX = re.compile(r"(?:^|(?<=\\n))[ \t]*+(?:\d++(?:\t|\\t|[:|→]| \|)|[>+#-]|//)", re.MULTILINE)
_LAYOUT = re.compile(r"(?:\s|\\++[nrt]?)++")


def _squeezed(text: str) -> str:
    return _LAYOUT.sub("", _ESCAPED_CHARACTER.sub(lambda escape: chr(int(escape[1], 16)), text))


class Quotations:
    """`texts` gives what users, the system and tools said. It is called only if there is markup to check."""

    def __init__(self, texts: Callable[[], Iterable[str]] = tuple) -> None:
        self._texts = texts

    @cached_property
    def _said(self) -> tuple[str, str]:
        text = "\n".join(self._texts())
        return _squeezed(text), _squeezed(_LINE_PREFIX.sub("", text))

    def __contains__(self, markup: str) -> bool:
        as_said, without_prefixes = self._said
        squeezed = _squeezed(markup)
        return (
            squeezed in as_said
            or squeezed in without_prefixes
            or _squeezed(_LINE_PREFIX.sub("", markup)) in without_prefixes
        )
