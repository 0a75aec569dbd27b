"""One request to a provider, and the repair of its response."""

from mitmproxy import http

from ..findings import Outcome, Repair
from ..jsonio import as_dict, dumps, loads_or
from ..limits import Limit, LimitExceeded
from ..reports import Report
from ..settings import Settings
from ..wire import requests
from ..wire.api import Api
from ..wire.engine import Engine
from .inflate import CODINGS, Corrupt, Inflater, inflate

REPORT_KEY = "toolrepair"
ORIGINAL_KEY = "toolrepair_original"


def coding_of(message: http.Message) -> str:
    return str(message.headers.get("content-encoding", "")).strip().lower()


class Exchange:
    """Raises Corrupt or LimitExceeded if the request cannot be read."""

    def __init__(self, flow: http.HTTPFlow, api: Api, settings: Settings) -> None:
        self._flow = flow
        self._settings = settings
        self._request_body = inflate(flow.request.raw_content or b"", coding_of(flow.request), Limit.REQUEST_SIZE)
        self.request = api.request(as_dict(loads_or(self._request_body)), flow.request.path.partition("?")[0])
        self.engine = Engine(api, self.request, settings)
        self.is_streamed = False
        self._request_repairs: list[Repair] = []
        self._is_rewritten = False
        self._inflater = Inflater("")
        self._inflated = 0
        self._is_plain = False  # The engine is all that the chunks go through.
        self._is_corrupt = False
        self._copies: tuple[bytearray, bytearray] | None = None  # What came in, and what went out.

    @property
    def must_break(self) -> bool:
        return (self.engine.must_break or self._is_corrupt) and not self._settings.observe

    def rewrite_request(self) -> None:
        request = self._flow.request
        if self.request.tools and not self._settings.observe:
            request.headers["accept-encoding"] = "identity"
        if requests.may_rewrite(self.request, self._settings):
            body = as_dict(loads_or(self._request_body))
            self._request_repairs = requests.rewrite(self.engine.api, body, self.request, self._settings)
            if self._request_repairs and not self._settings.observe:
                request.content, self._is_rewritten = dumps(body).encode(), True

    def restore_request(self) -> None:
        """A saved flow holds what the agent sent, so that it replays as it ran."""
        if self._is_rewritten:
            self._flow.request.content = self._request_body

    def stream(self, response: http.Response, *, keeps_bodies: bool) -> None:
        self.is_streamed = True
        if coding_of(response) not in CODINGS:
            self.engine.give_up("encoding", "the reply has an unknown content encoding")
            response.stream = True
            return
        self._inflater = Inflater(coding_of(response))
        self._copies = (bytearray(), bytearray()) if keeps_bodies else None
        self._is_plain = not (coding_of(response) or keeps_bodies or self._settings.observe)
        response.stream = self._pass
        if not self._settings.observe:
            response.headers.pop("content-encoding", None)
            response.headers.pop("content-length", None)
            # Else the end of the connection would end the body, and an abort would look like success.
            if self._flow.request.is_http11:
                response.headers["transfer-encoding"] = "chunked"

    def _pass(self, chunk: bytes) -> list[bytes]:
        if self._is_plain and chunk:
            output = self.engine.feed(chunk)
            return [output] if output else []
        pieces: list[bytes] = []
        if not self._is_corrupt:
            try:
                self._repair_chunk(chunk, pieces)
            except (Corrupt, LimitExceeded) as error:
                self._is_corrupt = True
                pieces.append(self.engine.give_up("encoding", str(error)))
        output = chunk if self._settings.observe else b"".join(pieces)
        if self._copies:
            self._copies[1].extend(output)
            if len(self._copies[1]) > Limit.HELD_BYTES.most:
                self._copies = None
        return [output] if output else []  # Empty bytes would end an HTTP/1 body.

    def _repair_chunk(self, chunk: bytes, pieces: list[bytes]) -> None:
        if not chunk:
            if not self._inflater.is_finished and not self.engine.is_done:
                raise Corrupt("the compressed reply is cut off")
            pieces.append(self.engine.close())
            return
        earlier = self._inflated
        for piece in self._inflater.feed(chunk):
            if piece is not chunk:
                self._inflated += len(piece)
                # What one read inflates to is sent in one go, so past the limit it cannot even be passed on.
                Limit.DECOMPRESSED_SIZE.check(self._inflated - earlier)
            if self._inflated > Limit.DECOMPRESSED_SIZE.most and not self.engine.is_done:
                pieces.append(self.engine.give_up("limit", str(LimitExceeded(Limit.DECOMPRESSED_SIZE))))
            pieces.append(self.engine.feed(piece))
            if self._copies:
                self._copies[0].extend(piece)

    def repair_body(self, response: http.Response, *, keeps_bodies: bool) -> None:
        try:
            body = inflate(response.raw_content or b"", coding_of(response), Limit.DECOMPRESSED_SIZE)
        except (Corrupt, LimitExceeded) as error:
            self.engine.give_up("encoding" if isinstance(error, Corrupt) else "limit", str(error))
            return
        output = self.engine.feed(body) + self.engine.close()
        if output == body or self._settings.observe:
            return
        if self.engine.must_break:
            output = dumps(self.engine.api.error()).encode()
            response.status_code, response.reason = 502, "Bad Gateway"
            response.headers["content-type"] = "application/json"
        response.headers.pop("content-encoding", None)
        response.content = output
        if keeps_bodies:
            self._flow.metadata[ORIGINAL_KEY] = body

    def note_abort(self) -> None:
        if not self.engine.is_done:
            self.engine.give_up("broken-reply", "the connection broke before the reply ended", Outcome.CUT_OFF)

    def finish(self) -> Report:
        if self._copies and self._flow.response:
            original, output = map(bytes, self._copies)
            self._flow.response.raw_content = output
            if original != output and not self._settings.observe:
                self._flow.metadata[ORIGINAL_KEY] = original
        if self.is_streamed and self._flow.response:
            self._flow.response.stream = True  # The flow may live on in a UI, and must not keep the engine.
        report = Report.of(self.engine, self._flow.request.host)
        report.request_repairs, report.is_observed = self._request_repairs, self._settings.observe
        return report
