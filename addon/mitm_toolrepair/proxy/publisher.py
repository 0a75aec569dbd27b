"""Tells of each exchange in the console, in the log, on its flow and in a content view."""

import io
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mitmproxy import contentviews, http

from ..common.findings import FIXED, UNFIXED
from ..report import recent
from ..report.report import REPORT_KEY, NewerMetadata, Report, append_to_log, log_record, report_in, to_metadata
from ..report.story import before_and_after, comment, console_lines
from ..report.text import Line
from .live import Live

logger = logging.getLogger("toolrepair")
_NAME = "toolrepair"
_STYLES = {"heading": "header", "label": "highlight", "warning": "error"}

_api: Any = contentviews


def say(level: int, line: str) -> None:
    with suppress(Exception, SystemExit):  # mitmproxy's console exits when it cannot write.
        logger.log(level, "%s", line)


def escape_what_the_console_lacks() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


class Publisher:
    def __init__(self, session: str, on_report: Callable[[Report], None]) -> None:
        self._session = session
        self._on_report = on_report
        self._warned: set[str] = set()

    def publish(self, live: Live) -> None:
        with self._surviving("report on an exchange"):
            report = live.report()
            if report.findings or report.answers or report.asking.times:  # Else it had no tools, or the agent hung up.
                self._publish(live, report)

    def _publish(self, live: Live, report: Report) -> None:
        settings = live.exchange.job.settings
        for is_warning, line in console_lines(report, debug=settings.debug):
            say(logging.WARNING if is_warning else logging.INFO, line)
        self._on_report(report)
        self._mark_flow(live, report)
        if settings.log:
            with self._surviving(f"write the log {settings.log!r}"):
                append_to_log(settings.log, log_record(report, self._session, debug=settings.debug))
        if settings.last != "off" and live.flow.live and not all(each.is_routine for each in report.findings):
            with self._surviving("keep exchanges for `toolrepair last`"):
                request = live.flow.request
                url = request.url.replace(request.host, report.host, 1)
                recent.keep(live.exchange, report, self._session, url, request.headers)

    @staticmethod
    def _mark_flow(live: Live, report: Report) -> None:
        flow, outcomes = live.flow, {finding.outcome for finding in report.findings}
        if report.findings:
            flow.metadata[REPORT_KEY] = to_metadata(report)
            flow.comment = flow.comment or comment(report)
        elif live.exchange.job.keeps_bodies and REPORT_KEY not in flow.metadata:  # A repaired flow keeps its story.
            flow.metadata[REPORT_KEY] = to_metadata(report)
        if outcomes & (FIXED | UNFIXED):
            flow.marked = flow.marked or (":warning:" if outcomes & UNFIXED else ":wrench:")

    @contextmanager
    def _surviving(self, task: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.warn_once(f"cannot {task}: {getattr(error, 'strerror', None) or type(error).__name__}")

    def warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            say(logging.WARNING, f"toolrepair: {warning}")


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


def register_view() -> None:
    if hasattr(_api, "Contentview"):
        _api.add(type("View", (_ViewFor12, _api.Contentview), {})())
    elif not _api.get(_NAME):
        _api.add(type("View", (_ViewFor11, _api.View), {})())
