"""Whether a lone run should use threads. No clock and no I/O.

Threads shorten a run while the other cores are idle, and can double it while another program has one of them, which
the daemon cannot see. So the runs themselves are the measure: threads stay for as long as they win, and after a loss
they are tried again ever more rarely.
"""

from collections import deque

_SHORTEST_S = 0.001  # below this, waking a thread takes what it would save
_GAIN = 1.08
_TRIAL = 3  # runs that a verdict rests on
_REFRESH = 64  # one lone run in so many goes without threads, to keep the comparison current
_FIRST_REST, _LONG_REST, _LONGEST_REST = 8, 128, 2048  # in lone runs


class Pace:
    def __init__(self) -> None:
        self._single: deque[float] = deque(maxlen=8)
        self._threaded: deque[float] = deque(maxlen=_TRIAL)
        self._rest, self._next_rest, self._wins = _TRIAL, _FIRST_REST, 0

    @property
    def given_up(self) -> bool:
        """Whether the next trial is too far off to keep an interpreter for."""
        return self._rest >= _LONG_REST

    def wants_threads(self) -> bool:
        """Ask once for each lone run."""
        if self._rest:
            self._rest -= 1
            return False
        if min(self._single, default=0) < _SHORTEST_S:
            self._rest = _REFRESH
        return not self._rest

    def record(self, seconds: float, threaded: bool) -> None:
        if not threaded:
            self._single.append(seconds)
            return
        self._threaded.append(seconds)
        if len(self._threaded) < _TRIAL:
            return
        if min(self._threaded) * _GAIN > min(self._single) or sorted(self._threaded)[_TRIAL // 2] > max(self._single):
            self._threaded.clear()
            self._rest, self._next_rest, self._wins = self._next_rest, min(2 * self._next_rest, _LONGEST_REST), 0
        else:
            self._wins += 1
            if self._wins % _REFRESH == 0:
                self._rest, self._next_rest = 1, _FIRST_REST
