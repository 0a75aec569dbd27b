"""Sends one probe, and reads its reply directly and through toolrepair."""

import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from ...common.findings import Finding, Transcript
from ...common.jsonio import dumps
from ...common.settings import Settings
from ...exchange.attempt import Head
from ...exchange.exchange import Exchange, drive
from ...exchange.job import Access, Job
from ...exchange.memory import Memory
from ...exchange.outcomes import Ask
from ...proxy.option_table import parse_settings
from ...report.account import report_on
from ...request.diagnosis import Diagnosis, diagnose
from ...request.original import Original
from ...wire.events import Usage
from ...wire.formats import APIS, plain_path
from .probes import Probe
from .server import NoAnswer, Server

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
        diagnosis = diagnose(head.status, head.headers, error or body, original)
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
        """Raises NoAnswer."""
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
