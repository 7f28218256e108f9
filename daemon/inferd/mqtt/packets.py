"""PUBLISH and PUBACK, the two packets on the path of every request. paho speaks all the others.

paho reads a packet in four system calls, holds it whole whatever its size, and copies the payload several times.
Here one read can bring many packets, a payload is copied once, and one past the limit is skipped as it arrives.
Receiving and answering takes 3.2 times less CPU so for 490 bytes, and 2.2 times less for 200 KB: `make bench-mqtt`.
"""

from msgspec import Struct

from inferd._mqtt import publish_header as publish_header
from inferd._mqtt import split_packets
from inferd.util.buffers import Inbox

PUBACK, PINGRESP, DISCONNECT = 0x40, 0xD0, 0xE0
LARGEST_PACKET = 268_435_455
_EXPIRY, _RESPONSE_TOPIC, _CORRELATION = 0x02, 0x08, 0x09


class MalformedError(Exception):
    """The peer is not speaking MQTT."""


class Message(Struct, gc=False):
    """`native/mqtt/packets.c` fills the fields up to `skipped_bytes`, by their order."""

    topic: str
    payload: bytes
    qos: int = 0
    retained: bool = False
    packet_id: int = 0
    response_topic: str | None = None
    correlation: bytes | None = None
    expiry_s: int | None = None
    skipped_bytes: int = 0  # the size of a payload past the limit, which was never held
    receipt: int = 0  # for `Connection.acknowledge`
    waited: bool = False  # at the broker, while this client was away


def _varint(value: int) -> bytes:
    if value < 0x80:
        return bytes((value,))
    return bytes((value & 0x7F | 0x80,)) + _varint(value >> 7)


def _sized(data: bytes) -> bytes:
    return len(data).to_bytes(2) + data


def encode_properties(response_topic: str | None, correlation: bytes | None, expiry_s: int | None) -> bytes:
    properties = b""
    if expiry_s is not None:
        properties += bytes((_EXPIRY,)) + expiry_s.to_bytes(4)
    if response_topic is not None:
        properties += bytes((_RESPONSE_TOPIC,)) + _sized(response_topic.encode())
    if correlation is not None:
        properties += bytes((_CORRELATION,)) + _sized(correlation)
    return _varint(len(properties)) + properties


def puback(packet_id: int) -> bytes:
    return b"\x40\x02" + packet_id.to_bytes(2)


class PacketReader(Inbox):
    """Gives a `Message` for each PUBLISH, and the bytes of any other packet."""

    def __init__(self, version_5: bool, max_payload: int) -> None:
        super().__init__()
        self._version_5, self._max_payload = version_5, max_payload
        self._skipping: Message | bytes | None = None
        self._to_skip = 0

    def packets(self, received: int) -> list[Message | bytes]:
        packets: list[Message | bytes] = []
        start, end = self._start, self._end + received
        self._wanted = 0
        while start < end:
            if self._skipping is not None:
                skipped = min(self._to_skip, end - start)
                start, self._to_skip = start + skipped, self._to_skip - skipped
                if not self._to_skip:
                    packets.append(self._skipping)
                    self._skipping = None
                continue
            try:
                used, self._wanted, self._to_skip = split_packets(
                    self._buffer[start:end], packets, self._version_5, self._max_payload, Message
                )
            except ValueError as error:
                raise MalformedError(error) from None
            start += used
            if not self._to_skip:
                break
            self._skipping = packets.pop()
        self._start, self._end = start, end
        return packets
