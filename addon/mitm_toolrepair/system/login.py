"""Starts a command when the user logs in: by systemd, by launchd, or by Windows' Run key."""

import os
import plistlib
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from . import user_folder, write_private

_NAME = "toolrepair"
_RUN_KEY = r"Software\Microsoft\Windows\CurrentVersion\Run"
_LONGEST_RUN_COMMAND = 260
_UNIT = """\
[Unit]
Description=toolrepair, which repairs LLM tool calls

[Service]
ExecStart={command}
Environment={variables}
Restart=on-failure
RestartSec=5

[Install]
WantedBy=default.target
"""


def _files() -> list[Path]:
    if sys.platform == "darwin":
        return [Path.home() / f"Library/LaunchAgents/{_NAME}.plist"]
    folder = user_folder("XDG_CONFIG_HOME", ".config").with_name("systemd") / "user"
    return [folder / f"{_NAME}.service", folder / "default.target.wants" / f"{_NAME}.service"]


def _quoted_for_systemd(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%") + '"'


def register(command: Sequence[str], variables: Mapping[str, str]) -> str:
    """Gives a sentence that says what was done. Raises OSError."""
    if sys.platform == "win32":
        import winreg

        line = subprocess.list2cmdline([str(Path(command[0]).with_name("pythonw.exe")), *command[1:]])
        if len(line) > _LONGEST_RUN_COMMAND:
            raise OSError("these flags are too long to start at login; put them into the settings file")
        with winreg.CreateKey(winreg.HKEY_CURRENT_USER, _RUN_KEY) as key:
            winreg.SetValueEx(key, _NAME, 0, winreg.REG_SZ, line)
        return f"It starts at login, by HKEY_CURRENT_USER\\{_RUN_KEY}."
    path, *links = _files()
    if sys.platform == "darwin":
        job = {"Label": _NAME, "ProgramArguments": list(command), "EnvironmentVariables": dict(variables)}
        write_private(path, plistlib.dumps(job | {"RunAtLoad": True, "KeepAlive": {"SuccessfulExit": False}}))
        return f"It starts at login, by {path}."
    words = " ".join(_quoted_for_systemd(word.replace("$", "$$")) for word in command)
    assignments = " ".join(_quoted_for_systemd(f"{name}={value}") for name, value in variables.items())
    write_private(path, _UNIT.format(command=words, variables=assignments).encode())
    links[0].parent.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        links[0].symlink_to(path)  # `systemctl enable` does the same, but needs a session.
    if not os.path.isdir("/run/systemd/system"):
        return f"Wrote {path}, but systemd does not run here, so nothing will start it at login."
    return f"It starts at login, by {path}."


def unregister() -> None:
    if sys.platform == "win32":
        import winreg

        with suppress(FileNotFoundError), winreg.CreateKey(winreg.HKEY_CURRENT_USER, _RUN_KEY) as key:
            winreg.DeleteValue(key, _NAME)
        return
    for path in _files():
        path.unlink(missing_ok=True)
