"""The size of payload that a broker will not take, where it does not announce that, or announces more.

AWS IoT announces packets of 149,504 bytes, and hangs up on a payload over 131,072. What one connection learns holds for
all of a process's connections to that broker.
"""

import math
import time

_HEEDED_S = 3600.0  # then one as large is tried again, since a link may merely have failed, or a limit been raised
_BLAMED_WITHIN_S = 2.0  # of a hang-up, for a message at QoS 0
_HANG_UPS = 3  # in a row, after messages at QoS 0
LARGE_BYTES = 16384  # a hang-up on less is no sign of a limit, unless the broker cannot announce one


class PayloadLimit:
    def __init__(self) -> None:
        self.refused_bytes = math.inf  # the least that has cost a connection
        self._heeded_until = 0.0
        self._hang_ups = 0

    @property
    def fitting_bytes(self) -> int | None:
        """What probably fits. Limits are mostly powers of two."""
        if self.refused_bytes == math.inf or time.monotonic() > self._heeded_until:
            return None
        return 1 << (int(self.refused_bytes - 1).bit_length() - 1)

    def rules_out(self, size: int) -> bool:
        return size >= self.refused_bytes and self.fitting_bytes is not None

    def refused(self, size: int) -> None:
        self.refused_bytes, self._heeded_until = min(self.refused_bytes, size), time.monotonic() + _HEEDED_S

    def accepted(self, size: int) -> None:
        if size >= self.refused_bytes:
            self.refused_bytes = math.inf

    def hung_up(self, unacknowledged: "Unacknowledged") -> None:
        self._hang_ups = self._hang_ups + 1 if (size := unacknowledged.largest()) else 0
        if self._hang_ups >= _HANG_UPS:
            self.refused(size)


class Unacknowledged:
    """The large messages that a connection has just sent at QoS 0."""

    def __init__(self) -> None:
        self._size, self._at = 0, 0.0

    def add(self, size: int) -> None:
        if size >= self.largest():
            self._size, self._at = size, time.monotonic()

    def largest(self) -> int:
        return self._size if time.monotonic() - self._at < _BLAMED_WITHIN_S else 0
