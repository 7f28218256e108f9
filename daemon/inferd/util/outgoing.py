"""Writing to a non-blocking socket from the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from weakref import WeakKeyDictionary

from inferd.util.buffers import Payload, Pieces

_MOST_BUFFERS = 512  # half of what one sendmsg takes


class _Batch:
    """The sockets that have been written to since the last flush, on one event loop."""

    def __init__(self) -> None:
        self.open = False
        self.due: list[Outgoing] = []

    def __enter__(self) -> None:
        self.open = True

    def __exit__(self, *error: object) -> None:
        self.open = False
        due, self.due = self.due, []
        for outgoing in due:
            outgoing.flush()


_batches: WeakKeyDictionary[asyncio.AbstractEventLoop, _Batch] = WeakKeyDictionary()


def gather_writes() -> None:
    """Open the batch until the loop's next turn, for a reader whose messages each come on a socket of their own."""
    loop = asyncio.get_running_loop()
    if (batch := _batches.get(loop)) and not batch.open:
        batch.open = True
        loop.call_soon(batch.__exit__)


class Outgoing:
    """Gathers writes, without joining or copying their buffers, and sends them in one system call.

    They leave at the end of `with outgoing.batch`, which all of a loop's sockets share and which readers put round the
    messages of one read. Outside a batch the first write leaves at once, and the rest in the loop's next turn. Either
    way a lone message waits for nothing.
    """

    def __init__(self, descriptor: int, send: Callable[[Sequence[Payload]], int], failed: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self.batch = _batches.setdefault(self._loop, _Batch())
        self._descriptor, self._send, self._failed = descriptor, send, failed
        self._buffers: deque[Payload] = deque()
        self._gathering = self._blocked = self._closed = False
        self.backlog = 0  # bytes
        self.drained_at = 0.0  # when the peer last made room after it had none

    def write(self, header: Payload, body: Payload | Pieces = b"") -> None:
        self._buffers.append(header)
        if isinstance(body, Pieces):
            self._buffers += body.buffers
        elif body:
            self._buffers.append(body)
        self.backlog += len(header) + len(body)
        if not (self._gathering or self._blocked):
            if self.batch.open:
                self.batch.due.append(self)
            else:
                self.flush()
                self._loop.call_soon(self.flush)
            self._gathering = True

    def close(self) -> None:
        if self._blocked:
            self._loop.remove_writer(self._descriptor)
        self._closed, self._blocked = True, False
        self._buffers.clear()

    def flush(self) -> None:
        buffers, self._gathering = self._buffers, False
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

    def _writable(self) -> None:
        self.drained_at = self._loop.time()
        self.flush()
