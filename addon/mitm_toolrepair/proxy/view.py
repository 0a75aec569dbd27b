"""The content view that shows a reply before and after. mitmproxy 11 and 12 each want another interface."""

from contextlib import suppress
from typing import Any

from mitmproxy import contentviews, http

from ..report.report import NewerMetadata, Report, report_in
from ..report.story import before_and_after
from ..report.text import Line

_NAME = "toolrepair"
_STYLES = {"heading": "header", "label": "highlight", "warning": "error"}

_api: Any = contentviews


def _report(flow: Any, message: Any) -> Report | None:
    with suppress(NewerMetadata):
        if flow is not None and isinstance(message, http.Response):
            return report_in(flow.metadata)
    return None


def _lines(flow: Any, message: Any) -> list[Line]:
    if report := _report(flow, message):
        return list(before_and_after(report))
    return [("plain", "This is no reply that toolrepair has read.")]


def _priority(flow: Any, message: Any) -> float:
    report = _report(flow, message)
    return 2 if report and report.findings else 0


class _ViewFor12:
    name = _NAME
    syntax_highlight = "none"

    def prettify(self, data: bytes, metadata: Any) -> str:
        return "\n".join(text for _, text in _lines(metadata.flow, metadata.http_message))

    def render_priority(self, data: bytes, metadata: Any) -> float:
        return _priority(metadata.flow, metadata.http_message)


class _ViewFor11:
    name = _NAME

    def __call__(self, data: bytes, *, flow: Any = None, http_message: Any = None, **_: Any) -> Any:
        return _NAME, ([(_STYLES.get(style, "text"), text)] for style, text in _lines(flow, http_message))

    def render_priority(self, data: bytes, *, flow: Any = None, http_message: Any = None, **_: Any) -> float:
        return _priority(flow, http_message)


def register() -> None:
    if hasattr(_api, "Contentview"):
        _api.add(type("View", (_ViewFor12, _api.Contentview), {})())
    elif not _api.get(_NAME):
        _api.add(type("View", (_ViewFor11, _api.View), {})())
