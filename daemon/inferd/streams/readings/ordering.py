"""Puts one sender's readings in the order of its own clock, and drops repeats. No clock of its own."""

import math
import zlib
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from inferd.streams.readings.values import Reading

_REMEMBERED, _MOST_REMEMBERED = 256, 8192  # readings, or twice as many as last came together
_PROOF_S = 2.0  # for which late readings must keep step with the node's clock, to show that theirs was set back
_FUTURE_S = 60.0
_encode = msgspec.msgpack.Encoder().encode


class Held(Struct, array_like=True, gc=False):
    reading: Reading
    places: list[int]  # of its fields
    arrived: float
    waited: bool


class Order(Struct, array_like=True):
    """A reading waits a moment for those that it has overtaken. One that comes later still is marked `is_past`."""

    held: list[Held] = []
    newest: float = -math.inf
    recent: bytearray = bytearray()  # a CRC of each
    late_since: tuple[float, float] | None = None  # the time and the arrival of the first of a run of late ones

    def release(self, arrived_by: float) -> Iterator[Held]:
        """Those that arrived by then, and all that go before them."""
        last = max((one.reading.time or 0 for one in self.held if one.arrived <= arrived_by), default=-math.inf)
        due = sorted(
            (one for one in self.held if (one.reading.time or 0) <= last), key=lambda one: one.reading.time or 0
        )
        self.held = [one for one in self.held if (one.reading.time or 0) > last]
        for one in due:
            time, mark = one.reading.time or 0, zlib.crc32(_encode(one.reading)).to_bytes(4)
            if time <= self.newest and self.recent.rfind(mark) >= 0:
                continue
            self.recent += mark
            if len(self.recent) > 8 * _MOST_REMEMBERED:
                del self.recent[: -4 * _MOST_REMEMBERED]
            if one.reading.is_past or (time < self.newest and not self._was_set_back(time, one.arrived)):
                one.reading.is_past = True
            else:
                self.newest, self.late_since = time, None
            yield one
        if due:
            del self.recent[: -4 * min(max(_REMEMBERED, 2 * len(due)), _MOST_REMEMBERED)]

    def _was_set_back(self, time: float, arrived: float) -> bool:
        """A backlog comes faster than it was made."""
        if self.newest > arrived + _FUTURE_S > time > arrived - _FUTURE_S:
            return True
        first, first_arrived = self.late_since = self.late_since or (time, arrived)
        if (passed_s := arrived - first_arrived) < _PROOF_S:
            return False
        self.late_since = time, arrived
        return abs(time - first - passed_s) <= 1 + passed_s / 10
