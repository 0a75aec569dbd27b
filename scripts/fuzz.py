"""Fuzzes one parser with atheris (pip install atheris), against properties as well as crashes.

.venv/bin/python scripts/fuzz.py framing|scanner|lenient [SECONDS] [libFuzzer's flags]
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

with atheris.instrument_imports(include=["mitm_toolrepair"]):
    from mitm_toolrepair.arguments.backslashes import Strings
    from mitm_toolrepair.arguments.failures import Incomplete, Malformed
    from mitm_toolrepair.arguments.lenient import LiteralReader, read_all
    from mitm_toolrepair.arguments.tools import Tool, Toolbox
    from mitm_toolrepair.common import jsonio
    from mitm_toolrepair.common.limits import LimitExceeded
    from mitm_toolrepair.leaks.markers import MARKERS
    from mitm_toolrepair.leaks.scanner import Scanner
    from mitm_toolrepair.wire import framing as framings

    from rig.core import Driver, through  # isort: skip

from rig.replies import APIS, LEAK, TOOLS, Answer, chunks
from rig.writers import WRITERS

SAMPLE = {"pattern": 'a "b"\n', "include": ["*.py"], "mode": "count"}


def split(whole, size):
    return [whole[at : at + size] for at in range(0, len(whole), size)]


def framing(mode, data):
    """Frames keep every byte, however the body is split, and no body makes the exchange fail."""
    for kind in (framings.ServerSentEvents, framings.Lines, framings.ArrayItems):
        results = []
        for size in (mode % 7 + 1, len(data) + 1):
            framer = kind()
            frames = [frame for piece in split(data, size) for frame in framer.feed(piece)] + framer.close()
            assert b"".join(frame.raw for frame in frames) == data
            results.append([frame.data for frame in frames if frame.data])
        assert results[0] == results[1]
    driver = Driver(APIS[mode % len(APIS)])
    through(driver, split(data, 50))
    assert not any("internal-error" in finding.rules for finding in driver.findings)


def scan(pieces, is_reasoning):
    tools = Toolbox(Tool(name, schema) for name, schema in TOOLS.items())
    scanner = Scanner(tools, lambda _: None, is_reasoning=is_reasoning, reads_fenced=True)
    released = 0
    for piece in pieces:
        scanner.feed(piece)
        released = max(released, scanner.length if scanner.held_from is None else scanner.held_from)
    scanner.close()
    ledger = scanner.ledger
    live = [leak for leak in ledger.leaks if not leak.gate and (not leak.in_thought or leak.start >= ledger.prose_end)]
    assert all(released <= leak.start for leak in live), "markup was let through before it was recognised"
    return [(leak.start, leak.end, leak.in_thought, repr(leak.block.calls)) for leak in live]


def scanner(mode, data):
    """The split makes no difference, and no call's markup is released."""
    text = data.decode(errors="replace")
    assert scan(split(text, mode % 7 + 1), mode > 127) == scan([text], mode > 127)


def read_start(text, final):
    reader = LiteralReader(text, Strings(), final=final)
    try:
        return repr(reader.value()), reader.at
    except (Incomplete, Malformed) as error:
        return type(error)


def refuse_repeated_keys(pairs):
    """As the lenient reader does, since one of the values would be lost."""
    if len(dict(pairs)) < len(pairs):
        raise ValueError


def lenient(mode, data):
    """JSON reads as JSON, no prefix of an object reads at all, and a verdict on a prefix is never taken back."""
    text = data.decode(errors="replace")
    prefix = text[: len(text) * mode // 256]
    assert read_start(prefix, final=False) in (Incomplete, read_start(text, final=True))
    try:
        strict = jsonio.loads(text.replace("\ufeff", "?"))
        json.loads(text.replace("\ufeff", "?"), object_pairs_hook=refuse_repeated_keys)
    except ValueError:
        return
    assert read_all(text.replace("\ufeff", "?")) == [strict]
    assert not isinstance(strict, dict) or prefix.rstrip() == text.rstrip() or read_start(prefix, True) is Incomplete


def seeds(target):
    if target is framing:
        answer = Answer(f"Hi.\n{LEAK}", "Hm.", [("bash", {"cmd": "ls"})], step=60)
        return [bytes([n]) + b"".join(chunks(api, answer, stream)) for n, api in enumerate(APIS) for stream in (1, 0)]
    if target is scanner:
        return [f"\0{lead}{write('grep', SAMPLE)}".encode() for write in WRITERS.values() for lead in ("", "Hi `x`.\n")]
    return [
        f"x{text}".encode() for text in (json.dumps(SAMPLE), repr(SAMPLE), '{a:<|"|>b<|"|>, --c r"\\d", e => (1.5,)}')
    ]


def main():
    target = {each.__name__: each for each in (framing, scanner, lenient)}[sys.argv[1]]
    seconds = sys.argv[2] if len(sys.argv) > 2 else "600"

    def one_input(data):
        try:
            target(data[0] if data else 0, data[1:])
        except LimitExceeded:
            return

    with tempfile.TemporaryDirectory() as corpus, tempfile.NamedTemporaryFile("w") as words:
        for number, seed in enumerate(seeds(target)):
            Path(corpus, str(number)).write_bytes(seed)
        tokens = {re.sub(r"\{\w+\}|,[^)]*|[()]", "", marker.template) for marker in MARKERS} | {"```", "\r\n", "\\u"}
        words.write("".join('"' + "".join(f"\\x{byte:02x}" for byte in token.encode()) + '"\n' for token in tokens))
        words.flush()
        flags = [
            f"-max_total_time={seconds}",
            f"-dict={words.name}",
            "-timeout=10",
            "-max_len=2000" if target is framing else "-max_len=500",
            *sys.argv[3:],
        ]
        atheris.Setup([sys.argv[0], corpus, *flags], one_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
