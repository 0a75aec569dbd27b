"""Reads a response from a flow file or a HAR file, and replays it."""

import base64
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import urlsplit

from ..arguments.tools import Toolbox
from ..common.findings import Outcome
from ..common.jsonio import Json, as_dict, as_int, as_text, dicts, dig, dumps, encode, only
from ..common.settings import Settings
from ..exchange.exchange import Exchange, drive
from ..exchange.job import Access, Job, Memory
from ..report import recent
from ..report.account import report_on
from ..report.credentials import Credentials, bare_url, key_header_among
from ..report.masking import MASK
from ..report.report import ATTEMPTS_KEY, CHANGED_HEADER, CLIENT_LEFT, ORIGINAL_KEY, NewerMetadata, Report, report_in
from ..report.text import counted
from ..request.original import Original
from ..wire.api import Api, Function, Sample
from ..wire.formats import APIS, api_for, plain_path
from ..wire.http import Head
from .common import Problem

if TYPE_CHECKING:
    from mitmproxy import http

_OF_AN_ATTEMPT = ("body", "status", "request_id")


@dataclass
class Saved:
    """Holds a response from a file. Without an `api`, the body is the model's text."""

    body: bytes
    api: Api | None = None
    request: bytes | None = None  # As the agent sent it.
    url: str = ""  # With no user and no query.
    status: int = 200
    request_id: str = ""
    time: str = ""
    key_header: str = ""  # The name of the header that held the key.
    is_original: bool = True  # Else the file holds only what the agent got.
    report: Report | None = None  # Of the time when it was saved.
    later: list["Saved"] = field(default_factory=list)  # These answered toolrepair's own requests.
    sent: bytes | None = None  # What the provider got, if toolrepair had changed the request.
    is_cancelled: bool = False  # The agent hung up.
    has_own_request: bool = True  # Else it was not kept, and `request` stands in for it.
    is_masked: bool = False  # Its words and values are gone, so only `report` tells what happened.
    number: int = 0  # Of the exchange, in its file.

    @property
    def path(self) -> str:
        return plain_path(urlsplit(self.url).path)


def _saved(url: str, headers: Mapping[str, str], request: bytes, head: Head, body: bytes) -> Saved:
    api, key_header = api_for(urlsplit(url).path), key_header_among(headers)
    return Saved(body, api, request or None, bare_url(url), head.status, head.request_id, key_header=key_header)


def _without_credentials(saved: Saved, credentials: Credentials) -> Saved:
    for each in (saved, *saved.later):
        each.body, each.url = credentials.out_of_reply(each.body, each.status), credentials.out_of_text(each.url)
        each.request, each.sent = (body and credentials.out_of(body) for body in (each.request, each.sent))
    for finding in saved.report.findings if saved.report else ():
        finding.before = credentials.out_of_error(finding.before)
    return saved


def _from_flow(flow: "http.HTTPFlow", response: "http.Response") -> Saved:
    request, metadata = flow.request, flow.metadata
    head = Head.of(200 if ORIGINAL_KEY in metadata else response.status_code, response.headers.items())
    body = metadata.get(ORIGINAL_KEY) or response.get_content(strict=False) or b""
    saved = _saved(request.url, request.headers, request.get_content(strict=False) or b"", head, body)
    saved.time = datetime.fromtimestamp(request.timestamp_start, UTC).isoformat(timespec="seconds")
    saved.report = report_in(metadata)
    if attempts := metadata.get(ATTEMPTS_KEY):
        saved, *later = [replace(saved, sent=each["request"], **only(each, *_OF_AN_ATTEMPT)) for each in attempts]
        saved.later = later
    [saved, *saved.later][-1].is_cancelled = bool(flow.error and flow.error.msg.startswith(CLIENT_LEFT))
    credentials = Credentials(request.headers.items(multi=True), request.url, saved.request or b"")
    return _without_credentials(saved, credentials)


def from_flows(file: BinaryIO, name: str) -> Iterator[Saved]:
    from mitmproxy import http
    from mitmproxy.exceptions import FlowReadException
    from mitmproxy.io import FlowReader

    whole = 0
    try:
        for flow in FlowReader(file).stream():
            whole += 1
            if isinstance(flow, http.HTTPFlow) and flow.response and api_for(flow.request.path):
                saved = _from_flow(flow, flow.response)
                if saved.body or saved.status != 200:
                    yield saved
    except NewerMetadata as error:
        raise Problem(f"{name} has {error}") from None
    except FlowReadException as error:
        if not whole:
            raise Problem(f"{name} is a flow file that this mitmproxy cannot read: {error}") from None
        print(f"toolrepair: {name} is torn after {counted(whole, 'whole flow')}, and the rest is lost", file=sys.stderr)


def _headers(message: dict[str, Json]) -> dict[str, str]:
    headers = dicts(message.get("headers"))
    return {as_text(each.get("name")).lower(): as_text(each.get("value")) for each in headers}


def from_har(log: dict[str, Json], name: str) -> Iterator[Saved]:
    for entry in dicts(log.get("entries")):
        request, response = as_dict(entry.get("request")), as_dict(entry.get("response"))
        url, headers = as_text(request.get("url")), _headers(request)
        head = Head(as_int(response.get("status")), _headers(response))
        text, sent = as_text(dig(response, "content", "text")), encode(as_text(dig(request, "postData", "text")))
        try:
            body = base64.b64decode(text) if dig(response, "content", "encoding") == "base64" else encode(text)
            saved = _saved(url, headers, sent, head, body)
        except ValueError:
            raise Problem(f"{name} has an entry whose URL or base64 body is broken") from None
        saved.time, saved.is_original = as_text(entry.get("startedDateTime")), CHANGED_HEADER not in head.headers
        if body and saved.api:
            yield _without_credentials(saved, Credentials(headers.items(), url, sent))


def original_of(saved: Saved, settings: Settings) -> Original:
    return Original.read(saved.api or APIS["chat"], saved.request or b"{}", saved.path, settings)


def replay(saved: Saved, settings: Settings, tools: Toolbox | None = None) -> Report:
    """`tools` take the place of the request's own."""
    if saved.is_masked and saved.report:
        return saved.report
    body, original = saved.body, original_of(saved, settings)
    if saved.api is None:
        message = {"role": "assistant", "content": body.decode(errors="surrogatepass")}
        body = dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
    is_lines = b'"done"' in body.lstrip().partition(b"\n")[0]
    original.request.is_stream = is_lines or body.lstrip()[:1] == b"["
    if tools:
        original.request.tools = tools.with_names(settings.aliases)
    exchange = Exchange(Job(original, replace(settings, observe=False), access=Access.READ), Memory())
    drive(exchange, lambda _: (Head(saved.status), body))
    report = report_on(exchange, urlsplit(saved.url).hostname or "")
    if saved.is_cancelled:  # That it broke off is then no fault of the provider's.
        report.findings = []
    if saved.sent or saved.request is None:  # What was tried is on record, or cannot be worked out.
        for finding in report.findings:
            if finding.outcome is Outcome.REFUSED:
                del finding.repairs[:-1]
    return report


def from_last() -> Iterator[Saved]:
    if not (everything := list(recent.read_all())):
        raise Problem(recent.NOTHING_KEPT)
    for kept in everything:
        report = kept.report
        tools = [Function(name, "", schema or {"type": "object"}) for name, schema in kept.tools.items()]
        request = APIS[report.api].sample(Sample(report.model, "", MASK, tools, is_stream=kept.is_stream))
        saved = Saved(kept.body.encode(), APIS[report.api], dumps(request).encode(), has_own_request=False)
        shared = only(vars(kept), "number", "url", "time", "key_header", "report", "is_masked")
        yield replace(saved, status=report.status, request_id=report.request_id, **shared)
