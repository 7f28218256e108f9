"""The worker's end of the socket pair. `EOFError` means that the daemon has closed its end."""

import socket

import msgspec

from inferd.core.frames import Answer, FrameReader, Order, frame_head

Received = tuple[Order, memoryview]


class Channel:
    """One thread may receive while another sends."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        connection.set_inheritable(False)
        self._socket = connection
        self._reader: FrameReader[Order] = FrameReader(msgspec.msgpack.Decoder(Order))
        self._early: list[Received] = []
        self._held: list[bytes] = []

    def first(self) -> Order:
        (order, _), *self._early = self.receive()
        return order

    def receive(self) -> list[Received]:
        """Wait for one order or more. Their bodies last until the next call."""
        frames = self._early
        if frames:
            self._early = []
        try:
            while not frames:
                if not (count := self._socket.recv_into(self._reader.space())):
                    raise EOFError
                frames = self._reader.frames(count)
        except OSError:
            raise EOFError from None
        return frames

    def hold(self, answer: Answer, body: bytes) -> None:
        """Keep an answer back, to go out with the next `send`."""
        self._held += frame_head(answer, len(body)), body

    def send(self, answer: Answer, body: bytes = b"") -> None:
        data = frame_head(answer, len(body)) + body
        if self._held:
            data = b"".join([*self._held, data])
            self._held.clear()
        try:
            self._socket.sendall(data)
        except OSError:
            raise EOFError from None
