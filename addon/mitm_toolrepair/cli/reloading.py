"""Applies a change to the settings file before the next request."""

import logging
from collections.abc import Callable, Collection

from mitmproxy import ctx

from ..proxy.option_table import OPTIONS, PREFIX, RETIRED
from .common import Problem, config_file, default_log
from .given import read_config

logger = logging.getLogger("toolrepair")


def _stamp() -> tuple[int, int] | None:
    try:
        status = config_file().stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


class Reloader:
    """`fixed` are the options of the command line, which win over the file."""

    def __init__(self, fixed: Collection[str], warn: Callable[[str], None]) -> None:
        self._fixed = fixed
        self._warn = warn
        self._stamp = _stamp()
        self._values = read_config()

    def requestheaders(self, _flow: object) -> None:
        if self._stamp == (stamp := _stamp()):
            return
        self._stamp = stamp
        try:
            values = read_config()
        except (Problem, OSError) as problem:
            self._warn(f"{problem}; the settings stay as they were")
            return
        for name in sorted((values.keys() | self._values.keys()) - {*self._fixed, *RETIRED}):
            if values.get(name) != self._values.get(name):
                self._apply(name, values.get(name))
        self._values = values

    http_connect = requestheaders

    def _apply(self, name: str, words: list[str] | None) -> None:
        if name not in OPTIONS:
            self._warn(f"the change to {name} needs a new start")
            return
        value: str | list[str] = OPTIONS[name].default
        if name == f"{PREFIX}hosts":  # Some come from elsewhere.
            value = [host for host in getattr(ctx.options, name) if host not in self._values.get(name, [])]
            value += words or []
        elif words is not None:
            value = words if OPTIONS[name].is_list else words[-1]
        elif name == f"{PREFIX}log":
            value = str(default_log())
        ctx.options.update(**{name: value})
        logger.info("toolrepair: %s has changed", name)
