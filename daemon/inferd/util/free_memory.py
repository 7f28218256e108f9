"""How much memory there is left to take, and when to give some back."""

import ctypes
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# By version: the folder of the memory controller, its limit, its use, and the part of that which is idle cache.
_CONTROLLERS = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_bytes() -> int:
    """What this process can still take: the least that the machine, its control groups and its own limits allow."""
    return min([*_machine_room(), *_cgroup_room(), *_process_room()], default=1 << 62)


def release() -> None:
    """Hand freed memory back to the system, where the C library hoards it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def hoard() -> None:
    """Keep freed memory. A command that draws spends up to a fifth of its time taking each picture's afresh."""
    if tune := getattr(ctypes.CDLL(None), "mallopt", None):
        tune(_M_TRIM_THRESHOLD, 128 << 20)
        tune(_M_MMAP_THRESHOLD, 32 << 20)


def _number(path: Path, key: str) -> int:
    """The figure after `key` at the start of a line. Raises `OSError` or `ValueError`."""
    found = re.search(rf"^{key}\s+(\d+)", path.read_text(), re.MULTILINE)
    return int(found[1] if found else "")


def _machine_room() -> Iterator[int]:
    with suppress(OSError, ValueError):
        yield _number(_PROC / "meminfo", "MemAvailable:") << 10


def _cgroup_room() -> Iterator[int]:
    memberships = []
    with suppress(OSError):
        memberships = [line.split(":", 2)[1:] for line in (_PROC / "self/cgroup").read_text().splitlines()]
    for controller, path in memberships:
        if controller not in _CONTROLLERS:
            continue
        limit, used, idle = _CONTROLLERS[controller]
        for group in (own := Path(path.lstrip("/")), *own.parents):
            folder = _CGROUPS / controller / group
            with suppress(OSError, ValueError):  # no such group in this namespace, or a limit of "max"
                room = int((folder / limit).read_text()) - int((folder / used).read_text())
                yield room + _number(folder / "memory.stat", idle)


def _process_room() -> Iterator[int]:
    for limit, key in ((resource.RLIMIT_AS, "VmSize:"), (resource.RLIMIT_DATA, "VmData:")):
        if (most := resource.getrlimit(limit)[0]) != resource.RLIM_INFINITY:
            with suppress(OSError, ValueError):
                yield most - (_number(_PROC / "self/status", key) << 10)
