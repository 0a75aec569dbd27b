"""Runs the tests, and with them the commands, on a Windows Python under wine. Linux only; it needs wine and micromamba.

    .venv/bin/python scripts/try_windows.py FOLDER [PYTEST ARGUMENT]...

The first run installs Python and the test tools in FOLDER. mypy also checks the source for Windows and for macOS.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rig.namespace import enter_namespace, is_inside
from rig.proxy import BIN, ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
COMMANDS = PROJECT["scripts"] | {"mitmdump": "mitmproxy.tools.main:mitmdump"}
MAKE_LAUNCHERS = f"""
import sysconfig
from distlib.scripts import ScriptMaker
ScriptMaker(None, sysconfig.get_path("scripts")).make_multiple({[" = ".join(pair) for pair in COMMANDS.items()]})
"""


def run(*command, **others):
    subprocess.run(list(map(str, command)), check=True, **others)


def install(folder, python):
    source = ["--platform", "win-64", "--override-channels", "-c", "conda-forge"]
    run("micromamba", "create", "-qy", "-r", folder / "mamba", "-p", python, *source, "python=3.12")
    shutil.rmtree(python / "lib", ignore_errors=True)  # Windows would take it for `Lib`.
    (python / "DLLs/_wmi.pyd").unlink(missing_ok=True)  # wine 8 aborts in it.
    # Wheels that are built with Rust import one function that wine 8 has only under another name.
    (folder / "random.def").write_text(
        "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
    )
    run("as", "-o", folder / "nothing.o", os.devnull)
    run("objcopy", "-O", "pe-x86-64", folder / "nothing.o")
    library = python / "bcryptprimitives.dll"
    run("ld", "-m", "i386pep", "--shared", "-e", "0", "-o", library, "nothing.o", "random.def", cwd=folder)
    run(sys.executable, "-m", "pip", "install", "--quiet", "--target", folder / "uv", "uv")
    packages = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["dev"], "distlib"]
    target = ["--python-platform", "windows", "--python-version", "3.12", "--target", python / "Lib/site-packages"]
    run(folder / "uv/bin/uv", "pip", "install", "--quiet", "--python", sys.executable, *target, *packages)
    (python / "Lib/site-packages/toolrepair.pth").write_text(f"Z:{ROOT / 'addon'}\n")


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).resolve()
    python = folder / "python"
    if not is_inside():
        for platform in ("win32", "darwin"):
            run(BIN / "mypy", "--platform", platform, cwd=ROOT)
        if not (python / "Lib/site-packages/toolrepair.pth").exists():
            folder.mkdir(parents=True, exist_ok=True)
            install(folder, python)
    enter_namespace()
    os.environ.update(HOME=str(folder), WINEPREFIX=str(folder / "wine"), WINEDEBUG="-all", LANG="C.UTF-8")
    os.environ.update(WINEPATH=f"Z:{python}", WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=d")

    def wine(*command):
        """Python cannot start under wine with a file or a terminal of the host's as its output."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(["wine", *map(str, command)], cwd=ROOT, **pipes) as process:
            for line in process.stdout:
                print(line.decode(errors="replace").rstrip(), flush=True)
        return process.returncode

    try:
        (folder / "wine").mkdir(exist_ok=True)
        run("wineserver", "--persistent")
        run("wine", "winecfg", "-v", "win10", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wine(python / "python.exe", "-c", MAKE_LAUNCHERS)
        sys.exit(wine(python / "python.exe", "-m", "pytest", "-q", "-n", "auto", "--dist", "loadscope", *sys.argv[2:]))
    finally:
        subprocess.run(["wineserver", "--kill"])


if __name__ == "__main__":
    main()
