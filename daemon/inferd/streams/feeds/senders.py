"""One sending topic of an `mqtt:` source, as a feed: its health, and its newest message."""

import asyncio
import math
import time
from abc import abstractmethod

from inferd.capture.pacing import RateLimit
from inferd.core.stream_view import Counters
from inferd.errors import InferenceError
from inferd.manifest.streams import StreamSpec
from inferd.protocol.routing import read_routing
from inferd.streams.feeds.feed import Feed, Sample

QUIET_S = 10.0  # the least silence that is a stall, and how long a complaint stands
MOST_SENDERS = 64  # of one stream, where each holds a picture, a sound or a model's state
_LONGEST_SENDER, _MOST_LEVELS = 256, 16  # a broker hangs up on a `state` topic that is too deep


def name_fault(sender: str) -> str | None:
    if len(sender) <= _LONGEST_SENDER and sender.count("/") < _MOST_LEVELS:
        return None
    return f"a sender's name is over {_LONGEST_SENDER} characters or {_MOST_LEVELS} levels. Narrow the wildcard."


class Sender(Feed):
    def __init__(self, counters: Counters) -> None:
        super().__init__()
        self.cut_off: str | None = None  # why the broker passes on none of its messages
        self._counters = counters
        self._news = asyncio.Event()
        self._complaint: str | None = None
        self._complained_at = self._understood_at = -math.inf

    @property
    def active_at(self) -> float:
        return max(self.heard_at or -math.inf, self._complained_at)

    @abstractmethod
    def receive(self, payload: bytes, now: float) -> None: ...

    def condition(self, now: float) -> tuple[str, str | None]:
        if self.cut_off:
            return "failed", self.cut_off
        if now - self._complained_at < QUIET_S:
            return "failed" if now - self._understood_at > self._patience_s else "ok", self._complaint
        if self.heard_at is None or self._understood_at < 0:
            return ("failed", self._complaint) if self._complaint else ("starting", None)
        return ("stalled", "the sender has gone quiet.") if now - self.heard_at > self._patience_s else ("ok", None)

    def complain(self, problem: str, now: float) -> None:
        """The first of a run stands for all, so that a flood of them changes no retained topic."""
        if now - self._complained_at >= QUIET_S:
            self._complaint = problem
        self._complained_at = now

    def rejected(self, problem: str) -> bool:
        self.complain(problem, time.monotonic())
        return True

    @property
    def _patience_s(self) -> float:
        return max(QUIET_S, 3 * self.usual_gap_s)


class RequestSender(Sender):
    """Each message is a whole request, and only the newest waits."""

    def __init__(self, spec: StreamSpec, counters: Counters, raw: bool = False) -> None:
        super().__init__(counters)
        self._rate, self._raw = RateLimit(spec.fps), raw
        self._newest = self._taken = b"", 0.0

    def receive(self, payload: bytes, now: float) -> None:
        self._counters.skipped += self._news.is_set()
        self._newest = payload, now
        self._heard(now)
        self._news.set()

    async def ready(self) -> None:
        await self._news.wait()
        while not self._rate.admit(time.monotonic()):
            await asyncio.sleep(self._rate.due_at - time.monotonic())

    async def take(self, force: bool) -> Sample | None:
        payload, arrived = self._pop()
        try:
            form, body, _ = read_routing(payload, self._raw)
        except InferenceError as error:
            self._counters.failed += 1
            self.rejected(str(error))
            return None
        return Sample(arrived, form, body)

    def put_back(self, sample: Sample) -> bool:
        if self._news.is_set():
            return False
        self._newest = self._taken
        self._news.set()
        return True

    def keep(self, sample: Sample) -> None:
        self._understood_at, self._taken = sample.arrived, (b"", 0.0)

    def _pop(self) -> tuple[bytes, float]:
        self._news.clear()
        self._taken, self._newest = self._newest, (b"", 0.0)
        return self._taken
