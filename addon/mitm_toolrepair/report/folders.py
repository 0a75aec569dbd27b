"""The user's own folders."""

import os
from pathlib import Path


def user_folder(variable: str, usual: str) -> Path:
    """A relative path would lead into the working folder, which may be a stranger's repository."""
    named = Path(os.environ.get(variable, ""))
    return (named if named.is_absolute() else Path.home() / usual) / "toolrepair"


def state_folder() -> Path:
    return user_folder("XDG_STATE_HOME", ".local/state")
