"""One sender of readings: what is stored of it, and its health."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from inferd.core.jobs import Pin
from inferd.streams.events import Origin
from inferd.streams.feeds.senders import QUIET_S
from inferd.streams.readings.alarms import Alarm
from inferd.streams.readings.cutting import Buffer
from inferd.streams.readings.gathering import Gathered
from inferd.streams.readings.rhythm import Rhythm
from inferd.streams.readings.rows import Dialect
from inferd.streams.scores import Scores
from inferd.streams.subscribers.base import Subscriber

_MOST_STORED_BYTES = 64 << 10  # of a window that is partly filled. It is written after every message
_NONE: Mapping[tuple[str | None, str], float] = {}
_encode = msgspec.msgpack.Encoder().encode


class SensorRecord(Struct, array_like=True):
    """As it is stored."""

    shape: int  # of the fields and windows that `gathered` is for
    gathered: Gathered
    alarms: dict[str, Alarm] = {}
    rhythm: Rhythm | None = None
    understood_at: float | None = None  # when it last brought a reading
    quiet: str | None = None  # why it is stalled
    model_sha: str | None = None  # of the model that last answered


class Sensor:
    __slots__ = (
        *("bad_readings", "complaint", "condition", "dialects", "frames", "latest", "origin", "pin", "record"),
        *("ahead_s", "latest_values", "scores", "subscribers", "wanting"),
    )

    def __init__(self, origin: Origin, record: SensorRecord, subscribers: dict[str, Subscriber]) -> None:
        self.origin, self.record, self.subscribers = origin, record, subscribers
        self.dialects: dict[str, Dialect] | None = None  # by topic filter
        self.scores: Scores | None = None
        self.pin: Pin | None = None
        self.frames = self.bad_readings = 0
        self.latest: bytes | None = None  # its last result, as JSON
        self.latest_values: Mapping[tuple[str | None, str], float] = _NONE  # for its rules
        self.ahead_s = 0.0  # the node's clock, of its own
        self.complaint: tuple[str, float] | None = None  # the first of a run of them, and when the last came
        self.wanting: tuple[str, str] | None = None  # its health and problem, while its fields make no whole row
        self.condition: tuple[str, str | None] = "starting", None  # as it was last told

    def stored(self) -> bytes:
        record, gathered = self.record, self.record.gathered
        if max(len(gathered.buffer.data), len(gathered.past.data) if gathered.past else 0) > _MOST_STORED_BYTES:
            record = replace(record, gathered=replace(gathered, buffer=Buffer(), past=None))
        return _encode(record)

    def complain(self, problem: str, now: float) -> None:
        """The first of a run stands for all, so that a flood of them changes no retained topic."""
        is_run = self.complaint is not None and now - self.complaint[1] < QUIET_S
        self.complaint = self.complaint[0] if self.complaint and is_run else problem, now

    def health(self, now: float, every_s: float | None) -> tuple[str, str | None]:
        record, (complaint, complained_at) = self.record, self.complaint or (None, -math.inf)
        if record.quiet:
            return "stalled", record.quiet
        if record.understood_at is None or record.rhythm is None:
            return ("failed", complaint) if complaint else self.wanting or ("starting", None)
        if complained_at - record.understood_at > record.rhythm.patience_s(every_s):
            return "failed", complaint
        return self.wanting or (
            "ok",
            complaint if now - complained_at < QUIET_S else self.scores.problem if self.scores else None,
        )

    def state(self, counted: tuple[str, ...]) -> dict[str, Any]:
        health, problem = self.condition
        counts = dict.fromkeys(counted, 0) | Counter(self.record.alarms.keys())
        state: dict[str, Any] = {"source_health": health, "counts": counts, "zones": {}}
        for subscriber in self.subscribers.values():
            state |= subscriber.state()
        return state | ({"problem": problem} if problem else {}) | (self.scores.state if self.scores else {})
