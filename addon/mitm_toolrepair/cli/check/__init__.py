"""`toolrepair check`: will an agent work with this server, and if not, what has to change?"""

from .command import main

__all__ = ["main"]
