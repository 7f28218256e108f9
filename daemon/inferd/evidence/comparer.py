"""`python -m inferd.evidence.comparer FD FD`: opens an input, to say whether `collect` has its like already."""

import socket
import sys
from contextlib import suppress

from inferd.ipc.child import settle
from inferd.ipc.confinement import confine


def main() -> None:
    settle()
    connection = socket.socket(fileno=int(sys.argv[1]))
    confine()
    from inferd.errors import InferenceError
    from inferd.evidence.messages import COMMANDS, Compared
    from inferd.evidence.thumbprints import alike, file_and_thumbprint
    from inferd.ipc.parent import ParentSocket

    daemon = ParentSocket(connection, COMMANDS)
    with suppress(EOFError):
        while True:
            for command, payload in daemon.receive():
                try:
                    file, suffix, thumbprint = file_and_thumbprint(command.form, payload)
                except InferenceError:
                    daemon.send(Compared())
                else:
                    repeats = any(alike(thumbprint, earlier) for earlier in command.earlier)
                    daemon.send(Compared(suffix, thumbprint), b"" if repeats else bytes(file))


if __name__ == "__main__":
    main()
