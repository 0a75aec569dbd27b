"""The script in a mitmproxy that was installed apart from toolrepair."""

import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from rig.core import hear
from rig.proxy import ADDON, clean_environment, copied, mitmdump, mitmdump_command, needs_posix
from rig.replies import LEAK, LEAKED_CALL, Answer


def test_the_packages_of_another_python_are_not_imported(tmp_path, provider):
    beside = copied(ADDON.parent, tmp_path / "lib/python3.99/site-packages")
    (beside / "orjson.py").write_text("raise SystemError('compiled for another Python')")
    provider.script = Answer(LEAK)
    with mitmdump(tmp_path, upstream=provider, addon=beside / ADDON.name) as proxy:
        assert hear("chat", proxy.post()).calls == [LEAKED_CALL]


def start_apart(folder, receipt, script):
    """Starts a mitmdump whose Python has no orjson, and that was installed by the tool that leaves this receipt."""
    venv.create(environment := folder / "mitmproxy", symlinks=True)
    (environment / receipt).touch()
    (packages,) = environment.glob("lib/*/site-packages")
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if each.name != "orjson" and each.suffix != ".pth":
            (packages / each.name).symlink_to(each)
    command = [environment / "bin/python", *mitmdump_command(folder, "--no-server", addon=script)]
    ended = subprocess.run(command, env=clean_environment(folder), capture_output=True, text=True, timeout=60)
    return ended.stdout + ended.stderr


@needs_posix
@pytest.mark.parametrize(
    ("receipt", "command"),
    [
        ("uv-receipt.toml", "uv tool install mitmproxy --with jsonschema --with orjson --with regex"),
        ("pipx_metadata.json", "pipx inject mitmproxy jsonschema orjson regex"),
        ("pyvenv.cfg", "-m pip install jsonschema orjson regex"),
    ],
)
def test_a_missing_package_is_named_with_the_command_that_adds_it(tmp_path, receipt, command):
    script = copied(ADDON.parent, tmp_path / "clone/addon") / ADDON.name
    said = start_apart(tmp_path, receipt, script)
    assert "toolrepair needs orjson" in said and command in said
