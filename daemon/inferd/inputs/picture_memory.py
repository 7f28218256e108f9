"""Whether a picture can be decoded in the memory that is free, judged from its header before any is taken."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inferd.errors import InferenceError, Status, too_large
from inferd.util.free_memory import free_bytes

UNASKED_BYTES = 16 << 20  # a 1080p picture in any format. Asking would cost more than such a picture risks
_RESERVE_BYTES = 32 << 20  # left for the run itself, and for everybody else
_TURN_WAIT_S = 4


@contextmanager
def room_for(width: int, height: int, needed: int) -> Iterator[None]:
    """Decode a picture that takes `needed` bytes within this. Raises `too_large` if they are not to be had."""
    crowd = 2 * (os.cpu_count() or 1)  # of workers and their threads, who may all see the same free memory
    if needed <= UNASKED_BYTES or needed * crowd <= free_bytes() - _RESERVE_BYTES:
        yield
        return
    with _turn():
        if needed > (free := free_bytes() - _RESERVE_BYTES):
            raise too_large(
                f"the picture is {width} x {height} and takes {needed >> 20} MB to decode, but this node can spare "
                f"{max(free, 0) >> 20} MB; send a smaller one, or a baseline JPEG, which takes far less"
            )
        yield


@contextmanager
def _turn() -> Iterator[None]:
    """One at a time, across processes. This module's own file is the lock, since every worker may open it."""
    deadline = time.monotonic() + _TURN_WAIT_S
    with Path(__file__).open("rb") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise InferenceError(
                        Status.OVERLOADED, "other large pictures are using the node's memory. Try again."
                    ) from None
                time.sleep(0.02)
                continue
            except OSError:
                pass  # a file system without locks
            break
        yield
