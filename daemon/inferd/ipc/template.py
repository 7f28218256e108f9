"""`python -m inferd.ipc.template FD`: imports what a kind of child needs, and forks such children, which share it.

The first message names the children's package. Each later one is a ticket with a child's descriptors. A child is forked
twice, so that the daemon adopts it and the template's death means nothing to it. It then answers with the ticket and
its pid, and runs as `python -m PACKAGE FD...` would. The template never reads a request.
"""

import ctypes
import gc
import importlib
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from inferd.ipc.child import settle
from inferd.util.free_memory import release


def _retitle(package: str) -> None:
    """So that `ps` tells a child from the template."""
    sys.orig_argv[:] = [*sys.orig_argv[:-2], package]
    with suppress(OSError):
        start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45:47])
        if start:
            ctypes.memmove(
                start, b"\0".join(map(os.fsencode, sys.orig_argv)).ljust(end - start, b"\0"), end - start - 1
            )


def _fork_orphan() -> bool:
    """Gives True in the new process, once the daemon is its parent."""
    if between := os.fork():
        if os.waitpid(between, 0)[1]:
            sys.exit(1)  # the daemon then fails whoever waits
        return False
    between = os.getpid()
    if os.fork():
        os._exit(0)
    while os.getppid() == between:
        time.sleep(0.0005)
    return True


def _serve(daemon: socket.socket) -> Callable[[], object]:
    """Returns only in a child, with what that is to run."""
    package = daemon.recv(256).decode()
    importlib.import_module(f"{package}.shared")
    run: Callable[[], object] = importlib.import_module(f"{package}.__main__").main
    gc.collect()
    release()
    gc.freeze()  # a collection would write to every page
    gc.enable()
    while True:
        ticket, descriptors, _, _ = socket.recv_fds(daemon, 32, 3)
        if not ticket:
            sys.exit(0)
        if _fork_orphan():
            sys.argv[1:] = map(str, descriptors)
            _retitle(package)
            daemon.send(b"%b %d" % (ticket, os.getpid()))
            return run
        for descriptor in descriptors:
            os.close(descriptor)


def main() -> None:
    settle()
    gc.disable()
    with socket.socket(fileno=int(sys.argv[1])) as daemon:
        try:
            run = _serve(daemon)
        except ConnectionError:  # the daemon has gone
            return
    run()


if __name__ == "__main__":
    main()
