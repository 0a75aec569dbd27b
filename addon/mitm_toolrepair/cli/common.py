"""What the commands share: their one kind of error, their folders, and how they read a URL."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from ..report.folders import state_folder, user_folder

SCRIPT = Path(__file__).resolve().parents[2] / "toolrepair.py"


class Problem(Exception):
    """Something that the user can put right. It is shown as one line."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def config_file() -> Path:
    return user_folder("XDG_CONFIG_HOME", ".config") / "config.yaml"


def default_log() -> Path:
    return state_folder() / "repairs.jsonl"


def make_state_folder() -> None:
    with suppress(OSError):  # Whoever then writes there has a message for it.
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)


def certs_folder() -> Path:
    in_checkout = SCRIPT.parents[1] / "certs"
    return (
        in_checkout if (in_checkout / "README.md").exists() else user_folder("XDG_DATA_HOME", ".local/share") / "certs"
    )


def split_base_url(url: str) -> SplitResult:
    """Raises ValueError unless it is http or https, with a host, and with no user or query."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.username or parts.query:
        raise ValueError(url)
    return parts
