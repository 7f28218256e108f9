"""Files that live in memory and vanish with their last descriptor.

Other processes name one as /proc/PID/fd/NUMBER. A confined worker may not open such a path, so it asks the daemon,
which opens inferd's own memory files for it and nothing else.
"""

import ctypes
import errno
import os
import re
import socket
from contextlib import suppress
from pathlib import Path
from threading import Lock

_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_SHARED_PATH = re.compile(rb"/proc/\d+/fd/\d+")
_LENT = re.compile(r"/memfd:inferd(?!-result).*|/dev/shm/[^/]+ \(deleted\)")  # a model's files, and a camera's frames
_lender: list[socket.socket] = []  # one in a confined worker, and none elsewhere
_borrowing = Lock()


def memory_file(name: str, sealable: bool = False) -> int:
    """Straight from libc, since conda's Python is built without `os.memfd_create`. `name` starts with "inferd"."""
    flags = _CLOSE_ON_EXEC | _ALLOW_SEALING * sealable
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), flags)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def open_shared(path: str) -> int:
    """Open another process's memory file for reading. Raises `OSError`."""
    if not _lender:
        return os.open(path, os.O_RDONLY)
    with _borrowing:
        _lender[0].send(path.encode())
        answer, descriptors, _, _ = socket.recv_fds(_lender[0], 16, 1)
    if not descriptors:
        number = int(answer or errno.EPIPE) or errno.EMFILE
        raise OSError(number, os.strerror(number))
    return descriptors[0]


def borrow_through(channel: socket.socket) -> None:
    """From now on, `open_shared` asks whoever calls `lend` on the other end."""
    _lender.append(channel)


def lend(channel: socket.socket) -> bool:
    """Answer one request. Gives False once the other end has closed."""
    try:
        if not (path := channel.recv(64)):
            return False
        if not (_SHARED_PATH.fullmatch(path) and _LENT.fullmatch(str(Path(path.decode()).readlink()))):
            raise PermissionError(errno.EACCES, "not one of inferd's memory files")
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            socket.send_fds(channel, [b"0"], [file.fileno()])
    except OSError as error:
        with suppress(OSError):
            channel.send(b"%d" % (error.errno or errno.EIO))
    return True
