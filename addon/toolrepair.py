"""Repairs broken LLM tool calls in flight: mitmdump -s addon/toolrepair.py"""

import shlex
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

PACKAGE = "mitm_toolrepair"
NEEDS = ("jsonschema", "orjson", "regex")
HERE = Path(__file__).resolve().parent


def load_package() -> None:
    """mitmproxy puts this folder first on the path, where the packages of another Python would hide its own."""
    if sys.path and Path(sys.path[0]).resolve() == HERE:
        del sys.path[0]
    # What toolrepair was installed with serves as a last resort, if it is for this Python.
    own = Path(sysconfig.get_path("purelib", "venv", {"base": HERE.parent / ".venv"}))
    for folder in (HERE, own):
        if any(folder.glob(f"orjson/*{EXTENSION_SUFFIXES[0]}")) and str(folder) not in sys.path:
            sys.path.append(str(folder))
    spec = spec_from_file_location(PACKAGE, HERE / PACKAGE / "__init__.py")
    if PACKAGE not in sys.modules and spec and spec.loader:
        sys.modules[PACKAGE] = package = module_from_spec(spec)
        spec.loader.exec_module(package)


def advice() -> str:
    environment = Path(sys.prefix)
    if getattr(sys, "frozen", False):
        return "This mitmproxy is a single binary, and cannot take more packages. Use: toolrepair serve --web"
    if (environment / "uv-receipt.toml").exists():
        return f"Run: uv tool install {environment.name} {' '.join(f'--with {name}' for name in NEEDS)}"
    if (environment / "pipx_metadata.json").exists():
        return f"Run: pipx inject {environment.name} {' '.join(NEEDS)}"
    return f"Run: {shlex.quote(sys.executable)} -m pip install {' '.join(NEEDS)}"


load_package()
try:
    from mitm_toolrepair.leaks import markers
    from mitm_toolrepair.proxy.addon import ToolRepair
except ModuleNotFoundError as error:
    raise ImportError(
        f"toolrepair needs {error.name}, which the Python that runs mitmproxy lacks. {advice()}"
    ) from None

markers.compile_all()
addons = [ToolRepair()]
