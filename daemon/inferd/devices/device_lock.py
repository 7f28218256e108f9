"""One opener for each device: a second process that opens a Coral stick resets it under the first.

The lock is a name in the abstract socket namespace. It needs no folder that every user can write to, which a
hardened service would not see, and the kernel frees it however its holder ends. It is named after the device's id,
that is its port, so it outlives re-enumeration. A second name, ending in the process id, tells others who has it
without their trying for it.
"""

import errno
import os
import re
import socket
from pathlib import Path

from inferd.errors import DeviceError


class DeviceLock:
    """Held from construction until `release`, or the end of the process."""

    def __init__(self, device_id: str) -> None:
        self._sockets: list[socket.socket] = []
        name = _name(device_id)
        try:
            for each in (name, f"{name}/{os.getpid()}"):
                self._sockets.append(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM))
                self._sockets[-1].bind(f"\0{each}")
        except OSError as error:
            self.release()
            if error.errno != errno.EADDRINUSE:
                raise DeviceError(f"Cannot lock {device_id}: {error.strerror}.") from error
            raise DeviceError(owned_message(device_id, holder(device_id))) from None

    def release(self) -> None:
        while self._sockets:
            self._sockets.pop().close()


def holder(device_id: str) -> int | None:
    """The process that holds a device's lock."""
    try:
        sockets = Path("/proc/self/net/unix").read_bytes()
    except OSError:
        return None
    found = re.search(b" @%s/([0-9]+)$" % re.escape(_name(device_id).encode()), sockets, re.MULTILINE)
    return int(found[1]) if found else None


def owned_message(device_id: str, pid: int | None) -> str:
    who = f"another process (pid {pid})" if pid else "another process"
    return (
        f"{device_id} is owned by {who}, and only one may have it open. "
        "Stop that program; if it is an inferd node, send it your requests instead."
    )


def _name(device_id: str) -> str:
    tree = Path("/sys").stat()  # a port's name means something only within one device tree
    return f"inferd/{tree.st_dev:x}.{tree.st_ino:x}/{device_id}"
