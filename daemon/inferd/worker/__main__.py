"""`python -m inferd.worker FD FD FD`. Nothing heavy is imported until `Open` has said where the runtime is."""

import gc
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from inferd.ipc.child import settle
from inferd.ipc.confinement import Confinement, confine
from inferd.util.memory_file import borrow_through


def _confine(rules: Confinement) -> list[str]:
    for folder in map(Path, rules.writable):
        with suppress(OSError):  # it must exist to be allowed, and cannot be made afterwards
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(exist_ok=True)
    if rules.writable and rules.sockets == "none":
        os.environ["TMPDIR"] = rules.writable[0]  # the cache of rewrites
    borrow_through(socket.socket(fileno=int(sys.argv[2])))
    return confine(rules)


def main() -> NoReturn:
    settle()
    gc.disable()  # imports make many objects and no garbage
    from inferd.errors import DeviceError
    from inferd.ipc.messages import COMMANDS, Broken, Open, Opened
    from inferd.ipc.parent import ParentSocket
    from inferd.runtimes import import_paths, open_accelerator

    daemon = ParentSocket(socket.socket(fileno=int(sys.argv[1])), COMMANDS)
    try:
        setup = daemon.first()
        assert isinstance(setup, Open)
        unconfined = _confine(setup.confinement) if setup.confinement else []
        sys.path[:0] = import_paths(setup)
        from inferd.engine.engine import Engine
        from inferd.ipc.shared_result import SharedResult
        from inferd.worker import serving

        accelerator = open_accelerator(setup)
        accelerator.owns_process = True
        engine = Engine(accelerator)
        with suppress(IndexError, OSError):
            engine.shared_result = SharedResult(int(sys.argv[3]))
        gc.freeze()
        gc.enable()
        with suppress(EOFError):
            daemon.send(Opened(serving.depth(accelerator), tuple(unconfined)))
            serving.serve(daemon, engine)
        accelerator.close()
    except DeviceError as error:
        # Leave from inside the handler: a failed library's objects can crash when they are finalised.
        with suppress(EOFError):
            daemon.send(Broken(str(error)))
        os._exit(1)
    except EOFError:
        pass
    os._exit(0)


if __name__ == "__main__":
    main()
