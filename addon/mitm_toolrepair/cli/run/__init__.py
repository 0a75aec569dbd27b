"""`toolrepair run`, and the parts of its launcher."""

from .command import main

__all__ = ["main"]
