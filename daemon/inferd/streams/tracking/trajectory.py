"""Where an object is heading: a Kalman filter on its centre, at constant velocity.

Errors are reckoned in the object's own size, so one set of constants fits a far car and a near face. Both axes then
have the same variances, which are kept once.
"""

import math

from inferd.core.jobs import Box

_SEEN = 0.12**2  # the variance of a box's centre, in sizes
_UNKNOWN_SPEED = 3.0**2  # of a new object, in sizes a second
_TURNING = 0.3  # what the variance of speed gains in a second
_RESIZE = 0.4  # of the way to a new box's width and height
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

    def correct(self, box: Box) -> None:
        """A box of an unexpected size holds only part of the object, or two objects, and so says less."""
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
        self.width += _RESIZE * (width - self.width)
        self.height += _RESIZE * (height - self.height)
        self.size = max(math.sqrt(self.width * self.height), _SMALLEST)

    def halt(self, now: float) -> None:
        """It has stood where it is until now."""
        self.across = self.down = 0.0
        self._at = now
