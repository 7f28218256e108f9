"""How often a sender reports, or one of its fields comes. No clock of its own."""

import math

from msgspec import Struct

UNKNOWN_PATIENCE_S = 3600.0
_LEAST_LEARNT_S, _LEAST_GIVEN_S = 10.0, 2.0
_LONGEST_BURST_S = 2.0  # messages within this time of the first say nothing of a rhythm
_MISSED = 3  # reports in a row, after which silence is a stall
_MEMORY = 10  # gaps of the longest length, in which that is mostly forgotten


class Rhythm(Struct, array_like=True, gc=False):
    """It goes by the longest gap of late, so that bursts count as one report."""

    first_at: float
    last_at: float
    gap_s: float = 0.0

    @property
    def is_known(self) -> bool:
        return self.last_at - self.first_at >= _LONGEST_BURST_S

    def hear(self, at: float, waited: bool) -> None:
        """A message that `waited` at the broker does not show when it was sent. Nor is one outage a rhythm."""
        gap_s = at - self.last_at
        if waited or gap_s < 0:
            self.first_at += gap_s
        elif gap_s > self.gap_s:
            self.gap_s = min(gap_s, 4 * self.patience_s(None))
        elif gap_s:
            self.gap_s = max(gap_s, self.gap_s * math.exp(-gap_s / (_MEMORY * self.gap_s)))
        self.last_at = at

    def patience_s(self, every_s: float | None) -> float:
        if every_s is not None:
            return max(_MISSED * every_s, _LEAST_GIVEN_S)
        return max(_MISSED * self.gap_s, _LEAST_LEARNT_S) if self.is_known else UNKNOWN_PATIENCE_S
