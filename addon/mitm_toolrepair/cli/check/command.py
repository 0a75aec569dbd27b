"""Finds the base URL and the model, sends probes while there is time, and prints the verdict."""

import json
import os
import re
import ssl
import sys
import time
from argparse import Namespace
from copy import copy
from difflib import get_close_matches
from multiprocessing.pool import ThreadPool
from urllib.parse import urlsplit

from ...common.settings import Settings
from ...proxy.hosts import is_loopback, port_of
from ...request.causes import Cause
from ...request.diagnosis import Diagnosis
from ...wire.formats import APIS
from ..agents import AGENTS
from ..common import Problem, own_settings, show
from .results import CURE_FOR_FAILURE, CURE_FOR_KEY, Kind, Result, answered, judge_both
from .trial import Listing, NoAnswer, Server, Trials, checked_url, key_variable, likely_bases
from .verdict import Checked, Row, Use, as_json, as_lines

_TRIES = 2  # If an API answers neither of its first two probes, its others would show nothing new.
_NO_SUCH_PATH = re.compile(r"(?i)endpoint|route|\bpath\b|\burl\b|<html|not found")
_MOST_MODELS = 8
_USUAL_PORTS = "Start the server, or name its port: Ollama has 11434, llama-server 8080, LM Studio 1234 and vLLM 8000."


def main(arguments: Namespace) -> int:
    url, settings = checked_url(arguments.url), own_settings(arguments)
    if arguments.agent not in (None, *AGENTS):
        raise Problem(f"--agent takes one of {', '.join(AGENTS)}", 2)
    every_agent = [name for api in APIS for name in AGENTS if AGENTS[name].api == api]
    agents = [arguments.agent] if arguments.agent else every_agent
    checked = Checked(url, agents, arguments.key_env or key_variable(url, os.environ), arguments.model or "")
    key = os.environ.get(checked.key_variable, "").strip()
    if checked.key_variable and not re.fullmatch(r"[!-~]+", key):
        raise Problem("the variable for the key is not set, or holds more than a key", 2)
    deadline = time.monotonic() + arguments.seconds
    with ThreadPool(1) as pool:  # Its thread can be left behind in a request.
        work = pool.apply_async(_check, (checked, key, settings))
        try:
            while not work.ready() and time.monotonic() < deadline:
                work.wait(0.1)
            if work.ready():
                work.get()
            else:
                checked.stopped_since = f"{arguments.seconds:g} seconds were over (--seconds gives it more)"
        except KeyboardInterrupt:
            checked.stopped_since = "the check was interrupted"
    so_far = copy(checked)
    if arguments.json:
        print(json.dumps(as_json(so_far), indent=2))
    else:
        show(as_lines(so_far, is_markdown=arguments.markdown))
    return 0 if so_far.passes else 1


def default_model(base: str, models: list[str]) -> str:
    """None is picked from a hosted provider's list, where any could be dear."""
    may_choose = len(models) == 1 or is_loopback(urlsplit(base).hostname or "")
    return models[0] if models and may_choose else ""


def _check(checked: Checked, key: str, settings: Settings) -> None:
    given_url, given_model, listings = checked.url, checked.model, []
    for base, is_mistaken in likely_bases(given_url).items():
        server = Server(base, key, os.environ)
        try:
            listings.append(listing := server.listing())
        except NoAnswer as error:
            checked.mistakes = [_not_reached(given_url, error)]
            return
        checked.url, checked.root, checked.software, checked.given_up = base, server.root, listing.software, {}
        checked.model = given_model or default_model(base, listing.models)
        checked.mistakes = [Result(Kind.URL, f"There is no API at {given_url}.", f"Use {base}")] if is_mistaken else []
        errors = _probe(Trials(server, settings), checked) if checked.model else []
        if checked.rows or errors or checked.stopped_since or (listing.models and not checked.model):
            checked.mistakes += _of_key_or_model(checked, listing, errors) + _of_claude_codes_url(checked)
            return
    checked.url, checked.mistakes = given_url, [_no_api(given_url, checked.model, listings[0])]


def _probe(trials: Trials, checked: Checked) -> list[Diagnosis]:
    """Adds the rows, and gives the errors about the key or the model, which have none."""
    errors, requests, spent = [], checked.requests, checked.spent
    if not trials.repairs(checked.model):
        print("toolrepair: your settings turn repair off for this model", file=sys.stderr)
    while checked.waiting and not checked.stopped_since:
        probe, api = checked.waiting[0]
        title, heard = APIS[api].title, trials.directly(api, probe)
        error = None if checked.rows_of(api) else heard.error
        if error and (error.causes[0] is Cause.ACCOUNT or _is_about_the_model(error, checked.model)):
            checked.given_up[api] = Use.UNTRIED, f"the {title} API refuses the key or the model"
            errors.append(error)
        elif error and _lacks_the_api(error):
            checked.given_up[api] = Use.NO_API, title
        else:
            results = judge_both(probe, heard, trials.through_toolrepair(api, probe, heard), checked.software)
            checked.rows = [*checked.rows, Row(api, probe, *results)]
            print(f"{title}: {probe.title.lower()}... {results[0].kind} / {results[1].kind}", file=sys.stderr)
            if len(rows := checked.rows_of(api)) == _TRIES and not any(row.was_answered for row in rows):
                checked.given_up[api] = Use.BROKEN, ""
        checked.requests, checked.spent = requests + trials.requests, spent + trials.spent
        if trials.server.is_gone:
            checked.stopped_since = "the server stopped answering"
    return errors


def _is_about_the_model(error: Diagnosis, model: str) -> bool:
    is_named = error.status == 404 and model in error.message and "/models/" not in error.message
    return error.causes[0] is Cause.MODEL or (is_named and error.causes[0] is Cause.UNKNOWN)


def _lacks_the_api(error: Diagnosis) -> bool:
    if error.causes[0] is Cause.TOOLS:
        return False
    if error.status < 300:  # LM Studio and web servers answer 200 on any path.
        return bool(_NO_SUCH_PATH.search(error.message))
    return error.status < 400 or error.status in (404, 405, 501)


# Mistakes in the URL, the key or the model's name, which no repair should paper over.


def _not_reached(url: str, error: NoAnswer) -> Result:
    host, port = urlsplit(url).hostname, port_of(urlsplit(url))
    if isinstance(error.__cause__, ConnectionRefusedError):
        return Result(Kind.DOWN, f"Nothing listens on port {port} of {host}.", _USUAL_PORTS)
    if isinstance(error.__cause__, ssl.SSLCertVerificationError):
        cure = "If the server has a private CA, name its certificate in SSL_CERT_FILE."
    else:
        cure = "Check the host, the port, and whether it takes http or https."
    return Result(Kind.NO_ANSWER, f"{host}, port {port}, gave no answer: {error}.", cure)


def _no_api(url: str, model: str, listing: Listing) -> Result:
    """`listing` is what the given URL answered when it was asked for its models."""
    if listing.moved_to:
        return Result(Kind.URL, f"The server redirects {url} elsewhere.", f"If you trust it, use {listing.moved_to}")
    if listing.status in (401, 403):
        return Result(Kind.KEY, answered(listing.status, listing.words), CURE_FOR_KEY)
    if listing.status >= 500:
        return Result(Kind.NOT_READY, answered(listing.status, listing.words), CURE_FOR_FAILURE)
    if model:
        return Result(Kind.URL, f"There is no API at or near {url}.", "Give the server's base URL.")
    return Result(Kind.MODEL, "The server lists no model.", "Check the URL, load a model, or name one with --model.")


def _of_key_or_model(checked: Checked, listing: Listing, errors: list[Diagnosis]) -> list[Result]:
    alike = get_close_matches(checked.model, listing.models, _MOST_MODELS, 0.3)
    models = list(dict.fromkeys([*alike, *listing.models]))
    more = f", and {len(models) - _MOST_MODELS} more" if len(models) > _MOST_MODELS else ""
    on_offer = "Name one with --model." + (f" On offer: {', '.join(models[:_MOST_MODELS])}{more}." if models else "")
    if not checked.model:
        return [Result(Kind.MODEL, "The server has several models.", on_offer)]
    if any(row.was_answered for row in checked.rows):
        return []
    if errors:
        detail = answered(errors[0].status, errors[0].message)
        is_key = errors[0].causes[0] is Cause.ACCOUNT
        return [Result(Kind.KEY, detail, CURE_FOR_KEY) if is_key else Result(Kind.MODEL, detail, on_offer)]
    if models and not {checked.model, f"{checked.model}:latest"} & set(models):
        return [Result(Kind.MODEL, f"The server does not list {checked.model}.", on_offer)]
    return []


def _of_claude_codes_url(checked: Checked) -> list[Result]:
    if "claude" not in checked.agents or os.environ.get("ANTHROPIC_BASE_URL", "").rstrip("/") != f"{checked.root}/v1":
        return []
    detail = "Claude Code adds /v1 to ANTHROPIC_BASE_URL, which has it already."
    return [Result(Kind.URL, detail, f"Use {checked.root}")]
