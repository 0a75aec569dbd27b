"""Tells from a tool's name whether it only reads."""

import re

_VERB = "read|view|cat|ls|list|glob|grep|search|find"
_OBJECT = "files?|dir(?:ectory)?|folder|path|text|content|lines|many|multiple|code(?:base)?|image|web"
_ONLY_READS = re.compile(rf"(?:{_OBJECT})*(?:{_VERB})(?:{_VERB}|{_OBJECT})*")


def only_reads(name: str) -> bool:
    """Every word must be known, since one more can reverse the meaning, as in `search_replace`."""
    return bool(_ONLY_READS.fullmatch(re.sub(r"[-_. ]", "", name.lower())))
