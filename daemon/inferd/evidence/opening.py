"""The daemon's end of an `opener` process, which starts when it is needed and ends when it has been idle."""

import asyncio
import os

from inferd.evidence.messages import ANSWERS, Compare, Opened, Shrink
from inferd.ipc.confinement import without_secrets
from inferd.ipc.process import ChildProcess
from inferd.util.futures import resolve

_PATIENCE_S, _IDLE_S = 60.0, 20.0


class Opener:
    """Ask one thing at a time."""

    def __init__(self) -> None:
        self._child: ChildProcess[Opened] | None = None
        self._answer: asyncio.Future[tuple[Opened, bytes]] = asyncio.get_running_loop().create_future()
        self._timer: asyncio.TimerHandle | None = None

    async def ask(self, command: Compare | Shrink, payload: bytes) -> tuple[Opened, bytes]:
        """Gives no bytes if the process fails."""
        self._answer = asyncio.get_running_loop().create_future()
        try:
            if self._child is None or not self._child.alive:
                self._child = ChildProcess(
                    "inferd.evidence.opener",
                    ANSWERS,
                    lambda answers: resolve(self._answer, (answers[0][0], bytes(answers[0][1]))),
                    lambda code: None,
                    lambda: resolve(self._answer, (Opened(), b"")),
                    without_secrets(os.environ),
                )
        except OSError:
            return Opened(), b""
        self._child.send(command, payload)
        self._close_in(_PATIENCE_S)
        answer = await self._answer
        self._close_in(_IDLE_S)
        return answer

    def close(self) -> None:
        if self._child is not None:
            self._child.kill()

    def _close_in(self, delay_s: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay_s, self.close)
