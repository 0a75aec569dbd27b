"""The requests of a check."""

import random
import secrets
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache

from ...wire.api import Done, Function, Sample

_SYSTEM = "You are a coding agent. Use the tools to do what the user asks. Paths are relative to the project."
_PATH = {"type": "string", "description": "The path of the file, relative to the root of the project."}
_READ = Function(
    "read_file",
    "Reads one text file of the project and returns all that it holds. Use it whenever the user asks about a file, "
    "and never guess at what a file says. It changes nothing, so it is always safe to call. If the file does not "
    "exist, the result is an error message which says so. Read a file before you change it.",
    {"type": "object", "properties": {"path": _PATH}, "required": ["path"], "additionalProperties": False},
)
_CONTENT = {"type": "string", "description": "The whole text of the file, with its line breaks."}
_WRITE = Function(
    "write_file",
    "Writes one text file of the project. It makes the file and its folders if they are not there, and replaces all "
    "that the file held before. Give the complete text, exactly as it should stand in the file, and leave nothing "
    "out. Use it whenever the user asks you to create or to save a file, and do not show the text in your answer.",
    _READ.parameters | {"properties": {"path": _PATH, "content": _CONTENT}, "required": ["path", "content"]},
)
_OF_CODEX = (
    {"type": "custom", "name": "apply_patch", "description": "Edits files by a patch.", "format": {"type": "text"}},
    {
        "type": "namespace",
        "name": "mcp__clock",
        "description": "The tools of an MCP server.",
        "tools": [{"type": "function", "name": "now", "parameters": {"type": "object", "properties": {}}}],
    },
)
PORT = "7319"
LONG_PROMPT_TOKENS = 13_000  # Claude Code's first.
# Of four letters, so that a server which only estimates its count does not come out too low.
_WORDS = "with that this from time work file code test have will your more when some what make like long many"


class Wants(Enum):
    CALL = auto()
    LINES = auto()  # A call with line breaks in a value.
    ANSWER = auto()
    ROOM = auto()  # For its whole prompt.


@dataclass(frozen=True)
class Probe:
    title: str
    sample: Sample
    wants: Wants = Wants.CALL
    only_api: str = ""


def _long_system() -> str:
    """Each word is one token. It begins anew in each run, so that no cache can shorten the server's count."""
    words = random.Random(0).choices(_WORDS.split(), k=LONG_PROMPT_TOKENS)
    return f"Session {secrets.token_hex(4)}. The next line is padding; ignore it.\n{' '.join(words)}\n{_SYSTEM}"


@cache
def probes_for(model: str) -> list[Probe]:
    """Gives those first that decide most, and last the one that may take minutes."""
    read = Sample(model, _SYSTEM, "Read the file config.txt, and tell me which port it sets.", [_READ, _WRITE])
    write = 'Write the file hello.py with exactly these two lines:\ndef hello():\n    print("hi")'
    done = Done(_READ.name, {"path": "config.txt"}, f"port = {PORT}")
    return [
        Probe("A streamed call", read),
        Probe("A second turn", replace(read, done=[done]), Wants.ANSWER),
        Probe("Codex's tools", replace(read, other_tools=_OF_CODEX), only_api="responses"),
        Probe("Several lines", replace(read, ask=write, tools=[_WRITE, _READ]), Wants.LINES),
        Probe("A call", replace(read, is_stream=False)),
        Probe("A long prompt", replace(read, system=_long_system()), Wants.ROOM),
    ]
