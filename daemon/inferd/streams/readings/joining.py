"""The last value of each of one sender's fields. No clock of its own."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from inferd.streams.readings.rhythm import Rhythm
from inferd.streams.readings.values import Row, Value


class Join(Struct, array_like=True):
    values: list[Value] = []  # by place
    whole_at: float = 0.0  # when they last came all at once
    rhythms: dict[int, Rhythm] = {}  # by place. Only of a sender that has sent some alone
    fresh: set[int] = set()  # the places that have changed since the last row was made
    fresh_at: float = 0.0  # when the first of those came
    time: float | None = None  # the device's, of the last of those
    waited: bool = False  # one of those did, at the broker

    def update(self, places: Sequence[int], row: Row, width: int, at: float, waited: bool, usual: Rhythm) -> None:
        """`usual` is the sender's own rhythm."""
        if self.values and not self.rhythms:
            self.rhythms = {place: replace(usual, last_at=self.whole_at) for place in places}
        self.values = self.values or [None] * width
        for place, value in zip(places, row, strict=True):
            if value is not None:
                self.values[place] = value if value == value else None  # NaN
                self.rhythms.setdefault(place, Rhythm(at, at)).hear(at, waited)

    def is_stale(self, place: int, now: float, every_s: float | None, is_own: bool) -> bool:
        """A field from another topic may have a slower rhythm than the stream's."""
        rhythm = self.rhythms[place]
        patience_s = rhythm.patience_s(every_s)
        if rhythm.is_known and not is_own:
            patience_s = max(patience_s, rhythm.patience_s(None))
        return now - rhythm.last_at > patience_s
