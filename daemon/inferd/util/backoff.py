"""Waits between attempts."""

import random


class Backoff:
    """Doubles up to a ceiling, with jitter so that a fleet does not retry in step."""

    def __init__(self, first_s: float, longest_s: float) -> None:
        self._first_s, self._longest_s = first_s, longest_s
        self._next_s = first_s

    def next(self) -> float:
        wait_s = self._next_s
        self._next_s = min(wait_s * 2, self._longest_s)
        return random.uniform(wait_s / 2, wait_s)

    def reset(self) -> None:
        self._next_s = self._first_s
