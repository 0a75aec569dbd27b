"""Tells the user about each exchange: on its flow, in the console and in the log."""

import logging
from collections.abc import Callable

from ..common.findings import FIXED, UNFIXED
from ..report import recent
from ..report.console import comment, console_lines
from ..report.credentials import Credentials
from ..report.logfile import LogFile
from ..report.metadata import to_metadata
from ..report.record import log_record
from ..report.report import Report
from .live import Live
from .stored import REPORT_KEY, bare_url, key_header_among

logger = logging.getLogger("toolrepair")


class Publisher:
    def __init__(self, session: str, on_report: Callable[[Report], None]) -> None:
        self.log: LogFile | None = None
        self._session = session
        self._on_report = on_report
        self._warned: set[str] = set()

    def publish(self, live: Live, report: Report) -> None:
        flow, exchange = live.flow, live.exchange
        if not (report.findings or report.answers or report.asking.times):
            return  # It offered no tools, or the agent hung up.
        outcomes, debug = {finding.outcome for finding in report.findings}, exchange.job.settings.debug
        if report.findings:
            flow.metadata[REPORT_KEY] = to_metadata(report)
            flow.comment = flow.comment or comment(report)
        elif exchange.job.keeps_bodies and REPORT_KEY not in flow.metadata:  # A repaired flow keeps its story.
            flow.metadata[REPORT_KEY] = to_metadata(report)
        if outcomes & (FIXED | UNFIXED):
            flow.marked = flow.marked or (":warning:" if outcomes & UNFIXED else ":wrench:")
        for is_warning, line in console_lines(report, debug=debug):
            logger.log(logging.WARNING if is_warning else logging.INFO, "%s", line)
        if self.log:
            self.log.append(log_record(report, self._session, debug=debug))
        if exchange.job.settings.last and flow.live and not all(each.is_routine for each in report.findings):
            self._keep(live, report)
        self._on_report(report)

    def _keep(self, live: Live, report: Report) -> None:
        request = live.flow.request
        credentials = Credentials(request.headers.items(multi=True), request.url)
        try:
            recent.keep(live.exchange, report, bare_url(request.url), key_header_among(request.headers), credentials)
        except Exception as error:  # Nothing that goes wrong here may reach the traffic.
            self.warn_once(
                f"cannot keep exchanges for `toolrepair last`: {getattr(error, 'strerror', type(error).__name__)}"
            )

    def warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            logger.warning("toolrepair: %s", warning)
