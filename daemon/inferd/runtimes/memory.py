"""A ceiling on what one run may allocate.

Only the runtime knows how much a resized model needs, or one whose output size depends on its input's values, and it
finds out by allocating. So a worker lowers its own data limit around such a run: the allocation fails, and the runtime
reports an error. The limit covers a whole process, which is why a model loaded in somebody's program goes without.
"""

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager

from inferd.util.free_memory import release as release

_PAGE = os.sysconf("SC_PAGE_SIZE")


def resident_bytes() -> int:
    return _counted(1)


def data_bytes() -> int:
    return _counted(5)


def _counted(place: int) -> int:
    """Without `pathlib`, which would take three times as long, twice for each bounded run."""
    descriptor = os.open("/proc/self/statm", os.O_RDONLY)
    try:
        return int(os.read(descriptor, 256).split()[place]) * _PAGE
    finally:
        os.close(descriptor)


@contextmanager
def data_ceiling(ceiling: int) -> Iterator[None]:
    before = soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (ceiling if soft == resource.RLIM_INFINITY else min(ceiling, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
