"""What Linux and macOS do in their own way. `windows.py` has the same names."""

import os
import re
import shlex
import signal
import ssl
import stat
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

assert sys.platform != "win32"
import fcntl  # noqa: E402

DETACHED: dict[str, Any] = {"start_new_session": True}  # The terminal's signals stay away.
NO_WAITING = os.O_NONBLOCK  # A named pipe that nobody reads must not stop the proxy.
_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def _is_in_the_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Runs it as if nothing stood between. Gives its status, or minus the fatal signal."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, _frame: FrameType | None) -> None:
        if number in _FROM_THE_KEYBOARD and _is_in_the_foreground():
            return  # The terminal sends these to the whole process group.
        if child is None:
            early.append(number)
        elif child.returncode is None:
            os.kill(child.pid, number)

    for number in _FORWARDED:
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup, which the child inherits.
            signal.signal(number, forward)
    child = subprocess.Popen(command, env=environment, close_fds=False)
    for early_number in early:
        os.kill(child.pid, early_number)
    child.returncode = os.waitstatus_to_exitcode(_wait(child.pid))
    return child.returncode


def _wait(pid: int) -> int:
    while os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
        # Ctrl-Z stops this process too, and the child is continued before this goes on.
        has_moved, status = os.waitpid(pid, os.WNOHANG | os.WCONTINUED)
        if has_moved and not os.WIFCONTINUED(status):
            break
        if not has_moved and _is_in_the_foreground():  # It suspended itself, and the shell watches only this process.
            os.kill(os.getpid(), signal.SIGSTOP)
            os.kill(pid, signal.SIGCONT)
    return status


def end_like(status: int) -> int:
    """Dies of the child's signal, since a shell treats that differently from any status."""
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status


def can_be_private(_path: Path) -> bool:
    return True


def make_private(descriptor: int) -> None:
    about = os.fstat(descriptor)
    if stat.S_ISREG(about.st_mode) and about.st_mode & 0o077:
        os.fchmod(descriptor, 0o600)


def lock(descriptor: int, *, waits: bool = True) -> None:
    """Holds the file until it is closed. Raises OSError if another has it, unless it waits."""
    fcntl.flock(descriptor, fcntl.LOCK_EX if waits else fcntl.LOCK_EX | fcntl.LOCK_NB)


def system_roots() -> bytes:
    """Gives the certificates that the system trusts, as PEM."""
    paths = filter(os.path.isfile, (ssl.get_default_verify_paths().openssl_cafile, *_BUNDLES))
    bundle = Path(next(paths, os.devnull)).read_bytes()
    return b"\n".join([bundle, *_keychain_roots()]) if sys.platform == "darwin" else bundle


def _keychain_roots() -> list[bytes]:
    """A keychain also holds certificates that nobody trusts, so macOS is asked about each."""
    listed = subprocess.run(["security", "find-certificate", "-a", "-p"], capture_output=True).stdout
    trusted = []
    with tempfile.NamedTemporaryFile() as file:
        verify = ["security", "verify-cert", "-q", "-l", "-L", "-p", "ssl", "-c", file.name]
        for certificate in re.findall(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", listed):
            Path(file.name).write_bytes(certificate + b"\n")
            if subprocess.run(verify, capture_output=True).returncode == 0:
                trusted.append(certificate)
    return trusted


def shell_lines(variables: Mapping[str, str]) -> list[str]:
    """Gives the lines that set these variables in the user's shell."""
    return [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]


def shell_comment(text: str) -> str:
    return f"# {text}"


def shell_command(variables: Mapping[str, str], words: Sequence[str]) -> str:
    """Gives a line that runs a command with these variables. `$NAME` stands for another."""
    values = {
        name: f'"{value}"' if re.fullmatch(r"\$\w+", value) else value and shlex.quote(value)
        for name, value in variables.items()
    }
    return " ".join([*(f"{name}={value}" for name, value in values.items()), shlex.join(words)])


def command_line(command: Sequence[str]) -> Sequence[str]:
    return command
