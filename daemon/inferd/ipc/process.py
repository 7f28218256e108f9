"""The daemon's end of a child process: it starts the child, exchanges messages with it, and reaps it."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Generic

import msgspec

from inferd.ipc.messages import IpcMessage, M, MessageReader, message_header
from inferd.ipc.spawning import spawn
from inferd.util.buffers import Payload
from inferd.util.memory_file import lend
from inferd.util.outgoing import Outgoing

_REAP_PATIENCE_S = 0.25


def describe_exit(code: int | None) -> str:
    if code is None:
        return "is stuck in the kernel"
    return f"died of {signal.Signals(-code).name}" if -code in [*signal.Signals] else f"exited with status {code}"


class ChildProcess(Generic[M]):
    """Runs `python -m MODULE FD FD`, or raises `OSError`. A child that hangs up or garbles a message is killed.

    `received` gets the messages of one read, whose bodies last only until it returns. `closed` is called the moment
    that nothing more can be sent. `ended` follows once, with the exit code, or None if the process will not die.
    On the second socket the child may borrow memory files. A `shared` child is forked from a template that has
    imported `MODULE.shared`, which saves memory once there are two of a kind. Any `inherited` descriptors follow.
    """

    def __init__(
        self,
        module: str,
        decoder: "msgspec.msgpack.Decoder[M]",
        received: Callable[[list[tuple[M, memoryview]]], None],
        ended: Callable[[int | None], None],
        closed: Callable[[], None] = lambda: None,
        environment: Mapping[str, str] | None = None,
        shared: bool = False,
        inherited: Sequence[int] = (),
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._received, self._ended, self._closed = received, ended, closed
        self._reader = MessageReader(decoder)
        if environment is None:
            environment = {name: text for name, text in os.environ.items() if name != "NOTIFY_SOCKET"}
        with ExitStack() as ours, ExitStack() as theirs:
            pairs = []
            for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
                near, far = socket.socketpair(type=kind)
                pairs.append((ours.enter_context(near), theirs.enter_context(far).fileno()))
                near.setblocking(False)
                for end in (near, far):
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 21)
            (self._socket, self._lending), descriptors = zip(*pairs, strict=True)
            self._process = spawn(module, [*descriptors, *inherited], environment, shared)
            ours.pop_all()
        self.alive = True
        self.left_unread = False  # it ended without having read the last message whole
        # A failed write needs no more handling: the read side sees the same death, after any last answers.
        self._outgoing = Outgoing(self._socket.fileno(), self._socket.sendmsg, self._unread)
        self._loop.add_reader(self._socket, self._read)
        self._loop.add_reader(self._lending, lambda: lend(self._lending) or self._loop.remove_reader(self._lending))

    @property
    def pid(self) -> int:
        """0 while a shared child has yet to be forked."""
        return self._process.pid

    @property
    def unsent_bytes(self) -> int:
        return self._outgoing.backlog

    def send(self, message: IpcMessage, body: Payload = b"") -> None:
        if self.alive:
            self._outgoing.write(message_header(message, len(body)), body)

    def kill(self) -> None:
        if self.alive:
            self.alive = False
            self._process.kill()
            self._outgoing.close()
            self._loop.remove_reader(self._socket)
            self._loop.remove_reader(self._lending)
            self._socket.close()
            self._lending.close()
            self._loop.call_soon(self._reap, self._loop.time() + _REAP_PATIENCE_S)
            self._closed()

    def _unread(self) -> None:
        self.left_unread = True

    def _read(self) -> None:
        try:
            count = self._socket.recv_into(self._reader.space())
            messages = self._reader.messages(count)
        except BlockingIOError:
            return
        except ConnectionResetError:
            self.left_unread, count = True, 0
        except (OSError, msgspec.DecodeError):
            count = 0
        if not count:
            self.kill()
        elif messages:
            with self._outgoing.batch:
                self._received(messages)

    def _reap(self, patience: float | None) -> None:
        code = self._process.poll()
        if patience is not None and (code is not None or self._loop.time() > patience):
            patience = None
            self._loop.call_soon(self._ended, code)
        if code is None:
            self._loop.call_later(1.0 if patience is None else 0.002, self._reap, patience)
