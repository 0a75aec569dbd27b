"""Sends one probe, and reads its reply directly and through toolrepair."""

from collections import defaultdict
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ...common.findings import Finding, Transcript
from ...common.jsonio import dumps
from ...common.settings import Settings
from ...exchange.attempt import Head
from ...exchange.driver import drive
from ...exchange.exchange import Exchange
from ...exchange.fates import Ask
from ...exchange.job import Access, Job
from ...exchange.memory import Memory
from ...proxy.option_table import parse_settings
from ...request.diagnosis import Diagnosis, diagnose
from ...request.original import Original
from ...wire.events import Usage
from ...wire.formats import APIS, plain_path
from ..samples import SHAPES
from .probes import Probe
from .server import Server

_ALL_ON = parse_settings({})


@dataclass
class Seen:
    """One reply, as an agent would have it."""

    reply: Transcript
    findings: list[Finding]
    error: Diagnosis | None = None
    usage: Usage = field(default_factory=Usage)


class Trials:
    def __init__(self, server: Server, settings: Settings) -> None:
        self.server = server
        self.requests = 0
        self.spent = Usage()
        self._settings = settings
        self._memories: dict[str, Memory] = defaultdict(Memory)

    def _send(self, api: str, probe: Probe, body: bytes) -> tuple[Head, bytes]:
        self.requests += 1
        response = self.server.send(api, self.server.url_of(api, probe.sample), body)
        self.spent += self.read(api, probe, response).usage
        return response

    def _original(self, api: str, probe: Probe) -> Original:
        path = plain_path(urlsplit(self.server.url_of(api, probe.sample)).path)
        return Original.read(APIS[api], dumps(SHAPES[api].request(probe.sample)).encode(), path, _ALL_ON)

    def read(self, api: str, probe: Probe, response: tuple[Head, bytes]) -> Seen:
        """As it stands, with no repair."""
        head, body = response
        original = self._original(api, probe)
        exchange = Exchange(Job(original, _ALL_ON, access=Access.READ), Memory())
        drive(exchange, lambda _: response)
        account, relay = exchange.account, exchange.attempts[0].relay
        seen = Seen(account.answer[0] if account.answer else Transcript(), account.findings)
        seen.usage = relay.reading.usage if relay else Usage()
        if head.status != 200 or (relay and relay.reading.error) or not account.answer:
            seen.error = diagnose(head.status, head.headers, (relay and relay.reading.error) or body, original)
        return seen

    def ask(self, api: str, probe: Probe) -> tuple[Head, bytes]:
        """Raises NoAnswer."""
        return self._send(api, probe, self._original(api, probe).body)

    def through_toolrepair(self, api: str, probe: Probe, direct: tuple[Head, bytes]) -> tuple[Seen, set[str]]:
        """What the agent gets, and the rules that were used. The direct reply serves for the same request."""
        original = self._original(api, probe)
        exchange = Exchange(Job(original, self._settings), self._memories[api])

        def provider(ask: Ask) -> tuple[Head, bytes]:
            if len(exchange.attempts) == 1 and not ask.built.digest:
                return direct
            return self._send(api, probe, ask.built.body)

        output = drive(exchange, provider)
        opened = output.opened
        head = exchange.attempts[opened.attempt].head if opened else Head(502)
        if not (opened and opened.is_verbatim):
            head = Head((opened and opened.status) or head.status)
        used = {rule for finding in exchange.account.findings for rule in finding.rules}
        return self.read(api, probe, (head, output.body)), used
