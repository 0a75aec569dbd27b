"""Makes the project's virtual environment, and runs its programs.

The variable VENV names another folder than .venv, and PYTHON another interpreter.
"""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / os.environ.get("VENV", ".venv")
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")


def check(*command):
    if status := subprocess.call(list(map(str, command)), cwd=ROOT):
        sys.exit(status)


def set_up(extra=""):
    """Installs the project, unless that was done since pyproject.toml last changed."""
    stamp, project = VENV / f"installed{extra}.toml", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == project:
        return
    print(f"Setting up {VENV.name}; this happens once.", file=sys.stderr)
    python, wanted = os.environ.get("PYTHON"), f".[{extra}]" if extra else "."
    if shutil.which("uv"):
        if not any(BIN.glob("python*")):
            check("uv", "venv", "--quiet", "--python", python or ">=3.11", VENV)
        check("uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", VENV, "--editable", wanted)
    else:
        if subprocess.call([python or sys.executable, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"]):
            sys.exit("toolrepair needs Python 3.11 or later. Name one in the variable PYTHON.")
        if not any(BIN.glob("pip*")):
            check(python or sys.executable, "-m", "venv", VENV)
        check(BIN / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", wanted)
    stamp.write_bytes(project)


def become(program, *arguments):
    command = [str(BIN / program), *map(str, arguments)]
    if os.name != "nt":
        os.execv(command[0], command)
    signal.signal(signal.SIGINT, lambda *_: None)  # Windows has no exec, and the program gets Ctrl-C itself.
    sys.exit(subprocess.call(command))
