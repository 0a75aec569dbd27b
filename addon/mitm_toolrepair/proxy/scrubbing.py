"""A copy of a flow that holds no credential, for a console or a file."""

import re
from typing import Any

from mitmproxy import ctx, http

from ..common.jsonio import as_dict, only, peek
from ..report.credentials import HIDDEN, Credentials
from ..report.report import ATTEMPTS_KEY, ORIGINAL_KEY, REPORT_KEY
from ..wire.formats import api_for, api_of_body
from ..wire.http import REQUEST_ID_HEADERS

# Any header can hold a key, so only these keep their values.
_HARMLESS = re.compile(
    r"(?i)content-(?:type|length|encoding)|accept(?:-\w+)?|user-agent|host|date|server|connection|transfer-encoding"
    r"|cache-control|retry-after(?:-ms)?|x-should-retry|(?:anthropic|openai)-(?:version|beta)|x-stainless-.*"
    rf"|.*ratelimit.*|x-toolrepair-changed|{'|'.join(REQUEST_ID_HEADERS)}"
)
_QUERY_VALUE = re.compile(r"(?<=[?&])(?!(?:alt|beta|api-version)=)([^=&]*=)?[^&]+")


def _scrubbed(value: Any, credentials: Credentials) -> Any:
    if isinstance(value, dict):
        if isinstance(value.get("body"), bytes):
            value = value | {"body": credentials.out_of_reply(value["body"], value["status"])}
        return {key: _scrubbed(item, credentials) for key, item in value.items()}
    if isinstance(value, list):
        return [_scrubbed(item, credentials) for item in value]
    if isinstance(value, bytes):
        return credentials.out_of(value)
    return credentials.out_of_text(value) if isinstance(value, str) else value


def without_headers(flow: http.HTTPFlow) -> http.HTTPFlow:
    """Gives a copy with no credential in its URL or its headers."""
    copy: http.HTTPFlow = flow.copy()
    copy.id = flow.id
    copy.request.path = _QUERY_VALUE.sub(lambda found: f"{found[1] or ''}{HIDDEN}", copy.request.path)
    for message in filter(None, (copy.request, copy.response)):
        message.trailers = None
        for name in [name for name in message.headers if not _HARMLESS.fullmatch(name)]:
            message.headers[name] = HIDDEN
    return copy


def without_credentials(flow: http.HTTPFlow) -> http.HTTPFlow:
    """Only a model's traffic keeps its bodies: any other may be a login."""
    copy, request = without_headers(flow), flow.request
    api, sent = api_for(request.path), request.get_content(strict=False) or b""
    credentials = Credentials(request.headers.items(multi=True), request.url, sent)
    is_for_a_model = api and api_of_body(as_dict(peek(sent)), api)
    for message in filter(None, (copy.request, copy.response)):
        body = message.get_content(strict=False) or b""
        clean = credentials.out_of_reply(body, getattr(message, "status_code", 200))
        if not is_for_a_model:
            message.raw_content = None
        elif clean != body:
            message.content = clean
    kept = only(flow.metadata, REPORT_KEY, ORIGINAL_KEY, ATTEMPTS_KEY)
    copy.metadata, copy.websocket = _scrubbed(kept, credentials), None
    return copy


def guard_the_console() -> None:
    """mitmdump prints URLs, headers and bodies, and calls a streamed body missing."""
    dumper = ctx.master.addons.get("dumper")

    def echo_flow(flow: http.HTTPFlow) -> None:
        if ctx.options.flow_detail > 1:
            flow = without_credentials(flow)
        elif "?" in flow.request.path:
            flow = without_headers(flow)
        type(dumper).echo_flow(dumper, flow)

    def echo(text: str, *indent: int, **style: Any) -> None:
        type(dumper).echo(dumper, text.replace("(content missing)", "(streamed)"), *indent, **style)

    if dumper:
        dumper.echo_flow, dumper.echo = echo_flow, echo
