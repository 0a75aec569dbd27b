"""What toolrepair leaves on a flow, and so in a flow file."""

from collections.abc import Iterable
from urllib.parse import urlsplit

REPORT_KEY = "toolrepair"
ORIGINAL_KEY = "toolrepair_original"  # The provider's first reply, if the agent got another.
ATTEMPTS_KEY = "toolrepair_attempts"  # Each request and response, if the provider had more than the agent's own.
# A HAR file keeps no metadata, so this header of the response says that its body is not the provider's.
CHANGED_HEADER = "x-toolrepair-changed"

REQUEST_ID_HEADERS = (
    *("x-request-id", "request-id", "x-generation-id", "apim-request-id", "x-amzn-requestid"),
    *("x-ds-trace-id", "mistral-correlation-id", "x-log-id", "trace-id", "x-trace-id", "cf-ray"),
)

_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
CLIENT_LEFT = ("Client disconnected", "stream reset by client")  # How a flow's error then begins.


def bare_url(url: str) -> str:
    """Takes out the user and the query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def key_header_among(names: Iterable[str]) -> str:
    present = set(map(str.lower, names))
    return next((name for name in _KEY_HEADERS if name in present), "")


def request_id_in(headers: dict[str, str]) -> str:
    """Takes headers whose names are in lower case."""
    return next((headers[name] for name in REQUEST_ID_HEADERS if name in headers), "")
