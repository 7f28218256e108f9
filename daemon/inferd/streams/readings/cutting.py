"""Cuts one sender's rows into windows. No clock of its own."""

import bisect
import itertools
import math
from array import array
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from inferd.streams.feeds.windows import LONGEST_BURST_S, Windowing
from inferd.streams.readings.values import Row

_TICK_S = 0.001  # the least that a published time tells apart
_MISSED_SAMPLES, _MISSED_REPORTS = 5, 3  # in a row, which are a gap
_JITTER_S = 1.5  # of a message's arrival


class Cut(Struct, gc=False):
    """A window."""

    data: bytes | Row  # a lone reading stays a row
    time: float  # of its last reading, in seconds since 1970
    start: int  # as `Window` has it
    arrived: float = 0.0
    is_past: bool = False
    is_late: bool = False  # it waited at the broker, and its time is not known


class Buffer(Struct, array_like=True):
    data: bytearray = bytearray()  # doubles
    times: list[float] = []  # the device's, of each row
    start: int = 0  # of the first row, among all
    spare: int = 0  # rows to pass over, where a hop is longer than a window
    until: float | None = None  # the time up to which there is no gap
    last: float | None = None  # the time of the last row
    last_cut: float = -math.inf

    def add_arrived(
        self, rows: list[Row], at: float, waited: bool, how: Windowing, every_s: float | None
    ) -> Iterator[Cut]:
        """Rows without a time. They end as they arrive, and lie back from there at their rate, or to the last ones."""
        lasts_s = len(rows) / how.rate_hz if how.rate_hz else 0.0
        if self.until is not None and not waited and at - lasts_s - self.until > max(_gap_s(how, every_s), _JITTER_S):
            self._start_afresh(how)
        self.until = min(max(self.until or 0.0, at - lasts_s) + lasts_s, at + LONGEST_BURST_S)
        if not how.rate_hz:
            lasts_s = 0.0 if self.last is None else at - self.last
        step_s, self.last = max(min(lasts_s, at - self.last_cut) / len(rows), _TICK_S / how.hop), at
        for data, behind in self._cut(rows, how):
            self.last_cut = max(at - behind * step_s, min(self.last_cut, at) + _TICK_S)
            yield Cut(data, self.last_cut, self.start)

    def add_paced(self, rows: list[Row], pace_s: float, how: Windowing) -> Iterator[Cut]:
        """Rows of a recording that says nothing of time."""
        self.last = (-pace_s if self.last is None else self.last) + len(rows) * pace_s
        for data, behind in self._cut(rows, how):
            yield Cut(data, self.last - behind * pace_s, self.start)

    def add_timed(self, rows: list[Row], time: float, how: Windowing, every_s: float | None) -> Iterator[Cut]:
        step_s = 1 / how.rate_hz if how.rate_hz else 0.0
        times = [time - behind * step_s for behind in reversed(range(len(rows)))]
        if self.has_room_for(time):
            at = bisect.bisect(self.times, time)
            self.times[at:at] = times
            self.data[at * _stride(how) : at * _stride(how)] = _packed(rows)
            rows = []
        else:
            rounding_s = float(time.is_integer() and step_s < 1 and (self.last or 0.0).is_integer())
            if self.last is not None and (time < self.last or times[0] - self.last > _gap_s(how, every_s) + rounding_s):
                self._start_afresh(how)
            self.times += times[self.spare :]
            self.last = time
        for data, behind in self._cut(rows, how):
            yield Cut(data, self.times[-1 - behind], self.start)
        del self.times[: len(self.times) - len(self.data) // _stride(how)]

    def excuse(self, count: int, at: float, how: Windowing, every_s: float | None) -> None:
        """Readings that are left out are no gap."""
        if self.until is not None:
            self.until = max(
                self.until, min(self.until + count * (1 / how.rate_hz if how.rate_hz else every_s or 0), at)
            )

    def excuse_timed(self, time: float, how: Windowing, every_s: float | None) -> None:
        if self.last is not None and 0 < time - self.last <= _gap_s(how, every_s) + 1:
            self.last = time

    def has_room_for(self, time: float) -> bool:
        """Whether a late reading belongs among those that wait."""
        return bool(self.times) and self.times[0] <= time < self.times[-1]

    def _cut(self, rows: list[Row], how: Windowing) -> Iterator[tuple[bytes | Row, int]]:
        """Each window, and how many rows come after it."""
        rows, self.spare = rows[self.spare :], max(self.spare - len(rows), 0)
        stride, size, at = _stride(how), how.length * _stride(how), 0
        if how.takes_rows:
            for at in range(0, len(rows), how.hop):
                yield rows[at], len(rows) - 1 - at
            self.spare += -len(rows) % how.hop
            return
        self.data += _packed(rows)
        while (left := len(self.data) - at - size) >= 0:
            yield bytes(self.data[at : at + size]), left // stride
            at, self.start = at + how.hop * stride, self.start + how.hop
        self.spare += max(at - len(self.data), 0) // stride
        del self.data[:at]

    def _start_afresh(self, how: Windowing) -> None:
        """A window that spanned a gap would be a signal that never was."""
        self.data, self.times, self.spare = bytearray(), [], 0
        self.start += 2 * how.length + 1  # too far on to share a frame


def _stride(how: Windowing) -> int:
    return 8 * len(how.fields)


def _packed(rows: list[Any]) -> bytes:
    return array("d", itertools.chain.from_iterable(rows)).tobytes()


def _gap_s(how: Windowing, every_s: float | None) -> float:
    if how.rate_hz:
        return _MISSED_SAMPLES / how.rate_hz
    return math.inf if every_s is None else _MISSED_REPORTS * every_s
