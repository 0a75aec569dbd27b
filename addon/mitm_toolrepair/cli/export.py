"""`toolrepair export`: a bug report that a provider can act on, and that can be posted unread."""

import json
import re
import shlex
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from ..common.findings import Finding, Outcome
from ..leaks.grammars import ALL_NAMES
from ..proxy.hosts import PROVIDERS, is_loopback
from ..proxy.option_table import parse_settings
from ..report.masking import Public
from ..report.report import Report
from ..report.text import as_markdown, counted, printable
from .common import Problem
from .report import is_fault
from .saved import read_replies
from .saved_flows import Saved, original_of, replay

_PAGE = "report.md"
_SETTINGS = parse_settings({})
_LONGEST_EXCERPT, _LEAD_IN = 1500, 200
_OF_ANY_PATH = re.compile(
    r"v\d\w{0,8}|api|openai|anthropic|google|chat|completions|messages|responses|models|compatible-mode|coding|paas"
    r"|inference|accounts|projects|locations|publishers|deployments|backend-api|codex|chatcompletion_v2|.*:\w+"
)


@dataclass
class Fault:
    saved: Saved
    cure: list[str]  # The fixes with which the provider then took the request.
    count: int = 0


def _findings(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if is_fault(finding.outcome, set(finding.rules))]


def _faults(replies: Iterable[Saved]) -> list[Fault]:
    kinds: dict[tuple[str, ...], Fault] = {}
    for first in replies:
        recorded = first.report.findings if first.report else []
        cure = [rule for finding in recorded if finding.outcome is Outcome.MENDED for rule in finding.rules]
        for saved in (attempt for attempt in (first, *first.later) if attempt.status):
            report = replay(saved, _SETTINGS)
            if names := set(map(_kind, _findings(report))):
                kind = report.host, report.model, *sorted(names)
                kinds.setdefault(kind, Fault(saved, cure)).count += 1
    return list(kinds.values())


def _kind(finding: Finding) -> str:
    if finding.status:
        return f"{finding.status} {finding.repairs[-1].hint}"
    return ", ".join(finding.rules)


def _title(finding: Finding) -> str:
    first = finding.repairs[0]
    if finding.status:
        return f"The request was refused with status {finding.status}"
    if first.rule in ALL_NAMES:
        return f"A tool call arrived as text, in {first.rule} markup"
    if finding.tool and finding.outcome in (Outcome.REPAIRED, Outcome.UNREPAIRABLE):
        return f"A call to {finding.tool} arrived malformed, or with arguments that miss its schema"
    if finding.tool and finding.outcome is Outcome.CUT_OFF:
        return f"The reply ended inside a call to {finding.tool}"
    return first.hint[0].upper() + first.hint[1:].removesuffix(".")


def _evidence(report: Report, finding: Finding) -> str:
    """Gives the markup as it stands in the text, since a finding holds no wrapper and no closer."""
    texts = (text for sent, _ in report.answers for text in (sent.text, sent.reasoning))
    whole = next((text for text in texts if finding.before and finding.before[:40] in text), finding.before)
    start = max(whole.find(finding.before[:40]) - _LEAD_IN, 0)
    return whole[start : start + _LONGEST_EXCERPT]


def _public(saved: Saved) -> Saved:
    report = replay(saved, _SETTINGS)
    public = Public(original_of(replace(saved, request=saved.sent or saved.request), _SETTINGS), report)
    url, own, domain = urlsplit(saved.url), "", urlsplit(saved.url).netloc
    if url.hostname not in PROVIDERS and not is_loopback(url.hostname or ""):  # It may name a company or an account.
        own, domain = "HOST", "".join(re.findall(r"\.[^.]+\.[a-z]+(?::\d+)?$", domain))
    path = "/".join(step if not step or _OF_ANY_PATH.fullmatch(step) else "NAME" for step in url.path.split("/"))
    masked = replace(saved, url=f"{url.scheme}://{own}{domain}{path}", report=public.report(report), is_masked=True)
    masked.request = masked.sent = public.request()
    masked.body = public.response(saved.body, saved.status)
    return masked


def _fenced(text: str, language: str = "") -> str:
    lines = "\n".join(printable(line.expandtabs(4)) for line in text.split("\n"))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
    return f"{fence}{language}\n{lines}\n{fence}"


def _curl(saved: Saved, request_file: str) -> str:
    is_sse = saved.path.endswith(":streamGenerateContent") and saved.body.lstrip()[:1] != b"["
    is_bearer = saved.key_header in ("", "authorization")
    key = "Authorization: Bearer $API_KEY" if is_bearer else f"{saved.key_header}: $API_KEY"
    headers = ["content-type: application/json", key]
    headers += [f"{name}: {value}" for name, value in saved.api.headers.items()] if saved.api else []
    url = shlex.quote(saved.url + "?alt=sse" if is_sse else saved.url)
    words = [f"curl -N {url}", *(f'-H "{header}"' for header in headers)]
    return " \\\n  ".join([*words, f"--data-binary @{request_file}"])


def _section(fault: Fault, saved: Saved) -> Iterator[str]:
    """`saved` is the fault's example, as it may be shown."""
    report = replay(saved, _SETTINGS)
    findings = _findings(report)
    yield f"## {saved.number}. {as_markdown(printable('. '.join(dict.fromkeys(map(_title, findings))), 400))}"
    facts = {"Model": report.model, "Endpoint": saved.url, "Time": saved.time}
    facts |= {"Request id": saved.request_id or "none was sent", "Seen": counted(fault.count, "time")}
    facts |= {"Taken after the fixes": ", ".join(fault.cure)} if fault.cure and saved.status != 200 else {}
    yield "\n".join(f"- {name}: {as_markdown(printable(value, 200))}" for name, value in facts.items())
    yield "What toolrepair found:"
    repairs = [repair for each in findings for repair in (each.repairs[-1:] if each.status else each.repairs)]
    items = [f"- `{each.rule}`: {as_markdown(printable(each.hint, 300))}" for each in repairs[:20]]
    yield "\n".join(dict.fromkeys(items))
    if findings[0].before:
        yield from ("The provider sent:", _fenced(_evidence(report, findings[0])))
    if tool := original_of(saved, _SETTINGS).request.tools.named(findings[0].tool):
        yield from ("The tool's schema:", _fenced(json.dumps(tool.parameters, indent=2), "json"))


def _originals(arguments: Namespace) -> Iterator[Saved]:
    for saved in read_replies(arguments.flows):
        if not saved.url:
            raise Problem(f"{arguments.flows} holds no requests; export takes flows saved with -w, or a HAR file")
        for later in saved.later:
            later.number = saved.number
        if not saved.is_original:
            print(f"Left out reply {saved.number}, whose original a HAR file cannot hold; save flows with -w.")
        elif arguments.only not in (None, saved.number):
            continue
        elif saved.body or saved.has_own_request:
            yield saved
        else:
            print(f"Left out exchange {saved.number}, whose reply was too large to keep, or never came.")


def main(arguments: Namespace) -> int:
    folder, faults, files = Path(arguments.output), _faults(_originals(arguments)), dict[str, bytes]()
    if not faults:
        where = f"{arguments.flows}{f', number {arguments.only},' if arguments.only else ''}"
        raise Problem(f"{where} shows no fault of a provider, so there is nothing to report")
    if folder.exists() and any(folder.iterdir()):
        raise Problem(f"{folder} is not empty; name a new folder, so that nothing else is posted with the report")
    has_words = arguments.prompt and not any(fault.saved.is_masked for fault in faults)
    about = "The prompt and the replies are as they were." if has_words else "Words and values are masked as `***`."
    paragraphs = ["# Faults in tool calling", f"No credential is included. {about}"]
    for number, fault in enumerate(faults[: 1 if arguments.only else None], 1):
        saved = fault.saved if arguments.prompt else _public(fault.saved)
        request = saved.sent or saved.request or b"{}"
        request_file, reply_file = f"{number}-request.json", f"{number}-response.txt"
        paragraphs += _section(fault, saved)
        if arguments.only:
            paragraphs += [f"The request, `{request_file}`:", _fenced(request.decode(errors="replace"), "json")]
            response = saved.body.decode(errors="replace").replace("\r\n", "\n")
            paragraphs += [f"The response, with status {saved.status}:", _fenced(response)]
        else:
            files |= {request_file: request, reply_file: saved.body}
            paragraphs.append(f"The response is in [{reply_file}]({reply_file}).")
        if not saved.has_own_request:
            paragraphs.append("The agent's request was not kept. This one has only its model and its tools.")
        paragraphs += ["To send the request again:", _fenced(_curl(saved, request_file), "sh")]
    folder.mkdir(parents=True, exist_ok=True)
    files = {_PAGE: "\n\n".join(paragraphs).encode(errors="backslashreplace") + b"\n"} | files
    for name, content in files.items():
        (folder / name).write_bytes(content)
    print(f"Wrote {folder / _PAGE}, and {counted(len(files) - 1, 'file')} beside it. {about}")
    return 0
