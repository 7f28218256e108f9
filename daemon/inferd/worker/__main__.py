"""`python -m inferd.worker FD`. Nothing heavy is imported until `Open` has said where the runtime is."""

import ctypes
import gc
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

_PR_SET_PDEATHSIG = 1


def _settle() -> None:
    # systemd and Ctrl-C signal the whole group, while the daemon still needs its workers to drain.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # This works even inside a hung library. Had the daemon died before now, the socket would be at its end.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:  # noqa: PTH123
        score.write("500")  # short of memory, the kernel should take a worker rather than the daemon
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")


def main() -> NoReturn:
    _settle()
    gc.disable()  # imports make many objects and no garbage
    from inferd.core.errors import DeviceError
    from inferd.core.frames import Broken, Open, Opened
    from inferd.worker.channel import Channel

    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    try:
        setup = channel.first()
        assert isinstance(setup, Open)
        if setup.device.kind == "edgetpu" and setup.accelerators.edgetpu.runtime_dir:
            sys.path.insert(0, setup.accelerators.edgetpu.runtime_dir)
        from inferd.accelerators import open_accelerator
        from inferd.engine.engine import Engine
        from inferd.worker import serving

        accelerator = open_accelerator(setup)
        accelerator.owns_process = True
        gc.freeze()
        gc.enable()
        with suppress(EOFError):
            channel.send(Opened(serving.depth(accelerator)))
            serving.serve(channel, Engine(accelerator))
        accelerator.close()
    except DeviceError as error:
        # Leave from inside the handler: a failed library's objects can crash when they are finalised.
        with suppress(EOFError):
            channel.send(Broken(str(error)))
        os._exit(1)
    except EOFError:
        pass
    os._exit(0)


if __name__ == "__main__":
    main()
