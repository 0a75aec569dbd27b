"""Runs a saved response through an exchange of its own."""

from dataclasses import replace

from ..arguments.tools import Toolbox
from ..common.findings import Outcome
from ..common.jsonio import dumps
from ..common.settings import Settings
from ..exchange.attempt import Head
from ..exchange.exchange import Exchange, drive
from ..exchange.job import Access, Job
from ..exchange.memory import Memory
from ..report.account import report_on
from ..report.report import Report
from ..request.original import Original
from ..wire.formats import APIS
from .saved_flows import Saved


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
    report = report_on(exchange, saved.host, saved.request_id)
    if saved.is_cancelled:  # That it broke off is then no fault of the provider's.
        report.findings = []
    if saved.sent or saved.request is None:  # What was tried is on record, or cannot be worked out.
        for finding in report.findings:
            if finding.outcome is Outcome.REFUSED:
                del finding.repairs[:-1]
    return report
