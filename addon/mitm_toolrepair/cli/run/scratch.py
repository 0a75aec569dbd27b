"""The folder of a run's CA. A lock shows that its run is alive, so the next can remove what a killed one left."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...proxy.authority import KEY_FILE

_PREFIX = "toolrepair-run-"


@contextmanager
def locked(folder: Path, how: int = fcntl.LOCK_SH) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, how | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _remove_unless_in_use(folder: Path) -> None:
    with suppress(OSError), locked(folder, fcntl.LOCK_EX):
        shutil.rmtree(folder)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    for old in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        # A run takes the lock before it makes its key, so a folder with none may be one that is just starting.
        with suppress(OSError):
            if old.stat().st_uid == os.getuid() and (old / KEY_FILE).exists():
                _remove_unless_in_use(old)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    try:
        with locked(folder):
            yield folder
    finally:
        _remove_unless_in_use(folder)
