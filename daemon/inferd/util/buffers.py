"""Payloads, and the reassembly of messages from a byte stream."""

Payload = bytes | memoryview


class Pieces:
    """A payload in several buffers, which are too large to join."""

    def __init__(self, *buffers: Payload) -> None:
        self.buffers, self._length = buffers, sum(map(len, buffers))

    def __len__(self) -> int:
        return self._length

    def __bytes__(self) -> bytes:
        return b"".join(self.buffers)


class Inbox:
    """A receive buffer that grows to fit one message and shrinks again. Subclasses split what it holds."""

    USUAL_BYTES = 1 << 19

    def __init__(self) -> None:
        self._buffer = memoryview(bytearray(1 << 14))
        self._start = self._end = 0
        self._wanted = 0  # the size of the incomplete message at `_start`, once known

    def space(self) -> memoryview:
        """Room to receive into. Voids the views handed out so far, but for one of more than `USUAL_BYTES`."""
        held, size = self._end - self._start, len(self._buffer)
        if self._wanted > size or (not held and size > self.USUAL_BYTES):
            fresh = memoryview(bytearray(max(self._wanted, self.USUAL_BYTES)))
            fresh[:held] = self._buffer[self._start : self._end]
            self._buffer = fresh
        elif held and self._start:
            self._buffer[:held] = self._buffer[self._start : self._end]
        self._start, self._end = 0, held
        return self._buffer[held:] if held else self._buffer
