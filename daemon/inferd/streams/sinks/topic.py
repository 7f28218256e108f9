"""A sink on a broker. What cannot be sent while it is fresh is not sent at all."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Iterable

from inferd.errors import ReportProblem
from inferd.manifest.action_rules import is_fixed
from inferd.manifest.actions import SinkSpec
from inferd.mqtt.connection import Connection, Delivery
from inferd.streams.checkpoints import Checkpoints
from inferd.streams.sinks.sink import Fields, Sink
from inferd.util.futures import background, called_back, is_set_within

_MOST_WAITING, _AT_ONCE = 10_000, 100
_TRUSTED_S = 0.5  # for which a broker that has just answered is taken to be there
_LEAST_WAIT_S = 2.0  # for an answer, before a connection is given up
_CALM_S = 1.0  # after the last message that was withheld, as of a backlog
_OWED = "", "sinks owed"  # a checkpoint's stream and kind


class TopicSink(Sink):
    def __init__(
        self,
        name: str,
        spec: SinkSpec,
        report: ReportProblem,
        connection: Connection,
        store: Checkpoints,
        standing: Callable[[str], Iterable[Fields]],
        is_barred: Callable[[SinkSpec, str], bool],
    ) -> None:
        """`standing` gives the present state of each rule that sends here."""
        super().__init__(name, spec, report)
        self.connection, self._store, self._standing, self._is_barred = connection, store, standing, is_barred
        self._waiting: deque[Fields] = deque()
        self._news, self._answered_at = asyncio.Event(), -math.inf
        self._owed_at = time.monotonic() + _LEAST_WAIT_S if name in store.of(*_OWED) else math.inf
        self._was_connected = False
        self._task = background(self._run(), f"sink {name}")

    @property
    def depth(self) -> int:
        return len(self._waiting)

    def send(self, fields: Fields) -> None:
        if len(self._waiting) >= _MOST_WAITING:
            self._waiting.pop()
            self._miss("its broker is too slow for so many messages")
        if not self.connection.connected:
            self._owe()
        self._waiting.append(fields)
        self._news.set()

    def connection_changed(self) -> None:
        connection = self.connection
        if not connection.connected and (self._was_connected or connection.problem):
            self._owe()
        self._was_connected |= connection.connected
        self._complain(connection.problem and f"{connection.problem}.")
        self._news.set()

    async def stop(self) -> None:
        until = time.monotonic() + _CALM_S
        while self._waiting and self.connection.connected and time.monotonic() < until:
            await asyncio.sleep(0.005)
        self._task.cancel()
        self._complain(None)

    def _miss(self, why: str) -> None:
        self._withhold(why)
        self._owe()

    def _owe(self) -> None:
        if not is_fixed(self.spec):
            if self._owed_at == math.inf:
                self._store.change({(*_OWED, self.name): b""})
            self._owed_at = time.monotonic() + _CALM_S

    async def _run(self) -> None:
        while True:
            self._news.clear()
            while self._waiting and self._time_left_s(self._waiting[0]) <= 0:
                self._waiting.popleft()
                self._miss("it was older than `max_age_s`")
            if self.connection.connected and not self._waiting and self._owed_at <= time.monotonic():
                self._waiting += self._standing(self.name)
                self._owed_at = math.inf
                self._store.change({(*_OWED, self.name): None})
            if not (self._waiting and self.connection.connected):
                await is_set_within(self._news, _CALM_S / 4 if self._waiting or self._owed_at < math.inf else 3600)
                continue
            try:
                async with asyncio.timeout(max(self._time_left_s(self._waiting[0]), _LEAST_WAIT_S)):
                    await self._send_some()
            except TimeoutError:
                self.connection.abort()  # or its socket would deliver them whenever the line came back

    async def _send_some(self) -> None:
        """A line that has died unnoticed is found by a question, so that no message waits in it."""
        if time.monotonic() - self._answered_at > _TRUSTED_S:
            await self.connection.round_trip()
        sending: list[tuple[Fields, asyncio.Future[Delivery] | None]] = []
        for at in range(min(len(self._waiting), _AT_ONCE)):
            if (left_s := self._time_left_s(fields := self._waiting[at])) <= 0:
                break
            sending.append((fields, self._publish(fields, left_s)))
        for _, answer in sending:
            delivery = await answer if answer else None
            if delivery is Delivery.LOST:
                return await asyncio.sleep(0.05)
            self._waiting.popleft()
            if delivery is Delivery.ACCEPTED:
                self.sent, self._answered_at = self.sent + 1, time.monotonic()
                self._complain(None)
            elif delivery is not None:
                self.withheld += 1
                self._complain("the broker refuses its messages. Check its ACL, and its limit on their size.")
        return None

    def _publish(self, fields: Fields, left_s: float) -> "asyncio.Future[Delivery] | None":
        """A broker must not keep it for a relay that is away: MQTT 5 has an expiry, and 3.1.1 keeps none of QoS 0."""
        if (filled := self._filled(fields)) is None:
            return None
        if self._is_barred(self.spec, filled[0]):
            self._withhold("its topic came out as one of inferd's own, or of a source")
            return None
        connection, retain = self.connection, self.spec.retain
        qos, expiry_s = (
            int(connection.version_5 or not is_fixed(self.spec)),
            None if retain else min(math.ceil(left_s), 2**31),
        )
        return called_back(
            lambda done: connection.publish(*filled, qos, done, retain=retain, keep=False, expiry_s=expiry_s)
        )
