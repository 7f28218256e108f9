"""Where an object is heading: a Kalman filter on its centre, at constant velocity.

Errors are reckoned in the object's own size, so one set of constants fits a far car and a near face. Both axes then
have the same variances, which are kept once.
"""

import math

from inferd.core.jobs import Box
from inferd.streams.tracking.geometry import EDGE

UNDER_WAY = 0.4  # sizes a second
_SEEN = 0.12**2  # the variance of a box's centre, in sizes
_UNKNOWN_SPEED = 3.0**2  # of a new object, in sizes a second
_TURNING = 0.3  # what the variance of speed gains in a second
_RESIZE, _RESIZE_PARKED = 0.4, 0.2  # of the way to a new box's width and height
_RELAX = 0.05  # and of the way to those of a part, in case it is the whole
_PART, _PART_OF_PARKED = 0.67, 0.92  # of its length: less than this may be only a part
_KEPT, _KEPT_OF_PARKED = (
    0.15,
    0.3,
)  # of what is missing: how far the side that is kept may be from where it was expected
_LONG = 0.75  # width over height
_SMALLEST = 0.03
_FARTHEST_S = 4.0


class Trajectory:
    __slots__ = ("_at", "_both", "_place", "_speed", "across", "down", "height", "size", "width", "x", "y")

    def __init__(self, box: Box, now: float) -> None:
        self.x, self.y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
        self.width, self.height = max(box[2] - box[0], 1e-4), max(box[3] - box[1], 1e-4)
        self.size = max(math.sqrt(self.width * self.height), _SMALLEST)
        self.across = self.down = 0.0  # in a second
        self._place, self._both, self._speed = _SEEN, 0.0, _UNKNOWN_SPEED  # the covariance
        self._at = now

    @property
    def box(self) -> Box:
        x, y, across, down = self.x, self.y, self.width / 2, self.height / 2
        return x - across, y - down, x + across, y + down

    @property
    def doubt(self) -> float:
        """The variance of where its next box will be, in sizes."""
        return self._place + _SEEN

    @property
    def speed(self) -> float:
        """In sizes a second."""
        return math.hypot(self.across, self.down) / self.size

    def heads_inwards(self, view: Box) -> bool:
        """Briskly, and away from the nearer of the view's left and right."""
        return self.across * math.copysign(1, (view[0] + view[2]) / 2 - self.x) > UNDER_WAY * self.size

    def advance(self, now: float) -> None:
        step_s = now - self._at
        if step_s <= 0:
            return
        step_s, self._at = min(step_s, _FARTHEST_S), now
        self.x += self.across * step_s
        self.y += self.down * step_s
        turning = _TURNING * step_s
        self._place += step_s * (2 * self._both + step_s * (self._speed + turning / 3))
        self._both += step_s * (self._speed + turning / 2)
        self._speed += turning

    def completed(self, box: Box, view: Box, parked: bool) -> Box:
        """The whole of what a box may show only a part of.

        An object that goes away shrinks both ways. One that is covered shrinks one way, and keeps one of those sides.
        """
        left, top, right, bottom = box
        across, down = (right - left) / self.width, (bottom - top) / self.height
        most, kept = (_PART_OF_PARKED, _KEPT_OF_PARKED) if parked else (_PART, _KEPT)
        is_long = self.width > _LONG * self.height  # a vehicle, which slides behind a pillar a little with each frame
        if across < 1 and (left < view[0] + EDGE) != (right > view[2] - EDGE):
            left, right = (right - self.width, right) if left < view[0] + EDGE else (left, left + self.width)
        elif across < (_PART_OF_PARKED if is_long else most) and down > (1 + across) / 2:
            left, right = _completed(left, right, self.x, self.width, _KEPT_OF_PARKED if is_long else kept)
        if down < most and across > (1 + down) / 2:
            top, bottom = _completed(top, bottom, self.y, self.height, kept)
        return left, top, right, bottom

    def emerge(self, box: Box, view: Box) -> None:
        """What comes in at a side grows, and only its leading edge shows how fast it moves."""
        at_left, at_right = box[0] < view[0] + EDGE, box[2] > view[2] - EDGE
        if at_left != at_right and (growth := box[2] - box[0] - self.width) > 0:
            self.x += growth / 2 if at_right else -growth / 2
            self.width += growth

    def correct(self, box: Box, seen: Box, parked: bool) -> None:
        """`box` is `seen`, completed. One of an unexpected size may hold two objects, and so says less."""
        width, height = max(box[2] - box[0], 1e-4), max(box[3] - box[1], 1e-4)
        misfit = ((width - self.width) ** 2 + (height - self.height) ** 2) / (4 * self.size * self.size)
        total = self._place + _SEEN + misfit
        near, fast = self._place / total, self._both / total
        off_x, off_y = (box[0] + box[2]) / 2 - self.x, (box[1] + box[3]) / 2 - self.y
        self.x += near * off_x
        self.y += near * off_y
        self.across += fast * off_x
        self.down += fast * off_y
        self._speed -= fast * self._both
        self._both -= near * self._both
        self._place -= near * self._place
        resize, relax = (_RESIZE_PARKED, 0.0) if parked else (_RESIZE, _RELAX)
        self.width += resize * (width - self.width) + relax * (seen[2] - seen[0] - width)
        self.height += resize * (height - self.height) + relax * (seen[3] - seen[1] - height)
        self.size = max(math.sqrt(self.width * self.height), _SMALLEST)

    def loosen(self, stall_s: float) -> None:
        """After a stall, a frame may be older than its time says."""
        self._place += min(self.speed * stall_s, 1) ** 2

    def halt(self, now: float) -> None:
        """It has stood where it is until now."""
        self.across = self.down = 0.0
        self._at = now


def _completed(low: float, high: float, middle: float, length: float, kept: float) -> tuple[float, float]:
    off_low, off_high = abs(low - middle + length / 2), abs(high - middle - length / 2)
    if min(off_low, off_high) > kept * (length - high + low):
        return low, high
    return (low, low + length) if off_low < off_high else (high - length, high)
