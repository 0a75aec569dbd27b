"""The probes of a check. Each reply is read directly, and through toolrepair."""

import random
import secrets
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache
from urllib.parse import urlsplit

from ...common.findings import Finding, Transcript
from ...common.jsonio import dumps
from ...common.settings import Settings
from ...exchange.attempt import Ask
from ...exchange.exchange import Exchange, drive
from ...exchange.job import Access, Job
from ...exchange.memory import Memory
from ...proxy.option_table import parse_settings
from ...report.account import report_on
from ...request.diagnosis import Diagnosis, diagnose
from ...request.original import Original
from ...wire.api import Done, Function, Sample
from ...wire.events import Usage
from ...wire.formats import APIS, plain_path
from ...wire.http import Head
from .server import NoAnswer, Server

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
    """Each word is one token. The start is new each time, so no cache can lower the count."""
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


_ALL_ON = parse_settings({})
Response = tuple[Head, bytes]


@dataclass
class Heard:
    """Holds one reply, as an agent would have it."""

    response: Response = (Head(0), b"")
    reply: Transcript = field(default_factory=Transcript)
    findings: list[Finding] = field(default_factory=list)  # What is wrong with it.
    usage: Usage = field(default_factory=Usage)
    error: Diagnosis | None = None
    no_answer: str = ""  # The reason, if nothing came.
    on_its_way: list[Finding] = field(default_factory=list)  # What toolrepair found and did.


def _hear(original: Original, response: Response, server: Server) -> Heard:
    """Reads a response as it stands, with no repair."""
    head, body = response
    exchange = Exchange(Job(original, _ALL_ON, access=Access.READ), Memory())
    drive(exchange, lambda _: response)
    report, answer = report_on(exchange), exchange.attempts[0].answer
    heard, error = Heard(response, findings=report.findings, usage=answer.usage), answer.error
    if report.answers:
        heard.reply = report.answers[0][0]
    if head.status != 200 or error or not report.answers:
        diagnosis = diagnose(head, error or body, original)
        heard.error = replace(diagnosis, message=server.without_key(diagnosis.message))
    return heard


class Trials:
    def __init__(self, server: Server, settings: Settings) -> None:
        self.server = server
        self.requests = 0
        self.spent = Usage()
        self._settings = settings
        self._memories: dict[str, Memory] = defaultdict(Memory)

    def repairs(self, model: str) -> bool:
        return self._settings.enabled and self._settings.covers(model) and not self._settings.observe

    def _original(self, api: str, probe: Probe) -> Original:
        path = plain_path(urlsplit(self.server.url_of(api, probe.sample)).path)
        return Original.read(APIS[api], dumps(APIS[api].sample(probe.sample)).encode(), path, _ALL_ON)

    def _send(self, probe: Probe, original: Original, body: bytes) -> Heard:
        self.requests += 1
        api = original.api.name
        response = self.server.send(api, self.server.url_of(api, probe.sample), body)
        heard = _hear(original, response, self.server)
        self.spent += heard.usage
        return heard

    def directly(self, api: str, probe: Probe) -> Heard:
        original = self._original(api, probe)
        try:
            return self._send(probe, original, original.body)
        except NoAnswer as error:
            return Heard(no_answer=str(error))

    def through_toolrepair(self, api: str, probe: Probe, direct: Heard) -> Heard:
        """The direct reply serves where toolrepair would send the same request."""
        if direct.no_answer or not self.repairs(probe.sample.model):
            return direct
        original = self._original(api, probe)
        exchange = Exchange(Job(original, self._settings), self._memories[api])

        def provider(ask: Ask) -> Response:
            if len(exchange.attempts) == 1 and not ask.built.digest:
                return direct.response
            time.sleep(ask.delay)
            return self._send(probe, original, ask.built.body).response

        try:
            drive(exchange, provider)
        except NoAnswer as error:
            return Heard(no_answer=str(error))
        heard = _hear(original, (_head_for_the_agent(exchange), exchange.outbox.take()), self.server)
        heard.on_its_way = report_on(exchange).findings
        return heard


def _head_for_the_agent(exchange: Exchange) -> Head:
    opened = exchange.outbox.opening
    if opened is None:
        return Head(502)
    head = exchange.attempts[opened.attempt].head
    return head if opened.is_verbatim else Head(opened.status or head.status)
