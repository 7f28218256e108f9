"""All the senders of one stream of readings: who is admitted, what is stored of them, and what is said of them."""

import zlib
from collections.abc import Iterable, Mapping

import msgspec

from inferd.core.stream_view import Counters
from inferd.files.signals import window_file
from inferd.manifest.streams import source_kind
from inferd.streams.checkpoints import Changes
from inferd.streams.events import Origin
from inferd.streams.feeds.feed import Feed, Sample
from inferd.streams.feeds.senders import MOST_SENDERS, name_fault
from inferd.streams.latest import Latest
from inferd.streams.plan import Plan
from inferd.streams.readings.cutting import Buffer
from inferd.streams.readings.gathering import Gathered
from inferd.streams.readings.layout import Layout
from inferd.streams.readings.rows import Dialect
from inferd.streams.readings.sensor import Sensor, SensorRecord
from inferd.streams.scores import Scores
from inferd.streams.services import Services
from inferd.streams.subscribers.base import Subscription, subscribe_all

SENDER, DIALECTS = "sender", "dialects"  # kinds of checkpoint


class _WindowFiles(Feed):
    """What subscribers need of a feed."""

    def condition(self, now: float) -> tuple[str, str | None]:
        return "ok", None

    async def take(self, force: bool) -> Sample | None:
        return None

    def window(self, sample: Sample) -> tuple[bytes, str]:
        return window_file(sample.payload or b"")


class Senders:
    def __init__(self, origin: Origin, plan: Plan, layout: Layout, services: Services, counters: Counters) -> None:
        self.by_name: dict[str | None, Sensor] = {}
        self.latest = Latest(_WindowFiles(), services.unfinished)  # of whichever sender is being told of
        self.refusal: tuple[str, float] | None = None  # of a sender, and when
        self.idle: dict[Sensor, None] = {}  # those that may make room: neither well nor in alarm
        self._origin, self._plan, self._own, self._services = origin, plan, layout.topics[0], services
        self._counters = counters
        self._most = min(plan.most_senders, MOST_SENDERS) if plan.remembers else plan.most_senders
        how = plan.windowing
        self.shape = zlib.crc32(repr((layout, how.length, how.hop, how.takes_rows)).encode()) if how else None

    def restore(self, before: Mapping[str | None, Sensor]) -> list[Sensor]:
        """Take on the stored senders that are not known yet."""
        store, stream, restored = self._services.checkpoints, self._origin.stream, []
        dialects = store.of(stream, DIALECTS)
        for key, data in store.of(stream, SENDER).items():
            if (name := key if self._own.has_senders else None) not in self.by_name:
                record = msgspec.msgpack.decode(data, type=SensorRecord)
                if self.shape is not None and record.shape != self.shape:
                    record.shape, record.gathered = self.shape, Gathered(Buffer())
                self._services.track_numbers.pass_over(alarm.track for alarm in record.alarms.values())
                restored.append(sensor := self._open(name, record, before.get(name)))
                if key in dialects:
                    sensor.dialects = msgspec.msgpack.decode(dialects[key], type=dict[str, Dialect])
        return restored

    def admit(self, name: str | None, now: float, changes: Changes) -> Sensor | None:
        """A new sender, or None if it is refused."""
        problem = name_fault(name or "")
        if problem is None and len(self.by_name) >= self._most:
            if (gone := next((one for one in self.idle if not one.record.alarms), None)) is not None:
                self.forget(gone, changes)
                self._services.reporter.prune()
            elif self._plan.remembers:
                problem = (
                    f"more than {self._most} senders have a model with state, and some are refused. Split the stream."
                )
            else:
                problem = f"more than {self._most} senders have come, and some are refused. Raise `limits.max_senders`."
        if problem is None:
            return self._open(name, SensorRecord(self.shape or 0, Gathered(Buffer())), None)
        self._counters.refused += 1
        self.refusal = problem, now
        return None

    def forget(self, sensor: Sensor, changes: Changes) -> None:
        self.let_go([sensor])
        del self.by_name[sensor.origin.sender]
        self.idle.pop(sensor, None)
        changes |= {(self._origin.stream, kind, sensor.origin.sender or ""): None for kind in (SENDER, DIALECTS)}

    def let_go(self, sensors: Iterable[Sensor]) -> None:
        for sensor in sensors:
            self._services.reporter.withdraw(sensor.origin)
            if sensor.scores:
                sensor.scores.close()
            if sensor.pin is not None:
                self._services.chains.release_pin(sensor.pin)

    def note(self, sensors: Iterable[Sensor], changes: Changes) -> None:
        """Add what is to be stored of them."""
        stream = self._origin.stream
        for sensor in sensors:
            if self.by_name.get(name := sensor.origin.sender) is sensor:
                changes[stream, SENDER, name or ""] = sensor.stored()
                for subscriber in sensor.subscribers.values() if self._plan.spec.rules else ():
                    subscriber.store(changes)

    def tell(self, sensor: Sensor, condition: tuple[str, str | None], has_news: bool = False) -> None:
        """Publish its `state`, if that has changed."""
        if (has_news or condition != sensor.condition) and self.by_name.get(sensor.origin.sender) is sensor:
            sensor.condition = condition
            state = sensor.state(self._plan.counted)
            if condition[0] in ("stalled", "failed") and not (
                sensor.record.alarms or any(state.get("rules", {}).values())
            ):
                self.idle[sensor] = None
            else:
                self.idle.pop(sensor, None)
            self._services.reporter.state(sensor.origin, state)

    def _open(self, name: str | None, record: SensorRecord, before: Sensor | None) -> Sensor:
        plan, origin = self._plan, self._origin
        if name is not None:
            is_named = source_kind(plan.spec.source) == "name"
            origin = Origin(origin.stream, origin.source if is_named else f"mqtt:{self._own.of_sender(name)}", name)
        subscription = Subscription(plan, origin, self._services, self.latest)
        sensor = Sensor(origin, record, subscribe_all(subscription, before.subscribers if before else {}))
        if before is not None:
            sensor.ahead_s, sensor.latest_values = before.ahead_s, before.latest_values
        sensor.scores = Scores(plan.scoring, self._services.baselines, origin) if plan.scoring else None
        if before is not None:
            sensor.frames, sensor.latest, sensor.wanting = before.frames, before.latest, before.wanting
        self.by_name[name] = sensor
        return sensor
