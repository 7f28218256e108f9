"""A child's end of its socket to the daemon. `EOFError` means that the daemon has closed the other."""

import select
import socket
from threading import Lock
from typing import Generic

import msgspec

from inferd.ipc.active_wait import ActiveWait
from inferd.ipc.messages import IpcMessage, M, MessageReader, message_header

_LARGEST_JOINED = 1 << 16  # bytes of a body that are copied to save a system call


class ParentSocket(Generic[M]):
    """One thread may receive while any others send."""

    def __init__(self, connection: socket.socket, decoder: "msgspec.msgpack.Decoder[M]") -> None:
        connection.setblocking(True)
        connection.set_inheritable(False)
        self._socket, self._reader, self._sending = connection, MessageReader(decoder), Lock()
        self._early: list[tuple[M, memoryview]] = []
        self._deferred: list[bytes] = []
        self._poller, self._wait = select.poll(), ActiveWait()
        self._poller.register(connection, select.POLLIN)
        self.expects_more = False  # set it when the next message may be due within microseconds

    def first(self) -> M:
        (message, _), *self._early = self.receive()
        return message

    def receive(self) -> list[tuple[M, memoryview]]:
        """Wait for one message or more. Their bodies last until the next call."""
        messages, self._early = self._early, []
        if self.expects_more and not messages:
            self._wait.until(self._poller.poll)
        try:
            while not messages:
                if not (count := self._socket.recv_into(self._reader.space())):
                    raise EOFError
                messages = self._reader.messages(count)
        except OSError:
            raise EOFError from None
        return messages

    def defer(self, message: IpcMessage, body: bytes) -> None:
        """Keep a message back, to go out with the next `send`."""
        self._deferred += message_header(message, len(body)), body

    def send(self, message: IpcMessage, body: bytes = b"") -> None:
        with self._sending:
            large = len(body) > _LARGEST_JOINED
            data = b"".join([*self._deferred, message_header(message, len(body)), b"" if large else body])
            self._deferred.clear()
            try:
                self._socket.sendall(data)
                if large:
                    self._socket.sendall(body)
            except OSError:
                raise EOFError from None
