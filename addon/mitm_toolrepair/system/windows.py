"""What Windows does in its own way. `posix.py` has the same names."""

import ctypes
import errno
import os
import re
import shlex
import shutil
import signal
import ssl
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import certifi
import psutil

assert sys.platform == "win32"
import msvcrt  # noqa: E402

DETACHED: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
NO_WAITING = 0
_LOCKED_BYTE = 1 << 40  # A lock keeps readers out, so it lies beyond any file's end.
_FOR_SERVERS = ssl.Purpose.SERVER_AUTH.oid
_QUOTED_OR_WORD = re.compile(r'"([^"]*)"|(\S+)')


def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The console gives Ctrl-C to the child too, so this process only outlasts it."""
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: None)
    variables = {name.upper(): value for name, value in environment.items()}
    return subprocess.Popen(command_line(command), env=variables, close_fds=False).wait()


def command_line(command: Sequence[str]) -> Sequence[str]:
    """cmd.exe reads signs in a batch file's arguments, so a shim's own program is run."""
    program, arguments = Path(shutil.which(command[0]) or command[0]).absolute(), command[1:]
    if program.suffix.lower() not in (".cmd", ".bat"):
        return [str(program), *arguments]
    if target := _target_of(program):
        return [*target, *arguments]
    if any("\n" in each or "\r" in each for each in arguments):
        raise OSError(errno.EINVAL, "a batch file cannot take an argument with a line break")
    quoted = " ".join(map(_quoted_for_cmd, [str(program), *arguments]))
    return f'"{os.environ.get("COMSPEC", "cmd.exe")}" /d /e:on /v:off /s /c "{quoted}"'


def _target_of(shim: Path) -> list[str]:
    """Reads a shim of npm's, or one that has only one command. Gives nothing for any other."""
    text = shim.read_text("oem", "replace")
    lines = [line for line in text.splitlines() if not re.match(r"(?i)\s*@?(?:echo off|setlocal|rem\b|::|$)", line)]
    if not lines or (len(lines) > 1 and (":find_dp0" not in text or "@SET " in text)):
        return []
    command = lines[-1].rpartition("&")[2].lstrip("@ ")
    *words, last = [quoted or bare for quoted, bare in _QUOTED_OR_WORD.findall(command)] or [""]
    has_signs = any(re.search(r"[%^<>|]", re.sub("%~dp0|%dp0%|%_prog%", "", each)) for each in words)
    if last != "%*" or not words or has_signs:
        return []
    if "&" in lines[-1] and len(lines) == 1:
        return []
    names = re.findall(r'SET "_prog=(.*)"', text) if words[0] == "%_prog%" else words[:1]
    folder = f"{shim.parent}\\"
    names, words = ([re.sub("%~dp0|%dp0%", lambda _: folder, each) for each in some] for some in (names, words))
    found = next(filter(None, map(shutil.which, names)), "")
    return [found, *words[1:]] if found.lower().endswith(".exe") else []


def _quoted_for_cmd(argument: str) -> str:
    escaped = re.sub(r'(\\*)("|\Z)', lambda found: found[1] * 2 + found[2] * 2, argument)
    # That expands to nothing, and keeps a variable from being read.
    return '"' + escaped.replace("%", "%%cd:~,%") + '"'


def end_like(status: int) -> int:
    return ctypes.c_int32(status).value  # Python takes only a signed one.


def can_be_private(path: Path) -> bool:
    """Modes do nothing here. What lies under the user's profile is private."""
    return path.resolve().is_relative_to(Path(os.path.expanduser("~")).resolve())


def make_private(_descriptor: int) -> None:
    pass


def lock(descriptor: int, *, waits: bool = True) -> None:
    at = os.lseek(descriptor, 0, os.SEEK_CUR)
    os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
    try:
        msvcrt.locking(descriptor, msvcrt.LK_LOCK if waits else msvcrt.LK_NBLCK, 1)
    finally:
        os.lseek(descriptor, at, os.SEEK_SET)


def system_roots() -> bytes:
    """Windows fetches a public root only when it first needs it, so certifi's are added."""
    roots = [der for der, _, trust in ssl.enum_certificates("ROOT") if trust is True or _FOR_SERVERS in (trust or ())]
    return Path(certifi.where()).read_bytes() + "".join(map(ssl.DER_cert_to_PEM_cert, roots)).encode()


def _shell() -> str:
    """Gives the name of the nearest shell among this process's parents."""
    with suppress(psutil.Error, OSError):
        for parent in psutil.Process().parents():
            if (name := parent.name().lower().removesuffix(".exe")) in ("cmd", "bash", "powershell", "pwsh"):
                return name
    return "powershell"


def shell_lines(variables: Mapping[str, str]) -> list[str]:
    shell = _shell()
    return [_assignment(shell, name, value) for name, value in variables.items()]


def _assignment(shell: str, name: str, value: str) -> str:
    other = value[1:] if value[:1] == "$" else ""
    if shell == "cmd":
        return f'set "{name}={f"%{other}%" if other else value}"'
    if shell == "bash":
        return f"export {name}={value if other else shlex.quote(value)}"
    return f"$env:{name} = " + (f"$env:{other}" if other else "'" + value.replace("'", "''") + "'")


def shell_comment(text: str) -> str:
    return f"REM {text}" if _shell() == "cmd" else f"# {text}"


def shell_command(variables: Mapping[str, str], words: Sequence[str]) -> str:
    if _shell() == "cmd":
        return " && ".join([*shell_lines(variables), subprocess.list2cmdline(words)])
    return "; ".join([*shell_lines(variables), shlex.join(words)])
