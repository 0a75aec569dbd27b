"""Reads the docs, whose examples the tests run."""

import re

from .proxy import ROOT


def page(name):
    return (ROOT / name).read_text("utf-8")


def rows(name, heading):
    """For each row of the table with this heading, the code spans in each cell."""
    table = page(name).split(heading)[1].split("\n\n")[0].split("\n")[2:]
    cells = [re.split(r"(?<!\\)\|", row)[1:-1] for row in table]
    spans = [[re.findall(r"(`+) ?(.+?) ?\1(?!`)", cell.replace("\\|", "|")) for cell in row] for row in cells]
    return [[[code.replace("⏎", "\n") for _, code in cell] for cell in row] for row in spans]
