"""The server that is checked: where its APIs are, and the only place to which its key goes."""

import http.client
import re
import ssl
import tempfile
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.error import URLError
from urllib.parse import urlsplit

from ...common.jsonio import as_dict, as_text, dicts, loads_or
from ...proxy.hosts import base_urls, is_loopback, is_provider, split_base_url
from ...proxy.option_table import parse_settings
from ...report.credentials import HIDDEN, Credentials
from ...request.diagnosis import diagnose
from ...request.original import Original
from ...wire.api import Sample
from ...wire.formats import APIS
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
            no_request = Original.read(APIS["chat"], b"{}", "", parse_settings({}))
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
