"""Starts mitmdump from a process that has imported it already, which saves a second each time."""

import multiprocessing
import os
import sys

from mitmproxy.tools.main import mitmdump

import mitm_toolrepair.proxy.addon  # noqa: F401
from mitm_toolrepair.leaks.markers import compile_all

CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()

compile_all()


def _main(arguments, console, environment):
    os.environ.clear()
    os.environ.update(environment)
    with open(console, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout.reconfigure(line_buffering=True)
    mitmdump(arguments)


class ForkedMitmdump:
    """It has as much of `Popen` as the tests use."""

    def __init__(self, arguments, console, environment):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        self._process = context.Process(target=_main, args=(list(map(str, arguments)), console, environment))
        self._process.start()
        self.pid, self.terminate, self.wait = self._process.pid, self._process.terminate, self._process.join

    def poll(self):
        return self._process.exitcode
