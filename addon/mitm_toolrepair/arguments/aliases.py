"""Names that models use for one another's fields. The schema says which of a group is right."""

import re
from collections.abc import Iterable, Sequence

Group = tuple[str, ...]

# A word after `~` has other meanings too, so it only ever fills a required field that is missing.
_GROUPS = (
    "path file_path absolute_path file_absolute_path pathname target_file file filename ~target_path ~relative_path",
    "path absolute_path directory dir folder directory_path dir_path target_directory",
    "pattern query regex search expression search_pattern search_query ~q ~text ~glob ~glob_pattern ~include",
    "content contents file_content file_contents file_text ~text ~body ~data",
    "old_text old_string old_str old_value old_content ~old ~from",
    "new_text new_string new_str new_value new_content ~new ~to",
    "command cmd command_line shell_command ~shell ~script",
    "workdir cwd working_directory working_dir",
    "url uri ~link",
)


def spelling(name: str) -> str:
    """What `file_path`, `filePath` and `File-Path` have in common."""
    return re.sub(r"[\s_-]", "", name).lower()


_BUILT_IN = [tuple(spelling(word.lstrip("~")) for word in group.split()) for group in _GROUPS]
_WEAK = frozenset(spelling(word) for word in re.findall(r"~(\w+)", " ".join(_GROUPS)))


def meanings(key: str, fields: Iterable[str], own_groups: Sequence[Group] = ()) -> list[str]:
    """The fields that an undeclared key could stand for, from the closest source that has any."""
    word, spelt = spelling(key), {field: spelling(field) for field in fields}
    for groups in (own_groups, [(word,)], _BUILT_IN):
        related = {other for group in groups if word in group for other in group}
        if found := [field for field in spelt if spelt[field] in related]:
            return found
    return []


def is_weak(key: str, field: str, own_groups: Sequence[Group]) -> bool:
    pair = {spelling(key), spelling(field)}
    return len(pair) == 2 and bool(pair & _WEAK) and not any(pair <= set(group) for group in own_groups)
