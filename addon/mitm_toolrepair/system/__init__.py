"""The user's files, and all that differs between systems. No other package asks which."""

import io
import os
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":
    from . import windows as native
else:
    from . import posix as native

__all__ = ["native"]


def user_folder(variable: str, usual: str) -> Path:
    """A relative path would lead into the working folder, which may be a stranger's repository."""
    choices = Path(os.environ.get(variable, "")), Path(os.path.expanduser("~"), usual)
    return next((each for each in choices if each.is_absolute()), Path(os.devnull)) / "toolrepair"


def state_folder() -> Path:
    return user_folder("XDG_STATE_HOME", ".local/state")


def open_private(path: Path, mode: str, *, waits: bool = True) -> io.FileIO:
    """Opens a file that only the user may read, unbuffered, and makes its folders."""

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags if waits else flags | native.NO_WAITING, 0o600)

    for folder in (path.parent.parent, path.parent):
        with suppress(OSError):  # Opening the file tells what is wrong.
            folder.mkdir(0o700, parents=True)
    file = io.FileIO(path, mode, opener=opener)
    native.make_private(file.fileno())
    return file


def write_private(path: Path, content: bytes) -> None:
    """Replaces the file whole, or not at all."""
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    try:
        with io.BufferedWriter(open_private(draft, "w")) as file:
            file.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def append_line(path: Path, line: bytes, most_bytes: int | None = None) -> None:
    """Proxies can share the file. Past `most_bytes`, it replaces the older one, `NAME.1`."""
    with open_private(path, "a+", waits=False) as file:
        size = os.fstat(file.fileno()).st_size if path.is_file() else 0
        if size:
            file.seek(size - 1)
            line = line if file.read(1) == b"\n" else b"\n" + line  # A torn line must not spoil this one.
        file.write(line + b"\n")
    if most_bytes and size > most_bytes:
        path.replace(older(path))


def older(path: Path) -> Path:
    return path.with_name(f"{path.name}.1")


def is_held(path: Path) -> bool:
    """Says whether a process has this file locked. A lock always ends with its process."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        try:
            native.lock(file.fileno(), waits=False)
        except OSError:
            return True
    return False
