"""How often frames come. A much longer gap is a stall, and nothing counts as unseen during one."""

import statistics
from collections import deque

_STALL = 2.5  # usual gaps
_SLOW_S = 1.0


class Pace:
    def __init__(self) -> None:
        self._gaps: deque[float] = deque(maxlen=7)
        self._at: float | None = None
        self._is_slow = False

    def step(self, now: float) -> tuple[float, float]:
        """A frame has come. Gives the time that it stands for, and that of any stall before it."""
        gap_s, self._at = max(now - (now if self._at is None else self._at), 0), now
        if gap_s:
            self._gaps.append(gap_s)
        usual_s = statistics.median_low(self._gaps or [0])
        self._is_slow = min(gap_s, usual_s) >= _SLOW_S
        return (usual_s, gap_s - usual_s) if gap_s > _STALL * usual_s else (gap_s, 0.0)

    def standing_s(self, now: float) -> float:
        """The word of a slow camera stands until its next picture."""
        return now - self._at if self._is_slow and self._at is not None else 0.0
