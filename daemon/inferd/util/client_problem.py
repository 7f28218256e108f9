"""A problem with a client that hears of no errors, or ignores them, so that only the node can tell the operator."""

import asyncio
import math

from inferd.errors import ReportProblem

SETTLE_S = 3.0
STANDS_S = 3600.0


class ClientProblem:
    """It stands until the client next does well, or for an hour: Frigate sends nothing while nothing moves.

    It changes at most once in `SETTLE_S`, so that a good and a bad client together do not make `info` flicker.
    """

    def __init__(self, report: ReportProblem, key: str, degrades: bool = False) -> None:
        self._report, self._key, self._degrades = report, key, degrades
        self._loop = asyncio.get_running_loop()
        self._told_at = self._happened_at = -math.inf
        self._timer: asyncio.TimerHandle | None = None

    def happened(self, problem: str) -> None:
        self._happened_at = now = self._loop.time()
        if now - self._told_at >= SETTLE_S:
            self._told_at = now
            self._report(self._key, problem, self._degrades)
        self._withdraw_at(now + STANDS_S)

    def mended(self) -> None:
        if self._timer is not None:
            self._withdraw_at(self._happened_at + SETTLE_S)

    def _withdraw_at(self, when: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._loop.call_at(when, self._withdraw)

    def _withdraw(self) -> None:
        self._timer, self._told_at = None, -math.inf
        self._report(self._key, None, False)
