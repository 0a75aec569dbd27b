"""Runs a command so that signals, job control and the exit status behave as if nothing stood in between."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from types import FrameType

from ..common import Problem

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def _is_in_the_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Gives the exit status, or minus the signal that ended it."""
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
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise Problem(f"cannot run {command[0]}: {error.strerror}", 126) from None
    for early_number in early:
        os.kill(child.pid, early_number)
    child.returncode = os.waitstatus_to_exitcode(_wait(child.pid))
    return child.returncode


def _wait(pid: int) -> int:
    while os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
        # Ctrl-Z stops this process too, and then the child has been continued by the time that it gets here.
        has_moved, status = os.waitpid(pid, os.WNOHANG | os.WCONTINUED)
        if has_moved and not os.WIFCONTINUED(status):
            break
        if not has_moved and _is_in_the_foreground():  # It suspended itself, and the shell watches only this process.
            os.kill(os.getpid(), signal.SIGSTOP)
            os.kill(pid, signal.SIGCONT)
    return status


def end_like(status: int) -> int:
    """Dies of the signal that the child died of, since a shell treats that differently from any status."""
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status
