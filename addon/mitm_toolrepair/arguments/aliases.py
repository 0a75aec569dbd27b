"""Names that models use for one another's fields. The schema says which of a group is right."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Group = tuple[str, ...]


def spelling(name: str) -> str:
    """What `file_path`, `filePath` and `File-Path` have in common."""
    return name.strip().replace("_", "").replace("-", "").replace(" ", "").lower()


def _group(words: str) -> Group:
    return tuple(map(spelling, words.split()))


PATH = _group("path file_path absolute_path file_absolute_path pathname target_file file filename")
CONTENT = _group("content contents file_content file_contents file_text")
COMMAND = _group("command cmd command_line shell_command")
_PATTERN = _group("pattern query regex search expression search_pattern search_query")
_OLD = _group("old_text old_string old_str old_value old_content")
_NEW = _group("new_text new_string new_str new_value new_content")
_FOLDER = _group("directory dir folder directory_path dir_path target_directory")
_URL = _group("url uri")
_SYNONYMS = (
    PATH,
    CONTENT,
    COMMAND,
    _PATTERN,
    _OLD,
    _NEW,
    _FOLDER,
    _URL,
    _group("workdir cwd working_directory working_dir"),
    _group("ignore_case case_insensitive"),
)

_EDITS = "edit|replace|patch"


class _Loose(NamedTuple):
    """Words with other meanings too. They stand for a group's field only in a tool whose name shows the purpose."""

    words: Group
    group: Group
    purpose: str
    fills_optional: bool = False


_LOOSE = (
    _Loose(_FOLDER, _group("path absolute_path"), r"^ls$|list|find|glob|grep|search|tree|dir|folder", True),
    _Loose(_group("target_path relative_path"), PATH, "read|view|open|write|create|edit"),
    _Loose(_group("q text"), _PATTERN, "grep|search|find"),
    _Loose(_group("glob glob_pattern include"), _PATTERN, "^find$|glob|find.?file|file.?search"),
    _Loose(_group("text body data"), CONTENT, "write|create|save|append"),
    _Loose(_group("old from"), _OLD, _EDITS),
    _Loose(_group("new to"), _NEW, _EDITS),
    _Loose(_group("shell script"), COMMAND, "bash|shell|exec|command|terminal"),
    _Loose(_group("link"), _URL, ""),
    _Loose(_group("start start_line from_line"), _group("offset"), "^read|^view|file", True),
    _Loose(_group("max max_results max_lines max_count"), _group("limit"), "^read|^ls$|^find|grep|glob|file", True),
    _Loose(_group("glob_pattern file_pattern file_glob include"), _group("glob"), "grep", True),
)


def _among(fields: Iterable[str], words: Iterable[str]) -> list[str]:
    wanted = set(words)
    return [field for field in fields if spelling(field) in wanted]


def synonyms(key: str, fields: Iterable[str], own_groups: Sequence[Group] = ()) -> list[str]:
    """The fields that a key means in any tool, from the closest source that has any."""
    word, names = spelling(key), list(fields)
    for groups in (own_groups, [(word,)], _SYNONYMS):
        if found := _among(names, (other for group in groups if word in group for other in group)):
            return found
    return []


def _loosely(word: str, row: _Loose) -> Group:
    if word in row.words:
        return row.group
    return row.words if word in row.group else ()


def relatives(key: str, fields: Iterable[str], own_groups: Sequence[Group] = ()) -> list[str]:
    """The fields that a key could mean in some tool."""
    names = list(fields)
    loose = (other for row in _LOOSE for other in _loosely(spelling(key), row))
    return synonyms(key, names, own_groups) or _among(names, loose)


def meant_in(tool: str, key: str, absent: Iterable[str], required: Sequence[str]) -> list[str]:
    """The absent fields that a word of several meanings stands for in this tool."""
    rows = [row for row in _LOOSE if re.search(row.purpose, tool, re.IGNORECASE)]
    return [
        field
        for field in absent
        if any(
            spelling(field) in _loosely(spelling(key), row) and (row.fills_optional or field in required)
            for row in rows
        )
    ]
