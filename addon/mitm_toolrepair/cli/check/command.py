"""Finds the server's base URL and the model, has them probed, and prints what was found."""

import json
import os
import re
from argparse import Namespace
from urllib.parse import urlsplit

from ...common.settings import Settings
from ...proxy.hosts import is_loopback
from ..common import Problem, show
from ..given import own_settings
from . import mistakes, output
from .findings import Checked
from .probing import probe_all
from .results import Result
from .server import NoAnswer, Server, checked_url, key_variable, likely_bases
from .trial import Trials


def _key_in(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if variable and not re.fullmatch(r"[!-~]+", key):
        raise Problem("the variable for the key is not set, or holds more than a key", 2)
    return key


def default_model(base: str, models: list[str]) -> str:
    """None is picked from a hosted provider's list, where any could be dear."""
    may_choose = len(models) == 1 or is_loopback(urlsplit(base).hostname or "")
    return models[0] if models and may_choose else ""


def _find_and_probe(checked: Checked, key: str, model: str, settings: Settings) -> list[Result]:
    """Gives what is wrong with the URL, the key or the model's name. Raises NoAnswer."""
    given_url, listings = checked.url, []
    for base, is_mistaken in likely_bases(given_url).items():
        server = Server(base, key, os.environ)
        listings.append(listing := server.listing())
        checked.model, checked.kind = model or default_model(base, listing.models), listing.kind
        errors = probe_all(Trials(server, settings), checked) if checked.model else []
        if checked.rows or errors or (listing.models and not checked.model):
            checked.url, checked.root = base, server.root
            of_url = [mistakes.wrong_url(given_url, base)] if is_mistaken else []
            return of_url + mistakes.of_key_or_model(checked, listing, errors)
    return [mistakes.no_api(given_url, checked.model, listings[0])]


def main(arguments: Namespace) -> int:
    url, settings = checked_url(arguments.url), own_settings(arguments)
    checked = Checked(url, key_variable=arguments.key_env or key_variable(url, os.environ))
    try:
        checked.mistakes = _find_and_probe(checked, _key_in(checked.key_variable), arguments.model, settings)
    except NoAnswer as error:
        checked.mistakes = [mistakes.not_reached(url, error)]
    if arguments.json:
        print(json.dumps(output.as_json(checked), indent=2))
    else:
        show(output.as_lines(checked, is_markdown=arguments.markdown))
    return 0 if checked.passes else 1
