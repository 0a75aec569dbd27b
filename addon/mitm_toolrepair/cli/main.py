"""The command line. A command's module is loaded only when it runs, for a quick start."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from .. import __version__
from ..common.settings import BadOption
from ..proxy.option_table import OPTIONS
from .common import SCRIPT, Problem


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Problem(f"{message} (see {self.prog} --help)", 2)


def _parser() -> _Parser:
    parser = _Parser(prog="toolrepair", description="Repairs broken LLM tool calls between an agent and its provider.")
    parser.add_argument("--version", action="version", version=f"toolrepair {__version__}")
    commands = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")

    def command(name: str, about: str, at: str = "", *, sets: bool = False, hosts: bool = False) -> _Parser:
        """`at` names the module and the function that carry it out, if they are not `NAME:main`."""
        options = f"Options for --set: {', '.join(OPTIONS)}." if sets else None
        sub = commands.add_parser(name, help=about, description=about, epilog=options)
        if hosts:
            sub.add_argument("--host", action="append", default=[], help="a provider host beside the built-in ones")
        if sets:
            sub.add_argument("--set", action="append", metavar="OPTION=VALUE", help="set an option")
        sub.set_defaults(set=[], at=at or f"{name}:main")
        return sub

    command("demo", "show some repairs, with no key and no network")
    run = command("run", "run an agent behind the proxy", "run.command:main", sets=True, hosts=True)
    run.add_argument("--redirect", action="store_true", help="point variables that name a local server at the proxy")
    run.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the agent, with its arguments")
    start = command("start", "serve a base URL for each provider, in the background", "background:start", sets=True)
    stop = command("stop", "end the background proxy", "background:stop")
    start.add_argument("--at-login", action="store_true", help="also start it at each login")
    stop.add_argument("--at-login", action="store_true", help="and no longer start it at login")
    status = command("status", "say what is running, and how each provider is doing", "background:status")
    status.add_argument("--json", action="store_true", help="print JSON")
    serve = command("serve", "run the proxy in the foreground", sets=True, hosts=True)
    serve.add_argument("--background", action="store_true", help=argparse.SUPPRESS)
    for serving in (start, serve):
        serving.add_argument("--upstream", action="append", default=[], metavar="URL", help="a provider's base URL")
        serving.add_argument("--port", type=int, help="the port on 127.0.0.1")
    for proxying in (run, serve):
        proxying.add_argument("--web", action="store_true", help="show the traffic in mitmweb, on loopback")
        proxying.add_argument("-w", "--write", metavar="FILE", help="add the flows to this file, without credentials")
    command("web", "print the address of each `run --web` that is going on", "background:web")
    commands.add_parser("sidecar").set_defaults(at="run.process:sidecar")
    check = command("check", "try a server's tool calls, and say what to change", "check.command:main", sets=True)
    check.add_argument("url", metavar="URL", help="the base URL, such as http://localhost:11434/v1")
    check.add_argument("--agent", metavar="NAME", help="try only what this agent needs, such as claude or codex")
    check.add_argument("--seconds", type=float, default=60, help="give the verdict after so long (default: 60)")
    check.add_argument("--model", help="default: the first that a local server lists")
    check.add_argument("--key-env", metavar="NAME", help="the key's variable (default: TOOLREPAIR_API_KEY)")
    last = command("last", "show the recent exchanges that had a finding, before and after")
    last.add_argument("number", nargs="?", type=int, metavar="N", help="only this one, in full")
    last.add_argument("-n", "--count", type=int, default=5, help="how many to show (default: 5)")
    last.add_argument("--match", default="", metavar="TEXT", help="only this server, model, tool, outcome or rule")
    last.add_argument("--since", metavar="TIME", help="only from this date or time, or this long ago: 30m, 2h")
    last.add_argument("-f", "--follow", action="store_true", help="go on, and print each finding as it happens")
    last.add_argument("--unfixed", action="store_true", help="only what stayed broken")
    certs = command("certs", "make a lasting CA that can vouch only for provider hosts", hosts=True)
    certs.add_argument("--force", action="store_true", help="replace the CA that is there")
    certs.add_argument("--quiet", action="store_true", help="print only what is wrong")
    command("script", "print the path of the addon, for mitmdump -s")
    report = command("report", "sum up repair logs by provider and model")
    report.add_argument("logs", nargs="*", metavar="LOG", help="default: the log that `run` writes")
    report.add_argument("--session", metavar="ID", help="only this session, or the last one for `last`")
    report.add_argument("--since", metavar="TIME", help="only from this date or time, or this long ago: 30m, 2h, 7d")
    report.add_argument("--until", metavar="TIME", help="only before this date or time")
    for form in (report.add_mutually_exclusive_group(), check.add_mutually_exclusive_group()):
        form.add_argument("--json", action="store_true", help="print JSON")
        form.add_argument("--markdown", action="store_true", help="print Markdown")
    explain = command("explain", "show what would be repaired in a saved reply, and why", sets=True)
    explain.add_argument("file", metavar="FILE", help="mitmproxy flows, HAR, a JSON or SSE body, or text; - for stdin")
    explain.add_argument("--tools", metavar="FILE", help="the tools as JSON, or a whole request")
    explain.add_argument("--only", type=int, metavar="N", help="only the exchange with this number")
    explain.add_argument("--faults", action="store_true", help="only the exchanges that have a finding")
    export = command("export", "write a bug report for a provider, from saved flows or from `last`")
    export.add_argument("flows", metavar="FLOWS", help="a file from -w, a HAR file, or `last`")
    export.add_argument("-o", "--output", metavar="DIR", required=True, help="a new folder for the report")
    export.add_argument("--prompt", action="store_true", help="include the prompt, which is left out otherwise")
    export.add_argument("--only", type=int, metavar="N", help="only the exchange with this number, as one file")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _parser().parse_args(argv)
        if arguments.name == "script":
            print(SCRIPT)
            return 0
        module, function = arguments.at.split(":")
        status = int(getattr(import_module(f"{__package__}.{module}"), function)(arguments))
        print(end="", flush=True)
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (Problem, BadOption, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        print("toolrepair:", "".join(c if c.isprintable() else " " for c in cause), file=sys.stderr)
        if isinstance(error, Problem):
            return error.status
        return 2 if isinstance(error, BadOption) else 1


if __name__ == "__main__":
    sys.exit(main())
