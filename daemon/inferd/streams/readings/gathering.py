"""One sender's readings to windows: in order, joined, and cut. No I/O and no clock of its own."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct

from inferd.streams.feeds.windows import Windowing
from inferd.streams.readings.cutting import Buffer, Cut
from inferd.streams.readings.joining import Join
from inferd.streams.readings.layout import Field, Layout, Topics
from inferd.streams.readings.ordering import Held, Order
from inferd.streams.readings.rhythm import Rhythm
from inferd.streams.readings.rows import lacks
from inferd.streams.readings.values import Reading, Row

HOLD_S = 0.25  # for readings that were overtaken, and for the rest of a report that comes on several topics
Refuse = Callable[[str, str], None]  # hears of a row that cannot be made: the sender's health, and why


class Gathered(Struct, array_like=True):
    """All that one sender's next windows depend on, as it is stored."""

    buffer: Buffer
    join: Join | None = None
    order: Order | None = None
    past: Buffer | None = None  # for a backlog that comes after newer readings


@dataclass(frozen=True)
class Gatherer:
    layout: Layout
    windowing: Windowing
    every_s: float | None
    shared: Join  # the values that come from topics without a sender
    pace_s: float | None = None  # from one reading to the next, in a recording that does not say when they arrived

    def waits(self, state: Gathered) -> bool:
        return bool((state.order and state.order.held) or (state.join and state.join.fresh))

    def due_at(self, state: Gathered) -> float:
        """When `release` has something to do."""
        held = state.order.held[0].arrived if state.order and state.order.held else math.inf
        return min(held, state.join.fresh_at if state.join and state.join.fresh else math.inf) + HOLD_S

    def take(self, state: Gathered, held: Held, usual: Rhythm, refuse: Refuse) -> Iterator[Cut]:
        if held.reading.time is None:
            return self._joined(state, held, usual, refuse)
        state.order = state.order or Order()
        state.order.held.append(held)
        return iter(())

    def release(self, state: Gathered, now: float, usual: Rhythm, refuse: Refuse) -> Iterator[Cut]:
        """All that has waited long enough. At infinity, all."""
        arrived_by = now - HOLD_S
        for held in state.order.release(arrived_by) if state.order else ():
            yield from self._joined(state, held, usual, refuse)
        if state.join and state.join.fresh and state.join.fresh_at <= arrived_by:
            yield from self._row_of(state, state.join, state.join.waited, refuse)

    def _joined(self, state: Gathered, held: Held, usual: Rhythm, refuse: Refuse) -> Iterator[Cut]:
        reading, places, width = held.reading, held.places, len(self.layout.names)
        if not reading.rows:
            state.buffer.excuse_timed(reading.time or 0, self.windowing, self.every_s)
            return
        is_whole = len(places) == len(self._sources) and not (self._may_be_partial and _has_holes(reading.rows))
        if is_whole and (reading.is_past or state.join is None or not state.join.rhythms):
            if self.layout.constants:
                reading.rows = [self._with_constants(dict(zip(places, row, strict=True))) for row in reading.rows]
            if self._may_be_partial and not reading.is_past:
                state.join = state.join or Join()
                state.join.values, state.join.whole_at = [*reading.rows[-1]], held.arrived
            yield from self._windows(state, reading, held.arrived, held.waited)
            return
        join = state.join = state.join or Join()
        for row in reading.rows:
            if reading.is_past:
                old = dict(enumerate(join.values or [None] * width)) | self._shared_values()
                whole = self._with_constants(old | {p: v for p, v in zip(places, row, strict=True) if v is not None})
                if len(places) < len(self.layout.topics[0].fields) or _has_holes([row, whole]):
                    refuse("ok", "a part of a reading came after newer ones, and cannot be joined. Send them in order.")
                else:
                    yield from self._windows(state, Reading([whole], reading.time, True), held.arrived, held.waited)
                continue
            given = {place for place, value in zip(places, row, strict=True) if value is not None and value == value}
            if not join.fresh.isdisjoint(given):
                yield from self._row_of(state, join, held.waited, refuse)
            join.update(places, row, width, held.arrived, held.waited, usual)
            if given:
                join.fresh_at = join.fresh_at if join.fresh else held.arrived
                join.time = reading.time if reading.time is not None or not join.fresh else join.time
                join.waited = held.waited or (join.waited and bool(join.fresh))
                join.fresh |= given
                if not self.layout.spans_topics or len(join.fresh) == len(self._own_sources):
                    yield from self._row_of(state, join, held.waited, refuse)

    def _row_of(self, state: Gathered, join: Join, waited: bool, refuse: Refuse) -> Iterator[Cut]:
        """A longer window takes a row only for each report on the stream's own topics."""
        fresh, join.fresh, now = join.fresh, set(), join.fresh_at
        if self.windowing.length > 1 and not any(self._sources[place][0].is_own for place in fresh):
            return
        values = dict(enumerate(join.values)) | self._shared_values()
        for place, (topics, field) in self._sources.items():
            holder = join if place in self._own_sources else self.shared
            if values[place] is None:
                if not self.layout.spans_topics:
                    return refuse("failed", lacks(field))
                health = "stalled" if place in holder.rhythms else "starting"
                return refuse(health, f"it has no value for `{field.name}` from {topics.written}. Check that topic.")
            reports_changes = topics.is_sparkplug and self.every_s is None
            if not reports_changes and holder.is_stale(place, now, self.every_s, topics.is_own):
                return refuse("stalled", f"its `{field.name}` has gone quiet, and is too old to use.")
        yield from self._windows(state, Reading([self._with_constants(values)], join.time), now, waited)

    def _windows(self, state: Gathered, reading: Reading, arrived: float, waited: bool) -> Iterator[Cut]:
        buffer, rows = state.buffer, reading.rows
        if reading.time is None:
            buffer.times = []
            if self.pace_s:
                cuts = buffer.add_paced(rows, self.pace_s, self.windowing)
            else:
                cuts = buffer.add_arrived(rows, arrived, waited, self.windowing, self.every_s)
        else:
            if reading.is_past and not buffer.has_room_for(reading.time):
                buffer = state.past = state.past or Buffer(start=-(1 << 40))
            elif len(buffer.times) * len(self.layout.names) * 8 < len(buffer.data):  # rows without a time came before
                buffer.times = [buffer.last or reading.time] * (len(buffer.data) // 8 // len(self.layout.names))
            cuts = buffer.add_timed(rows, reading.time, self.windowing, self.every_s)
        for cut in cuts:
            cut.arrived, cut.is_past = arrived, buffer is state.past
            cut.is_late = waited and (reading.time is None or reading.time > arrived + 1)
            yield cut

    def _with_constants(self, values: dict[int, float | str | None]) -> Row:
        return [self.layout.constants.get(place, values.get(place)) for place in range(len(self.layout.names))]

    def _shared_values(self) -> dict[int, float | str | None]:
        values = self.shared.values
        return {place: values[place] if values else None for place in self._sources if place not in self._own_sources}

    @cached_property
    def _sources(self) -> dict[int, tuple[Topics, Field]]:
        return {field.place: (topics, field) for topics in self.layout.topics for field in topics.fields}

    @cached_property
    def _own_sources(self) -> set[int]:
        """The places that each sender fills for itself."""
        has_senders = self.layout.topics[0].has_senders
        return {place for place, (topics, _) in self._sources.items() if topics.has_senders == has_senders}

    @cached_property
    def _may_be_partial(self) -> bool:
        return self.windowing.length == 1 or self.layout.spans_topics or self.layout.topics[0].is_sparkplug


def _has_holes(rows: Sequence[Row]) -> bool:
    return any(value is None or value != value for row in rows for value in row)
