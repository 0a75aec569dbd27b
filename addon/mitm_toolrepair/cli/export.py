"""`toolrepair export`: a bug report that a provider can act on, and that holds no key and no prompt."""

import re
import shlex
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..common.findings import Finding, Outcome
from ..common.jsonio import Json, as_dict, dumps_indented, loads_or
from ..common.settings import Settings
from ..proxy.option_table import parse_settings
from ..report.report import Report
from ..report.text import as_markdown, counted, printable
from .common import Problem
from .redact import without_prompt, without_prompt_in
from .replay import original_of, replay
from .report import is_fault
from .saved import read_input, read_replies
from .saved_flows import Saved

_PAGE = "report.md"
_LONGEST_REPLY = 200_000
_LONGEST_EXCERPT = 1500
_KEY_HEADERS = {"authorization": "Authorization: Bearer $API_KEY", "x-api-key": "x-api-key: $API_KEY"}
_KEY_HEADERS |= {"x-goog-api-key": "x-goog-api-key: $API_KEY", "api-key": "api-key: $API_KEY"}
_PRIVATE = (
    "A model's reply can itself hold private text, such as paths, code or a part of the prompt, and so can an error "
    "or a tool's description."
)


@dataclass
class Fault:
    """One kind, with its first example."""

    saved: Saved
    report: Report
    finding: Finding
    count: int = 1


def _faults(replies: list[Saved], settings: Settings) -> list[Fault]:
    kinds: dict[tuple[str, ...], Fault] = {}
    for saved in (attempt for first in replies for attempt in (first, *first.later) if attempt.status):
        report = replay(saved, settings)
        for finding in report.findings:
            rules = [str(finding.status)] if finding.outcome is Outcome.REFUSED else finding.rules
            if is_fault(finding.outcome, set(finding.rules)):
                kind = (report.host, report.model, finding.outcome, *rules)
                if kind in kinds:
                    kinds[kind].count += 1
                else:
                    kinds[kind] = Fault(saved, report, finding)
    return list(kinds.values())


def _fenced(text: str, language: str = "") -> str:
    lines = "\n".join(printable(line.expandtabs(4)) for line in text.split("\n"))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
    return f"{fence}{language}\n{lines}\n{fence}"


def _curl(saved: Saved, request_file: str) -> str:
    is_sse = saved.path.endswith(":streamGenerateContent") and saved.body.lstrip()[:1] != b"["
    headers = ["content-type: application/json", _KEY_HEADERS.get(saved.key_header, _KEY_HEADERS["authorization"])]
    if saved.api and saved.api.name == "anthropic":
        headers.append("anthropic-version: 2023-06-01")
    url = shlex.quote(saved.url + "?alt=sse" if is_sse else saved.url)
    return " \\\n  ".join(
        [f"curl -N {url}", *(f'-H "{header}"' for header in headers), f"--data-binary @{request_file}"]
    )


def _ends_of(body: bytes) -> bytes:
    """A call and the stop reason come last, so most of what is kept is the end."""
    if len(body) <= _LONGEST_REPLY:
        return body
    head, tail = body[: _LONGEST_REPLY // 10], body[-_LONGEST_REPLY * 9 // 10 :]
    return b"%b\n[%d bytes left out]\n%b" % (head, len(body) - len(head) - len(tail), tail)


def _section(number: int, fault: Fault, files: dict[str, bytes], *, has_prompt: bool) -> Iterator[str]:
    saved, report, finding = fault.saved, fault.report, fault.finding
    request: Json = as_dict(loads_or(saved.sent or saved.request or b""))
    reply_file, request_file = f"{number}-response.txt", f"{number}-request.json"
    files[reply_file] = _ends_of(saved.body if has_prompt else without_prompt_in(saved.body, request))
    files[request_file] = dumps_indented(request if has_prompt else without_prompt(request)).encode()
    title = f"the request was refused with status {finding.status}" if finding.status else ", ".join(finding.rules)
    yield f"## {number}. {as_markdown(title)}"
    facts = {
        "Model": report.model,
        "Endpoint": saved.url,
        "Time": saved.time,
        "Request id": saved.request_id or "none was sent",
    }
    facts |= {"Tool": finding.tool} if finding.tool else {}
    facts["Seen"] = counted(fault.count, "time")
    yield "\n".join(f"- {name}: {as_markdown(printable(value, 200))}" for name, value in facts.items())
    yield "What toolrepair found:"
    yield "\n".join(f"- `{repair.rule}`: {as_markdown(printable(repair.hint, 300))}" for repair in finding.repairs[:20])
    excerpt = files[reply_file].decode(errors="replace") if finding.status else finding.before
    if excerpt:
        yield from ("The provider sent:", _fenced(excerpt[:_LONGEST_EXCERPT]))
    if tool := original_of(saved, parse_settings({})).request.tools.named(finding.tool):
        yield from ("The tool's schema:", _fenced(dumps_indented(tool.parameters), "json"))
    yield f"The response's own bytes are in [{reply_file}]({reply_file}). To send the request again:"
    yield _fenced(_curl(saved, request_file), "sh")


def main(arguments: Namespace) -> int:
    replies = read_replies(*read_input(arguments.flows))
    if not all(saved.url for saved in replies):
        raise Problem(f"{arguments.flows} holds no requests; export takes flows saved with -w, or a HAR file")
    faults = _faults([saved for saved in replies if saved.is_original], parse_settings({}))
    if lost := sum(not saved.is_original for saved in replies):
        print(
            f"Left out {counted(lost, 'reply', 'replies')} whose original a HAR file cannot hold; save flows with -w."
        )
    if not faults:
        raise Problem(f"{arguments.flows} shows no fault of a provider, so there is nothing to report")
    folder, files = Path(arguments.output), dict[str, bytes]()
    if folder.exists() and any(folder.iterdir()):
        raise Problem(f"{folder} is not empty; name a new folder, so that nothing else is posted with the report")
    prompt = (
        "The requests hold the prompt."
        if arguments.prompt
        else "Each message of a request is a placeholder, so the fault may need a prompt of your own."
    )
    paragraphs = ["# Faults in tool calling", f"No header or key is included. {prompt} {_PRIVATE}"]
    for number, fault in enumerate(faults, 1):
        paragraphs += _section(number, fault, files, has_prompt=arguments.prompt)
    folder.mkdir(parents=True, exist_ok=True)
    files = {_PAGE: "\n\n".join(paragraphs).encode(errors="backslashreplace") + b"\n"} | files
    for name, content in files.items():
        (folder / name).write_bytes(content)
    print(f"Wrote {counted(len(faults), 'kind')} of fault. {_PRIVATE} Read these files before you post them:")
    print(*(f"  {folder / name}" for name in files), sep="\n")
    return 0
