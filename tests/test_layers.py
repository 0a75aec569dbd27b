"""Imports run downward only, and the core does no I/O."""

import ast

from rig.proxy import ROOT

LAYERS = [
    "cli",
    "proxy",
    "report",
    "system",
    "exchange",
    "request",
    "wire",
    "turn",
    "leaks",
    "words",
    "arguments",
    "common",
]
OUTSIDE_WORLD = {"mitmproxy", "time", "datetime", "os", "socket", "asyncio", "logging", "pathlib"}


def imports(layer):
    package = ROOT / "addon/mitm_toolrepair"
    for path in (package / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level in (0, len(path.relative_to(package).parts)):
                yield (node.module or "").partition(".")[0]


def test_no_layer_imports_one_above_it():
    for place, layer in enumerate(LAYERS):
        assert not set(imports(layer)) & set(LAYERS[:place]), layer


def test_the_exchange_and_all_below_it_read_no_clock_and_do_no_io():
    for layer in LAYERS[LAYERS.index("exchange") :]:
        assert not set(imports(layer)) & OUTSIDE_WORLD, layer
