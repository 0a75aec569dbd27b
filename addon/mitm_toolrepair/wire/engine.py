"""Runs one reply through its wire format. A live stream, a JSON body and a saved flow all take this path."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from ..findings import Finding, Outcome, Repair, Transcript
from ..limits import Limit, LimitExceeded
from ..settings import Settings
from ..turn.model import Request
from .api import Api, Hold, Reply
from .framing import BOM, Event, Frame, Framing
from .lane import Lane

_KEEP_ALIVE_SECONDS = 1.0


class Engine:
    """`feed` and `close` give the bytes for the agent. They never raise: on any fault, the rest passes as it came."""

    def __init__(self, api: Api, request: Request, settings: Settings) -> None:
        self.api = api
        self.request = request
        self._settings = settings
        self._framing: Framing | None = None
        self._reply: Reply | None = None
        self._held: deque[tuple[Frame, Sequence[Hold]]] = deque()
        self._unsent = bytearray()  # The provider's bytes that nothing has gone out for.
        self._lane: Lane | None = None
        self.is_done = False
        self._last_output = time.monotonic()
        self._gave_up: Finding | None = None

    @property
    def must_break(self) -> bool:
        return self._reply is not None and self._reply.must_break

    @property
    def findings(self) -> list[Finding]:
        if self._gave_up:
            return [self._gave_up]
        return [finding for turn in self._reply.turns.values() for finding in turn.findings] if self._reply else []

    def transcripts(self) -> list[tuple[Transcript, Transcript]]:
        pairs = [turn.transcripts() for turn in self._reply.turns.values()] if self._reply else []
        return [(before, before if self._gave_up else after) for before, after in pairs]

    def feed(self, chunk: bytes) -> bytes:
        if self._lane and not self._unsent and self._lane.takes(chunk):
            self._last_output = time.monotonic()
            return chunk
        if self.is_done:
            return b"" if self.must_break else chunk
        self._unsent += chunk
        return self._guarded(self._feed, chunk)

    def close(self) -> bytes:
        return b"" if self.is_done else self._guarded(self._close, b"")

    def give_up(self, rule: str, hint: str, outcome: Outcome = Outcome.GAVE_UP) -> bytes:
        """Stops repairing, and gives all that is held."""
        self._gave_up = Finding(outcome, [Repair(rule, hint)])
        if self._reply:
            self._reply.must_break = False
        return self._stop()

    def _stop(self) -> bytes:
        rest, self.is_done, self._framing = bytes(self._unsent), True, None
        self._lane = None
        self._unsent.clear()
        self._held.clear()
        return b"" if self.must_break else rest

    def _guarded(self, step: Callable[[bytes], tuple[bytes, int]], chunk: bytes) -> bytes:
        """A step gives its output, and how many of the provider's bytes that stands for."""
        try:
            output, used = step(chunk)
        except LimitExceeded as error:
            return self.give_up("limit", str(error))
        except RecursionError:
            return self.give_up("limit", str(LimitExceeded(Limit.NESTING_DEPTH)))
        except Exception as error:
            return self.give_up("internal-error", f"toolrepair failed with {type(error).__name__}; please report it")
        del self._unsent[:used]
        return output + self._stop() if self.is_done else output

    def _feed(self, chunk: bytes) -> tuple[bytes, int]:
        Limit.HELD_BYTES.check(len(self._unsent))
        if self._framing is None or self._reply is None:
            chunk = bytes(self._unsent)
            first = chunk.removeprefix(BOM).lstrip()[:1]
            if not first or BOM.startswith(chunk):
                return (chunk, len(chunk)) if chunk.isspace() else (b"", 0)  # Padding keeps a slow reply alive.
            self._framing = self.api.framing(first, self.request)
            self._reply = self.api.reply(self.request, self._settings, self._framing)
        output, used = self._take(self._reply, self._framing.feed(chunk), is_last=False)
        now = time.monotonic()
        if not output and now - self._last_output >= _KEEP_ALIVE_SECONDS:
            output = self._reply.keep_alive()
        if output:
            self._last_output = now
        return output, used

    def _close(self, _: bytes) -> tuple[bytes, int]:
        self.is_done = True
        if self._framing is None or self._reply is None:
            return b"", 0
        return self._take(self._reply, self._framing.close(), is_last=True)

    def _take(self, reply: Reply, frames: list[Frame], *, is_last: bool) -> tuple[bytes, int]:
        written: list[Frame] = []
        used = 0
        for frame in frames:
            if self._lane and self._lane.takes(frame.raw):
                written.append(frame)
                used += len(frame.raw)
                continue
            event, self._lane = frame.event, None
            holds = () if event is None else reply.read(event)
            if event is None:
                reply.read_other(frame.data)
                # A broken object may have carried a part of what is held.
                reply.has_error |= bool(self._held) and frame.data.lstrip().startswith(b"{") and b'"' in frame.data
            if reply.is_over or reply.has_error:
                self._held.append((frame, holds))
                break
            if self._held or _is_held(holds):
                self._held.append((frame, holds))
                used += self._release(reply, written)
            else:
                written += (output := list(self._write(reply, frame, event, holds)))
                used += len(frame.raw)
                if len(output) == 1 and output[0] is frame and frame.after:
                    self._lane = Lane.behind(frame.raw, holds, reply.counter)
        if is_last or reply.is_over or reply.has_error:
            used += self._end(reply, written)
        return _join(written), used

    def _end(self, reply: Reply, written: list[Frame]) -> int:
        self.is_done = True
        if reply.has_error or not reply.is_whole:
            if self._held and any(_is_held(holds) for _, holds in self._held):
                hint = "the provider's reply broke off, so what was held went on as it came"
                self._gave_up = Finding(Outcome.CUT_OFF, [Repair("broken-reply", hint)])
            return 0
        reply.conclude()
        used = self._release(reply, written, is_end=True)
        written += reply.missing_end()
        return used

    def _release(self, reply: Reply, written: list[Frame], *, is_end: bool = False) -> int:
        used = 0
        while self._held and (is_end or not _is_held(self._held[0][1])):
            frame, holds = self._held.popleft()
            # Held events are parsed again, since their bytes take far less memory than their objects.
            written += self._write(reply, frame, frame.event, holds)
            used += len(frame.raw)
        return used

    @staticmethod
    def _write(reply: Reply, frame: Frame, event: Event | None, holds: Sequence[Hold]) -> Iterable[Frame]:
        return reply.write_other(frame) if event is None else reply.write(frame, event, holds)


def _is_held(holds: Sequence[Hold]) -> bool:
    return any(hold.is_held for hold in holds)


def _join(frames: list[Frame]) -> bytes:
    """One emptied event keeps the fields that toolrepair does not know; its repeats add nothing."""
    if len(frames) == 1:
        return frames[0].raw
    pieces: list[bytes] = []
    for frame in frames:
        if not (frame.is_emptied and pieces and pieces[-1] == frame.raw):
            pieces.append(frame.raw + frame.after if frame.is_unfinished and frame is not frames[-1] else frame.raw)
    return b"".join(pieces)
