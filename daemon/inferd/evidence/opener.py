"""`python -m inferd.evidence.opener FD FD`: opens a file, to compare it with those collected or to make it smaller."""

import io
import socket
import sys
from contextlib import suppress

from inferd.ipc.child import settle
from inferd.ipc.confinement import confine


def main() -> None:
    settle()
    connection = socket.socket(fileno=int(sys.argv[1]))
    confine()
    from PIL import Image

    from inferd.drawing import jpeg_within
    from inferd.errors import InferenceError
    from inferd.evidence.messages import COMMANDS, Opened, Shrink
    from inferd.evidence.thumbprints import alike, file_and_thumbprint
    from inferd.ipc.parent import ParentSocket

    daemon = ParentSocket(connection, COMMANDS)
    with suppress(EOFError):
        while True:
            for command, payload in daemon.receive():
                if isinstance(command, Shrink):
                    with Image.open(io.BytesIO(payload), formats=["JPEG"]) as image:
                        daemon.send(Opened(), jpeg_within(image, command.most_bytes))
                    continue
                try:
                    file, suffix, thumbprint = file_and_thumbprint(command.form, payload)
                except InferenceError:
                    daemon.send(Opened())
                else:
                    repeats = any(alike(thumbprint, earlier) for earlier in command.earlier)
                    daemon.send(Opened(suffix, thumbprint), b"" if repeats else bytes(file))


if __name__ == "__main__":
    main()
