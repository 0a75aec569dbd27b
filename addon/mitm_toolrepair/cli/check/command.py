"""Finds the server's APIs and the model, and sends each probe."""

import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from urllib.parse import urlsplit

from ...common.settings import Settings
from ...proxy.hosts import is_loopback
from ...request.causes import Cause
from ...request.diagnosis import Diagnosis
from ..common import Problem
from ..given import Given
from ..samples import SHAPES
from ..terminal import show
from . import cures, output
from .findings import Checked, Row
from .probes import Probe, Wants, probes_for
from .results import Result, Status, is_about_the_model, judge, lacks_the_api
from .server import NoAnswer, Server, checked_url, key_variable, likely_bases
from .trial import Trials

_MOST_MODELS = 8
_USUAL_PORTS = "Start the server, or name its port: Ollama has 11434, llama-server 8080, LM Studio 1234 and vLLM 8000."


def _mistake(word: str, detail: str, cure: str) -> Result:
    return Result(Status.SERVER, word, detail, cure)


def _on_offer(models: list[str], wanted: str = "") -> str:
    ordered = list(dict.fromkeys([*get_close_matches(wanted, models, _MOST_MODELS, 0.3), *models]))
    more = f", and {len(ordered) - _MOST_MODELS} more" if len(ordered) > _MOST_MODELS else ""
    return "Name one with --model." + (f" On offer: {', '.join(ordered[:_MOST_MODELS])}{more}." if models else "")


class _Check:
    def __init__(self, arguments: Namespace, settings: Settings) -> None:
        self._given_url, self._given_model, self._settings = checked_url(arguments.url), arguments.model, settings
        name = arguments.key_env or key_variable(self._given_url, os.environ)
        self._key = os.environ.get(name, "").strip()
        if name and not re.fullmatch(r"[!-~]+", self._key):
            raise Problem("the variable for the key is not set, or holds more than a key", 2)
        self.checked = Checked(self._given_url, key_variable=name)

    def run(self) -> None:
        parts = urlsplit(self._given_url)
        try:
            self.checked.mistakes += self._find_and_probe()
        except NoAnswer as error:
            port = parts.port or (443 if parts.scheme == "https" else 80)
            if isinstance(error.__cause__, ConnectionRefusedError):
                mistake = _mistake("down", f"Nothing listens on port {port} of {parts.hostname}.", _USUAL_PORTS)
            else:
                cure = "Check the host, the port, and whether it takes http or https."
                mistake = _mistake("no answer", f"{parts.hostname}, port {port}, gave no answer: {error}.", cure)
            self.checked.mistakes.append(mistake)

    def _find_and_probe(self) -> Iterator[Result]:
        checked, tried = self.checked, set()
        for base, is_mistaken in likely_bases(self._given_url):
            if base in tried:
                continue
            tried.add(base)
            server = Server(base, self._key, os.environ)
            listing = server.listing()
            may_choose = len(listing.models) == 1 or is_loopback(urlsplit(base).hostname or "")
            checked.model = self._given_model or "".join(listing.models[:1] if may_choose else [])
            checked.kind, checked.root = listing.kind, server.root
            errors = self._probe(server) if checked.model else []
            if not (checked.rows or errors or (listing.models and not checked.model)):
                continue
            checked.url = base
            if is_mistaken:
                yield _mistake("url", f"There is no API at {self._given_url}.", f"Use {base}")
            if not checked.model:
                yield _mistake("model", "The server has several models.", _on_offer(listing.models))
            elif not checked.rows:
                words = server.without_key(" ".join(errors[0].message.split())[:200])
                is_key = errors[0].causes[0] is Cause.ACCOUNT
                cure = cures.FOR_KEY if is_key else _on_offer(listing.models, checked.model)
                yield _mistake("key" if is_key else "model", f"The server answered {errors[0].status}: {words}", cure)
            return
        if self._given_model:
            yield _mistake("url", f"There is no API at or near {self._given_url}.", "Give the server's base URL.")
        else:
            yield _mistake("model", "The server lists no model.", f"Check the URL. {_on_offer([])}")

    def _probe(self, server: Server) -> list[Diagnosis]:
        """Adds the rows of each API that the server has. Gives the errors about the key or the model's name."""
        checked, trials, errors = self.checked, Trials(server, self._settings), []
        probes = probes_for(checked.model)
        try:
            for api in SHAPES:
                for probe in (each for each in probes if each.only_api in ("", api)):
                    print(f"{SHAPES[api].title}: {probe.title.lower()}...", file=sys.stderr, flush=True)
                    if error := self._add_row(trials, api, probe, is_first=probe is probes[0]):
                        errors += [] if lacks_the_api(error, checked.model) else [error]
                        break
        finally:
            checked.requests, checked.spent = checked.requests + trials.requests, checked.spent + trials.spent
        return errors

    def _add_row(self, trials: Trials, api: str, probe: Probe, *, is_first: bool) -> Diagnosis | None:
        """Gives the error after which no other probe of this API makes sense."""
        checked, response = self.checked, trials.ask(api, probe)
        seen = trials.read(api, probe, response)
        if is_first and (error := seen.error):
            is_denied = error.causes[0] is Cause.ACCOUNT
            if is_denied or lacks_the_api(error, checked.model) or is_about_the_model(error, checked.model):
                return error
        repaired, rules = trials.through_toolrepair(api, probe, response)
        direct = judge(probe, seen, checked.kind, are_tools_dropped=bool(rules & {"tools-dropped", "tools-in-prompt"}))
        results = (direct, judge(probe, repaired, checked.kind))
        direct, through = (replace(each, detail=trials.server.without_key(each.detail)) for each in results)
        checked.rows.append(Row(api, probe.title, direct, through, probe.wants is not Wants.ANSWER))
        return None


def main(arguments: Namespace) -> int:
    check = _Check(arguments, Given.of(arguments).settings())
    check.run()
    if arguments.json:
        print(json.dumps(output.as_json(check.checked), indent=2))
    else:
        show(output.as_lines(check.checked, is_markdown=arguments.markdown))
    return 0 if check.checked.passes else 1
