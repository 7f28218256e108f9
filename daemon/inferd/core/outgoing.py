"""Writing to a non-blocking socket from the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice

from inferd.core.jobs import Payload

_MOST_BUFFERS = 512  # half of what one sendmsg takes


class Outgoing:
    """The first write in a turn of the loop leaves at once; the rest of that turn's leave together at its end.

    So a lone message waits for nothing, and a burst costs two system calls. Buffers are never joined or copied.
    """

    def __init__(self, descriptor: int, send: Callable[[Sequence[Payload]], int], failed: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._descriptor, self._send, self._failed = descriptor, send, failed
        self._buffers: deque[Payload] = deque()
        self._gathering = self._blocked = self._closed = False
        self.backlog = 0  # bytes
        self.drained_at = 0.0  # when the peer last made room after it had none

    def write(self, head: Payload, body: Payload = b"") -> None:
        self._buffers.append(head)
        if body:
            self._buffers.append(body)
        self.backlog += len(head) + len(body)
        if not (self._gathering or self._blocked):
            self._gathering = True
            self.flush()
            self._loop.call_soon(self._end_turn)

    def close(self) -> None:
        if self._blocked:
            self._loop.remove_writer(self._descriptor)
        self._closed, self._blocked = True, False
        self._buffers.clear()

    def flush(self) -> None:
        buffers = self._buffers
        while buffers and not self._closed:
            try:
                sent = self._send(buffers if len(buffers) <= _MOST_BUFFERS else [*islice(buffers, _MOST_BUFFERS)])
            except BlockingIOError:
                if not self._blocked:
                    self._blocked = True
                    self._loop.add_writer(self._descriptor, self._writable)
                return
            except OSError:
                self.close()
                self._loop.call_soon(self._failed)  # not now: the caller is in the middle of something
                return
            self.backlog -= sent
            if not self.backlog:
                buffers.clear()
                break
            while sent >= len(buffers[0]):
                sent -= len(buffers.popleft())
            if sent:
                buffers[0] = memoryview(buffers[0])[sent:]
        if self._blocked:
            self._blocked = False
            self._loop.remove_writer(self._descriptor)

    def _end_turn(self) -> None:
        self._gathering = False
        if self._buffers and not self._blocked:
            self.flush()

    def _writable(self) -> None:
        self.drained_at = self._loop.time()
        self.flush()
