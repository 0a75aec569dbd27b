"""What an agent can leave behind that still points at the run: a child, or an address in its own settings."""

import os
import re
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from ..common import config_file

_SETTINGS = re.compile(r"(?:.*\.(?:jsonc?|toml|ya?ml|env|ini|conf)|\.?config|\.\w+rc)(?:\.bak)?")
_NO_SETTINGS = (".cache", ".git", ".venv", "node_modules")
_MOST_ENTRIES = 30_000
_LARGEST = 4 << 20


def is_in_use(port: int) -> bool:
    """Says whether a process was given the proxy on this port."""
    url = f"http://127.0.0.1:{port}"
    return any(url in (each.info["environ"] or {}).values() for each in psutil.process_iter(["environ"]))


def _is_small_and_new(status: os.stat_result, since: float) -> bool:
    return status.st_mtime >= since and status.st_size <= _LARGEST


def _settings_files(since: float) -> Iterator[Path]:
    """In the user's and the project's hidden folders, the shallowest first."""
    tops = [Path.home(), Path.cwd()]
    folders = deque([*tops, config_file().parents[1]])
    seen = 0
    while folders and seen < _MOST_ENTRIES:
        folder = folders.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                seen += 1
                if entry.is_dir():
                    if entry.name not in _NO_SETTINGS and (folder not in tops or entry.name.startswith(".")):
                        folders.append(Path(entry.path))
                elif _SETTINGS.fullmatch(entry.name) and entry.is_file() and _is_small_and_new(entry.stat(), since):
                    yield Path(entry.path).resolve()


def restore_addresses(origins: dict[int, str], since: float) -> Iterator[Path]:
    """Puts each local server's own address where an agent has stored the one that stood for it. Gives the files."""
    for path in _settings_files(since) if origins else ():
        with suppress(OSError):
            content = restored = path.read_bytes()
            for port, origin in origins.items():
                own = rb"127\.0\.0\.1:%d(?!\d)" % port
                restored = re.sub(b"http://" + own, origin.encode(), restored)
                restored = re.sub(own, origin.partition("://")[2].encode(), restored)
            if restored != content:
                draft = path.with_name(f".{path.name}.toolrepair")
                draft.touch(0o600)
                draft.write_bytes(restored)
                shutil.copymode(path, draft)
                draft.replace(path)
                yield path
