"""What the daemon and a worker say to each other over their socket pair.

A message is two little-endian 32-bit lengths, a MessagePack header, and a body of plain bytes. The daemon starts a
worker as `python -m inferd.worker FD` and sends `Open`. From then on the worker answers each `Open`, `Describe`,
`Load` and `Run` once and in the order sent, so whatever is oldest unanswered is what a crash or a hang is blamed on.
"""

import struct
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from inferd.core.bundles import Bundle
from inferd.core.devices import Device
from inferd.core.jobs import Form, Options, Summary
from inferd.core.model_info import ModelInfo
from inferd.ipc.confinement import Confinement
from inferd.manifest.local import Accelerators, Limits
from inferd.util.buffers import Inbox


class IpcMessage(Struct, array_like=True, gc=False):
    pass


class Open(IpcMessage, tag=1):
    device: Device
    accelerators: Accelerators
    limits: Limits
    state_dir: str
    confinement: Confinement | None = None


class Describe(IpcMessage, tag=2):
    """Read and compare a model's files without running any. Goes to a CPU worker, whatever `run_on` says."""

    bundle: Bundle


class Load(IpcMessage, tag=3):
    """Load a model on this worker's device, and test-run it."""

    bundle: Bundle


class Unload(IpcMessage, tag=4):
    """Drop a model and its executors. Not answered."""

    model: str


class Run(IpcMessage, tag=5):
    """The body is the job's payload."""

    model: str
    form: Form
    options: Options | None = None
    session: int = 0  # a private executor, made on first use; 0 for none
    spare_cores: int = 0  # cores that nothing else wants just now
    job: int = 0  # repeated in its `RunReport`
    lone: bool = False  # its sender seems to wait for each answer, so the next job may follow this one's at once


class EndSession(IpcMessage, tag=6):
    """Free a private executor, if there is one. Not answered."""

    session: int


class Opened(IpcMessage, tag=11):
    depth: int  # how many jobs in flight keep the device busy
    unconfined: tuple[str, ...] = ()  # a sentence for each part of `confinement` that the machine lacks


class Broken(IpcMessage, tag=12):
    """The device cannot be opened, or has failed. May come at any time; the worker then exits."""

    problem: str


class ModelReport(IpcMessage, tag=13):
    """Answers `Describe` or `Load`. A described model has no `info` if only its device can tell."""

    info: ModelInfo | None = None
    error: str | None = None
    cpu_ms: float = 0.0
    memory_mb: float = 0.0  # growth of the worker
    status: str = ""  # of the error: `out_of_memory` may pass, so it is tried again
    private_mb: float = 0.0  # the part of `memory_mb` that no other process shares


class RunReport(IpcMessage, tag=14):
    """The body is the result: one object, in MessagePack for `Form.MSGPACK` and otherwise in JSON."""

    status: str
    error: str | None = None
    prepare_ms: float = 0.0
    infer_ms: float = 0.0
    cpu_ms: float = 0.0
    memory_mb: float = 0.0  # growth of the worker, measured only when the job made a private executor
    summary: Summary = Summary()
    job: int = 0
    batches: bool = False  # waiting jobs of this model run as one
    shared_bytes: int = 0  # the result's length, if it lies in the `SharedResult` instead


Command = Open | Describe | Load | Unload | Run | EndSession
Answer = Opened | Broken | ModelReport | RunReport
COMMANDS, ANSWERS = msgspec.msgpack.Decoder(Command), msgspec.msgpack.Decoder(Answer)

LENGTHS = struct.Struct("<II")
_encode = msgspec.msgpack.Encoder().encode
M = TypeVar("M")


def message_header(message: Struct, body_length: int = 0) -> bytes:
    """Everything of a message but its body."""
    encoded = _encode(message)
    return LENGTHS.pack(len(encoded), body_length) + encoded


class MessageReader(Inbox, Generic[M]):
    """Splits a byte stream into messages: receive into `space()`, then call `messages()` with the count."""

    def __init__(self, decoder: "msgspec.msgpack.Decoder[M]") -> None:
        super().__init__()
        self._decode = decoder.decode

    def messages(self, received: int) -> list[tuple[M, memoryview]]:
        buffer, start, end = self._buffer, self._start, self._end + received
        found = []
        self._wanted = 0
        while end - start >= LENGTHS.size:
            message_length, body_length = LENGTHS.unpack_from(buffer, start)
            body = start + LENGTHS.size + message_length
            if body + body_length > end:
                self._wanted = body + body_length - start
                break
            found.append((self._decode(buffer[start + LENGTHS.size : body]), buffer[body : body + body_length]))
            start = body + body_length
        self._start, self._end = start, end
        return found
