"""The reader of PUBLISH packets, against paho's encoding of properties."""

import contextlib
import random
import tracemalloc

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from inferd.mqtt.packets import MalformedError, Message, PacketReader, encode_properties, publish_header


def read(reader, stream, sizes):
    packets, stream = [], memoryview(stream)
    while stream:
        space = reader.space()
        count = min(sizes(), len(space), len(stream))
        assert count
        space[:count], stream = stream[:count], stream[count:]
        packets += reader.packets(count)
    return packets


@pytest.mark.parametrize("seed", range(30))
def test_packets_come_out_whole_however_the_stream_is_cut(seed):
    rng, version_5, stream, expected = random.Random(seed), seed % 2, b"", []
    for _ in range(12):
        size = rng.choice([0, 1, 120, 16_380, 99_999, 100_001, 700_000])
        message = Message("é/" * rng.randrange(1, 70), rng.randbytes(size), rng.randrange(2), rng.random() < 0.5)
        message.packet_id = message.qos and rng.randrange(1, 65536)
        properties = Properties(PacketTypes.PUBLISH)
        if version_5 and rng.random() < 0.7:
            properties.UserProperty, properties.ContentType = [("a", "b"), ("", "ü")], "image/jpeg"
            properties.SubscriptionIdentifier, properties.PayloadFormatIndicator = 300, 0
            properties.ResponseTopic = message.response_topic = "replies/ü"
            properties.CorrelationData = message.correlation = rng.randbytes(rng.randrange(1, 300))
            properties.MessageExpiryInterval = message.expiry_s = rng.randrange(2**32)
        packed = bytes(properties.pack()) if version_5 else b""
        stream += publish_header(message.topic.encode(), size, message.packet_id, message.retained, packed)
        stream += message.payload + b"\xd0\x00"
        if size > 100_000:
            message.payload, message.skipped_bytes = b"", size
        expected += [message, b"\xd0\x00"]
    assert read(PacketReader(version_5, 100_000), stream, lambda: rng.choice([1, 2, 50, 9000, 10**6])) == expected


def test_paho_reads_the_properties_that_are_written():
    properties = Properties(PacketTypes.PUBLISH)
    properties.unpack(encode_properties("r/ü", bytes(200), 9))
    assert (properties.ResponseTopic, properties.CorrelationData, properties.MessageExpiryInterval) == (
        "r/ü",
        bytes(200),
        9,
    )


def test_a_payload_past_the_limit_is_never_held():
    stream = publish_header(b"t", 50_000_000, 0, False, b"") + bytes(50_000_000)
    tracemalloc.start()
    (message,) = read(PacketReader(False, 1 << 20), stream, lambda: 10**9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (message.skipped_bytes, peak < 1 << 20) == (50_000_000, True)


@pytest.mark.parametrize("seed", range(20))
def test_noise_is_malformed_at_worst(seed):
    rng = random.Random(seed)
    for _ in range(200):
        body = bytes(rng.choice([0, 0, 1, 2, 8, 9, 0x26, 0xFF]) for _ in range(rng.randrange(20)))
        with contextlib.suppress(MalformedError):
            assert (
                len(read(PacketReader(True, 100), bytes([0x30 | rng.randrange(4), len(body)]) + body, lambda: 7)) == 1
            )


def test_reading_leaks_nothing():
    stream = publish_header(b"a/b", 50, 7, False, encode_properties("r", b"id", 9)) + bytes(50) + b"\x40\x02\0\1"
    reader = PacketReader(True, 100)
    tracemalloc.start()
    for _ in range(200):
        assert len(read(reader, stream * 20, lambda: 10**6)) == 40
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 20_000
