"""Sends each probe on each API that the server has, and shows the progress."""

import re
import sys

from ...request.causes import Cause
from ...request.diagnosis import Diagnosis
from ...wire.formats import APIS
from .findings import Checked, Row
from .probes import Probe, probes_for
from .results import judge_both
from .trial import Trials

_TRIES = 2  # A call, and a streamed one. If neither is answered, the API's other probes would show nothing new.
_NO_SUCH_PATH = re.compile(r"(?i)endpoint|route|\bpath\b|\burl\b|<html|not found")


def _is_about_the_model(error: Diagnosis, model: str) -> bool:
    is_named = error.status == 404 and model in error.message and "/models/" not in error.message
    return error.causes[0] is Cause.MODEL or (is_named and error.causes[0] is Cause.UNKNOWN)


def _lacks_the_api(error: Diagnosis, model: str) -> bool:
    if error.causes[0] is Cause.TOOLS or _is_about_the_model(error, model):
        return False
    if error.status < 300:  # LM Studio and web servers answer 200 on any path.
        return bool(_NO_SUCH_PATH.search(error.message))
    return error.status < 400 or error.status in (404, 405, 501)


def _show(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def _probe_api(trials: Trials, checked: Checked, api: str, probes: list[Probe]) -> Diagnosis | None:
    for number, probe in enumerate(probes):
        if trials.server.is_gone or (number == _TRIES and not any(row.was_answered for row in checked.rows_of(api))):
            break
        _show(f"{APIS[api].title}: {probe.title.lower()}...", end=" ")
        heard = trials.directly(api, probe)
        if number == 0 and (error := heard.error):
            if _lacks_the_api(error, checked.model):
                _show("no such API")
                return None
            if error.causes[0] is Cause.ACCOUNT or _is_about_the_model(error, checked.model):
                _show("refused")
                return error
        direct, through = judge_both(probe, heard, trials.through_toolrepair(api, probe, heard), checked.kind)
        checked.rows.append(Row(api, probe, direct, through))
        _show(f"{direct.word} / {through.word}")
    return None


def probe_all(trials: Trials, checked: Checked) -> list[Diagnosis]:
    """Adds the rows. Gives the errors about the key or the model's name, for which there is no row."""
    probes, errors = probes_for(checked.model), []
    if not trials.repairs(checked.model):
        _show("toolrepair: your settings turn repair off for this model")
    for api in APIS:
        if trials.server.is_gone:
            checked.untried[api] = "the server stopped answering"
        elif error := _probe_api(trials, checked, api, [each for each in probes if each.only_api in ("", api)]):
            checked.untried[api] = f"the {APIS[api].title} API refuses the key or the model"
            errors.append(error)
    checked.requests += trials.requests
    checked.spent += trials.spent
    return errors
