"""A stream's messages to each sender's windows. No I/O and no clock of its own."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct

from inferd.core.stream_view import Counters
from inferd.streams.checkpoints import Changes, Checkpoints
from inferd.streams.plan import Plan
from inferd.streams.readings.cutting import Cut
from inferd.streams.readings.gathering import Gatherer
from inferd.streams.readings.joining import Join
from inferd.streams.readings.layout import Layout, Topics
from inferd.streams.readings.messages import MessageReader
from inferd.streams.readings.ordering import Held
from inferd.streams.readings.rhythm import Rhythm
from inferd.streams.readings.rows import Dialect, RowReader
from inferd.streams.readings.senders import DIALECTS, Senders
from inferd.streams.readings.sensor import Sensor
from inferd.streams.readings.sparkplug import DEATHS

SHARED = "shared"  # a kind of checkpoint
_DEAD = "its broker or its edge node has told of its death."


class Arrival(Struct, array_like=True, gc=False):
    topic_filter: str
    topic: str
    payload: bytes
    waited: bool = False


class Delivery(Struct, array_like=True):
    """Messages that came together, as they are stored."""

    at: float  # in seconds since 1970
    messages: list[Arrival]


class _Shared(Struct, array_like=True):
    shape: int
    join: Join
    dialects: dict[str, Dialect]


class Intake:
    def __init__(
        self,
        stream: str,
        plan: Plan,
        layout: Layout,
        senders: Senders,
        store: Checkpoints,
        counters: Counters,
        pace_s: float | None,
    ) -> None:
        self.due_at = math.inf  # when some sender's readings have waited long enough
        self.problem: tuple[str, float] | None = None  # with a message that is no one sender's, and when
        self._stream, self._layout, self._senders, self._counters = stream, layout, senders, counters
        self._shared = _Shared(senders.shape or 0, Join(), {})
        if data := store.of(stream, SHARED).get(""):
            stored = msgspec.msgpack.decode(data, type=_Shared)
            self._shared.dialects = stored.dialects
            self._shared.join = stored.join if stored.shape == senders.shape else Join()
        self._readers: dict[str, list[MessageReader]] = {}
        self._waiting: dict[Sensor, float] = {}
        self._touched: dict[Sensor, bool] = {}  # since `settle`, and whether it is new
        self._changes: Changes = {}  # likewise
        if (how := plan.windowing) is not None:
            self._gatherer = Gatherer(layout, how, plan.spec.every_s, self._shared.join, pace_s)
            zone = ZoneInfo(plan.timezone) if plan.timezone else None
            for topics in layout.topics:
                reader = MessageReader(plan.spec, layout, topics, how.length == 1, zone)
                for topic_filter in filter(None, (topics.topic_filter, topics.death_filter)):
                    self._readers.setdefault(topic_filter, []).append(reader)

    def restore(self, sensors: Iterable[Sensor]) -> None:
        for sensor in sensors if self._readers else ():
            self._note_wait(sensor)

    def cuts(self, deliveries: Sequence[Delivery], now: float, changes: Changes) -> Iterator[tuple[Sensor, Cut]]:
        """The windows of these messages, and of readings that have waited until `now`."""
        for delivery in deliveries:
            if self.due_at <= delivery.at:
                yield from self._release(delivery.at)
            for message in delivery.messages:
                self._counters.skipped += message.topic_filter not in self._readers
                for reader in self._readers.get(message.topic_filter, ()):
                    yield from self._read(reader, message, delivery.at, changes)
        if self.due_at <= now:
            yield from self._release(now)

    def has_touched(self, sensor: Sensor) -> bool:
        return sensor in self._touched

    def settle(self, changes: Changes) -> tuple[dict[Sensor, bool], bool]:
        """Add what else is to be stored. Gives the senders that have changed, and whether any of it is urgent."""
        touched, own, self._touched, self._changes = self._touched, self._changes, {}, {}
        changes |= own
        return touched, any(kind == DIALECTS for _, kind, _ in own)

    def _read(
        self, messages: MessageReader, message: Arrival, at: float, changes: Changes
    ) -> Iterator[tuple[Sensor, Cut]]:
        topics, levels = messages.topics, message.topic.split("/")
        level = None if topics.naming_level is None else "".join(levels[topics.naming_level :][:1])
        if topics.is_sparkplug and level in DEATHS:
            return self._bury(topics, levels)
        if (reader := messages.reader_for(level)) is None:
            return None
        name = topics.sender_of(levels)
        if name is None and self._layout.topics[0].has_senders:
            return self._share(messages, reader, level, message, at)
        if (sensor := self._senders.by_name.get(name)) is None:
            if topics.is_sparkplug and name is not None and not _has_metrics(messages, reader, level, message):
                return None
            if (sensor := self._senders.admit(name, at, changes)) is None:
                return None
            self._touched[sensor] = True
        self._touched.setdefault(sensor, False)
        record, known = sensor.record, sensor.dialects and sensor.dialects.get(topics.written)
        dialect = known or Dialect()
        before = dialect.header, dialect.aliases, dialect.types
        parsed = messages.read(reader, level, message.payload, dialect, at)
        if before != (dialect.header, dialect.aliases, dialect.types):
            sensor.dialects = (sensor.dialects or {}) | {topics.written: dialect}
            self._changes[self._stream, DIALECTS, name or ""] = msgspec.msgpack.encode(sensor.dialects)
        if parsed.problem is not None:
            self._leave_out(sensor, parsed.problem, at, parsed.bad)
            record.gathered.buffer.excuse(parsed.bad, at, self._gatherer.windowing, self._gatherer.every_s)
        record.rhythm, record.quiet = record.rhythm or Rhythm(at, at), None
        record.rhythm.hear(at, message.waited)
        if parsed.readings:
            places = [field.place for field in reader.fields]
            for reading in parsed.readings:
                record.understood_at = at if reading.rows else record.understood_at
                held = Held(reading, places, at, message.waited)
                for cut in self._gatherer.take(record.gathered, held, record.rhythm, partial(self._refuse, sensor, at)):
                    sensor.wanting = None
                    yield sensor, cut
            if record.gathered.order or self._layout.spans_topics:
                self._note_wait(sensor)
        return None

    def _release(self, now: float) -> Iterator[tuple[Sensor, Cut]]:
        due = [sensor for sensor, due_at in self._waiting.items() if due_at <= now]
        for sensor in due:
            record = sensor.record
            self._touched.setdefault(sensor, False)
            refuse = partial(self._refuse, sensor, record.understood_at or now)
            for cut in self._gatherer.release(record.gathered, now + 1e-6, record.rhythm or Rhythm(now, now), refuse):
                sensor.wanting = None
                yield sensor, cut
            del self._waiting[sensor]
            self._note_wait(sensor)
        self.due_at = min(self._waiting.values(), default=math.inf)

    def _note_wait(self, sensor: Sensor) -> None:
        if self._gatherer.waits(sensor.record.gathered):
            due_at = self._waiting[sensor] = self._gatherer.due_at(sensor.record.gathered)
            self.due_at = min(self.due_at, due_at)

    def _refuse(self, sensor: Sensor, at: float, health: str, problem: str) -> None:
        self._leave_out(sensor, problem, at, 1)
        sensor.wanting = sensor.wanting if health == "ok" else (health, problem)

    def _leave_out(self, sensor: Sensor, problem: str, at: float, count: int) -> None:
        self._counters.bad_readings += count
        sensor.bad_readings += count
        sensor.complain(problem, at)

    def _share(
        self, messages: MessageReader, reader: RowReader, level: str | None, message: Arrival, at: float
    ) -> None:
        shared, places = self._shared, [field.place for field in reader.fields]
        parsed = messages.read(
            reader, level, message.payload, shared.dialects.setdefault(messages.topics.written, Dialect()), at
        )
        if parsed.problem is not None:
            self._counters.bad_readings += parsed.bad
            self.problem = f"{message.topic}: {parsed.problem}", at
        for row in (row for reading in parsed.readings if not reading.is_past for row in reading.rows):
            shared.join.update(places, row, len(self._layout.names), at, message.waited, Rhythm(at, at))
        self._changes[self._stream, SHARED, ""] = msgspec.msgpack.encode(shared)

    def _bury(self, topics: Topics, levels: Sequence[str]) -> None:
        """An edge node's death is that of its devices too."""
        for name, sensor in self._senders.by_name.items():
            own = topics.of_sender(name or "").split("/")
            if own[1:2] + own[3 : len(levels)] == [levels[1], *levels[3:]] and sensor.record.rhythm:
                sensor.record.quiet = _DEAD
                self._touched.setdefault(sensor, False)


def _has_metrics(messages: MessageReader, reader: RowReader, level: str | None, message: Arrival) -> bool:
    """Whether an unknown edge node or device may have any of the stream's fields. Most under a wildcard have none."""
    parsed = messages.read(reader, level, message.payload, Dialect(), 0.0)
    return bool(parsed.readings or parsed.bad) or (level or "").startswith("D")
