"""A stream's `fps`."""

import math


class Pace:
    """Half a period of slack lets every frame of a jittery source at that very rate through."""

    def __init__(self, fps: float) -> None:
        self._period_s = 1 / fps
        self.due_at = -math.inf

    def admit(self, now: float) -> bool:
        if now < self.due_at:
            return False
        self.due_at = max(self.due_at, now - self._period_s / 2) + self._period_s
        return True
