"""Files, children and starting at login, on whichever system the tests run."""

import json
import plistlib
import shutil
import ssl
import subprocess
import sys

import pytest
from rig.proxy import clean_environment, needs_posix, needs_windows, script_agent, toolrepair

from mitm_toolrepair.system import append_line, login, native, older

ECHO = "import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(7)"
ARGUMENTS = ["a b", "a&b|c>d", "%PATH%", "100%", 'say "hi" & echo x', "a^b", "!PATH!", "a\\", "", "é文", "two\nlines"]
COMMAND = [sys.executable, "serve", '--set=a=50% of $HOME "so"']


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return tmp_path


def test_a_bounded_log_keeps_one_older_file_and_has_the_same_line_ends_everywhere(tmp_path):
    for number in range(12):
        append_line(tmp_path / "log", b"line %d" % number, most_bytes=20)
    append_line(tmp_path / "log", b"last", most_bytes=20)
    assert older(tmp_path / "log").read_bytes() == b"line 8\nline 9\nline 10\nline 11\n"
    assert (tmp_path / "log").read_bytes() == b"last\n" and len(list(tmp_path.iterdir())) == 2


def test_a_shim_gets_its_arguments_unchanged_and_its_status_comes_back(tmp_path):
    ended = toolrepair(tmp_path, "run", "--", "agent", *ARGUMENTS, PATH=script_agent(tmp_path, "agent", ECHO))
    assert (json.loads(ended.stdout), ended.returncode) == (ARGUMENTS, 7)


@needs_windows
def test_the_program_of_an_npm_shim_is_run_in_its_place(tmp_path):
    (tmp_path / "agent.py").write_text(ECHO)
    (tmp_path / "agent.cmd").write_text(
        "@ECHO off\nGOTO start\n:find_dp0\nSET dp0=%~dp0\nEXIT /b\n:start\nSETLOCAL\nCALL :find_dp0\n"
        f'IF EXIST "%dp0%\\node.exe" (\n  SET "_prog=%dp0%\\node.exe"\n) ELSE (\n  SET "_prog={sys.executable}"\n)\n'
        'endLocal & goto #_undefined_# 2>NUL || title %COMSPEC% & "%_prog%"  "%dp0%\\agent.py" %*\n'
    )
    line = native.command_line([str(tmp_path / "agent.cmd"), *ARGUMENTS])
    assert json.loads(subprocess.run(line, capture_output=True).stdout) == ARGUMENTS


@needs_windows
def test_any_other_batch_file_runs_whole_and_no_argument_becomes_a_command(tmp_path):
    (tmp_path / "agent.py").write_text("import json, os, sys; print(json.dumps([os.environ['A'], *sys.argv[1:]]))")
    (shim := tmp_path / "agent.cmd").write_text(f'@set A=1\n@"{sys.executable}" "%~dp0agent.py" %*\n')
    given = [each for each in ARGUMENTS if "%" not in each and "\n" not in each]  # wine's cmd.exe expands twice.
    assert json.loads(subprocess.run(native.command_line([str(shim), *given]), capture_output=True).stdout) == [
        "1",
        *given,
    ]
    with pytest.raises(OSError, match="line break"):
        native.command_line([str(shim), "a\nb"])


@needs_windows
def test_the_roots_in_windows_store_are_trusted_and_no_others(certificate, monkeypatch):
    pem = certificate.with_suffix(".crt").read_text("utf-8")
    for trust, is_trusted in ((True, True), (frozenset({"1.3.6.1.5.5.7.3.3"}), False)):
        stored = [(ssl.PEM_cert_to_DER_cert(pem), "x509_asn", trust)]
        monkeypatch.setattr(ssl, "enum_certificates", lambda _, stored=stored: stored)
        assert (pem.encode() in native.system_roots()) == is_trusted


@needs_windows
@pytest.mark.parametrize(
    ("shell", "line"), [("cmd", 'set "A=it\'s"'), ("pwsh", "$env:A = 'it''s'"), ("bash", "export A='it'\"'\"'s'")]
)
def test_variables_are_printed_for_the_users_shell(monkeypatch, shell, line):
    monkeypatch.setattr(native, "_shell", lambda: shell)
    assert native.shell_lines({"A": "it's"}) == [line]


@needs_windows
def test_a_saved_session_outside_the_profile_gets_a_warning(tmp_path):
    (tmp_path / "home").mkdir()
    ended = toolrepair(tmp_path / "home", "run", "-w", tmp_path / "flows", "--", sys.executable, "-c", "")
    assert "outside your profile" in ended.stderr


@needs_posix
def test_only_the_keychains_certificates_that_macos_trusts_are_roots(tmp_path, monkeypatch):
    """A script stands in for macOS's own `security`."""
    good, bad = (f"-----BEGIN CERTIFICATE-----\n{name}\n-----END CERTIFICATE-----" for name in ("COMPANY", "OTHER"))
    code = f"import sys\nprint({good + bad!r})\nsys.exit('-c' in sys.argv and 'OTHER' in open(sys.argv[-1]).read())"
    monkeypatch.setenv("PATH", script_agent(tmp_path, "security", code))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert good.encode() in native.system_roots() and bad.encode() not in native.system_roots()


@needs_windows
def test_windows_starts_it_at_login_with_no_window(monkeypatch):
    import winreg

    monkeypatch.setattr(login, "_RUN_KEY", r"Software\toolrepair-test")
    login.register(COMMAND, {})
    with winreg.OpenKey(winreg.HKEY_CURRENT_USER, login._RUN_KEY) as key:
        assert "pythonw.exe" in winreg.QueryValueEx(key, "toolrepair")[0]
        login.unregister()
        assert winreg.QueryInfoKey(key)[1] == 0
    winreg.DeleteKey(winreg.HKEY_CURRENT_USER, login._RUN_KEY)


@needs_posix
def test_launchd_starts_it_at_login(home, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    login.register(COMMAND, {"A": "b"})
    (path,) = (home / "Library/LaunchAgents").iterdir()
    job = plistlib.loads(path.read_bytes())
    assert (job["ProgramArguments"], job["EnvironmentVariables"], job["RunAtLoad"]) == (COMMAND, {"A": "b"}, True)
    login.unregister()
    assert not path.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="it is about systemd")
def test_systemd_starts_it_at_login(home):
    try:
        assert (
            "toolrepair.service"
            in toolrepair(home, "start", "--upstream", "http://localhost:1/50%25", "--at-login").stdout
        )
        unit = home / ".config/systemd/user/default.target.wants/toolrepair.service"
        assert '"--background" "--upstream=http://localhost:1/50%%25"' in unit.read_text("utf-8")
        if shutil.which("systemd-analyze"):
            command, variables = ["systemd-analyze", "--user", "verify", unit], {"XDG_RUNTIME_DIR": str(home)}
            checked = subprocess.run(command, env=clean_environment(home, **variables), capture_output=True)
            assert (checked.returncode, checked.stderr) == (0, b"")
    finally:
        toolrepair(home, "stop", "--at-login")
    assert not list(home.glob(".config/systemd/**/*.service"))
