"""What the daemon and its `opener` process say to each other."""

import msgspec

from inferd.core.jobs import Form
from inferd.ipc.messages import IpcMessage


class Compare(IpcMessage, tag=1):
    """The body is a job's payload."""

    form: Form
    earlier: list[bytes]  # the thumbprints of samples that it may repeat


class Shrink(IpcMessage, tag=3):
    """The body is a JPEG."""

    most_bytes: int


class Opened(IpcMessage, tag=2):
    """The body is the file to keep. There is none for a near-duplicate, or for an input that cannot be read."""

    suffix: str = ""
    thumbprint: bytes = b""


COMMANDS, ANSWERS = msgspec.msgpack.Decoder(Compare | Shrink), msgspec.msgpack.Decoder(Opened)
