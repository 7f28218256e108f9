"""Memory that a worker and the daemon both map, for one large result at a time. The socket would copy that twice more.

Its first byte says that it is taken. The worker sets that as it writes, and the daemon clears it once the last view of
the result has gone. Meanwhile other results go through the socket. Only pages that have been written take memory.
"""

import ctypes
import fcntl
import mmap
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from inferd.util.buffers import Payload
from inferd.util.memory_file import memory_file

_SIZE, _START = 64 << 20, 64
_F_ADD_SEALS, _SEAL_SIZE = 1033, 2 | 4  # fcntl.h


class SharedResult:
    """Either end. Raises `OSError` if the memory cannot be mapped."""

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, _SIZE)

    def put(self, pieces: Sequence[Payload]) -> int:
        """Their length together, or 0 if there is no room."""
        length = sum(map(len, pieces))
        if self._memory[0] or _START + length > _SIZE:
            return 0
        self._memory[0] = 1
        self._memory.seek(_START)
        for piece in pieces:
            self._memory.write(piece)
        return length

    def take(self, length: int) -> memoryview:
        held = (ctypes.c_char * (_SIZE - _START)).from_buffer(self._memory, _START)  # which each view keeps alive
        weakref.finalize(held, self._memory.__setitem__, 0, 0)
        return memoryview(held).cast("B")[:length].toreadonly()

    def give_back(self) -> bool:
        """Free its pages, unless it is taken. The worker must have no job."""
        if free := not self._memory[0]:
            self._memory.madvise(mmap.MADV_REMOVE)
        return free


@contextmanager
def new_shared_result() -> Iterator[tuple[SharedResult | None, list[int]]]:
    """The daemon's end, and the descriptor for a worker to inherit. Neither, if a limit is in the way."""
    descriptor, made = memory_file("inferd-result", sealable=True), None
    try:
        with suppress(OSError):
            os.ftruncate(descriptor, _SIZE)
            fcntl.fcntl(descriptor, _F_ADD_SEALS, _SEAL_SIZE)  # the daemon would die of reading what a worker cut off
            made = SharedResult(descriptor)
        yield made, [descriptor] if made else []
    finally:
        os.close(descriptor)
