"""The daemon's event loop, which can wait actively."""

import asyncio
import selectors

from inferd.ipc.active_wait import ActiveWait


class _Selector(selectors.EpollSelector):
    wait: ActiveWait | None = None

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self.wait is None or timeout == 0:
            return super().select(timeout)
        wait, self.wait = self.wait, None
        return wait.until(super().select) or []  # the loop then looks at its timers, and comes back to sleep


class EventLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._waiting = _Selector()
        super().__init__(self._waiting)

    def wait_actively(self, wait: ActiveWait | None) -> None:
        """Poll for a moment before the next sleep. Every socket is still heard meanwhile."""
        self._waiting.wait = wait
