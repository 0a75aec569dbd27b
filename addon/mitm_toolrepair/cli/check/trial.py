"""Sends a check's probes to the one server that gets the key, and reads each reply twice."""

import http.client
import random
import re
import secrets
import ssl
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache
from pathlib import Path
from urllib.error import URLError
from urllib.parse import urlsplit

from ...common.findings import Finding, Transcript
from ...common.jsonio import as_dict, as_text, dicts, dumps, loads_or
from ...common.settings import Settings
from ...exchange.attempt import Ask
from ...exchange.exchange import Exchange, drive
from ...exchange.job import Access, Job, Memory
from ...proxy.hosts import base_urls, is_loopback, is_provider, split_base_url
from ...proxy.option_table import parse_settings
from ...report.account import report_on
from ...report.credentials import HIDDEN, Credentials
from ...request.diagnosis import Diagnosis, diagnose
from ...request.original import Original
from ...wire.api import Done, Function, Sample
from ...wire.events import Usage
from ...wire.formats import APIS, plain_path
from ...wire.http import Head
from ..certs import write_roots
from ..common import Problem

KEY_VARIABLE = "TOOLREPAIR_API_KEY"
_PATIENCE_SECONDS = 900  # For the next byte. A long prompt takes minutes on a CPU.
_LISTING_SECONDS = 30
_MOST_BYTES = 16 << 20
_ENDPOINT = re.compile(r"/(?:chat/completions|messages|responses|models|api/chat)\Z")
_MOVED_BASE = re.compile(r"\A(https?://\S+)/models\Z")  # Any other redirect leads to a page.
_VERSION = re.compile(r"/v1(?:beta)?\Z")
_NAMES_A_URL = re.compile(r"_(?:API_)?(?:BASE_?URL|BASE|URL|ENDPOINT|HOST)\Z")
_OWNERS = {"vllm": "vLLM", "sglang": "SGLang", "llamacpp": "llama-server", "organization_owner": "LM Studio"}
_ALL_ON = parse_settings({})
Response = tuple[Head, bytes]


class NoAnswer(Exception):
    """The reason is its text."""


def _with_scheme(url: str) -> str:
    """A key must not go out in clear text on a guess, so only a local address means http."""
    if "://" in url:
        return url
    parts = urlsplit(f"//{url}")
    is_local = is_loopback(parts.hostname or "") or parts.port not in (None, 443)
    return f"http://{url}" if is_local else f"https://{url}"


def checked_url(url: str) -> str:
    try:
        parts = split_base_url(_with_scheme(url))
        (parts.hostname or "").encode("idna")  # It fails for an empty label.
        is_plain = not parts.fragment and bool(re.fullmatch(r"[!-~]+", url))
    except ValueError:
        is_plain = False
    if not is_plain:
        raise Problem("check takes a base URL such as http://localhost:11434/v1, with no user or query", 2)
    return parts.geturl().rstrip("/")


def key_variable(url: str, environment: Mapping[str, str]) -> str:
    """Gives only one of this server's, so that one provider's key never goes to another."""
    parts = urlsplit(url)
    named = [name for name, other in base_urls(environment).items() if other[:2] == parts[:2]]
    owners = [_NAMES_A_URL.sub("", name) for name in named]
    if parts.scheme == "https" and is_provider(parts.hostname, ()):
        owners += (parts.hostname or "").upper().split(".")[-2:-1]
    # Where both are set, the token is a gateway's and the key is the provider's own.
    names = [KEY_VARIABLE, *(f"{owner}_{kind}" for owner in owners for kind in ("AUTH_TOKEN", "API_KEY"))]
    return next((name for name in names if environment.get(name)), "")


def likely_bases(url: str) -> dict[str, bool]:
    """Gives each base URL that may be meant, and whether the one given would then be a mistake."""
    parts = urlsplit(url)
    origin, single = f"{parts.scheme}://{parts.netloc}", re.sub(r"(/v1)+", "/v1", _ENDPOINT.sub("", url))
    if _ENDPOINT.search(url):
        right = []
    elif _VERSION.search(url):
        right = [url]
    else:  # Claude Code and Ollama's clients take a URL without the version.
        right = [f"{url}/v1", url]
    others = (single, f"{origin}/v1", f"{origin}/api/v1", f"{origin}/openai/v1")
    return {base: base not in right for base in (*right, *others)}


@dataclass(frozen=True)
class Listing:
    status: int
    models: list[str] = field(default_factory=list)
    software: str = ""  # The server's, if it shows.
    words: str = ""  # Of an error.
    moved_to: str = ""  # The base URL to which it redirects.


class Server:
    def __init__(self, base: str, key: str, environment: Mapping[str, str]) -> None:
        self.base, self.root = base, _VERSION.sub("", base)
        self._key = key
        self.is_gone = False  # It has stopped listening, or has let a request wait in vain.
        # It follows no redirect, which would take the key along.
        self._opener = opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.HTTPHandler())
        if base.startswith("https:"):
            with tempfile.TemporaryDirectory() as folder:
                trust = ssl.create_default_context(cafile=write_roots(Path(folder), environment))
            opener.add_handler(urllib.request.ProxyHandler())  # It sees nothing inside TLS.
            opener.add_handler(urllib.request.HTTPSHandler(context=trust))

    def url_of(self, api: str, sample: Sample) -> str:
        return APIS[api].url(self.base, self.root, sample)

    def send(self, api: str, url: str, body: bytes | None) -> tuple[Head, bytes]:
        """Raises NoAnswer. A reply that breaks off comes as far as it got."""
        headers = {"content-type": "application/json", "user-agent": "toolrepair-check", **APIS[api].headers}
        for name in APIS[api].key_headers if self._key else ():
            headers[name] = f"Bearer {self._key}" if name == "authorization" else self._key
        patience = _PATIENCE_SECONDS if body else _LISTING_SECONDS
        try:
            with self._opener.open(urllib.request.Request(url, body, headers), timeout=patience) as response:
                head = Head.of(response.status, response.headers.items())
                try:
                    content = response.read(_MOST_BYTES)
                except http.client.IncompleteRead as error:
                    content = error.partial
        except (OSError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            self.is_gone = isinstance(cause, ConnectionRefusedError | TimeoutError)
            raise NoAnswer(self.without_key(getattr(cause, "strerror", None) or str(cause))) from cause  # type: ignore[misc]
        return head, content

    def without_key(self, text: str) -> str:
        hidden = Credentials([("key", self._key)]).out_of_error(text)
        if self._key:
            return re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)", HIDDEN, hidden)
        return hidden

    def listing(self) -> Listing:
        """Raises NoAnswer."""
        head, body = self.send("gemini" if self.base.endswith("/v1beta") else "chat", f"{self.base}/models", None)
        if head.status != 200:
            no_request = Original.read(APIS["chat"], b"{}", "", _ALL_ON)
            words = diagnose(head, body, no_request).message
            moved_to = "".join(_MOVED_BASE.findall(head.headers.get("location", "")))
            return Listing(head.status, words=self.without_key(words), moved_to=self.without_key(moved_to))
        content = as_dict(loads_or(body))
        entries = dicts(content.get("data") or content.get("models"))
        names = (as_text(each.get("id") or each.get("name")) for each in entries)
        owners = (as_text(each.get("owned_by")) for each in entries)
        software = next((_OWNERS[owner] for owner in owners if owner in _OWNERS), "")
        if not software and entries:  # Ollama gives a model's namespace as its owner.
            with suppress(NoAnswer):
                version = as_dict(loads_or(self.send("chat", f"{self.root}/api/version", None)[1]))
                software = "Ollama" if "version" in version else ""
        return Listing(head.status, [name for name in names if name and "embed" not in name], software)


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
_NOW = {"type": "function", "name": "now", "parameters": {"type": "object", "properties": {}}}
_OF_CODEX = (
    {"type": "custom", "name": "apply_patch", "description": "Edits files by a patch.", "format": {"type": "text"}},
    {"type": "namespace", "name": "mcp__clock", "description": "The tools of an MCP server.", "tools": [_NOW]},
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


@dataclass
class Heard:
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
